"""Values and labels between grids and meshes."""

from itertools import permutations

import numpy as np
import pytest
import torch

from neurosphere.sphere import Grid, MeshResampler, real_harmonics, resample
from tests.equivariance import relative_error

SCATTERED = Grid.from_points(np.random.default_rng(0).normal(size=(300, 3)))
GRIDS = [Grid.gauss(8), Grid.equiangular(9), Grid.healpix(4, nested=True), Grid.icosahedral(2), SCATTERED]
OCTAHEDRON = np.vstack([np.eye(3), -np.eye(3)])


def quintic(grid):
    return (0.5 + grid.points @ [0.3, -0.8, 0.5]) ** 5


@pytest.mark.parametrize(("source", "target"), list(permutations(GRIDS, 2)), ids=str)
def test_band_limited_values_move_exactly(source, target):
    assert relative_error(resample(quintic(source), source, target, lmax=5), quintic(target)) < 1e-11


def test_by_default_degrees_that_would_alias_are_dropped():
    source, target = Grid.gauss(16), Grid.gauss(6)
    values = quintic(source) + real_harmonics(source.points, 9)[:, -3]
    assert relative_error(resample(values, source, target), quintic(target)) < 1e-11


def test_a_hemisphere_stands_for_the_whole_sphere():
    source, target = Grid.healpix(4).hemisphere(), Grid.gauss(9)
    values = resample(torch.from_numpy(source.points[:, 0] ** 4).float(), source, target)
    assert values.dtype == torch.float32
    assert relative_error(values, target.points[:, 0] ** 4) < 1e-5


def test_big_endian_maps_as_fits_files_hold_them():
    source, target = Grid.healpix(4), Grid.gauss(8)
    assert relative_error(resample(quintic(source).astype(">f8"), source, target), quintic(target)) < 1e-11


def test_scattered_values_need_a_degree():
    with pytest.raises(ValueError, match=r"Expected an lmax.*received None"):
        resample(quintic(SCATTERED), SCATTERED, Grid.gauss(8))


def test_barycentric_weights_rebuild_each_point_on_an_irregular_mesh():
    target = Grid.healpix(8)
    resampler = MeshResampler(100 * SCATTERED.points, target)
    assert (resampler.weights >= 0).all()
    np.testing.assert_allclose(resampler.weights.sum(-1), 1)
    rebuilt = resampler.values(SCATTERED.points.T).T
    assert relative_error(rebuilt / np.linalg.norm(rebuilt, axis=1, keepdims=True), target.points) < 1e-12


def test_the_error_falls_with_the_square_of_the_spacing_both_ways():
    def errors(order):
        pair = Grid.icosahedral(order), Grid.healpix(2**order)
        return np.array(
            [(MeshResampler(a, b).values(quintic(a)) - quintic(b)).std() for a, b in permutations(pair)]
        )

    np.testing.assert_allclose(errors(3) / errors(4), 4, rtol=0.25)


def test_two_corners_outvote_a_nearer_one():
    resampler = MeshResampler(OCTAHEDRON, [[0.4, 0.3, 0.3], [0.6, 0.2, 0.2]])
    labels = np.array([list("abbccc"), list("abcddd")])
    assert resampler.labels(labels).tolist() == [["b", "a"], ["a", "a"]]


def test_labels_survive_a_trip_through_a_finer_healpix_grid():
    mesh, healpix = Grid.icosahedral(2), Grid.healpix(16)
    labels = np.random.default_rng(0).integers(35, size=len(mesh))
    there = MeshResampler(mesh.points, healpix, faces=mesh.faces[:, ::-1]).labels(labels)
    np.testing.assert_array_equal(MeshResampler(healpix, mesh).labels(there), labels)


def test_gradcheck():
    source, target = Grid.icosahedral(0), Grid.healpix(1)
    values = torch.randn(12, dtype=torch.float64, requires_grad=True)
    assert torch.autograd.gradcheck(MeshResampler(source, target).values, values)
    assert torch.autograd.gradcheck(lambda v: resample(v, source, target), values)


@pytest.mark.parametrize(
    ("source", "faces", "message"),
    [
        (OCTAHEDRON, [[0, 1, 2]], "cover the sphere, received a hole"),
        (OCTAHEDRON, [[0, 1, 6]], "index 0 to 5, received 0 to 6"),
        (OCTAHEDRON, [[0.0, 1.0, 2.0]], "integer faces.*received float64"),
        (abs(SCATTERED.points), None, "within one hemisphere"),
        (np.eye(3), None, "not coplanar"),
    ],
)
def test_bad_meshes_are_refused(source, faces, message):
    with pytest.raises(ValueError, match=message):
        MeshResampler(source, Grid.healpix(2), faces=faces)


def test_values_of_another_mesh_are_refused():
    with pytest.raises(ValueError, match=r"\(\.\.\., 6\), received \(7,\)"):
        MeshResampler(OCTAHEDRON, Grid.healpix(1)).values(np.ones(7))
