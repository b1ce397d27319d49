"""Whole simulated subjects: a multi-shell scan, the truth behind it, and a shell to predict from."""

from dataclasses import dataclass

import numpy as np

from neurosphere.fod.simulation.acquisition import compartments, measure, shell_scheme, with_rician_noise
from neurosphere.fod.simulation.anatomy import SimulatedAnatomy, random_anatomy
from neurosphere.fod.simulation.fields import RandomFields, log_uniform
from neurosphere.fod.simulation.lesions import LESIONS, with_lesion
from neurosphere.fod.simulation.mosaic import random_mosaic, textbook_compartments
from neurosphere.io.diffusion.gradients import Gradients
from neurosphere.io.diffusion.scans import Scan

BVALS = (700.0, 3000.0)
DIRECTIONS = (12, 90)
SNR = (6.0, 70.0)
VOXEL_SIZE = (1.25, 3.0)
_B0_SIGNAL = 1000
# The chance of each, for one subject.
_MOSAIC, _FIBRE_LOSS, _ATROPHY, _INFANT = 0.08, 0.15, 0.1, 0.04
_LESIONS = dict(zip(LESIONS, (0.2, 0.12, 0.05), strict=True))


@dataclass(frozen=True, eq=False)
class SimulatedSubject:
    """A three-shell ``scan``, ordinary in its shell at ``bval``. ``snr`` is white matter's at b=0.

    ``signals`` (4, X, Y, Z, volumes) is what WM, GM, CSF and a lesion's cells each add to the scan before
    its noise. ``gm_brightness`` (X, Y, Z) is pure GM's signal at b=0, where that of WM is about 1.
    ``callosum`` (shells, 6) is the fibre response that the whole head would give, in the same units.
    """

    scan: Scan
    anatomy: SimulatedAnatomy
    bval: float
    snr: float
    signals: np.ndarray
    gm_brightness: np.ndarray
    callosum: np.ndarray


def simulated_name(seed: int, number: int) -> str:
    return f"sim-{seed}-{number:04d}"


def random_subject(rng: np.random.Generator, size: int = 14, *, mosaic: bool = False) -> SimulatedSubject:
    """Draw tissue, disease, a protocol and a noise level for a cube of ``size`` voxels a side.

    Some are mosaics, and with ``mosaic`` all are.
    """
    shape, voxel_size = (size,) * 3, np.full(3, rng.triangular(VOXEL_SIZE[0], 2.3, VOXEL_SIZE[1] + 0.1))
    if rng.random() < 0.15:
        voxel_size *= np.array([0.8, 0.8, 1.2]) ** rng.uniform(0.5, 2.4)  # thick slices
    bval, gradients = _random_protocol(rng)
    snr = float(np.exp(rng.triangular(*np.log([SNR[0], 14, SNR[1]]))))
    if rng.random() < _MOSAIC or mosaic:
        anatomy = random_mosaic(shape, voxel_size, rng)
        pure = textbook_compartments(anatomy, gradients, rng)
        signals = _without_cells(pure.signals(anatomy))
        data = with_rician_noise(signals.sum(axis=0), 1 / snr, rng)
    else:
        fibre_loss, atrophy, infant = rng.random(3) < [_FIBRE_LOSS, _ATROPHY, _INFANT]
        anatomy = random_anatomy(shape, voxel_size, rng, fibre_loss=fibre_loss, atrophy=atrophy)
        pure = compartments(anatomy, gradients, rng, infant=infant)
        signals = _without_cells(pure.signals(anatomy))
        for kind in (kind for kind, chance in _LESIONS.items() if rng.random() < chance):
            anatomy, signals = with_lesion(kind, anatomy, signals, pure, RandomFields(shape, voxel_size, rng))
        data, signals = measure(signals, voxel_size, snr, rng)
    data, signals = ((_B0_SIGNAL * each).astype(np.float32) for each in (data, signals))
    scan = Scan(data, np.diag([*voxel_size, 1]), gradients, np.ones(shape, dtype=bool), "simulation")
    brightness = np.broadcast_to(pure.gm[..., 0], shape)
    return SimulatedSubject(scan, anatomy, bval, snr, signals, brightness, pure.callosum)


def _without_cells(healthy: np.ndarray) -> np.ndarray:
    return np.concatenate([healthy, np.zeros_like(healthy[:1])])


def _random_protocol(rng: np.random.Generator) -> tuple[float, Gradients]:
    # Most scans are made near b=1000, and those gain most.
    bval = round(rng.uniform(BVALS[0], 1300) if rng.random() < 0.7 else rng.uniform(1300, BVALS[1]), -1)
    count = round(log_uniform(rng, *DIRECTIONS))
    if bval < 1500:
        others = [rng.uniform(1800, 2200) if rng.random() < 0.55 else bval / 2, rng.uniform(2400, 3100)]
    else:
        others = [rng.uniform(700, 1100), rng.uniform(2800, 3100) if bval < 2400 else rng.uniform(1600, 2000)]
    # A site that is sparing with one shell is so with all, and gives the higher ones more directions.
    counts = (count * (np.array(others) / bval) ** 0.7 * rng.uniform(0.5, 1.4, 2)).clip(15, DIRECTIONS[1])
    shells = {bval: count} | {round(other, -1): int(each) for other, each in zip(others, counts, strict=True)}
    return bval, shell_scheme(shells, 10, rng)
