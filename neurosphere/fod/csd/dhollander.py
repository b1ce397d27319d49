"""Response estimation from the scan itself (Dhollander et al., ISMRM 2019, 555)."""

import numpy as np
from scipy.ndimage import binary_erosion

from neurosphere.fod.csd.deconvolve import nonnegativity
from neurosphere.fod.csd.microstructure import typical_responses, zonal_basis
from neurosphere.fod.csd.responses import SQRT_4PI, Responses, convolution_matrix, shell_numbers, signal_decay
from neurosphere.fod.csd.solver import ConstrainedLeastSquares
from neurosphere.fod.preprocess.tensor import fit_tensors
from neurosphere.fod.voxels import MaskedScan
from neurosphere.io.diffusion.gradients import Gradients
from neurosphere.io.diffusion.scans import Scan
from neurosphere.parallel import ALL_CORES, Workers

_ERODED_VOXELS = 10_000  # a smaller core would leave the tissues a handful of voxels each
_MOST_VOXELS = 200_000  # a sample of this size fixes the responses as well as more would
_FEWEST_PICKED = 3
_CSF_EXTRA_DECAY = 0.4  # real CSF exceeds white matter's decay by more than 1
_GM_EXTRA_DECAY = 0.03
_LEAST_SHARPNESS = 0.6  # of a typical fibre response; real scans that hold a large tract exceed 0.75


def estimate_responses(
    scan: Scan, mask: np.ndarray, *, workers: Workers = ALL_CORES
) -> tuple[Responses, list[str]]:
    """`responses_of` the core of ``mask``, with the scan as it is."""
    return responses_of(MaskedScan.of(scan, eroded_mask(mask)), workers)


