"""The Model of dipy's Model/Fit pair."""

import warnings
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from dipy.reconst.base import ReconstModel
from numpy.typing import ArrayLike

from neurosphere.fod.csd.deconvolve import ss3t_csd
from neurosphere.fod.csd.dhollander import estimate_responses
from neurosphere.fod.csd.microstructure import typical_responses
from neurosphere.fod.csd.responses import LMAX, Responses
from neurosphere.fod.fit import FodFit
from neurosphere.fod.networks.store import load_model
from neurosphere.fod.pipeline import check_directions, enhance
from neurosphere.fod.quality.masking import brain_mask
from neurosphere.fod.voxels import Measurements, Voxels, on_grid
from neurosphere.io.diffusion.gradients import Gradients
from neurosphere.io.diffusion.scans import Scan
from neurosphere.io.files import PathLike
from neurosphere.parallel import Workers

__all__ = ["FodModel"]

_FEWEST_FOR_RESPONSES = 300


class FodModel(ReconstModel):
    """Predict the FODs of a long multi-shell scan from b=0 and one shell.

    Parameters
    ----------
    gtab : dipy.core.gradients.GradientTable
        Results are in its frame, which dipy takes to be that of the data array's axes.
    voxel_size : float or three floats
        In mm.
    shell : float, optional
        The b-value to use, in s/mm², if ``gtab`` has several.
    responses : three arrays, optional
        WM, GM and CSF as in MRtrix3's files, or an earlier fit's ``responses``. By default they are estimated
        from the data, or for fewer than 300 voxels are those of a typical adult brain.
    weights : path, optional
        A model that ``neurosphere-fod train`` wrote, in place of the shipped one.
    device : str
        ``"auto"``, ``"cpu"``, ``"cuda"`` or ``"cuda:N"``.
    threads : int, optional
        By default, all that the process may use.

    Examples
    --------
    >>> from dipy.core.gradients import gradient_table
    >>> from dipy.data import small_sphere
    >>> from dipy.sims.voxel import single_tensor
    >>> gtab = gradient_table([0] + [1000] * 61, bvecs=np.vstack([[0, 0, 0], small_sphere.vertices[::3]]))
    >>> fit = FodModel(gtab).fit(single_tensor(gtab, 100))  # one fibre along x
    >>> fit.shm_coeff.shape, int(abs(fit.peaks().peak_dirs[0]).argmax())
    ((45,), 0)
    """

    def __init__(
        self,
        gtab: Any,
        *,
        voxel_size: float | Sequence[float] = 2.0,
        shell: float | None = None,
        responses: Sequence[ArrayLike] | None = None,
        weights: PathLike | None = None,
        device: str = "auto",
        threads: int | None = None,
    ) -> None:
        super().__init__(gtab)
        self.sh_order_max = LMAX
        size = np.ravel(voxel_size).astype(float)
        if size.size not in (1, 3) or not (np.isfinite(size) & (size > 0)).all():
            raise ValueError(
                f"expected voxel_size as one or three positive lengths in mm, got {voxel_size!r}"
            )
        self._affine = np.diag([*np.broadcast_to(size, 3), 1])
        gradients = Gradients.from_table(gtab.bvecs, gtab.bvals, name="gtab")
        numbered = Scan(np.arange(len(gtab.bvals), dtype=np.float32), self._affine, gradients, name="gtab")
        try:
            chosen = numbered.single_shell(shell)
        except ValueError as error:
            raise ValueError(str(error).replace("--shell", "shell=")) from None
        check_directions(chosen)
        self._volumes, self._gradients = chosen.data.astype(int), chosen.gradients
        self._responses = None if responses is None else _checked_responses(responses)
        self._trained = load_model(None if weights is None else Path(weights), device=device)
        self._workers = Workers(threads)

    def fit(self, data: ArrayLike, *, mask: ArrayLike | None = None) -> FodFit:
        """Predict the FODs of ``data`` (..., n_gradients); nothing is trained.

        A volume (X, Y, Z, n) or a slice (X, Y, n) lets each voxel learn from its neighbours, and without a
        ``mask`` is searched for the brain. A list of voxels (V, n) or a single one (n,) is taken as it comes.
        Doubts about the scan are raised as warnings.
        """
        data = np.asarray(data)
        shape = data.shape[:-1]
        if not 1 <= data.ndim <= 4 or data.shape[-1] != len(self.gtab.bvals):
            raise ValueError(
                f"expected data of shape (..., {len(self.gtab.bvals)}) with up to three spatial axes, "
                f"got {data.shape}"
            )
        if mask is not None and np.shape(mask) != shape:
            raise ValueError(f"expected a mask of shape {shape}, got {np.shape(mask)}")
        signals = data[..., self._volumes].astype(np.float32, copy=False).reshape(*(*shape, 1, 1, 1)[:3], -1)
        signals[~np.isfinite(signals).all(axis=-1)] = 0
        scan = Scan(signals, self._affine, self._gradients, name="data")
        b0 = signals[..., self._gradients.shells[0].volumes].mean(axis=-1)
        if mask is not None:
            inside = np.asarray(mask).reshape(b0.shape) > 0
        elif len(shape) > 1 and (b0 > 0).sum() >= _FEWEST_FOR_RESPONSES:
            inside = brain_mask(scan)
        else:
            inside = b0 > 0
        lit = inside & (b0 > 0)
        responses = self._responses_for(scan, lit, b0)
        rows = self._predict(scan, lit, responses, spatial=len(shape) > 1)
        return FodFit(self, on_grid(rows, lit).reshape(*shape, -1), inside.reshape(shape), responses)

    def _responses_for(self, scan: Scan, mask: np.ndarray, b0: np.ndarray) -> Responses:
        if self._responses is not None:
            return self._responses
        if mask.sum() < _FEWEST_FOR_RESPONSES:
            bvals = np.array([shell.bval for shell in self._gradients.shells])
            return typical_responses(bvals, float(np.median(b0[mask])) if mask.any() else 1.0)
        responses, doubts = estimate_responses(scan, mask, workers=self._workers)
        for doubt in doubts:
            warnings.warn(doubt, stacklevel=3)
        return responses

    def _predict(self, scan: Scan, mask: np.ndarray, responses: Responses, *, spatial: bool) -> np.ndarray:
        """Give rows of the FOD, GM, CSF and confidence."""
        if not mask.any():
            return np.zeros((0, 48), dtype=np.float32)
        measured = Measurements(scan.data[mask], scan.gradients, responses)
        lar = ss3t_csd(measured.signals, scan.gradients, responses, workers=self._workers).coefficients
        voxels = Voxels.in_mask(mask, self._affine[:3, :3], lar, measured)
        if not spatial:
            # Spaced out, so that no voxel has a neighbour in any network's patch.
            apart = np.arange(5 * len(lar))[:, None, None] % 5 == 0
            voxels = Voxels.in_mask(apart, voxels.axes, lar, measured)
        prediction = enhance(voxels, self._trained, self._workers)
        if (
            len(lar) < _FEWEST_FOR_RESPONSES
        ):  # too few to know the noise, which would be doubted voxel by voxel
            protocol = {name: value for name, value in prediction.scan.items() if name != "snr"}
            prediction = replace(prediction, warnings=tuple(self._trained.coverage.warnings(protocol)))
        for doubt in prediction.warnings:
            warnings.warn(doubt, stacklevel=3)
        return np.hstack([prediction.fod, lar[:, -2:], prediction.confidence[:, None]])


def _checked_responses(responses: Sequence[ArrayLike]) -> Responses:
    arrays = [np.asarray(response, dtype=float) for response in responses]
    if [array.shape[:1] for array in arrays] != [(2,)] * 3 or arrays[0].size < 10:
        raise ValueError(
            "expected responses for WM (2, 5 or more), GM (2,) and CSF (2,), with b=0 first, "
            f"got shapes {[array.shape for array in arrays]}"
        )
    wm, gm, csf = arrays = [array.reshape(2, -1) for array in arrays]
    if not all(np.isfinite(array).all() and (array[:, 0] > 0).all() for array in arrays):
        raise ValueError("expected finite responses whose first column is positive")
    return Responses(wm, gm[:, :1], csf[:, :1])
