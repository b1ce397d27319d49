"""The Fits of dipy's Model/Fit pairs."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, Self

import numpy as np
from dipy.data import default_sphere
from dipy.direction.peaks import PeaksAndMetrics
from dipy.reconst.base import ReconstModel
from numpy.typing import ArrayLike
from scipy.linalg import polar

from neurosphere.fod.analysis.peaks import MOST_PEAKS, PEAK_THRESHOLD, find_peaks
from neurosphere.fod.csd.responses import LMAX, N_COEFFS, Responses, tissue_matrix
from neurosphere.fod.csd.tissues import Tissues
from neurosphere.fod.images import Geometry
from neurosphere.fod.voxels import on_grid
from neurosphere.io.diffusion.gradients import B0_LIMIT, SHELL_GAP, Gradients
from neurosphere.io.files import PathLike
from neurosphere.io.volumes.images import check_writable, write_image
from neurosphere.sphere.conversion import to_dipy
from neurosphere.sphere.harmonics import real_harmonics
from neurosphere.sphere.rotation import rotate

__all__ = ["CsdFit", "FodFit"]


@dataclass(frozen=True, eq=False)
class FitBasis:
    """What a fit's values refer to: the ``responses`` at the shells' ``bvals``, and the image.

    ``correction`` (3, 3) is what the directions of ``gtab`` were multiplied by, to fit the image.
    """

    responses: Responses
    bvals: np.ndarray
    geometry: Geometry | None
    correction: np.ndarray


class CsdFit:
    """What `CsdModel.fit` returns: arrays that are zero outside ``mask``.

    Directions are along the array's axes, as dipy's tracking expects, if the model has the image's affine;
    without one they are in the frame of ``gtab``. Indexing it as the data's spatial axes gives the fit of
    those voxels.

    Attributes
    ----------
    model : CsdModel
    mask : ndarray of bool, shape (...)
    """

    _whole = True

    def __init__(self, model: ReconstModel, values: np.ndarray, mask: np.ndarray, basis: FitBasis) -> None:
        self.model, self.mask = model, mask
        self._values, self._basis = values, basis  # the three tissues, then any confidence

    def __getitem__(self, index: Any) -> Self:
        index = index if isinstance(index, tuple) else (index,)
        mask = np.asarray(self.mask[index])
        part = type(self)(self.model, self._values[(*index, slice(None))], mask, self._basis)
        part._whole = False
        return part

    @property
    def _tissues(self) -> Tissues:
        return Tissues(self._values[..., : N_COEFFS + 2])

    @property
    def _array_fod(self) -> np.ndarray:
        if (geometry := self._basis.geometry) is None:
            return self._tissues.wm
        rotation = polar(geometry.to_table[:3, :3])[0].T
        return self._tissues.wm @ rotate(np.eye(N_COEFFS), rotation, even=True).astype(np.float32)

    @property
    def shape(self) -> tuple[int, ...]:
        """The spatial shape."""
        return self.mask.shape

    @cached_property
    def shm_coeff(self) -> np.ndarray:
        """The FOD (..., 45) in dipy's default basis, ``descoteaux07`` with ``legacy=True``."""
        return to_dipy(self._array_fod, even=True)

    @property
    def volume_fractions(self) -> np.ndarray:
        """The fractions (..., 3) of CSF, GM and WM, in dipy's order."""
        return self._tissues.fractions[..., ::-1]

    @property
    def gm(self) -> np.ndarray:
        """Grey matter's l=0 term (...), which is 0.282 in a voxel that equals its response."""
        return self._tissues.gm

    @property
    def csf(self) -> np.ndarray:
        """The l=0 term (...) of CSF, likewise."""
        return self._tissues.csf

    @property
    def gfa(self) -> np.ndarray:
        """The FOD's generalised fractional anisotropy (...): its standard deviation over its RMS."""
        power = np.square(self._tissues.wm, dtype=float)
        return np.sqrt(power[..., 1:].sum(axis=-1) / np.maximum(power.sum(axis=-1), 1e-300))

    @property
    def responses(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The WM, GM and CSF responses that were used, each with a row for each shell, b=0 first."""
        return self._basis.responses.wm, self._basis.responses.gm, self._basis.responses.csf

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
        return self._array_fod @ basis.T.astype(float)

    def peaks(
        self, *, npeaks: int = MOST_PEAKS, relative_peak_threshold: float = PEAK_THRESHOLD
    ) -> PeaksAndMetrics:
        """Find the peaks of every voxel at once, largest first.

        Use this in place of dipy's ``peaks_from_model``, which fits each voxel without its neighbours.

        Parameters
        ----------
        npeaks : int
            The most that a voxel may have, up to 20.
        relative_peak_threshold : float
            The fraction of a voxel's largest peak that the others must reach.

        Returns
        -------
        dipy.direction.peaks.PeaksAndMetrics
            With ``peak_dirs`` (..., npeaks, 3), ``peak_values`` (..., npeaks), ``shm_coeff``, ``gfa``, and
            ``peak_indices`` into its ``sphere``.
        """
        if npeaks not in range(1, 21):
            raise ValueError(f"expected npeaks as a whole number from 1 to 20, got {npeaks!r}")
        axes, amplitudes = find_peaks(self._array_fod[self.mask], relative_peak_threshold, int(npeaks))
        nearest = np.full(amplitudes.shape, -1, dtype=np.int32)
        for start in range(0, len(axes), 10_000):
            rows = slice(start, start + 10_000)
            nearest[rows] = np.abs(axes[rows] @ default_sphere.vertices.T).argmax(axis=-1)
        found = PeaksAndMetrics()
        found.sphere, found.shm_coeff, found.gfa = default_sphere, self.shm_coeff, self.gfa
        found.peak_dirs, found.peak_values = on_grid(axes, self.mask), on_grid(amplitudes, self.mask)
        found.peak_indices = on_grid((nearest + 1) * (amplitudes > 0), self.mask) - 1
        found.qa = found.peak_values / max(found.peak_values.max(initial=0), 1e-30)
        return found

    def predict(self, gtab: Any = None, S0: ArrayLike = 1.0) -> np.ndarray:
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
        fitted = self._basis.bvals
        # A b=0 row goes first, to scale by.
        bvals = np.append(0, np.where(gtab.bvals > B0_LIMIT, gtab.bvals, 0))
        rows = np.where(bvals > 0, 1 + abs(bvals[:, None] - fitted[1:]).argmin(axis=1), 0)
        if (others := bvals[abs(bvals - fitted[rows]) > np.maximum(SHELL_GAP, 0.05 * fitted[rows])]).size:
            known = " and ".join(f"b={bval:.0f}" for bval in fitted)
            raise ValueError(f"expected a gtab with {known} only, got b={others[0]:.0f}")
        table = Gradients(
            np.vstack([[0, 0, 0], gtab.bvecs @ self._basis.correction.T]) * (rows > 0)[:, None], fitted[rows]
        )
        responses = Responses(*(response[np.unique(rows)] for response in self.responses))
        signal = self._tissues.coefficients @ tissue_matrix(table, responses).T
        return np.asarray(S0)[..., None] * signal[..., 1:] / np.maximum(signal[..., :1], 1e-30)

    def save(self, path: PathLike, *, gm: PathLike | None = None, csf: PathLike | None = None) -> None:
        """Write the FOD as MRtrix3 reads it: in its basis and in scanner axes. This needs ``affine``.

        Parameters
        ----------
        path : path
            Ends in .nii, .nii.gz, .mif or .mif.gz.
        gm, csf : path, optional
            For the other two tissues, which ``mtnormalise`` needs.
        """
        if (geometry := self._basis.geometry) is None:
            raise ValueError("expected a model that was given the image's affine, which a file must hold")
        if not self._whole or len(self.shape) < 2:
            raise ValueError(
                f"expected the whole fit of an image, got a part or a list, of shape {self.shape}"
            )
        rotation = rotate(np.eye(N_COEFFS), geometry.to_scanner, even=True).astype(np.float32)
        images = [(path, self._tissues.wm @ rotation), (gm, self.gm), (csf, self.csf)]
        wanted = [(Path(target), image) for target, image in images if target is not None]
        for target, _ in wanted:
            check_writable(target)
        for target, image in wanted:
            write_image(target, image if len(self.shape) == 3 else image[:, :, None], geometry.affine)


class FodFit(CsdFit):
    """What `FodModel.fit` returns: a `CsdFit` whose tissues are the predicted ones."""

    @property
    def confidence(self) -> np.ndarray:
        """The ACC (...), from 0 to 1, that each voxel is expected to have with a multi-shell fit."""
        return self._values[..., -1]
