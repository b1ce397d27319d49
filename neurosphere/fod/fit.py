"""The Fit of dipy's Model/Fit pair."""

from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
from dipy.data import default_sphere
from dipy.direction.peaks import PeaksAndMetrics
from numpy.typing import ArrayLike

from neurosphere.fod.analysis.peaks import PEAK_THRESHOLD, find_peaks
from neurosphere.fod.csd.responses import LMAX, N_COEFFS, Responses, convolution_matrix
from neurosphere.fod.voxels import on_grid
from neurosphere.io.diffusion.gradients import B0_LIMIT, SHELL_GAP, Gradients
from neurosphere.sphere.conversion import to_dipy
from neurosphere.sphere.harmonics import real_harmonics

if TYPE_CHECKING:
    from neurosphere.fod.model import FodModel

__all__ = ["FodFit"]


class FodFit:
    """What `FodModel.fit` returns: arrays in the frame of ``gtab``, zero outside ``mask``.

    Indexing it as the data's spatial axes gives the fit of those voxels.

    Attributes
    ----------
    model : FodModel
    mask : ndarray of bool
    """

    def __init__(self, model: "FodModel", values: np.ndarray, mask: np.ndarray, responses: Responses) -> None:
        self.model, self.mask = model, mask
        self._values, self._responses = values, responses  # the FOD, GM, CSF and confidence

    def __getitem__(self, index: Any) -> "FodFit":
        index = index if isinstance(index, tuple) else (index,)
        mask = np.asarray(self.mask[index])
        return FodFit(self.model, self._values[(*index, slice(None))], mask, self._responses)

    @property
    def shape(self) -> tuple[int, ...]:
        """The spatial shape."""
        return self.mask.shape

    @cached_property
    def shm_coeff(self) -> np.ndarray:
        """The FOD (..., 45) in dipy's default basis, ``descoteaux07`` with ``legacy=True``."""
        return to_dipy(self._values[..., :N_COEFFS], even=True)

    @property
    def confidence(self) -> np.ndarray:
        """The ACC, from 0 to 1, that each voxel is expected to have with a multi-shell fit."""
        return self._values[..., -1]

    @property
    def volume_fractions(self) -> np.ndarray:
        """The shares (..., 3) of CSF, GM and WM, in dipy's order; the first two come from SS3T-CSD."""
        amounts = self._values[..., [N_COEFFS + 1, N_COEFFS, 0]]
        return amounts / np.maximum(amounts.sum(axis=-1, keepdims=True), 1e-30)

    @property
    def responses(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The WM, GM and CSF responses that were used, each with a row for b=0 and one for the shell."""
        return self._responses.wm, self._responses.gm, self._responses.csf

    def odf(self, sphere: Any) -> np.ndarray:
        """The FOD's amplitudes (..., n_vertices) on a dipy ``sphere``."""
        basis = real_harmonics(sphere.vertices, LMAX, even=True).astype(np.float32)
        return self._values[..., :N_COEFFS] @ basis.T.astype(float)

    def peaks(self, *, relative_peak_threshold: float = PEAK_THRESHOLD) -> PeaksAndMetrics:
        """Find up to three peaks in every voxel at once, largest first.

        Use this in place of dipy's ``peaks_from_model``, which fits each voxel without its neighbours. It
        fills ``peak_dirs``, ``peak_values``, ``shm_coeff``, and ``peak_indices`` into ``sphere``.
        """
        axes, amplitudes = find_peaks(self._values[self.mask][:, :N_COEFFS], relative_peak_threshold)
        nearest = np.full(amplitudes.shape, -1, dtype=np.int32)
        for start in range(0, len(axes), 10_000):
            rows = slice(start, start + 10_000)
            nearest[rows] = np.abs(axes[rows] @ default_sphere.vertices.T).argmax(axis=-1)
        found = PeaksAndMetrics()
        found.sphere, found.shm_coeff = default_sphere, self.shm_coeff
        found.peak_dirs, found.peak_values = on_grid(axes, self.mask), on_grid(amplitudes, self.mask)
        found.peak_indices = on_grid((nearest + 1) * (amplitudes > 0), self.mask) - 1
        found.qa = found.peak_values / max(found.peak_values.max(initial=0), 1e-30)
        return found

    def predict(self, *, gtab: Any = None, S0: ArrayLike = 1.0) -> np.ndarray:
        """The signal (..., n_gradients) of the three tissues, scaled to ``S0`` at b=0.

        ``gtab`` defaults to the model's. It may have any directions, but no b-value other than the fitted.
        """
        gtab = self.model.gtab if gtab is None else gtab
        bval, weighted = self.model._gradients.shells[1].bval, gtab.bvals > B0_LIMIT
        if (others := gtab.bvals[weighted & (abs(gtab.bvals - bval) > max(SHELL_GAP, 0.05 * bval))]).size:
            raise ValueError(f"expected a gtab with b=0 and b={bval:.0f} only, got b={others[0]:.0f}")
        # A b=0 row goes first, to scale by.
        table = Gradients(
            np.vstack([[0, 0, 0], gtab.bvecs * weighted[:, None]]), bval * np.append(0, weighted)
        )
        rows, (wm, gm, csf) = (table.bvals > 0).astype(int), self.responses
        signal = self._values[..., :-1] @ np.hstack([convolution_matrix(table, wm), gm[rows], csf[rows]]).T
        return np.asarray(S0)[..., None] * signal[..., 1:] / np.maximum(signal[..., :1], 1e-30)
