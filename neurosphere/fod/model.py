"""The Models of dipy's Model/Fit pairs."""

import warnings
from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, Literal

import numpy as np
from dipy.reconst.base import ReconstModel
from numpy.typing import ArrayLike

from neurosphere.fod.csd.engines import Builtin
from neurosphere.fod.csd.microstructure import typical_responses
from neurosphere.fod.csd.responses import LMAX, N_COEFFS, Responses
from neurosphere.fod.deconvolution import Deconvolution, Method, ResponseScaling, deconvolve_scan, mask_of
from neurosphere.fod.fit import CsdFit, FodFit
from neurosphere.fod.voxels import on_grid
from neurosphere.io.diffusion.gradients import Gradients
from neurosphere.io.diffusion.scans import Scan
from neurosphere.io.files import PathLike
from neurosphere.parallel import Workers

__all__ = ["CsdModel", "FodModel"]

_FEWEST_FOR_RESPONSES = 300


class _ArrayEngine(Builtin):
    """dipy hands a model as little as one voxel, in which there are no tissues to choose from."""

    def responses(self, scan: Scan, mask: np.ndarray, workers: Workers) -> tuple[Responses, list[str]]:
        if mask.sum() >= _FEWEST_FOR_RESPONSES:
            return super().responses(scan, mask, workers)
        b0 = scan.data[mask][:, scan.gradients.shells[0].volumes].mean(axis=-1)
        bvals = np.array([shell.bval for shell in scan.gradients.shells])
        return typical_responses(bvals, float(np.median(b0)) if b0.size else 1.0), []


class _TissueModel(ReconstModel):
    """Turns arrays into scans and deconvolves them."""

    _scaling: ResponseScaling = "none"

    def __init__(
        self,
        gtab: Any,
        voxel_size: float | Sequence[float],
        shell: float | Literal["all"] | None,
        responses: Sequence[ArrayLike] | None,
        response_scaling: ResponseScaling,
        threads: int | None,
    ) -> None:
        super().__init__(gtab)
        size = np.ravel(voxel_size).astype(float)
        if size.size not in (1, 3) or not (np.isfinite(size) & (size > 0)).all():
            raise ValueError(
                f"expected voxel_size as one or three positive lengths in mm, got {voxel_size!r}"
            )
        if response_scaling not in ("auto", "none"):
            raise ValueError(f"expected response_scaling as 'auto' or 'none', got {response_scaling!r}")
        self.sh_order_max, self._affine = LMAX, np.diag([*np.broadcast_to(size, 3), 1])
        gradients = Gradients.from_table(gtab.bvecs, gtab.bvals, name="gtab")
        numbered = Scan(np.arange(len(gtab.bvals), dtype=np.float32), self._affine, gradients, name="gtab")
        chosen = (
            numbered
            if shell == "all" and len(gradients.shells) > 2
            else numbered.single_shell(None if shell == "all" else shell)
        )
        self._volumes, self._gradients = chosen.data.astype(int), chosen.gradients
        self._responses = (
            None if responses is None else _checked_responses(responses, len(chosen.gradients.shells))
        )
        self._scaling, self._workers = response_scaling, Workers(threads)

    def _deconvolve(self, data: ArrayLike, mask: ArrayLike | None) -> tuple[Deconvolution, np.ndarray]:
        """Also gives the mask, in the data's shape. Voxels without signal are not fitted."""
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
        lit = signals[..., self._gradients.shells[0].volumes].mean(axis=-1) > 0
        if mask is not None:
            inside = np.asarray(mask).reshape(lit.shape) > 0
        else:
            inside = mask_of(scan) if len(shape) > 1 and lit.sum() >= _FEWEST_FOR_RESPONSES else lit
        method = Method(_ArrayEngine(), self._responses, response_scaling=self._scaling)
        found = deconvolve_scan(replace(scan, mask=inside & lit), method, self._workers)
        return found, inside.reshape(shape)


