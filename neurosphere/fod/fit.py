"""The Fits of dipy's Model/Fit pairs."""

from functools import cached_property
from typing import TYPE_CHECKING, Any, Self

import numpy as np
from dipy.data import default_sphere
from dipy.direction.peaks import PeaksAndMetrics
from numpy.typing import ArrayLike

from neurosphere.fod.analysis.peaks import PEAK_THRESHOLD, find_peaks
from neurosphere.fod.csd.responses import LMAX, N_COEFFS, Responses, tissue_matrix
from neurosphere.fod.csd.tissues import Tissues
from neurosphere.fod.voxels import on_grid
from neurosphere.io.diffusion.gradients import B0_LIMIT, SHELL_GAP, Gradients
from neurosphere.sphere.conversion import to_dipy
from neurosphere.sphere.harmonics import real_harmonics

if TYPE_CHECKING:
    from neurosphere.fod.model import CsdModel, FodModel

__all__ = ["CsdFit", "FodFit"]


class CsdFit:
    """What `CsdModel.fit` returns: arrays in the frame of ``gtab``, zero outside ``mask``.

    Indexing it as the data's spatial axes gives the fit of those voxels.

    Attributes
    ----------
    model : CsdModel
    mask : ndarray of bool, shape (...)
    """

    def __init__(
        self, model: "CsdModel | FodModel", values: np.ndarray, mask: np.ndarray, responses: Responses
    ) -> None:
        self.model, self.mask = model, mask
        self._values, self._responses = values, responses  # the three tissues, then any confidence

    def __getitem__(self, index: Any) -> Self:
        index = index if isinstance(index, tuple) else (index,)
        mask = np.asarray(self.mask[index])
        return type(self)(self.model, self._values[(*index, slice(None))], mask, self._responses)

    @property
    def _tissues(self) -> Tissues:
        return Tissues(self._values[..., : N_COEFFS + 2])

    @property
    def shape(self) -> tuple[int, ...]:
        """The spatial shape."""
        return self.mask.shape

    @cached_property
    def shm_coeff(self) -> np.ndarray:
        """The FOD (..., 45) in dipy's default basis, ``descoteaux07`` with ``legacy=True``."""
        return to_dipy(self._tissues.wm, even=True)

    @property
    def volume_fractions(self) -> np.ndarray:
        """The fractions (..., 3) of CSF, GM and WM, in dipy's order."""
        return self._tissues.fractions[..., ::-1]

    @property
    def responses(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The WM, GM and CSF responses that were used, each with a row for each shell, b=0 first."""
        return self._responses.wm, self._responses.gm, self._responses.csf

    def odf(self, sphere: Any) -> np.ndarray:
        """Sample the FOD.

        Parameters
        ----------
        sphere : dipy.core.sphere.Sphere

        Returns
        -------
        ndarray, shape (..., n_vertices)
            Amplitudes, in units of the WM response.
        """
        basis = real_harmonics(sphere.vertices, LMAX, even=True).astype(np.float32)
        return self._tissues.wm @ basis.T.astype(float)

    def peaks(self, *, relative_peak_threshold: float = PEAK_THRESHOLD) -> PeaksAndMetrics:
        """Find up to three peaks in every voxel at once, largest first.

        Use this in place of dipy's ``peaks_from_model``, which fits each voxel without its neighbours.

        Parameters
        ----------
        relative_peak_threshold : float
            The fraction of a voxel's largest peak that the others must reach.

        Returns
        -------
        dipy.direction.peaks.PeaksAndMetrics
            With ``peak_dirs`` (..., 3, 3), ``peak_values`` (..., 3), ``shm_coeff``, and ``peak_indices``
            into its ``sphere``.
        """
        axes, amplitudes = find_peaks(self._tissues[self.mask].wm, relative_peak_threshold)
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
        """The signal of the three tissues.

        Parameters
        ----------
        gtab : dipy.core.gradients.GradientTable, optional
            By default the model's. It may have any directions, but no b-value other than the fitted ones.
        S0 : float or array, shape (...)
            The signal at b=0.

        Returns
        -------
        ndarray, shape (..., n_gradients)
            In the unit of ``S0``.
        """
        gtab = self.model.gtab if gtab is None else gtab
        fitted = np.array([shell.bval for shell in self.model._gradients.shells])
        # A b=0 row goes first, to scale by.
        bvals = np.append(0, np.where(gtab.bvals > B0_LIMIT, gtab.bvals, 0))
        rows = np.where(bvals > 0, 1 + abs(bvals[:, None] - fitted[1:]).argmin(axis=1), 0)
        if (others := bvals[abs(bvals - fitted[rows]) > np.maximum(SHELL_GAP, 0.05 * fitted[rows])]).size:
            known = " and ".join(f"b={bval:.0f}" for bval in fitted)
            raise ValueError(f"expected a gtab with {known} only, got b={others[0]:.0f}")
        table = Gradients(np.vstack([[0, 0, 0], gtab.bvecs]) * (rows > 0)[:, None], fitted[rows])
        responses = Responses(*(response[np.unique(rows)] for response in self.responses))
        signal = self._tissues.coefficients @ tissue_matrix(table, responses).T
        return np.asarray(S0)[..., None] * signal[..., 1:] / np.maximum(signal[..., :1], 1e-30)


class FodFit(CsdFit):
    """What `FodModel.fit` returns: a `CsdFit` whose FOD is the predicted one."""

    @property
    def confidence(self) -> np.ndarray:
        """The ACC (...), from 0 to 1, that each voxel is expected to have with a multi-shell fit."""
        return self._values[..., -1]
