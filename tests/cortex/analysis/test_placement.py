"""Registration to the surfaces, on images synthesised in known poses; and the transforms' files."""

import nibabel as nib
import numpy as np
import pytest
from nibabel.affines import apply_affine, from_matvec
from nilearn.datasets import load_mni152_template
from numpy.testing import assert_allclose, assert_array_equal
from scipy.io import savemat

from neurosphere.cortex.analysis.frames import WhiteSurfaces
from neurosphere.cortex.analysis.placement import IDENTITY, lesion_pose, place_image
from neurosphere.cortex.surfaces.standard import fsaverage5_file
from neurosphere.io.meshes.scanner import Volume, open_volume
from neurosphere.io.meshes.surfaces import read_mesh
from neurosphere.io.transforms import TRANSFORM_FILES, read_transform, write_transforms
from validation.heads import Head, random_motion

MOTION = random_motion(np.random.default_rng(1), 30, 50)


def hcp_surfaces(data, person):
    paths = sorted((data / "cortex/hcp-32k" / person).glob("*.white.*"))
    return WhiteSurfaces({path: read_mesh(path) for path in paths}, paths[0].parent)


@pytest.fixture(scope="module")
def surfaces(data):
    return hcp_surfaces(data, "102311")


@pytest.fixture(scope="module")
def head(surfaces):
    return Head(list(surfaces.whites.values()))


@pytest.fixture(scope="module")
def still(head):
    return head.image("FA", 2.5, np.eye(4))


@pytest.fixture
def save(tmp_path):
    def save(values, affine, name="image.nii"):
        nib.Nifti1Image(values.astype("f4"), affine).to_filename(tmp_path / name)
        return open_volume(tmp_path / name)

    return save


@pytest.mark.parametrize(("kind", "slices"), [("T1", slice(0, None)), ("b=0", slice(48, 58))])
def test_a_known_motion_is_recovered_from_a_head_or_a_slab(surfaces, head, save, kind, slices):
    values, affine = head.image(kind, 2.5, MOTION)
    placed = place_image(
        surfaces, save(values[..., slices], affine @ from_matvec(np.eye(3), [0, 0, slices.start]))
    )
    assert placed.method == "registered"
    assert surfaces.boundary.distance(placed.transform, MOTION) < 0.5


def test_an_image_in_register_stays_and_one_that_is_slightly_off_does_not(surfaces, still, save):
    assert_array_equal(place_image(surfaces, save(*still)).transform, np.eye(4))
    nudge = from_matvec(np.eye(3), [0, 1.2, 0])
    assert (
        surfaces.boundary.distance(place_image(surfaces, save(still[0], nudge @ still[1])).pose, nudge) < 0.3
    )


def test_a_thin_slab_among_zeros_is_not_taken_for_a_mask(surfaces, still, save):
    shift, slices = from_matvec(np.eye(3), [0, 8.0, 5]), np.arange(still[0].shape[2])
    placed = place_image(surfaces, save(still[0].clip(0, 1) * (abs(slices - 62) < 3), shift @ still[1]))
    assert surfaces.boundary.distance(placed.pose, shift) < 1


def test_another_person_and_a_mirror_image_are_refused(data, surfaces, still, save):
    with pytest.raises(ValueError, match="cannot be fitted"):
        place_image(hcp_surfaces(data, "100610"), save(*still))
    with pytest.raises(ValueError, match="cannot be fitted"):
        place_image(surfaces, save(still[0], np.diag([-1, 1, 1, 1]) @ still[1]))


def test_a_template_is_in_register_with_surfaces_in_its_space(surfaces, save, monkeypatch):
    monkeypatch.setattr("neurosphere.cortex.analysis.bbr._SEARCH_SHELLS", (-1, 5))
    image = load_mni152_template(resolution=2)
    volume, paths = (
        save(image.get_fdata(), image.affine),
        [fsaverage5_file(hemi, "white") for hemi in ("lh", "rh")],
    )
    for each in surfaces, WhiteSurfaces({path: read_mesh(path) for path in paths}, paths[0].parent):
        assert_array_equal(place_image(each, volume).transform, np.eye(4))


def test_a_mask_is_judged_by_its_outline(surfaces, head, still, save, monkeypatch):
    monkeypatch.setattr("neurosphere.cortex.analysis.bbr._SEARCH_SHELLS", (-1, 5))
    mask, affine = still[0] > 0, still[1]
    assert place_image(surfaces, save(mask, affine)).method == "in register"
    assert place_image(surfaces, save(head.labels < 2, head.affine)).method == "in register"  # with sulci
    for motion in from_matvec(np.eye(3), [0, 7, 0]), random_motion(np.random.default_rng(0), 10, 0):
        with pytest.raises(ValueError, match="does not lie where the surfaces do"):
            place_image(surfaces, save(mask, motion @ affine))
    assert "too little to check" in place_image(surfaces, save(0 * mask, affine)).warnings[0]


