"""Gradient tables and their shells."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import ArrayLike, NDArray

B0_LIMIT = 80.0
SHELL_GAP = 80.0


@dataclass(frozen=True, eq=False)
class Shell:
    """Volumes of one b-value; ``bval`` is their mean in s/mm², and exactly 0 for the b=0 volumes."""

    bval: float
    volumes: NDArray[np.intp]


@dataclass(frozen=True, eq=False)
class Gradients:
    """Unit ``directions`` (N, 3) in scanner axes, zero where b=0, and ``bvals`` (N,) in s/mm²."""

    directions: NDArray[np.float64]
    bvals: NDArray[np.float64]

    @cached_property
    def shells(self) -> tuple[Shell, ...]:
        """The shells in rising b."""
        bvals = np.where(self.bvals <= B0_LIMIT, 0.0, self.bvals)
        order = np.argsort(bvals, kind="stable")
        groups = np.split(order, np.flatnonzero(np.diff(bvals[order]) >= SHELL_GAP) + 1)
        return tuple(Shell(float(bvals[group].mean()), np.sort(group)) for group in groups)

    def select(self, volumes: ArrayLike) -> "Gradients":
        """Keep the given volumes."""
        index = np.asarray(volumes)
        return Gradients(self.directions[index], self.bvals[index])
