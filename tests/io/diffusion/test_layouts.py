"""Folders as other tools leave them: the right files are read, and plausible others are named."""

import json

import nibabel as nib
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.spatial.transform import Rotation

from neurosphere.io import read_scan
from neurosphere.io.diffusion.scans import read_listed_scan


@pytest.fixture
def clean(subject):
    return read_scan(subject.folder)


def moved(subject, folder, stem="dwi"):
    subject.folder = folder
    return subject.save(stem)


def rotated(vectors, degrees):
    return Rotation.from_euler("z", degrees, degrees=True).apply(vectors)


def assert_reads(path, clean, *named):
    """It gives the clean scan, with no warning or with one that has the ``named`` phrases."""
    scan = read_scan(path)
    assert_array_equal(scan.data, clean.data)
    assert_allclose(scan.gradients.directions, clean.gradients.directions, atol=1e-9)
    assert len(scan.warnings) == bool(named), scan.warnings
    assert all(phrase in scan.warnings[0] for phrase in named)
    return scan


@pytest.mark.parametrize("given", [".", "dMRI", "dMRI/dMRI"])
def test_uk_biobank(subject, clean, tmp_path, given):
    folder = moved(subject, tmp_path / "1000011/dMRI/dMRI", "data_ud")
    (folder / "data_ud.bval").rename(folder / "bvals")
    (folder / "data_ud.bvec").rename(folder / "data.eddy_rotated_bvecs")
    np.savetxt(folder / "bvecs", rotated(subject.bvecs, 2).T)
    subject.save_image("data.nii.gz", subject.data + 1)
    subject.save_image("dti_V1.nii.gz", subject.data[..., :3])
    subject.save_image("nodif_brain_mask.nii.gz", np.ones((5, 6, 7), np.uint8))
    subject.keep(range(9))
    subject.save("data_1_shell")
    assert assert_reads(tmp_path / "1000011" / given, clean, "not bvecs", "as expected").mask.all()


def test_a_subjects_one_session_is_found_and_several_are_listed(subject, clean, tmp_path, refused):
    root = tmp_path / "study"
    folder = moved(subject, root / "sub-01/ses-a/dwi", "sub-01_ses-a_dwi")
    (root / "sub-01/ses-0/anat").mkdir(parents=True)
    assert_reads(root / "sub-01", clean)
    (folder / "sub-01_ses-a_dwi.bval").rename(root / "dwi.bval")
    (root / "dataset_description.json").write_text(json.dumps({"Name": "x"}))
    assert_reads(root / "sub-01", clean)
    moved(subject, root / "sub-01/ses-b/dwi", "sub-01_ses-b_dwi")
    refused(lambda: read_scan(root / "sub-01"), "several scans", "ses-a/dwi/", "ses-b/dwi/")


@pytest.mark.parametrize("volumes", [2, 8])
@pytest.mark.parametrize("names", [("dwi.bval", "dwi.bvec"), ("bvals", "bvecs")])
def test_b0_volumes_of_the_opposite_phase_encoding_are_no_scan(subject, clean, volumes, names):
    for old, new in zip(("dwi.bval", "dwi.bvec"), names, strict=True):
        (subject.folder / old).rename(subject.folder / new)
    subject.keep([0] * volumes)
    assert_reads(subject.save("b0_PA"), clean)


def test_eddys_rotated_vectors_belong_to_eddys_output(subject, clean, tmp_path):
    folder = moved(subject, tmp_path / "eddy", "data")
    np.savetxt(folder / "data.eddy_rotated_bvecs", subject.bvecs.T)
    assert_reads(folder, clean)
    np.savetxt(folder / "data.bvec", rotated(subject.bvecs, 3).T)
    assert_reads(
        folder, clean, "data.eddy_rotated_bvecs with data.bval was read, and not data.bvec", "direction"
    )
    assert not read_scan(folder, bvec=folder / "data.bvec").warnings


def test_eddys_output_beside_its_input_must_be_chosen(subject, clean, refused):
    corrected = subject.save_image("eddy.nii.gz", subject.data)
    np.savetxt(subject.folder / "eddy.eddy_rotated_bvecs", subject.bvecs.T)
    refused(lambda: read_scan(subject.folder), "several scans (dwi.nii.gz, eddy.nii.gz)")
    assert_reads(corrected, clean)


