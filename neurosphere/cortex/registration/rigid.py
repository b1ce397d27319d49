"""The rotation that best lays one map on another, by correlation over all of SO(3)."""

import numpy as np
import torch
from scipy.spatial.transform import Rotation
from torch import Tensor

from neurosphere.cortex.registration.fields import Field
from neurosphere.sphere import n_coefficients, rotate

_LMAX = 16
_STEP = 5.0  # degrees between the Euler angles tried; a sixth of the shortest wave is enough for a start


def best_rotations(moving: Field, fixed: Field) -> list[tuple[float, np.ndarray]]:
    """Correlate the first channels, as they are and with ``moving`` negated.

    Gives for each the correlation, over degrees 2 to 16, and the rotation of ``moving`` onto ``fixed``.
    """
    first, second = (_unit_harmonics(field.coefficients[0]) for field in (moving, fixed))
    around, down = np.arange(0, 360, _STEP), np.arange(_STEP / 2, 180, _STEP)
    spun = rotate(first, Rotation.from_euler("z", around[:, None], degrees=True))
    tilts = Rotation.from_euler("y", down[:, None], degrees=True).as_matrix()[:, None]
    unspun = rotate(second, Rotation.from_euler("z", -around[:, None], degrees=True))
    scores = rotate(spun, tilts) @ unspun.T
    found = []
    for signed in scores, -scores:
        tilt, spin, last = np.unravel_index(signed.argmax(), signed.shape)
        rotation = Rotation.from_euler("zyz", [around[spin], down[tilt], around[last]], degrees=True)
        found.append((float(signed.max()), rotation.as_matrix()))
    return found


def _unit_harmonics(coefficients: Tensor) -> np.ndarray:
    # Degrees 0 and 1 fit some rotation of anything.
    kept = torch.cat([torch.zeros(4), coefficients[4 : n_coefficients(_LMAX)]])
    return (kept / kept.norm()).numpy()
