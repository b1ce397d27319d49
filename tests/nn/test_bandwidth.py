"""The rule for omega0, and the regressor's warning."""

import warnings
from functools import partial

import numpy as np
import pytest
import torch

from neurosphere.nn import HerglotzNet, Siren, SphericalRegressor, choose_omega0, spherical_gradient
from neurosphere.sphere import Grid, real_harmonics

DENSE, TEST = Grid.healpix(32).points, Grid.healpix(4).points
SPARSE = Grid.from_points(np.random.default_rng(0).normal(size=(400, 3))).points


def field(points, degree):
    return real_harmonics(points, degree)[:, degree**2 :] @ np.random.default_rng(0).normal(
        size=2 * degree + 1
    )


def regressor(omega0, n_steps=1):
    network = partial(HerglotzNet, omega0=omega0, hidden=[48, 48])
    return SphericalRegressor(network, n_steps=n_steps, learning_rate=5e-3, random_state=0)


@pytest.mark.parametrize("degree", [4, 8, 16])
def test_the_chosen_network_starts_at_the_degree_of_the_data(degree):
    torch.manual_seed(0)
    network = HerglotzNet(4, n_atoms=200, omega0=choose_omega0(DENSE, field(DENSE, degree)))
    points = torch.tensor(SPARSE).float()
    slope = spherical_gradient(network, points).square().sum(-1).mean() / network(points).var(0).mean()
    assert slope.item() ** 0.5 == pytest.approx((degree * (degree + 1)) ** 0.5, rel=0.25)


def test_the_density_of_the_samples_caps_it():
    noise, north = np.random.default_rng(0).normal(size=len(DENSE)), DENSE[:, 2] > 0.7
    whole = choose_omega0(DENSE, noise)
    assert whole == pytest.approx(10 + 4.7 * np.log(len(DENSE) ** 0.5 / 6 / 4), abs=0.6)
    assert choose_omega0(DENSE[north], noise[north]) == pytest.approx(whole, abs=0.6)
    assert choose_omega0(SPARSE, noise[:400]) == pytest.approx(10 + 4.7 * np.log(20 / 6 / 4), abs=0.3)


def test_units_repeats_and_constant_outputs_change_nothing():
    values = field(SPARSE, 2)
    expected = choose_omega0(SPARSE, values)
    assert choose_omega0(100 * SPARSE, np.c_[1e6 + 50 * values, np.ones(400)]) == expected
    assert choose_omega0(np.tile(SPARSE, (8, 1)), np.tile(values, 8)) == expected
    assert 0 < choose_omega0(SPARSE, np.ones(400)) < expected


def test_a_fit_that_aliases_warns_and_names_an_omega0_that_works():
    values = field(SPARSE, 4)
    chosen = choose_omega0(SPARSE, values)
    with pytest.warns(UserWarning, match=f"400 samples, received 25.*use omega0={chosen}"):
        aliased = regressor(25, 150).fit(SPARSE, values)
    assert aliased.score(SPARSE, values) > 0.9
    assert aliased.score(TEST, field(TEST, 4)) < 0.3
    with warnings.catch_warnings(action="error"):
        assert regressor(chosen, 150).fit(SPARSE, values).score(TEST, field(TEST, 4)) > 0.95


def test_the_warning_counts_only_weighted_samples_and_herglotz_nets():
    values = field(DENSE, 4)
    with warnings.catch_warnings(action="error"):
        regressor(20).fit(DENSE, values)
        SphericalRegressor(partial(Siren, omega0=25), n_steps=1).fit(SPARSE, SPARSE[:, 0])
    with pytest.warns(UserWarning, match="these 424 samples"):
        regressor(20).fit(DENSE, values, sample_weight=np.arange(len(DENSE)) % 29 == 0)


@pytest.mark.parametrize(
    ("points", "values", "message"),
    [
        (SPARSE, np.ones(5), r"shape \(400,\) or \(400, n_outputs\), received \(5,\)"),
        (SPARSE, np.r_[np.nan, np.ones(399)], "finite values, received 1 that"),
        (np.ones((50, 3)), np.arange(50), "more than 6 distinct points"),
    ],
)
def test_mistakes_are_refused(points, values, message):
    with pytest.raises(ValueError, match=message):
        choose_omega0(points, values)


def test_the_default_network_lowers_its_omega0_for_few_samples():
    with warnings.catch_warnings(action="error"):
        fitted = SphericalRegressor(n_steps=1).fit(SPARSE[:30], SPARSE[:30, 0])
    assert fitted.network_.network.encoding.omega0 == choose_omega0(SPARSE[:30], SPARSE[:30, 0]) < 10
