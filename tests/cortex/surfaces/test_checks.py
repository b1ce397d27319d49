"""Files that do not belong together, or cannot be what they are named, are refused."""

import shutil

import numpy as np
import pytest
from nibabel import freesurfer
from scipy.spatial.transform import Rotation

from neurosphere.cortex.analysis.morphometry import measure
from neurosphere.cortex.inputs import read_subject
from neurosphere.cortex.surfaces.spaces import fsaverage5_file
from neurosphere.io.meshes.maps import read_vertex_map, write_vertex_map
from neurosphere.io.meshes.surfaces import read_mesh

WHITE, PIAL = (read_mesh(fsaverage5_file("lh", kind)) for kind in ("white", "pial"))
W, P = WHITE.vertices, PIAL.vertices
THICKNESS, CURV, SULC = (read_vertex_map(fsaverage5_file("lh", kind)) for kind in ("thick", "curv", "sulc"))


@pytest.mark.parametrize("with_sphere", [True, False])
@pytest.mark.parametrize(
    ("files", "cause"),
    [
        ({"pial": P + np.array([0, 1, 0])}, "lh.pial is displaced by about 1"),
        ({"pial": P + np.array([10, -20, 5])}, "lh.pial is displaced"),
        ({"pial": Rotation.from_rotvec([0.03, 0, 0]).apply(P)}, "lh.pial is displaced"),
        ({"pial": W, "white": P}, "exchanged"),
        ({"pial": W}, "typically 0.0 mm"),
        ({"pial": P[::-1]}, "lh.pial"),
        ({"pial": 2 * P, "white": 2 * W}, "not one human hemisphere in mm"),
        ({"pial": P / 1000, "white": W / 1000}, "in mm"),
        ({"white": 0 * W}, "lh.white has all of its vertices at one point"),
        ({"pial": 0 * W}, "lh.pial has all of its vertices at one point"),
        ({"thickness": CURV}, "negative values"),
        ({"thickness": 1000 * THICKNESS.clip(0)}, "not cortical thickness in mm"),
        ({"thickness": THICKNESS / 10}, "not cortical thickness in mm"),
        ({"thickness": THICKNESS / 2}, "where the surfaces are 2"),
        ({"curv": SULC, "sulc": CURV}, "lh.sulc is rougher"),
    ],
)
def test_a_wrong_file_is_refused(make_subject, files, cause, with_sphere):
    subject = make_subject("bert", ["white", "pial", *(["sphere", "curv", "sulc"] if with_sphere else [])])
    for kind, values in files.items():
        if values.ndim == 2:
            freesurfer.write_geometry(subject / f"surf/lh.{kind}", values, WHITE.faces, "a test")
        else:
            write_vertex_map(subject / f"surf/lh.{kind}", values)
    with pytest.raises(ValueError, match=cause):
        read_subject(subject, ["lh"])


@pytest.mark.parametrize(
    "name", ["cortex/native", "cortex/hcp-32k/100610", "cortex/hcp-32k/102311", "paired/subject"]
)
def test_sound_subjects_pass(data, name):
    assert [each.warnings for each in read_subject(data / name)] == [[], []]


def test_another_persons_curvature_on_the_same_mesh_is_refused(data):
    other = {"curv": data / "cortex/hcp-32k/102311/102311.L.curvature.32k_fs_LR.shape.gii"}
    with pytest.raises(ValueError, match=r"correlates at only -0\.2"):
        measure(*read_subject(data / "cortex/hcp-32k/100610", ["lh"], other))


def test_a_given_white_surface_is_measured_anew(make_subject, tmp_path):
    subject = make_subject("bert", ["white", "pial", "thickness"])
    own, edited = subject / "surf/lh.white", shutil.copy(subject / "surf/lh.white", tmp_path / "edited")
    assert [
        "thickness" in read_subject(subject, ["lh"], {"white": each})[0].maps for each in (own, edited)
    ] == [True, False]


def test_two_peoples_files_in_one_folder_are_refused(tmp_path):
    for hemi, name in ("lh", "sub-1_hemi-L"), ("rh", "sub-2_hemi-R"):
        shutil.copy(fsaverage5_file(hemi, "white"), tmp_path / f"{name}_white.surf.gii.gz")
    with pytest.raises(ValueError, match="two people's"):
        read_subject(tmp_path)