def test_a_lesion_follows_the_image_only_on_its_grid(surfaces, still, save):
    shift = from_matvec(np.eye(3), [0, 0, 20.0])
    placed, blank = place_image(surfaces, save(still[0], shift @ still[1])), np.zeros(still[0].shape)
    reversed_ = placed.volume.affine @ from_matvec(np.diag([-1.0, 1, 1]), [len(blank) - 1, 0, 0])
    assert_allclose(lesion_pose(surfaces, save(blank, reversed_, "a.nii"), placed), shift, atol=0.3)
    assert_array_equal(lesion_pose(surfaces, save(blank, still[1], "b.nii"), placed), np.eye(4))


def test_a_given_transform_is_obeyed_in_the_direction_that_fits(surfaces, still, save, tmp_path):
    volume, path = save(still[0], MOTION @ still[1]), tmp_path / "matrix.txt"
    for matrix, warnings in (MOTION, 0), (np.linalg.inv(MOTION), 1):
        np.savetxt(path, matrix)
        placed = place_image(surfaces, volume, path)
        assert_allclose(placed.transform, MOTION, atol=1e-9)
        assert len(placed.warnings) == warnings
    placed = place_image(surfaces, save(still[0], from_matvec(np.eye(3), [9, 0, 0]) @ still[1]), IDENTITY)
    assert_array_equal(placed.transform, np.eye(4))
    assert "9 mm from where it fits" in placed.warnings[0]


@pytest.mark.parametrize("handedness", [1, -1])
def test_mrtrix_reads_all_three_files_as_one_transform(mrtrix, save, tmp_path, handedness):
    tilt = random_motion(np.random.default_rng(2), 20, 30)
    fixed = save(np.ones((9, 8, 7)), np.diag([-handedness, 1, 1.2, 1]), "fixed.nii")
    moving = save(np.ones((5, 6, 7)), tilt @ np.diag([2 * handedness, 2, 3, 1]), "moving.nii")
    write_transforms(tmp_path, MOTION, fixed, moving)
    own, fsl, itk = (tmp_path / name for name in TRANSFORM_FILES)
    mrtrix("transformconvert", fsl, moving.path, fixed.path, "flirt_import", tmp_path / "a.txt")
    mrtrix("transformconvert", itk, "itk_import", tmp_path / "b.txt")
    for path in own, fsl, itk, tmp_path / "a.txt", tmp_path / "b.txt":
        assert_allclose(read_transform(path, fixed, moving)[0][0], MOTION, atol=1e-4, err_msg=path.name)
    mrtrix("mrtransform", moving.path, "-linear", own, tmp_path / "moved.nii")
    centres = [
        apply_affine(each.affine, (np.array(each.shape) - 1) / 2)
        for each in (open_volume(tmp_path / "moved.nii"), moving)
    ]
    assert_allclose(apply_affine(MOTION, centres[0]), centres[1], atol=1e-3)


def test_the_binary_file_of_ants_rotates_about_its_centre(tmp_path):
    grid, path = Volume(tmp_path, (1, 1, 1), np.eye(4)), tmp_path / "0GenericAffine.mat"
    parameters = [0.0, -1, 0, 1, 0, 0, 0, 0, 1, 0, 0, 5]
    savemat(path, {"AffineTransform_double_3_3": parameters, "fixed": [10.0, 20, 30]}, format="4")
    assert_allclose(apply_affine(read_transform(path, grid, grid)[0][0], [-10, -20, 30]), [-10, -20, 35])


@pytest.mark.parametrize(
    ("text", "phrase"),
    [
        ("1 0 0\n0 1 0\n0 0 1", "not one affine"),
        ("1 0 0 nan\n0 1 0 0\n0 0 1 0", "not one affine"),
        ("1 0 0 0\n0 1 0 0\n0 0 1 0\n5 0 0 1", "not one affine"),
        ("AffineTransform_double_3_3", "not one affine"),
        ("-1 0 0 0\n0 1 0 0\n0 0 1 0", "mirrors or rescales"),
        ("2 0 0 0\n0 2 0 0\n0 0 2 0", "mirrors or rescales"),
    ],
)
def test_what_is_no_transform_of_a_head_is_refused(tmp_path, text, phrase):
    (path := tmp_path / "matrix.txt").write_text(text)
    with pytest.raises(ValueError, match=phrase):
        read_transform(path, *[Volume(tmp_path, (1, 1, 1), np.eye(4))] * 2)