@pytest.mark.parametrize("other", ["dwi_preproc.nii.gz", "denoised.nii", "T1w/Diffusion_7T/data.nii"])
def test_another_scan_is_named(subject, clean, other):
    (subject.folder / other).parent.mkdir(parents=True, exist_ok=True)
    subject.save_image(other, subject.data + 1)
    subject.save_image("wmfod.nii.gz", np.ones((5, 6, 7, 45)))
    assert "wmfod" not in assert_reads(subject.folder, clean, f"not {other};").warnings[0]
    assert_reads(subject.folder / "dwi.nii.gz", clean)


@pytest.mark.parametrize(
    ("name", "change", "difference"),
    [
        ("dwi.bvec", lambda table: table * [[-1], [1], [1]], "direction"),
        ("dwi.bvec", lambda table: -table.round(4), None),
        ("dwi.bval", lambda table: 2 * table, "b by up to 1000"),
        ("dwi.bval", lambda table: table + 5, None),
    ],
)
def test_fsl_files_that_contradict_the_mrtrix_table_are_named(subject, clean, name, change, difference):
    folder = subject.folder
    np.savetxt(folder / "dwi.b", np.column_stack([clean.gradients.directions, subject.bvals]))
    np.savetxt(folder / name, change(np.loadtxt(folder / name)))
    scan = assert_reads(
        folder, clean, *([f"dwi.b was read, and not {name}", difference] if difference else [])
    )
    listed = read_listed_scan({"scan": folder / "dwi.nii.gz", "grad": folder / "dwi.b"}, "auto", None)
    assert listed.warnings == scan.warnings
    assert scan.bvec_rule is None


def test_files_that_contradict_a_header_are_named(subject, clean, mrtrix):
    folder = subject.folder
    mrtrix(
        "mrconvert",
        folder / "dwi.nii.gz",
        "-fslgrad",
        folder / "dwi.bvec",
        folder / "dwi.bval",
        folder / "dwi.mif",
    )
    assert not read_scan(folder / "dwi.mif").warnings
    np.savetxt(folder / "dwi.bvec", rotated(subject.bvecs, 5).T)
    (warning,) = read_scan(folder / "dwi.mif").warnings
    assert "dw_scheme was read, and not dwi.bvec" in warning


@pytest.mark.parametrize(("name", "kind"), [("mask.mgz", nib.MGHImage), ("brain_mask.img", nib.AnalyzeImage)])
def test_a_mask_in_another_format_is_named(subject, clean, refused, name, kind):
    nib.save(kind(np.ones((5, 6, 7), np.uint8), subject.affine), subject.folder / name)
    assert assert_reads(subject.folder, clean, name, "mrconvert").mask is None
    refused(lambda: read_scan(subject.folder, mask=subject.folder / name), name, "mrconvert")


def test_a_second_plausible_mask_is_named(subject, clean):
    for name in "mask.nii", "dwi_mask.nii":
        subject.save_image(name, np.ones((5, 6, 7), np.uint8))
    assert_reads(subject.folder, clean, "brain mask: mask.nii; dwi_mask.nii was used")


@pytest.mark.parametrize(
    ("name", "content", "tool"),
    [
        ("0001.dcm", b"x", "dcm2niix"),
        ("DICOM/IM_0001", bytes(128) + b"DICM", "dcm2niix"),
        ("dwi.nhdr", b"NRRD0005", "DWIConvert"),
        ("dwi.img", b"x", "mrconvert"),
        ("dwi.PAR", b"x", "dcm2niix"),
    ],
)
def test_another_format_gets_a_hint(tmp_path, refused, name, content, tool):
    (path := tmp_path / name).parent.mkdir(exist_ok=True)
    path.write_bytes(content)
    refused(lambda: read_scan(path), name, tool)
    refused(lambda: read_scan(tmp_path), name, tool, kind=FileNotFoundError)


@pytest.mark.parametrize("name", ["dwi.nii.gz", "dwi.bvec", "mask.mif"])
@pytest.mark.parametrize(
    ("content", "remedy"),
    [
        (f"version https://git-lfs.github.com/spec/v1\noid sha256:{64 * 'a'}\nsize 12345\n", "git lfs pull"),
        ("/annex/objects/MD5E-s1--a.nii.gz\n", "datalad get"),
        ("\n<!DOCTYPE html>\n<html>", "web page"),
    ],
)
def test_what_stands_in_for_a_file_is_not_called_corrupt(subject, refused, name, content, remedy):
    (subject.folder / name).write_text(content)
    refused(lambda: read_scan(subject.folder), name, remedy)
