"""Maps, labels and masks in every container, known by their content."""

import nibabel as nib
import numpy as np
import pytest
from nibabel import cifti2, freesurfer
from nibabel.gifti import GiftiDataArray
from numpy.testing import assert_allclose, assert_array_equal

from neurosphere.io.meshes.labels import Labels, is_label_file, read_labels, write_labels
from neurosphere.io.meshes.maps import read_vertex_map
from neurosphere.io.meshes.masks import open_mask
from neurosphere.io.meshes.scanner import scanner_frames

VALUES = np.random.default_rng(0).random(600).astype(np.float32)


def gifti(*arrays):
    return nib.GiftiImage(darrays=[GiftiDataArray(*each) for each in arrays])


@pytest.mark.parametrize(
    ("name", "image"),
    [
        ("a.gii", gifti([VALUES[:, None]])),
        ("a.func.gii.gz", gifti([VALUES[None]])),
        ("a.gii", gifti([np.ones((600, 3), "f4"), "pointset"], [VALUES, "shape"])),
        ("a.gii", gifti([1 - VALUES], [VALUES])),
        ("a.mgh", nib.MGHImage(VALUES.reshape(100, 1, 6, order="F"), np.eye(4))),
        ("a.nii.gz", nib.Nifti1Image(VALUES.reshape(100, 1, 6, order="F"), np.eye(4))),
    ],
)
def test_a_map_in_any_shape(tmp_path, name, image):
    if name == "a.gii":
        image.darrays[-1].meta["Name"] = "lh.Sulc"
    image.to_filename(tmp_path / name)
    assert_array_equal(read_vertex_map(tmp_path / name, "sulc"), VALUES)
    assert not is_label_file(tmp_path / name)


def test_a_dscalar_gives_each_hemisphere_with_zeros_on_the_medial_wall(tmp_path):
    kept, path = VALUES > 0.1, tmp_path / "a.dscalar.nii"
    left, right = (cifti2.BrainModelAxis.from_mask(kept, name) for name in ("CortexLeft", "CortexRight"))
    values = np.r_[VALUES[kept], -VALUES[kept]][None]
    cifti2.Cifti2Image(values, (cifti2.ScalarAxis(["sulc"]), left + right)).to_filename(path)
    assert_array_equal(read_vertex_map(path, hemi="rh"), -VALUES * kept)
    with pytest.raises(ValueError, match="both hemispheres"):
        read_vertex_map(path)


def test_what_is_not_one_map_is_named_for_what_it_is(tmp_path):
    gifti([VALUES], [VALUES]).to_filename(tmp_path / "two.gii")
    nib.Nifti1Image(VALUES.reshape(10, 10, 6), np.eye(4)).to_filename(tmp_path / "volume.nii")
    for name, cause in ("two.gii", "holds 2 maps"), ("volume.nii", "is a volume"):
        with pytest.raises(ValueError, match=cause):
            read_vertex_map(tmp_path / name)


@pytest.mark.parametrize("name", ["lh.aparc.annot.gii", "lh.aparc.shape.gii", "lh.aparc"])
def test_labels_are_known_under_any_name(tmp_path, name):
    write_labels(tmp_path / name, labels := Labels.from_values((5 * VALUES).astype(int)), "lh")
    assert is_label_file(tmp_path / name)
    assert read_labels(tmp_path / name).names == labels.names


def test_values_that_the_table_lacks_are_counted(tmp_path):
    write_labels(path := tmp_path / "a.annot", Labels.from_values((5 * VALUES).astype(int)))
    assert read_labels(path).warnings == ()
    content = np.frombuffer(path.read_bytes()[:4804], ">i4").copy()
    content[2:102:2] = 12345
    path.write_bytes(content.tobytes() + path.read_bytes()[4804:])
    assert "50 vertices with a value that its table lacks" in read_labels(path).warnings[0]


@pytest.mark.parametrize(("start", "end"), [("", "\n"), ("\ufeff", "\r\n"), ("\n", " \n\n")])
def test_a_freesurfer_label_is_a_mask(tmp_path, start, end):
    lines = ["#!ascii label", "2", "3 1.0 2.0 3.0 0.0", "7\t1.0 2.0 3.0 0.0", ""]
    (path := tmp_path / "lh.a.label").write_bytes((start + end.join(lines)).encode())
    assert np.flatnonzero(open_mask(path).read("lh", 10, "a mesh")).tolist() == [3, 7]
    with pytest.raises(ValueError, match="names vertex 7"):
        open_mask(path).read("lh", 5, "a mesh")


def test_surface_coordinates_reach_the_scanners_as_nibabel_has_it(data, tmp_path):
    header = nib.load(data / "cortex/native/mri/aparc+aseg.mgz").header
    expected = header.get_vox2ras() @ np.linalg.inv(header.get_vox2ras_tkr())
    assert_allclose(scanner_frames(data / "cortex/native/surf/lh.white"), [expected], atol=1e-4)
    freesurfer.write_geometry(tmp_path / "bare", np.eye(3), np.array([[0, 1, 2]]), "a test")
    assert scanner_frames(tmp_path / "bare") == []
