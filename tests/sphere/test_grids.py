"""Where the points lie, and what their weights integrate."""

import healpy
import numpy as np
import pytest

from neurosphere.sphere import Grid, real_harmonics


@pytest.mark.parametrize(
    ("grid", "degree"),
    [
        (Grid.gauss(6), 11),
        (Grid.gauss(7, 9), 8),
        (Grid.equiangular(9), 8),
        (Grid.equiangular(10, kind="centred"), 9),
        (Grid.equiangular(10, kind="driscoll-healy"), 9),
        (Grid.icosahedral(2), 5),
        (Grid.healpix(4), 1),
    ],
    ids=str,
)
def test_weights_integrate_harmonics(grid, degree):
    integrals = grid.weights @ real_harmonics(grid.points, degree)
    np.testing.assert_allclose(integrals, np.sqrt(4 * np.pi) * np.eye(len(integrals))[0], atol=1e-12)


@pytest.mark.parametrize(("nside", "nested"), [(1, False), (3, False), (8, False), (1, True), (8, True)])
def test_healpix_points_are_healpys(nside, nested):
    expected = np.transpose(healpy.pix2vec(nside, np.arange(12 * nside**2), nest=nested))
    np.testing.assert_allclose(Grid.healpix(nside, nested=nested).points, expected, atol=1e-13)


@pytest.mark.parametrize(
    ("kind", "colatitudes"),
    [
        ("poles", [0, 60, 120, 180]),
        ("centred", [22.5, 67.5, 112.5, 157.5]),
        ("driscoll-healy", [0, 45, 90, 135]),
    ],
)
def test_equiangular_rows_run_south_and_columns_east(kind, colatitudes):
    x, y, z = Grid.equiangular(4, 3, kind=kind).points.T.reshape(3, 4, 3)
    np.testing.assert_allclose(np.degrees(np.arccos(z[:, 0])), colatitudes, atol=1e-12)
    np.testing.assert_allclose(np.degrees(np.arctan2(y[1], x[1])), [0, 120, -120], atol=1e-12)


def test_icosahedral_grids_are_closed_outward_and_nested():
    coarse, fine = Grid.icosahedral(2), Grid.icosahedral(3)
    np.testing.assert_array_equal(fine.points[:162], coarse.points)
    assert (np.linalg.det(fine.points[fine.faces]) > 0).all()
    sides = {(a, b) for face in fine.faces for a, b in zip(face, np.roll(face, 1), strict=True)}
    assert len(sides) == 3 * 1280
    assert sides == {(b, a) for a, b in sides}


@pytest.mark.parametrize("grid", [Grid.healpix(4), Grid.icosahedral(2), Grid.equiangular(7, 12)], ids=str)
def test_a_hemisphere_integrates_even_functions_as_the_whole_does(grid):
    half = grid.hemisphere()
    whole, halved = (g.weights @ np.cosh(g.points @ [1.0, 2.0, 0.5]) for g in (grid, half))
    assert halved == pytest.approx(whole)
    assert len(half) <= len(grid) // 2
    assert (half.max_degree(), half.max_degree(even=True)) == (0, grid.max_degree())


@pytest.mark.parametrize(("count", "full", "even"), [(1, 0, 0), (44, 5, 6), (45, 5, 8), (81, 8, 10)])
def test_scattered_points_need_one_for_each_coefficient(count, full, even):
    grid = Grid.from_points(np.random.default_rng(0).normal(size=(count, 3)))
    assert (grid.max_degree(), grid.max_degree(even=True)) == (full, even)


def test_grids_compare_by_content():
    assert {Grid.healpix(2), Grid.healpix(2)} == {Grid.healpix(2)}
    assert Grid.healpix(2) != Grid.healpix(2, nested=True)
    assert Grid.from_points(np.eye(3)) != Grid.from_points(-np.eye(3))
    assert Grid.from_points(np.eye(3)) != Grid.from_points(np.eye(3), weights=[1, 2, 3])


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: Grid.gauss(0), "nlat of at least 1, received 0"),
        (lambda: Grid.equiangular(8, kind="centered"), "'centred'.*received 'centered'"),
        (lambda: Grid.healpix(3, nested=True), "power of two.*received 3"),
        (lambda: Grid.icosahedral(-1), "order of at least 0, received -1"),
        (lambda: Grid.from_points(np.ones((4, 2))), r"\(n, 3\).*received \(4, 2\)"),
        (lambda: Grid.from_points([[0, 0, 0], [np.nan, 0, 1], [1, 0, 0]]), "non-zero points, received 2"),
        (lambda: Grid.from_points(np.eye(3), weights=[1, 1]), r"\(3,\), received \(2,\)"),
        (lambda: Grid.from_points(np.eye(3), weights=[1, 0, 1]), "positive, finite weights, received 1"),
        (lambda: Grid.gauss(4, 7).hemisphere(), "antipode, received 28"),
    ],
)
def test_bad_grids_are_refused(build, message):
    with pytest.raises(ValueError, match=message):
        build()
