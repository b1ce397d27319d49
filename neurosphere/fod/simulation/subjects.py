"""Whole simulated subjects: a multi-shell scan, the truth behind it, and a shell to predict from."""

from dataclasses import dataclass

import numpy as np

from neurosphere.fod.simulation.acquisition import measure, shell_scheme, tissue_signal, with_rician_noise
from neurosphere.fod.simulation.anatomy import Anatomy, random_anatomy
from neurosphere.fod.simulation.fields import log_uniform
from neurosphere.fod.simulation.mosaic import random_mosaic, textbook_signal
from neurosphere.io.diffusion.scans import Scan

BVALS = (700.0, 3000.0)
DIRECTIONS = (12, 90)
SNR = (6.0, 70.0)
VOXEL_SIZE = (1.25, 3.0)
_B0_SIGNAL = 1000
_MOSAICS = 0.1


@dataclass(frozen=True, eq=False)
class SimulatedSubject:
    """A three-shell ``scan``, ordinary in its shell at ``bval``. ``snr`` is white matter's at b=0."""

    scan: Scan
    anatomy: Anatomy
    bval: float
    snr: float


def simulated_name(seed: int, number: int) -> str:
    return f"sim-{seed}-{number:04d}"


def random_subject(rng: np.random.Generator, size: int = 14) -> SimulatedSubject:
    """Draw tissue, a protocol and a noise level for a cube of ``size`` voxels a side."""
    voxel_size = np.full(3, rng.triangular(VOXEL_SIZE[0], 2.3, VOXEL_SIZE[1] + 0.1))
    if rng.random() < 0.15:
        voxel_size *= np.array([0.8, 0.8, 1.2]) ** rng.uniform(0.5, 1.5)
    # Most scans are made near b=1000, and those gain most.
    bval = round(rng.uniform(BVALS[0], 1300) if rng.random() < 0.65 else rng.uniform(1300, BVALS[1]), -1)
    count = round(log_uniform(rng, *DIRECTIONS))
    if bval < 1500:
        others = [rng.uniform(1800, 2200), rng.uniform(2700, 3100)]
    else:
        others = [rng.uniform(700, 1100), rng.uniform(2800, 3100) if bval < 2400 else rng.uniform(1600, 2000)]
    shells = {bval: count} | {round(other, -1): int(rng.choice([30, 45, 60, 90, 90])) for other in others}
    gradients = shell_scheme(shells, 12, rng)
    snr = float(np.exp(rng.triangular(*np.log([SNR[0], 13, SNR[1]]))))
    if rng.random() < _MOSAICS:
        anatomy = random_mosaic((size,) * 3, voxel_size, rng)
        data = with_rician_noise(textbook_signal(anatomy, gradients, rng), 1 / snr, rng)
    else:
        anatomy = random_anatomy((size,) * 3, voxel_size, rng)
        data = measure(tissue_signal(anatomy, gradients, rng), voxel_size, snr, rng)
    data = (_B0_SIGNAL * data).astype(np.float32)
    scan = Scan(data, np.diag([*voxel_size, 1]), gradients, np.ones(data.shape[:3], dtype=bool), "simulation")
    return SimulatedSubject(scan, anatomy, bval, snr)
