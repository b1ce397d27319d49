"""The Models of dipy's Model/Fit pairs."""

import re
import warnings
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from dipy.reconst.base import ReconstModel
from numpy.typing import ArrayLike

from neurosphere.fod.csd.microstructure import typical_responses
from neurosphere.fod.csd.responses import LMAX, N_COEFFS, Responses
from neurosphere.fod.fit import CsdFit, FitBasis, FodFit
from neurosphere.fod.images import AxesName, Geometry
from neurosphere.fod.options import FodOptions, ResponseScaling
from neurosphere.fod.pipeline import run, shells_for
from neurosphere.fod.preprocess.masking import brain_mask
from neurosphere.fod.preprocess.regions import FEWEST_VOXELS
from neurosphere.fod.voxels import FEWEST_FOR_STATISTICS
from neurosphere.io.diffusion.cleaning import fill_gaps
from neurosphere.io.diffusion.gradients import B0_LIMIT, Gradients
from neurosphere.io.diffusion.scans import Scan
from neurosphere.io.files import PathLike
from neurosphere.parallel import Workers

if TYPE_CHECKING:
    from neurosphere.fod.networks.store import TrainedFodModel

__all__ = ["CsdModel", "FodModel"]


class _TissueModel(ReconstModel):
    """Turns arrays into scans and runs the pipeline on them, where they lie and in the frame of ``gtab``."""

    _workers: Workers
    _trained: "TrainedFodModel | None" = None

    def _set_up(
        self,
        options: FodOptions,
        affine: ArrayLike | None,
        frame: AxesName | None,
        voxel_size: float | Sequence[float] | None,
        shell: float | Sequence[float] | None,
        responses: Sequence[ArrayLike] | None,
    ) -> None:
        geometry = Geometry.from_affine(affine, "bvec" if frame is None else frame)
        if frame or not geometry:  # a stated frame is obeyed, and without an affine gtab's is the only one
            options = replace(options, bvec_rule="fsl")
        if geometry and voxel_size is not None:
            raise ValueError(
                "expected either affine or voxel_size, got both; the affine holds the voxel size"
            )
        size = np.ravel(2.0 if voxel_size is None else voxel_size).astype(float)
        if size.size not in (1, 3) or not (np.isfinite(size) & (size > 0)).all():
            raise ValueError(
                f"expected voxel_size as one or three positive lengths in mm, got {voxel_size!r}"
            )
        if options.response_scaling not in ("auto", "none"):
            raise ValueError(
                f"expected response_scaling as 'auto' or 'none', got {options.response_scaling!r}"
            )
        to_table = geometry.to_table if geometry else np.diag([*np.broadcast_to(size, 3), 1])
        bvals = np.where(self.gtab.b0s_mask & (self.gtab.bvals > B0_LIMIT), 0, self.gtab.bvals)
        gradients = Gradients.from_table(self.gtab.bvecs, bvals, name="gtab")
        table = Scan(np.empty(len(bvals), np.float32), to_table, gradients, name="gtab")
        self._table = shells_for(table, None if shell is None else np.ravel(shell).tolist(), self._trained)
        if responses is not None:
            options = replace(options, responses=_as_responses(responses, len(self._table.gradients.shells)))
        self.sh_order_max, self._geometry = LMAX, geometry
        self._options = replace(options, motion_correction=False)

    def _read(self, data: np.ndarray, mask: ArrayLike | None) -> tuple[Scan, np.ndarray]:
        """The scan, masked to the voxels with signal, and the mask (X, Y, Z) that was asked for."""
        shape, gradients, volumes = data.shape[:-1], self._table.gradients, self._table.file_volumes
        if not 1 <= data.ndim <= 4 or data.shape[-1] != len(self.gtab.bvals):
            raise ValueError(
                f"expected data of shape (..., {len(self.gtab.bvals)}) with up to three spatial axes, "
                f"got {data.shape}"
            )
        if mask is not None and np.shape(mask) != shape:
            raise ValueError(f"expected a mask of shape {shape}, got {np.shape(mask)}")
        signals = data[..., volumes].astype(np.float32, copy=False).reshape(*(*shape, 1, 1, 1)[:3], -1)
        scan = replace(self._table, data=signals, name="data")
        if (unknown := ~np.isfinite(signals).all(axis=-1)).sum() < FEWEST_VOXELS:
            signals[unknown] = 0
        else:
            unknown = ~np.isfinite(signals).any(axis=-1)
            gaps, notes = fill_gaps(signals, gradients, volumes)
            scan = replace(scan, gaps=gaps, warnings=(*scan.warnings, *notes))
        lit = signals[..., gradients.shells[0].volumes].max(axis=-1) > 0
        if mask is not None:
            inside = np.asarray(mask).reshape(lit.shape) > 0
        else:
            inside = brain_mask(scan) if len(shape) > 1 and lit.sum() >= FEWEST_FOR_STATISTICS else lit
        # A few voxels without b=0 are ringing. Many are damage, which preprocessing must see to name it.
        dark = inside & ~lit & signals.any(axis=-1)
        return replace(scan, mask=inside & (lit | dark & (dark.sum() >= FEWEST_VOXELS))), inside & ~unknown

    def _fit(self, data: np.ndarray, mask: ArrayLike | None) -> tuple[np.ndarray, np.ndarray, FitBasis]:
        (scan, inside), options = self._read(data, mask), self._options
        assert scan.mask is not None
        bvals = np.array([shell.bval for shell in scan.gradients.shells])
        if scan.mask.sum() < FEWEST_FOR_STATISTICS:
            # dipy hands a model as little as one voxel, which shows neither the tissues nor the intensity.
            b0 = scan.data[scan.mask][:, scan.gradients.shells[0].volumes].mean(axis=-1)
            typical = typical_responses(bvals, float(np.median(b0[b0 > 0])) if (b0 > 0).any() else 1.0)
            options = replace(options, responses=options.responses or typical, response_scaling="none")
        result = run(scan, options, self._trained if scan.mask.any() else None, self._workers)
        assert result.fit is not None
        for message in result.warnings:
            warnings.warn(self._reword_for_python(str(message)), stacklevel=3)
        values = np.zeros((*inside.shape, N_COEFFS + 3), np.float32)
        values[result.mask, :-1] = result.tissues.coefficients
        values[result.mask, -1] = 0 if result.confidence is None else result.confidence
        shape, error = data.shape[:-1], result.fit.source.findings.table_error
        correction = error.matrix if error and error.corrected else np.eye(3)
        basis = FitBasis(result.fit.responses, bvals, self._geometry, correction)
        return values.reshape(*shape, -1), (inside & (result.mask | ~scan.mask)).reshape(shape), basis

    def _reword_for_python(self, warning: str) -> str:
        """FSL mirrors x in the .bvec of half of all images, so this flip is seldom the file's fault."""
        warning = re.sub(r"\([-xyz, ]+\) in a \.bvec file, or ", "", warning).replace(
            "an MRtrix3 table", "gtab"
        )
        if warning.startswith("The volumes are not aligned: "):
            return f"{warning} See neurosphere.fod.correct_motion."
        if "(-x, y, z) in gtab" not in warning:
            return warning
        if self._geometry:
            return f"{warning} Check the argument frame before changing any file."
        return (
            f"{warning} An FSL .bvec is meant to be mirrored so, if its image's affine has a positive "
            "determinant: then leave the file as it is, and give the model that affine."
        )