def responses_of(scan: MaskedScan, workers: Workers) -> tuple[Responses, list[str]]:
    """Estimate the three responses.

    A tissue that the mask lacks, as in a small crop or a phantom, gets a typical response at the scan's
    intensity scale, and one of the returned warnings says so.
    """
    signals, gradients = scan.signals, scan.gradients
    means = np.stack(
        [signals[:, shell.volumes].mean(axis=1, dtype=float) for shell in gradients.shells], axis=1
    )
    usable = np.flatnonzero((means > 0).all(axis=1) & (means[:, :1] > means[:, 1:]).all(axis=1))
    if not usable.size:
        raise ValueError(
            f"{scan.name} has no masked voxel whose signal falls with b; check the mask and the b-values."
        )
    usable = usable[:: -(-len(usable) // _MOST_VOXELS)]
    signals, means = signals[usable].astype(float), means[usable]
    counts = [len(shell.volumes) for shell in gradients.shells[1:]]
    decay = np.minimum(np.average(np.log(means[:, :1] / means[:, 1:]), axis=1, weights=counts), 10)
    anisotropy, axes = fit_tensors(signals, gradients, Workers(workers.threads))
    wm, gm, csf = _segment(decay, anisotropy > 0.2)

    bvals = np.array([shell.bval for shell in gradients.shells])
    typical = typical_responses(bvals, float(np.median(means[wm if wm.size else slice(None), 0])))
    found = {}
    if csf.size:
        found["csf"] = SQRT_4PI * means[_top(csf, decay[csf], 0.1)].mean(axis=0)[:, None]
    if gm.size:
        nearness = -np.abs(decay[gm] - np.median(decay[gm]))
        found["gm"] = SQRT_4PI * means[_top(gm, nearness, 0.02)].mean(axis=0)[:, None]
    if wm.size:
        single = wm[_single_fibres(signals[wm], gradients, found.get("csf", typical.csf), workers)]
        found["wm"] = _fit_fibre_response(signals[single], axes[single], gradients)
    return _fill_in_missing(found, typical, scan.name)


def eroded_mask(mask: np.ndarray) -> np.ndarray:
    """Erode up to three times, as far as the mask can spare it."""
    core = mask
    for _ in range(3):
        smaller = binary_erosion(core)
        if smaller.sum() < max(_ERODED_VOXELS, mask.sum() / 2):
            break
        core = smaller
    return core


def _above_threshold(values: np.ndarray) -> np.ndarray:
    """Split where the resulting mask correlates best with the values (Ridgway et al. 2009)."""
    if len(values) < 2:
        return np.zeros(len(values), dtype=bool)
    ordered = np.sort(values)
    below = np.arange(1, len(values))
    correlation = -np.cumsum(ordered - ordered.mean())[:-1] / np.sqrt(below * (len(values) - below))
    return values > ordered[correlation.argmax()]


def _segment(decay: np.ndarray, anisotropic: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The indices of the refined WM, GM and CSF voxels."""
    wm, rest = np.flatnonzero(anisotropic), np.flatnonzero(~anisotropic)
    fast = _above_threshold(decay[rest])
    gm, csf = rest[~fast], rest[fast]
    outliers = wm[:0]
    if wm.size:
        excess = decay[wm] - np.median(decay[wm])
        outlying = excess > 2 * 1.4826 * np.median(np.abs(excess))
        wm, outliers = wm[~outlying], wm[outlying]
    if gm.size:
        offset = decay[gm] - np.median(decay[gm])
        gm = np.concatenate(
            [gm[side][~_above_threshold(np.abs(offset[side]))] for side in (offset > 0, offset <= 0)]
        )
    if csf.size:
        csf = np.concatenate([csf, outliers[decay[outliers] > decay[csf].min()]])
        high = _above_threshold(decay[csf])
        csf = csf[high] if high.any() else csf
    return wm, gm, csf


def _top(voxels: np.ndarray, scores: np.ndarray, fraction: float) -> np.ndarray:
    return voxels[np.argsort(-scores, kind="stable")[: max(round(fraction * len(voxels)), _FEWEST_PICKED)]]


def _single_fibres(
    signals: np.ndarray, gradients: Gradients, csf: np.ndarray, workers: Workers
) -> np.ndarray:
    """The indices of the 0.5% of voxels whose fit with a very sharp kernel is most like one spike."""
    sharp = np.tile(SQRT_4PI * signals.mean() * np.array([1.0, -1, 1, -1]), (len(gradients.shells), 1))

    def spikiness(chosen: np.ndarray, lmax: int, workers: Workers) -> np.ndarray:
        design = np.hstack([convolution_matrix(gradients, sharp, lmax), csf[shell_numbers(gradients)]])
        constraints = nonnegativity(lmax, 1)
        problem = ConstrainedLeastSquares(design, constraints)
        scores = np.empty(len(chosen))

        def work(rows: slice) -> None:
            fit = problem.solve(chosen[rows])
            scores[rows] = (fit @ constraints[:-1].T).max(axis=1) / np.maximum(fit[:, 0] + fit[:, -1], 1e-12)

        workers.run("Responses", work, len(chosen), chunk=4096)
        return scores

    shortlist = _top(np.arange(len(signals)), spikiness(signals, 2, workers), 0.01)
    return _top(shortlist, spikiness(signals[shortlist], 6, Workers(1)), 0.5)


def _fit_fibre_response(signals: np.ndarray, axes: np.ndarray, gradients: Gradients) -> np.ndarray:
    """Fit each shell about the voxels' own axes, non-negative and rising away from the fibre."""
    profile = zonal_basis(np.cos(np.radians(np.arange(91))))
    constraints = np.vstack([profile[:1], 30 * np.diff(profile, axis=0)])
    response = np.zeros((len(gradients.shells), profile.shape[1]))
    response[0, 0] = SQRT_4PI * signals[:, gradients.shells[0].volumes].mean()
    for row, shell in enumerate(gradients.shells[1:], start=1):
        design = zonal_basis((axes @ gradients.directions[shell.volumes].T).ravel())
        response[row] = ConstrainedLeastSquares(design, constraints).solve(
            signals[:, shell.volumes].reshape(1, -1)
        )[0]
    return response


def _fill_in_missing(
    found: dict[str, np.ndarray], typical: Responses, name: str
) -> tuple[Responses, list[str]]:
    """Stand typical responses in for those missing or out of order: decay must rise from WM to GM to CSF."""
    wm = found.get("wm", typical.wm)
    least = signal_decay(wm)
    if "csf" in found and signal_decay(found["csf"]) < least + _CSF_EXTRA_DECAY:
        del found["csf"]
    csf = found.get("csf", typical.csf)
    if "gm" in found and signal_decay(found["gm"]) > signal_decay(csf) - _CSF_EXTRA_DECAY / 2:
        del found["gm"]
    gm = found.get("gm", typical.gm).copy()
    warnings = [
        f"No {label} was found in {name}, so a typical response stands in for it."
        for tissue, label in (("wm", "white matter"), ("gm", "grey matter"), ("csf", "CSF"))
        if tissue not in found
    ]
    if wm[1, 1] / wm[1, 0] > _LEAST_SHARPNESS * typical.wm[1, 1] / typical.wm[1, 0]:
        warnings.append(
            f"The white-matter response of {name} is unusually flat, which distorts every FOD; check that "
            "the mask holds a large tract and that the gradient table belongs to the scan."
        )
    shortfall = least + _GM_EXTRA_DECAY - signal_decay(gm)
    if shortfall > 0:
        gm[1:] *= np.exp(-shortfall)
        if "gm" in found:
            warnings.append(f"Grey and white matter decay alike in {name}, so the two are poorly separated.")
    return Responses(wm, gm, csf), warnings
