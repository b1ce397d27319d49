"""The experiments' data and measures, against known truth and independent computations."""

import copy
import gzip
import shutil

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal
from scipy.io import savemat
from scipy.spatial.transform import Rotation

from neurosphere.benchmarks import earth, forecasters, frequency, mnist, molecules, qm7, sources, weather
from neurosphere.diagnostics import ShallowReluNetwork
from neurosphere.sphere import Grid, real_harmonics

xarray = pytest.importorskip("xarray")


@pytest.fixture(scope="module")
def sets(data):
    return data / "benchmarks"


def test_the_earth_has_its_mountains_and_its_known_ceiling(sets):
    coefficients, fine = sources.read_earth(sets, 300), Grid.gauss(301)
    latitude, longitude = np.radians([[33, -20, 30], [88, -67.5, -160]])  # Tibet, the Altiplano, the Pacific
    places = np.column_stack(
        [np.cos(latitude) * np.cos(longitude), np.cos(latitude) * np.sin(longitude), np.sin(latitude)]
    )
    assert_allclose(real_harmonics(places, 300) @ coefficients, [5000, 3900, -5600], atol=600)
    low, true = (earth.values_of(coefficients[: (lmax + 1) ** 2], fine) for lmax in (150, 300))
    found = [earth.decibels(low, true, fine.weights, centred=centred) for centred in (False, True)]
    assert_allclose(found, [23.05, 20.23], atol=0.01)


def test_the_original_files_read_as_the_converted_ones(sets, tmp_path):
    for name in "earth", "qm7", "mnist":
        (tmp_path / name).mkdir()
    table = np.loadtxt(sets / "earth/srtmp300.msl")
    np.concatenate([[0, 300], table[:, 2], table[:, 3]]).tofile(tmp_path / "earth/model.bshc")
    assert_array_equal(sources.read_earth(tmp_path, 20), sources.read_earth(sets, 20))
    np.savetxt(
        tmp_path / "earth/a.msl",
        table[:300],
        "%d, %d, %.17g, %.17g",
        newline="\r\n",
        header="6371.0, 1.0",
        comments="",
    )
    assert_array_equal(sources.read_earth(tmp_path, 20), sources.read_earth(sets, 20))
    savemat(tmp_path / "qm7/qm7.mat", dict(np.load(sets / "qm7/qm7.npz")))
    np.testing.assert_equal(sources.read_qm7(tmp_path), sources.read_qm7(sets))
    for path in sets.glob("mnist/t10k*"):
        (tmp_path / "mnist" / path.stem).write_bytes(gzip.decompress(path.read_bytes()))
    np.testing.assert_equal(sources.read_mnist(tmp_path, "t10k"), sources.read_mnist(sets, "t10k"))
    shutil.copy(sets / "mnist/train-labels-idx1-ubyte.gz", tmp_path / "mnist/t10k-labels-idx1-ubyte.gz")
    with pytest.raises(ValueError, match="a digit for each image"):
        sources.read_mnist(tmp_path, "t10k")


def test_weather_in_two_files_with_other_names_and_axes(sets, tmp_path):
    (tmp_path / "weather").mkdir()
    with xarray.open_dataset(sets / "weather/era5_msl_vo850.nc") as stored:
        part = stored.isel(time=slice(140)).load().drop_encoding()
    other = part.assign_coords(lon=(part.lon + 180) % 360 - 180).sortby(["lon", "lat"])
    other = other.rename(lat="latitude", lon="longitude", time="valid_time")
    other.msl.to_netcdf(tmp_path / "weather/a.nc")
    other.vo850.rename("vo").expand_dims(pressure_level=[850]).to_netcdf(tmp_path / "weather/b.nc")
    fields, hours = sources.read_weather(tmp_path, 73)
    assert_allclose(fields, np.stack([part.msl, part.vo850], axis=1), rtol=1e-6, atol=1e-10)
    assert hours[:5].tolist() == [0, 6, 12, 18, 0]


def test_potentials_are_coulombs():
    charges, positions = np.array([6, 1, 8, 1]), np.array([[0, 0, 0], [2, 0, 0], [0, 2, 2], [-1, -2, 0.0]])
    points = Grid.healpix(2).points
    each = (
        charges[0] * charges[1:] / np.linalg.norm(molecules.RADIUS * points[:, None] - positions[1:], axis=-1)
    )
    expected = (molecules.ELEMENTS[:, None] == charges[1:]) @ each.T
    assert_allclose(
        molecules.potentials(charges, positions)[0] @ real_harmonics(points, 9).T, expected, rtol=1e-3
    )


def test_a_shell_holds_its_elements_atoms_at_its_distance():
    charges, positions = np.array([6, 1, 8]), np.array([[0, 0, 0], [0, 0, 1.9], [8.0, 0, 0]])
    shells = molecules.shell_densities(charges, positions)[0].reshape(len(molecules.ELEMENTS), -1, 16)
    hydrogen, carbon, nitrogen, oxygen, _ = shells
    assert not carbon.any()
    assert not nitrogen.any()
    assert (hydrogen[:, 0].argmax(), oxygen[:, 0].argmax()) == (0, len(oxygen) - 1)
    for found, direction in (hydrogen[0], [0, 0, 1.0]), (oxygen[-1], [1.0, 0, 0]):
        expected = real_harmonics(np.array([direction]), 3)[0]
        assert_allclose(found / found[0], expected / expected[0], atol=1e-12)


