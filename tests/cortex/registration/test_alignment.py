"""Fields, rotations and warps, on maps whose truth is known."""

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose
from scipy.spatial.transform import Rotation

from neurosphere.cortex.demo import fsaverage5
from neurosphere.cortex.networks.config import Augmentation
from neurosphere.cortex.networks.legacy import register
from neurosphere.cortex.registration.fields import Field, healpix_points
from neurosphere.cortex.registration.folding import folding_of
from neurosphere.cortex.registration.warps import warp_points
from neurosphere.cortex.training.augmentation import Augmenter
from neurosphere.sphere import real_harmonics, rotate
from tests.cortex.warps import random_displacement

POINTS = healpix_points(32)
VARIANCE = Field.from_healpix(torch.full((2, len(POINTS)), 0.3))


@pytest.fixture(scope="module")
def folding():
    return folding_of(fsaverage5("lh"))


def degrees_between(first, second):
    return np.degrees((first - second).norm(dim=1).numpy())


def distorted(folding, seed):
    displacement, rotation = (
        random_displacement(np.random.default_rng(seed), 4),
        torch.tensor(Rotation.random(rng=seed).as_matrix()).float(),
    )

    def origin(points):
        return warp_points(points @ rotation, displacement)

    return Field.from_healpix(folding(origin(healpix_points(64)))), origin


def test_a_field_is_its_series_at_the_poles_and_the_seam_too():
    rng = np.random.default_rng(0)
    coefficients = rng.normal(size=(2, 81))
    points = np.vstack([Rotation.random(500, rng=rng).apply([0, 0, 1]), np.eye(3), -np.eye(3), [1, -1e-3, 0]])
    found = Field(torch.tensor(coefficients).float())(torch.tensor(5 * points).float())
    assert_allclose(found, coefficients @ real_harmonics(points, 8).T, atol=0.02)


@pytest.mark.parametrize("sign", [1, -1])
@pytest.mark.parametrize(
    "rotation", [Rotation.identity(), Rotation.from_euler("x", 180, degrees=True), *Rotation.random(4, rng=0)]
)
def test_any_rotation_and_either_sign_is_recovered(folding, rotation, sign):
    moved = Field(sign * rotate(folding.coefficients, rotation))
    registration = register(moved, folding, VARIANCE, 3, rigid=True)
    assert np.degrees((Rotation.from_matrix(registration.rotation.numpy()) * rotation).magnitude()) < 0.1
    assert (registration.negated, registration.match > 0.9) == (sign < 0, True)


@pytest.mark.parametrize("seed", range(3))
def test_a_known_warp_is_undone(folding, seed):
    moved, origin = distorted(folding, seed)
    rigid, nonrigid = (
        degrees_between(
            origin(register(moved, folding, VARIANCE, 3, rigid=each).places(POINTS)), POINTS
        ).mean()
        for each in (True, False)
    )
    assert nonrigid < min(1.5, 0.6 * rigid)


def test_random_warps_have_the_size_asked_for():
    rng, augmenter = np.random.default_rng(0), Augmenter(Augmentation(warp=3), 32)
    moves = [degrees_between(augmenter.points(rng), POINTS) for _ in range(60)]
    assert np.sqrt(np.square(moves).mean()) == pytest.approx(3, rel=0.1)
