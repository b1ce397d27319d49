"""A lesion or more noise put into any pair as its batch is drawn, so that healthy scans teach both."""

from collections.abc import Callable

import numpy as np

from neurosphere.fod.csd.responses import N_COEFFS, SQRT_4PI, shell_numbers
from neurosphere.fod.csd.tissues import Tissues
from neurosphere.fod.networks.features import Features
from neurosphere.fod.simulation.acquisition import with_rician_noise

_FIBRES_IN_GM = 0.06  # in pure GM's signal there are none, and MSMT-CSD finds up to 0.1


def random_lesion(
    features: Features, har: Tissues, around: np.ndarray, rng: np.random.Generator
) -> tuple[Callable[[np.ndarray], np.ndarray], np.ndarray]:
    """Replace part of the signal of the rows ``around`` (V, 27) by that of CSF or GM.

    Gives the change for `Features`, and the tissues (V, 47) that are left. What SS3T-CSD makes of cells is
    not known without solving, so a FOD alone only gets water.
    """
    measured = features.measured
    water = measured is None or rng.random() < 0.5
    severity = rng.uniform(0.05, 0.75) if water else min(rng.uniform(0.05, 1.2), 1)
    extent = np.float32(severity) * _inside(features, har, around, rng)[..., None]
    tissues = Tissues((1 - severity) * har[around[:, 0]].coefficients)
    if measured is None:
        return lambda fods: (1 - extent) * fods, tissues.coefficients

    amount = severity * rng.uniform(0.8, 1.2) / SQRT_4PI
    tissues.coefficients[:, N_COEFFS + water] += amount
    if not water:
        tissues.density[:] += _FIBRES_IN_GM * severity * har[around[:, 0]].density
    response = (measured.responses.csf if water else measured.responses.gm)[:, 0]
    decay = (response / response[0]) ** rng.uniform(0.95, 1.05)
    pure = (amount / severity * response[0] * decay)[shell_numbers(measured.gradients)].astype(np.float32)
    # Scaling the signal scales its noise, so that much is put back.
    sigma = np.float32(features.sigma * rng.uniform(0.7, 1.2)) * np.sqrt(extent * (2 - extent))

    def change(signals: np.ndarray) -> np.ndarray:
        noise = sigma * rng.standard_normal(signals.shape, np.float32)
        return np.where(extent > 0, abs((1 - extent) * signals + extent * pure + noise), signals)

    return change, tissues.coefficients


def more_noise(
    features: Features, rng: np.random.Generator
) -> tuple[Features, Callable[[np.ndarray], np.ndarray]]:
    """The features of a noisier scan of the same tissue, and the change that makes it."""
    factor = rng.uniform(1.2, 2.2)
    sigma = float(features.sigma * np.sqrt(factor**2 - 1))
    return features.with_more_noise(factor), lambda signals: with_rician_noise(signals, sigma, rng)


def _inside(features: Features, har: Tissues, around: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Which of the rows ``around`` a lesion takes: the white matter on the voxel's side of two planes."""
    amounts = har.coefficients[around[..., None], [0, N_COEFFS, N_COEFFS + 1]]
    inside = amounts[..., 0] > rng.uniform(0, 0.8) * amounts.sum(axis=-1)
    for _ in range(2):
        normals = rng.normal(size=(len(around), 3))
        inside &= normals @ features.steps.T < rng.uniform(0.3, 8, (len(around), 1))
    inside[:, 0] = True
    return inside