@pytest.mark.parametrize("name", molecules.NETWORKS)
def test_no_energy_depends_on_how_a_molecule_lies(name):
    torch.manual_seed(0)
    network, rng = molecules.NETWORKS[name](0.3), np.random.default_rng(0)
    charges, positions = np.array([6, 1, 8, 1]), np.array([[0, 0, 0], [2, 0, 0], [0, 2, 2], [-1, -2, 0.0]])
    order, rotation = rng.permutation(4), Rotation.random(rng=rng)
    first, moved, stretched = (
        network(*qm7.describe_molecule(*molecule), torch.ones(1, 4)).item()
        for molecule in [
            (charges, positions),
            (charges[order], rotation.apply(positions[order]) + 1),
            (charges, 1.2 * positions),
        ]
    )
    assert abs(moved - first) < 1e-3 * abs(stretched - first)


def test_our_forecaster_knows_latitude_but_not_longitude():
    torch.manual_seed(0)
    grid = Grid.equiangular(13, 26)
    core = forecasters.CORES["Ours"](grid, 2, 2, weather.PRESETS["smoke"])
    fields = torch.randn(1, 2, *grid.shape)

    def change(move):
        before, after = (core(each.flatten(-2)).unflatten(-1, grid.shape) for each in (fields, move(fields)))
        return (move(before) - after).norm() / after.norm()

    assert change(lambda each: each.roll(13, -1)) < 1e-5
    assert change(lambda each: each.flip(-2)) > 0.01


def test_the_batch_solver_follows_the_librarys():
    pytest.importorskip("torch_harmonics")
    from torch_harmonics.examples import ShallowWaterSolver

    from neurosphere.benchmarks.shallow_water import BatchSolver

    torch.manual_seed(0)
    single = ShallowWaterSolver(24, 48, 150.0, lmax=8, mmax=8)
    starts = [single.random_initial_condition(mach=0.2) for _ in range(2)]
    found = BatchSolver(24).advance(torch.stack(starts, dim=1), 30)
    assert_allclose(found[:, 1], single.timestep(starts[1], 30), rtol=1e-6, atol=1e-14)


def test_a_turned_digit_moves_with_the_turn():
    image, grid, turn = np.zeros((1, 28, 28), np.uint8), Grid.gauss(64), Rotation.random(1, rng=3)
    image[0, 12:16, 12:16] = 255
    centres = [
        mnist.cast(image, grid, turns)[0, 0].numpy() * grid.weights @ grid.points
        for turns in (None, turn.as_matrix())
    ]
    upright, turned = (centre / np.linalg.norm(centre) for centre in centres)
    assert_allclose([upright, turned], [[0, 0, 1], turn.apply([0, 0, 1])[0]], atol=0.02)


def test_skill_weighs_by_area():
    grid = Grid.equiangular(33, 64)
    height = torch.tensor(grid.points[:, 2])[None]
    assert_allclose(weather.skill(3 * height, height, grid), [2 / np.sqrt(3), 1], atol=1e-6)


@pytest.mark.parametrize(("turning", "bias"), [(False, True), (True, False), (True, True)])
def test_the_compiled_descent_is_autograds(turning, bias):
    torch.manual_seed(0)
    network = ShallowReluNetwork(train_directions=turning, bias=bias).double()
    twin, points = copy.deepcopy(network), Rotation.random(10, rng=0).apply([0, 0, 1])
    targets, order = frequency.target_at(points, True), np.arange(30, dtype=np.uint8) % 10
    frequency.descend(network, points, targets, order)
    optimiser = torch.optim.SGD([each for each in twin.parameters() if each.requires_grad], 1e-3)
    for point in order:
        optimiser.zero_grad()
        error = twin(torch.tensor(points[point])) - targets[point]
        (np.sin(np.arccos(points[point, 2])) * error.square().sum()).backward()
        optimiser.step()
    torch.testing.assert_close(network.state_dict(), twin.state_dict(), rtol=0, atol=1e-12)


def test_without_biases_the_trigonometric_target_is_fitted_only_at_its_points():
    sphere = Grid.gauss(64)
    power = np.average(frequency.target_at(sphere.points, True) ** 2, weights=sphere.weights)
    found = frequency.trial(frequency.EXPERIMENTS[8], False, 100, 0)
    assert found["training_loss"] < power < found["sphere_mse"]


@pytest.mark.parametrize("name", forecasters.CORES)
def test_no_forecaster_is_handicapped_by_being_linear(name):
    pytest.importorskip("torch_harmonics")
    torch.manual_seed(0)
    grid = Grid.equiangular(13, 26)
    core = forecasters.CORES[name](grid, 2, 2, weather.PRESETS["smoke"])
    fields = 3 * torch.randn(1, 2, len(grid))
    ahead, behind, middle = core(fields), core(-fields), core(0 * fields)
    assert (ahead + behind - 2 * middle).norm() > 0.01 * (ahead - behind).norm()


def test_flows_that_were_cut_off_are_finished_and_the_rest_kept(monkeypatch):
    pytest.importorskip("torch_harmonics")
    from neurosphere.benchmarks import shallow_water

    monkeypatch.setattr(shallow_water, "_SOLVED_TOGETHER", 1)
    whole = torch.zeros(2, 2, 3, 512)
    shallow_water.solve_flows(whole, 16, 0, lambda *_: None)
    cut = whole.clone()
    cut[0], cut[1, 1, 0, 100:] = 7, 0
    shallow_water.solve_flows(cut, 16, 0, lambda *_: None)
    assert (cut[0] == 7).all()
    assert_array_equal(cut[1], whole[1])
