"""Responses and fits that have come out degenerate."""

import numpy as np

from neurosphere.errors import Advice
from neurosphere.fod.csd.responses import SQRT_4PI, Responses, signal_decay, tissue_matrix
from neurosphere.fod.csd.tissues import Tissues
from neurosphere.fod.voxels import FEWEST_FOR_STATISTICS, MaskedScan

_MOST_SCALE = 5.0


def response_warnings(responses: Responses) -> list[str]:
    """The tissues are told apart by their decay, which must rise from WM to GM to CSF."""
    wm, gm, csf = map(signal_decay, responses.by_tissue().values())
    if wm < gm < csf:
        return []
    text = (
        f"The responses' signal decay must rise from WM to GM to CSF, but is {wm:.2f}, {gm:.2f} and "
        f"{csf:.2f} (the mean of ln(b=0 signal / weighted signal)), so the tissues are confused."
    )
    return [Advice(text, "responses")]


def fit_warnings(
    scan: MaskedScan, brain: np.ndarray, tissues: Tissues, responses: Responses, *, given: bool
) -> list[str]:
    """Name a fit that lacks a tissue, misses the signal, or is far from the scale of ``given`` responses."""
    rows = scan.sampled_rows(brain)
    signals, fit = scan.signals[rows].astype(float), tissues[rows]
    if len(rows) < FEWEST_FOR_STATISTICS:
        return []
    causes = []
    wm, gm, csf = fit.fractions.mean(axis=0)
    if wm < 0.01:
        causes.append(f"only {wm:.1%} of it is white matter")
    if given and gm < 0.005 and csf > 0.1:
        causes.append(f"only {gm:.1%} of it is grey matter")
    # Each shell's mean, in which noise averages out. SS3T-CSD may neglect b=0.
    predicted = fit.coefficients @ tissue_matrix(scan.gradients, responses).T
    errors = [
        np.median(np.abs((predicted - signals)[:, shell.volumes].mean(axis=1)))
        / max(np.median(signals[:, shell.volumes].mean(axis=1)), 1e-30)
        for shell in scan.gradients.shells
    ]
    if max(errors) > 0.3:
        causes.append(f"it typically misses a shell's mean signal by {max(errors):.0%}")
    warnings: list[str] = []
    if causes:
        advice = "the responses belong to this protocol" if given else "the mask and the b-values are right"
        text = f"The three-tissue fit is degenerate: {', and '.join(causes)}. Check that {advice}."
        warnings.append(Advice(text, "responses" if given else "mask"))
    if given and not 1 / _MOST_SCALE < (total := SQRT_4PI * np.median(fit.total)) < _MOST_SCALE:
        text = (
            f"The tissues typically sum to {total:.2g} and not to 1: the responses are on another intensity "
            "scale than the scan, so the usual amplitude thresholds do not apply."
        )
        warnings.append(Advice(text, "response_scaling"))
    return warnings
