"""Which files of a folder are taken for the scan, its gradients and its mask."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from neurosphere.io import read_scan


def save_mask(subject, name, voxels):
    subject.save_image(name, np.uint8(np.arange(210).reshape(5, 6, 7) < voxels))


def test_hcp_layout(subject, tmp_path):
    subject.folder = tmp_path / "100307" / "T1w" / "Diffusion"
    folder = subject.save("data")
    (folder / "data.bval").rename(folder / "bvals")
    (folder / "data.bvec").rename(folder / "bvecs")
    subject.save_image("grad_dev.nii.gz", subject.data[..., :9])
    save_mask(subject, "nodif_brain_mask.nii.gz", 40)
    scan = read_scan(tmp_path / "100307")
    assert_array_equal(scan.data, subject.data)
    assert scan.mask.sum() == 40


def test_other_files_are_passed_over(subject):
    subject.save_image("T1.nii.gz", subject.data[..., 0])
    save_mask(subject, "wm_mask.nii.gz", 40)
    (subject.folder / "._dwi.nii.gz").write_bytes(b"resource fork")
    scan = read_scan(subject.folder)
    assert_array_equal(scan.data, subject.data)
    assert scan.mask is None
    assert "wm_mask.nii.gz" in scan.warnings[0]


def test_each_bids_run_gets_its_own_mask(subject):
    stems = [f"sub-01_run-0{run}_space-ACPC_desc-" for run in (1, 2)]
    for stem in stems:
        subject.save(stem + "preproc_dwi")
    first, second = (subject.folder / f"{stem}preproc_dwi.nii.gz" for stem in stems)
    save_mask(subject, stems[0] + "brain_mask.nii.gz", 10)
    assert read_scan(second).mask is None
    save_mask(subject, stems[1] + "brain_mask.nii.gz", 20)
    assert (read_scan(first).mask.sum(), read_scan(second).mask.sum()) == (10, 20)


def test_an_mrtrix_table_wins_unless_only_fsl_files_bear_the_name(subject):
    from_fsl = read_scan(subject.folder).gradients.directions
    np.savetxt(subject.folder / "old.b", np.column_stack([subject.bvecs, subject.bvals]))
    assert_allclose(read_scan(subject.folder).gradients.directions, from_fsl)
    (subject.folder / "old.b").rename(subject.folder / "dwi.b")
    assert_allclose(read_scan(subject.folder).gradients.directions, subject.bvecs)


def test_ambiguous_folders_are_refused(subject, refused):
    save_mask(subject, "mask.nii.gz", 10)
    save_mask(subject, "brain_mask.nii.gz", 20)
    refused(lambda: read_scan(subject.folder), "several masks", setting="mask")
    assert read_scan(subject.folder, mask=subject.folder / "mask.nii.gz").mask.sum() == 10
    refused(lambda: read_scan(subject.save("second")), "several scans (dwi.nii.gz, second.nii.gz)")


@pytest.mark.parametrize(
    ("name", "cause"),
    [("dwi.nii.gz", "no diffusion scan"), ("dwi.bval", "no .bval file"), ("dwi.bvec", "no .bvec file")],
)
def test_a_missing_file_is_named(subject, refused, name, cause):
    (subject.folder / name).unlink()
    refused(lambda: read_scan(subject.folder), subject.folder, cause, kind=FileNotFoundError)


@pytest.mark.parametrize("option", ["path", "bval", "bvec", "grad", "mask"])
def test_a_mistyped_path_is_named(subject, tmp_path, refused, option):
    arguments = {"path": subject.folder, option: tmp_path / "typo"}
    refused(lambda: read_scan(**arguments), tmp_path / "typo", "does not exist", kind=FileNotFoundError)


@pytest.mark.parametrize("name", ["dwi.nii.gz", "dwi.bvec", "mask.nii.gz"])
def test_a_dangling_link_is_named(subject, refused, name):
    (link := subject.folder / name).unlink(missing_ok=True)
    link.symlink_to("not-fetched")
    refused(lambda: read_scan(subject.folder), link, "datalad get", kind=FileNotFoundError)
