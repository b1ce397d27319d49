"""The three tissues of a fit, by name."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from neurosphere.fod.csd.responses import N_COEFFS


@dataclass(frozen=True, eq=False)
class Tissues:
    """The WM FOD and the l=0 terms of GM and CSF, as views of ``coefficients`` (..., 47).

    That array is in the order of `tissue_matrix`'s columns, and may be memory-mapped or a tensor.
    """

    coefficients: Any

    @classmethod
    def of(cls, wm: np.ndarray, gm: np.ndarray | None = None, csf: np.ndarray | None = None) -> "Tissues":
        """From rows; a tissue that is not given is zero."""
        absent = np.zeros(len(wm), wm.dtype)
        return cls(np.column_stack([wm, *(absent if each is None else each for each in (gm, csf))]))

    def __len__(self) -> int:
        return len(self.coefficients)

    def __getitem__(self, index: Any) -> "Tissues":
        return Tissues(self.coefficients[(*(index if isinstance(index, tuple) else (index,)), slice(None))])

    def __truediv__(self, field: np.ndarray) -> "Tissues":
        return Tissues(self.coefficients / field[..., None])

    @property
    def wm(self) -> Any:
        return self.coefficients[..., :N_COEFFS]

    @property
    def density(self) -> Any:
        """The FOD's l=0 term."""
        return self.coefficients[..., 0]

    @property
    def gm(self) -> Any:
        return self.coefficients[..., N_COEFFS]

    @property
    def csf(self) -> Any:
        return self.coefficients[..., N_COEFFS + 1]

    @property
    def total(self) -> Any:
        return self.density + self.gm + self.csf

    @property
    def amounts(self) -> np.ndarray:
        """The l=0 terms (..., 3) of WM, GM and CSF."""
        return np.stack([self.density, self.gm, self.csf], axis=-1)

    @property
    def fractions(self) -> np.ndarray:
        return self.amounts / np.maximum(self.total, 1e-30)[..., None]