class CsdModel(_TissueModel):
    """Three-tissue constrained spherical deconvolution: MSMT-CSD on several shells, SS3T-CSD on one.

    Parameters
    ----------
    gtab : dipy.core.gradients.GradientTable
        Without ``affine`` it is taken to be in the axes of the data array, as dipy takes it.
    affine : array, shape (4, 4), optional
        The image's, from voxel indices to scanner axes (RAS+) in mm. `CsdFit.save` needs it.
    frame : {"bvec", "voxel", "scanner"}, optional
        With ``affine``, the axes of ``gtab``: those of an FSL .bvec as it is written, of the array (as in
        QSIPrep's .bvec), or of the scanner (as in MRtrix3's tables). By default it is the first, and a table
        that clearly does not fit the image is corrected.
    voxel_size : float or three floats, optional
        In mm, in place of ``affine``; 2 by default.
    shell : float or floats, optional
        The b-values to use, in s/mm². By default all are used.
    responses : three arrays, optional
        WM, GM and CSF as in MRtrix3's files, or an earlier fit's ``responses``. By default they are estimated
        from the data, or for fewer than 300 voxels are those of a typical adult brain.
    response_scaling : {"none", "auto"}
        Whether given responses are used as they are, or scaled by one factor to the data's intensity.
    keep_outliers : bool
        Only warn of damaged data, and repair nothing.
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
        affine: ArrayLike | None = None,
        frame: AxesName | None = None,
        voxel_size: float | Sequence[float] | None = None,
        shell: float | Sequence[float] | None = None,
        responses: Sequence[ArrayLike] | None = None,
        response_scaling: ResponseScaling = "none",
        keep_outliers: bool = False,
        threads: int | None = None,
    ) -> None:
        super().__init__(gtab)
        self._workers = Workers(threads)
        options = FodOptions(response_scaling=response_scaling, keep_outliers=keep_outliers, normalise=False)
        self._set_up(options, affine, frame, voxel_size, shell, responses)

    def fit(self, data: ArrayLike, mask: ArrayLike | None = None) -> CsdFit:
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
        return CsdFit(self, *self._fit(np.asarray(data), mask))


class FodModel(_TissueModel):
    """Predict the FODs, grey matter and CSF of a long multi-shell scan from a short scan.

    Parameters
    ----------
    gtab, affine, frame, voxel_size, responses, keep_outliers, threads : see `CsdModel`
        As for `CsdModel`.
    response_scaling : {"auto", "none"}
        Whether given responses are scaled by one factor to the data's intensity, or used as they are.
    normalise : bool, optional
        Whether to divide out the bias field. By default it is, except in a small crop or a single slice.
    shell : float or floats, optional
        The b-values to use, in s/mm². By default all are used, if the weights read several.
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
        affine: ArrayLike | None = None,
        frame: AxesName | None = None,
        voxel_size: float | Sequence[float] | None = None,
        shell: float | Sequence[float] | None = None,
        responses: Sequence[ArrayLike] | None = None,
        response_scaling: ResponseScaling = "auto",
        normalise: bool | None = None,
        keep_outliers: bool = False,
        weights: PathLike | None = None,
        device: str = "auto",
        threads: int | None = None,
    ) -> None:
        from neurosphere.fod.networks.store import load_model  # here, so that CsdModel needs no torch

        super().__init__(gtab)
        self._workers = Workers(threads)
        self._trained = load_model(None if weights is None else Path(weights), device=device)
        options = FodOptions(
            response_scaling=response_scaling, keep_outliers=keep_outliers, normalise=normalise
        )
        self._set_up(options, affine, frame, voxel_size, shell, responses)

    def fit(self, data: ArrayLike, mask: ArrayLike | None = None) -> FodFit:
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
        return FodFit(self, *self._fit(np.asarray(data), mask))


def _as_responses(responses: Sequence[ArrayLike], rows: int) -> Responses:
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
