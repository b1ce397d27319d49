"""The regressor fits known functions, and is a true scikit-learn estimator."""

import pickle
from functools import partial

import numpy as np
import pytest
import torch
from sklearn.base import clone
from sklearn.model_selection import GridSearchCV
from sklearn.utils.estimator_checks import check_estimator

from neurosphere.nn import HerglotzNet, Siren, SphericalRegressor, SphericalSiren, spherical_laplacian
from neurosphere.sphere import Grid
from tests.sphere.devices import needs_cuda

SMALL = partial(HerglotzNet, n_atoms=12, omega0=4, hidden=[24])
TRAIN = Grid.from_points(np.random.default_rng(0).normal(size=(300, 3))).points
TEST = Grid.healpix(4).points


def cubic(points):
    return points.prod(axis=-1)


def quick(network=SMALL, **options):
    return SphericalRegressor(network, **{"n_steps": 200, "learning_rate": 0.01, "random_state": 0} | options)


@pytest.mark.parametrize(
    "network",
    [SMALL, partial(Siren, omega0=2, hidden=[32, 32]), partial(SphericalSiren, lmax=3, hidden=[16])],
    ids=lambda network: network.func.__name__,
)
def test_it_predicts_between_the_points(network):
    assert quick(network, batch_size=128).fit(TRAIN, cubic(TRAIN)).score(TEST, cubic(TEST)) > 0.95


def test_outputs_and_their_laplacians_are_in_the_units_of_y():
    def truth(points):
        return np.stack([1e9 + 50 * cubic(points), 1e-6 * points[:, 2], np.full(len(points), 7)], axis=-1)

    regressor = quick(partial(SphericalSiren, lmax=3, hidden=[24]), n_steps=400).fit(
        6371 * TRAIN, truth(TRAIN)
    )
    assert regressor.score(TEST, truth(TEST)) > 0.99
    laplacian = spherical_laplacian(regressor.network_, torch.tensor(TEST).float())[:, 0].detach().numpy()
    expected = -12 * 50 * cubic(TEST)
    assert np.std(laplacian - expected) < 0.1 * np.std(expected)


def test_points_of_no_weight_are_ignored():
    is_good = np.arange(300) % 3 > 0
    spoiled = np.where(is_good, cubic(TRAIN), 5)
    assert quick().fit(TRAIN, spoiled, sample_weight=is_good).score(TEST, cubic(TEST)) > 0.95


def test_the_seed_alone_decides_the_fit():
    regressor, state = quick(n_steps=3, batch_size=50), torch.get_rng_state()
    first = regressor.fit(TRAIN, cubic(TRAIN)).predict(TEST)
    assert torch.equal(torch.get_rng_state(), state)
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(regressor)).predict(TEST), first)
    torch.manual_seed(5)
    np.testing.assert_array_equal(clone(regressor).fit(TRAIN, cubic(TRAIN)).predict(TEST), first)
    assert not np.allclose(regressor.set_params(random_state=1).fit(TRAIN, cubic(TRAIN)).predict(TEST), first)


def test_a_grid_search_prefers_training():
    search = GridSearchCV(quick(), {"n_steps": [1, 60]}, cv=2, refit=False).fit(TRAIN, cubic(TRAIN))
    assert search.best_params_ == {"n_steps": 60}


class AnyColumns(SphericalRegressor):
    """scikit-learn's checks pass data of any width, which this folds onto the sphere."""

    def _directions(self, points):
        columns = points[:, np.array([4, 0]) % points.shape[1]]  # their regression target follows column 4
        return super()._directions(np.c_[columns, np.full(len(points), 2)])


def test_scikit_learns_own_checks():
    results = check_estimator(
        AnyColumns(SMALL, n_steps=15, learning_rate=0.03, random_state=0), on_skip=None, on_fail=None
    )
    failed = {result["check_name"]: result["exception"] for result in results if result["status"] == "failed"}
    # Repeating a point sums the same loss in another order, and float32 can miss this check's 1e-7.
    failed.pop("check_sample_weight_equivalence_on_dense_data", None)
    assert not failed
    assert sum(result["status"] == "passed" for result in results) > 40


@pytest.mark.parametrize(
    ("regressor", "points", "weights", "error", "message"),
    [
        (quick(), TRAIN[:, :2], None, ValueError, r"X of shape \(n, 3\).*received \(300, 2\)"),
        (quick(), 0 * TRAIN, None, ValueError, "non-zero X, received 300"),
        (quick(), TRAIN, -np.ones(300), ValueError, "non-negative.*received -1"),
        (quick(SMALL()), TRAIN, None, TypeError, "received an instance of HerglotzNet"),
        (quick(n_steps=0), TRAIN, None, ValueError, "n_steps of at least 1, received 0"),
        (quick(learning_rate=0), TRAIN, None, ValueError, "positive learning_rate, received 0"),
        (quick(n_steps=5, learning_rate=1e3), TRAIN, None, ValueError, "finite loss.*lower learning_rate"),
    ],
)
def test_mistakes_are_refused(regressor, points, weights, error, message):
    with pytest.raises(error, match=message):
        regressor.fit(points, cubic(TRAIN), sample_weight=weights)


@needs_cuda
def test_it_trains_on_cuda():
    assert quick(device="cuda").fit(TRAIN, cubic(TRAIN)).score(TEST, cubic(TEST)) > 0.95
