"""Finding files as HCP, fMRIPrep and nilearn name them, and the spheres of standard meshes."""

import shutil

import pytest

from neurosphere.cortex.surfaces.layouts import find_file
from neurosphere.cortex.surfaces.standard import find_sphere, fsaverage5_file
from neurosphere.cortex.surfaces.subjects import find_hemisphere


def touch(root, *names):
    for name in names:
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).touch()


@pytest.mark.parametrize(("folder", "mesh"), [("Native", "native"), ("fsaverage_LR32k", "32k_fs_LR")])
def test_hcps_white_surface_is_the_one_of_true_size(tmp_path, folder, mesh):
    root, warped = tmp_path / "7", f"MNINonLinear/{folder}/7.L"
    touch(root, *(f"{warped}.{kind}.{mesh}.surf.gii" for kind in ("sphere", "white")))
    touch(root, f"{warped}.curvature.{mesh}.shape.gii", f"MNINonLinear/{folder}/7.sulc.{mesh}.dscalar.nii")
    assert "warped to MNI" in find_hemisphere(root, "lh").warnings[0]
    touch(root, true := f"T1w/{folder}/7.L.white.{mesh}.surf.gii")
    for start in root, root / "MNINonLinear" / folder, root / "T1w" / folder:
        files = find_hemisphere(start, "lh")
        assert (files.subject, files.paths["white"], files.warnings) == ("7", root / true, ())
        assert set(files.paths) == {"sphere", "curv", "sulc", "white"}


@pytest.mark.parametrize(
    ("name", "kind"),
    [
        ("lh.sulc.nii.gz", "sulc"),
        ("lh.sulc.shape.gii.gz", "sulc"),
        ("curv_left.gii.gz", "curv"),
        ("anat/sub-1_hemi-L_desc-preproc_sphere.surf.gii", "sphere"),
        ("anat/sub-1_hemi-L_smoothwm.surf.gii", "white"),
        ("label/lh.aparc.annot.gii", "aparc"),
    ],
)
def test_other_names_are_found(tmp_path, name, kind):
    touch(tmp_path, name, "anat/sub-1_hemi-L_space-fsaverage_desc-reg_sphere.surf.gii")
    assert (find_file(tmp_path, "lh", kind), find_file(tmp_path, "rh", kind)) == (tmp_path / name, None)


def test_freesurfers_sphere_is_found_and_a_subjects_unregistered_one_is_not(tmp_path, monkeypatch):
    own, average = tmp_path / "bert/surf", tmp_path / "subjects/fsaverage5/surf"
    touch(own, "lh.white")
    touch(average, "lh.white")
    for folder in own, average:
        shutil.copy(fsaverage5_file("lh", "sphere"), folder / "lh.sphere.gii.gz")
    shutil.copy(fsaverage5_file("rh", "curv"), own / "lh.sulc.gii.gz")  # its folding lies elsewhere
    monkeypatch.delenv("SUBJECTS_DIR", raising=False)
    monkeypatch.setenv("FREESURFER_HOME", str(tmp_path))
    assert find_sphere("lh", 10242, False, [own])[0].parent == average
