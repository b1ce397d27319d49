"""Diffusion scans."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from neurosphere.io.gradients import Gradients


@dataclass(frozen=True, eq=False)
class Scan:
    """A scan on its stored grid. ``name`` is what messages call it; ``warnings`` arose while reading."""

    data: NDArray[np.float32]
    affine: NDArray[np.float64]
    gradients: Gradients
    mask: NDArray[np.bool_] | None = None
    name: str = "the scan"
    warnings: tuple[str, ...] = ()