class CsdModel(_TissueModel):
    """Three-tissue constrained spherical deconvolution: MSMT-CSD on several shells, SS3T-CSD on one.

    Parameters
    ----------
    gtab : dipy.core.gradients.GradientTable
        Results are in its frame, which dipy takes to be that of the data array's axes.
    voxel_size : float or three floats
        In mm.
    shell : float, optional
        The one b-value to use, in s/mm², which makes it SS3T-CSD. By default all are used.
    responses : three arrays, optional
        WM, GM and CSF as in MRtrix3's files, or an earlier fit's ``responses``. By default they are estimated
        from the data, or for fewer than 300 voxels are those of a typical adult brain.
    response_scaling : {"none", "auto"}
        Whether given responses are used as they are, or scaled by one factor to the data's intensity.
    threads : int, optional
        By default, all that the process may use.

    References
    ----------
    Jeurissen et al., NeuroImage 103, 2014 (MSMT-CSD); Dhollander and Connelly, ISMRM 2016, 3010 (SS3T-CSD);
    Dhollander et al., ISMRM 2019, 555 (responses).

    Examples
    --------
    >>> from dipy.data import get_3shell_gtab
    >>> from dipy.sims.voxel import single_tensor
    >>> gtab = get_3shell_gtab()
    >>> fit = CsdModel(gtab).fit(single_tensor(gtab, 100))  # one fibre along x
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
        response_scaling: ResponseScaling = "none",
        threads: int | None = None,
    ) -> None:
        super().__init__(
            gtab, voxel_size, "all" if shell is None else shell, responses, response_scaling, threads
        )

    def fit(self, data: ArrayLike, *, mask: ArrayLike | None = None) -> CsdFit:
        """Deconvolve ``data``. Faults of the scan are raised as warnings.

        Parameters
        ----------
        data : array, shape (..., n_gradients)
            A volume, a slice, a list of voxels or one voxel, in any unit.
        mask : array, shape (...), optional
            By default, a volume or a slice is searched for the brain.

        Returns
        -------
        CsdFit
        """
        found, inside = self._deconvolve(data, mask)
        _warn(found.warnings)
        return CsdFit(self, _shaped(found.tissues.coefficients, found, inside), inside, found.responses)


class FodModel(_TissueModel):
    """Predict the FODs of a long multi-shell scan from b=0 and one shell.

    Parameters
    ----------
    gtab, voxel_size, responses, response_scaling, threads : see `CsdModel`
        As for `CsdModel`.
    shell : float, optional
        The b-value to use, in s/mm², if ``gtab`` has several.
    weights : path, optional
        A model that ``neurosphere-fod train`` wrote, in place of the shipped one.
    device : str
        ``"auto"``, ``"cpu"``, ``"cuda"`` or ``"cuda:N"``.

    References
    ----------
    Zeng et al., Medical Image Analysis 2022 (FOD-Net, which set the task).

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
        response_scaling: ResponseScaling = "none",
        weights: PathLike | None = None,
        device: str = "auto",
        threads: int | None = None,
    ) -> None:
        from neurosphere.fod.networks.store import load_model  # here, so that CsdModel needs no torch
        from neurosphere.fod.pipeline import check_directions

        super().__init__(gtab, voxel_size, shell, responses, response_scaling, threads)
        check_directions(self._gradients, "gtab")
        self._trained = load_model(None if weights is None else Path(weights), device=device)

    def fit(self, data: ArrayLike, *, mask: ArrayLike | None = None) -> FodFit:
        """Predict the FODs of ``data``; nothing is trained. Faults of the scan are raised as warnings.

        Parameters
        ----------
        data : array, shape (..., n_gradients)
            A volume or a slice, in which each voxel learns from its neighbours; or a list of voxels, or one.
        mask : array, shape (...), optional
            By default, a volume or a slice is searched for the brain.

        Returns
        -------
        FodFit
        """
        from neurosphere.fod.pipeline import enhance

        found, inside = self._deconvolve(data, mask)
        rows, notes = np.zeros((0, N_COEFFS + 3), np.float32), list(found.warnings)
        if found.mask.any():
            voxels = found.voxels() if inside.ndim > 1 else found.voxels().isolated()
            prediction = enhance(voxels, self._trained, self._workers)
            if len(voxels) >= _FEWEST_FOR_RESPONSES:
                notes += prediction.warnings
            else:  # too few to know the noise
                protocol = {name: value for name, value in prediction.scan.items() if name != "snr"}
                notes += self._trained.coverage.warnings(protocol)
            rows = np.column_stack([prediction.tissues.coefficients, prediction.confidence])
        _warn(notes)
        return FodFit(self, _shaped(rows, found, inside), inside, found.responses)


def _shaped(rows: np.ndarray, found: Deconvolution, inside: np.ndarray) -> np.ndarray:
    return on_grid(rows, found.mask).reshape(*inside.shape, rows.shape[1])


def _warn(messages: Iterable[str]) -> None:
    for message in messages:
        warnings.warn(str(message), stacklevel=3)


def _checked_responses(responses: Sequence[ArrayLike], rows: int) -> Responses:
    arrays = [np.asarray(response, dtype=float) for response in responses]
    if [array.shape[:1] for array in arrays] != [(rows,)] * 3 or arrays[0].size < 5 * rows:
        raise ValueError(
            f"expected responses for WM ({rows}, 5 or more), GM ({rows},) and CSF ({rows},), with b=0 first, "
            f"got shapes {[array.shape for array in arrays]}"
        )
    wm, gm, csf = arrays = [array.reshape(rows, -1) for array in arrays]
    if not all(np.isfinite(array).all() and (array[:, 0] > 0).all() for array in arrays):
        raise ValueError("expected finite responses whose first column is positive")
    return Responses(wm, gm[:, :1], csf[:, :1])
