"""What is made from, and measured on, a white surface."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.spatial import KDTree

from neurosphere.cortex import Hemisphere, register_to_fsaverage
from neurosphere.cortex.analysis.thickness import thickness_between
from neurosphere.cortex.analysis.volumes import inside
from neurosphere.cortex.surfaces import geometry
from neurosphere.cortex.surfaces.hemisphere import unit_sphere
from neurosphere.cortex.surfaces.standard import fsaverage5_file
from neurosphere.cortex.surfaces.topology import outward_faces, remove_folds, signed_volumes
from neurosphere.io.meshes.maps import read_vertex_map
from neurosphere.io.meshes.surfaces import Mesh, read_mesh
from neurosphere.sphere import Grid
from validation.registration import degrees_between

BALL = Grid.icosahedral(4)
WHITE = read_mesh(fsaverage5_file("lh", "white"))


def test_a_ball_has_the_curvature_thickness_and_volume_of_its_radius():
    white = Mesh(20 * BALL.points, BALL.faces)
    assert_allclose(geometry.principal_curvatures(white), -1 / 20, rtol=0.03)
    assert_allclose(thickness_between(white, 23 * BALL.points), 3, rtol=0.01)
    shell = 4 / 3 * np.pi * (23**3 - 20**3)
    assert geometry.volume_between(white, 23 * BALL.points).sum() == pytest.approx(shell, rel=0.005)


@pytest.mark.parametrize("seed", range(3))
def test_the_voxels_inside_a_ball_that_the_grid_cuts(seed):
    centre = np.random.default_rng(seed).uniform(5, 25, 3).round(seed)
    radii = np.linalg.norm(np.moveaxis(np.indices((30, 28, 26)), 0, -1) - centre, axis=-1)
    found, clear = inside(centre + 12 * BALL.points, BALL.faces, radii.shape), abs(radii - 12) > 0.05
    assert_array_equal(found[clear], radii[clear] < 12)


@pytest.mark.parametrize("seed", range(3))
def test_any_winding_is_mended_and_folds_are_removed(seed):
    rng = np.random.default_rng(seed)
    mixed = np.where(rng.random((len(BALL.faces), 1)) < 0.5, BALL.faces, BALL.faces[:, ::-1])
    faces = outward_faces(Mesh(BALL.points, mixed))
    assert (signed_volumes(BALL.points, faces) > 0).all()
    points = BALL.points + 0.2 * rng.normal(size=BALL.points.shape) * (rng.random((len(BALL), 1)) < 0.02)
    points /= np.linalg.norm(points, axis=1, keepdims=True)
    assert (signed_volumes(points, faces) < 0).any()
    assert (signed_volumes(remove_folds(points, faces), faces) > 0).all()


def test_a_sphere_is_no_white_surface():
    with pytest.raises(ValueError, match="is a sphere"):
        Hemisphere.from_white("lh", BALL.points, BALL.faces)


def test_the_maps_and_measures_are_freesurfers(data):
    surf = data / "cortex/native/surf"
    white, pial = (read_mesh(surf / f"rh.{name}") for name in ("white", "pial"))
    made = Hemisphere.from_white("rh", white.vertices, white.faces[:, ::-1])
    for name in "curv", "sulc":
        known = read_vertex_map(surf / f"rh.{name}")
        assert np.corrcoef(getattr(made, name), known)[0, 1] > 0.98
        assert getattr(made, name).std() == pytest.approx(known.std(), rel=0.1)
    assert (signed_volumes(made.sphere.vertices, white.faces) > 0).all()
    theirs = unit_sphere(read_mesh(surf / "rh.sphere.reg"), "sphere.reg").vertices
    assert degrees_between(register_to_fsaverage(made).sphere.vertices, theirs) < 1.2
    found, known = geometry.volume_between(white, pial.vertices), read_vertex_map(surf / "rh.volume")
    cortex = known > 0  # FreeSurfer leaves the medial wall at zero
    np.testing.assert_allclose(found[cortex], known[cortex], atol=1e-3)


def test_thickness_passes_over_the_vertices_that_freesurfer_does(data):
    white, pial = (read_mesh(data / f"cortex/native/surf/lh.{name}") for name in ("white", "pial"))
    normals, some, expected = geometry.vertex_normals(pial), np.arange(0, len(pial.vertices), 60), []
    for start, end, sign in (white.vertices, pial.vertices, 1), (pial.vertices, white.vertices, -1):
        distances, near = KDTree(end).query(start[some], 600)
        ahead = sign * np.einsum("nkj,nj->nk", end[near] - start[some, None], normals[some]) >= 0
        alike = np.einsum("nkj,nj->nk", normals[near], normals[some]) >= 0
        expected.append(
            np.where((ahead & alike) | (near == some[:, None]), distances, 5).min(axis=1).clip(0, 5)
        )
    assert_allclose(thickness_between(white, pial.vertices)[some], np.mean(expected, axis=0), atol=1e-4)


def test_thickness_on_hcps_coarse_mesh_is_near_that_from_its_native_one(data):
    name = str(data / "cortex/hcp-32k/100610/100610.L.{}.32k_fs_LR.{}.gii")
    white, pial = (read_mesh(name.format(kind, "surf")) for kind in ("white", "pial"))
    known = read_vertex_map(name.format("thickness", "shape"))
    found = thickness_between(white, pial.vertices)[known > 0]
    assert np.corrcoef(found, known[known > 0])[0, 1] > 0.8
    assert found.mean() == pytest.approx(known[known > 0].mean(), rel=0.1)
