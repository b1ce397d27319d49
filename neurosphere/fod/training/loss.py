"""What training minimises.

Squared error and ACC are both best served by the mean of all plausible FODs, in which an uncertain second
fibre melts into the first. So the loss also counts lobes: those of the target that the prediction lacks, and
those of the prediction that the target lacks. Neither ACC nor a count of lobes can tell a FOD from a ball
with faint ripples, which is useless for tracking, so the size of degrees 2 to 8 is held to the target's too.
"""

from functools import cache
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from neurosphere.fod.analysis.metrics import MATCH_DEGREES
from neurosphere.fod.analysis.peaks import MOST_PEAKS, PEAK_THRESHOLD, search_grid
from neurosphere.fod.csd.responses import N_COEFFS, SQRT_4PI
from neurosphere.fod.csd.tissues import Tissues
from neurosphere.fod.networks.config import LossWeights
from neurosphere.fod.networks.features import FOD_UNIT
from neurosphere.sphere._tensors import Constant

_AXES = 300
_DISTILLED_THRESHOLD = 0.22  # a mean of several models lowers each lobe that they disagree on
_UNTRACKED = 0.04 / FOD_UNIT  # an amplitude well under the 0.1 at which tckgen enters a voxel
_CAP_DEGREES, _RIM_DEGREES = 17.0, (24.0, 32.0)


class Targets(NamedTuple):
    """``tissues`` (scans, voxels, 47), what each scan's `Pair` says of them, and if its ``signal`` shows.

    The first scans are twins, without and with a lesion or more noise. ``twins`` (scans, voxels) has their
    scales.
    """

    tissues: Tensor
    hidden: list[Tensor | None]
    distilled: list[bool]
    exact: Tensor
    signal: Tensor
    twins: Tensor


def batch_loss(found: Tensor, confidence: Tensor, targets: Targets, weights: LossWeights) -> Tensor:
    """The mean over scans, for tissues (scans, voxels, 47)."""
    total = 0 * confidence.sum()  # keeps every weight in the graph, as several processes need
    known = [number for number, view in enumerate(targets.hidden) if view is None]
    for distilled in False, True:
        if chosen := [number for number in known if targets.distilled[number] == distilled]:
            rows, logits, reference = (
                each[chosen].flatten(0, 1) for each in (found, confidence, targets.tissues)
            )
            exact, signal = (each[chosen].repeat_interleave(found.shape[1]) for each in targets[3:5])
            terms = tissue_loss(
                rows, logits, reference, weights, distilled=distilled, exact=exact, signal=signal
            )
            total = total + len(chosen) * torch.stack(list(terms.values())).sum()
    for fods, target, view in zip(found, targets.tissues, targets.hidden, strict=True):
        if view is not None:
            true = Tissues(target)
            signal, true_signal = (each[:, 1:N_COEFFS] @ view.T for each in (fods, target))
            agreement = functional.cosine_similarity(signal, true_signal, dim=1, eps=1e-8)
            total = total + ((0.25 + true.density / true.total.clamp(min=1e-6)) * (1 - agreement)).mean()
    return (total + weights.lesion * _lesion_errors(found, targets).sum()) / len(found)


def _lesion_errors(found: Tensor, targets: Targets) -> Tensor:
    """Of the fraction of its density that each lesion leaves.

    A voxel's likeliest density leans towards health, which would hide part of every loss in a group.
    """
    sums = (
        (each[: len(targets.twins), :, 0] * targets.twins).sum(dim=1) for each in (found, targets.tissues)
    )
    left, truly_left = (each[1::2] / each[::2].clamp(min=1e-20) for each in sums)
    return functional.smooth_l1_loss(left.clamp(max=2), truly_left, beta=0.04, reduction="none")


def tissue_loss(
    tissues: Tensor,
    confidence: Tensor,
    reference: Tensor,
    weights: LossWeights,
    *,
    distilled: bool = False,
    exact: Tensor | bool = False,
    signal: Tensor | bool = True,
) -> dict[str, Tensor]:
    """The terms to sum, for ``tissues`` and their ``reference`` (V, 47) and ACC logits (V,).

    Agreeing with a ``distilled`` reference earns no confidence.
    """
    found, true = Tissues(tissues), Tissues(reference)
    # The FOD's shape is judged apart from its density.
    density = true.density.clamp(min=0.1)[:, None]
    fod, target = (each.wm / each.density.clamp(min=1e-9)[:, None] * density for each in (found, true))
    # With little weight on its CSF, white matter in oedema counts as much as any other.
    fraction = target[:, 0] / (target[:, 0] + true.gm + 0.2 * true.csf).clamp(min=1e-6)
    fibrous = (target[:, 0] * FOD_UNIT * SQRT_4PI > 0.003).float()
    care = fibrous * (0.25 + fraction)
    acc = functional.cosine_similarity(fod[:, 1:], target[:, 1:], dim=1, eps=1e-5)
    size, true_size = (torch.log(each[:, 1:].norm(dim=1) + 0.01) for each in (fod, target))
    terms = {
        "acc": (care * (1 - acc)).mean(),
        "squared": weights.squared * torch.log1p((fod - target).square().sum(dim=1) / 2).mean(),
        "sharpness": weights.sharpness
        * (care * functional.smooth_l1_loss(size, true_size, beta=0.3, reduction="none")).mean(),
        "density": weights.density * _amount_error(found, true, weights.oedema, signal),
    }
    basis = _tables()[0].like(fod)
    if weights.trackable:
        highest, true_highest = ((each.wm @ basis.T).amax(dim=1) for each in (found, true))
        excess = (true_highest < _UNTRACKED) * functional.relu(highest - _UNTRACKED)
        terms["trackable"] = weights.trackable * excess.mean()
    if distilled:
        terms["acc"] = weights.distilled * terms["acc"]
        if not weights.distilled_lobes:
            return terms
    values, true_values = basis @ fod.T, basis @ target.T
    relative = values / values.amax(dim=0).clamp(min=1e-4)
    true_relative = true_values / true_values.amax(dim=0).clamp(min=1e-4)
    if distilled:
        missed, _ = _lobe_errors(relative, true_relative, _DISTILLED_THRESHOLD)
        return terms | {"missed": weights.distilled_lobes * (fraction * missed).mean()}
    missed, extra = _lobe_errors(relative, true_relative, PEAK_THRESHOLD)
    return terms | {
        "negative": weights.negative
        * (care * functional.relu(-relative - 0.03).clamp(max=1).mean(dim=0)).mean(),
        "missed": ((weights.missed + weights.exact * exact) * fraction * missed).mean(),
        "extra": weights.extra * (fraction * extra).mean(),
        "confidence": 0.1
        * functional.binary_cross_entropy_with_logits(confidence, (1 + acc.detach()) / 2, weight=fibrous),
    }


def _amount_error(found: Tissues, true: Tissues, oedema_weight: float, signal: Tensor | bool) -> Tensor:
    # Where there is little but CSF, the network's unit is small.
    unit = (true.total / 3).clamp(min=0.8).sqrt()
    wm, gm, csf = (
        functional.smooth_l1_loss(
            getattr(found, name) / unit, getattr(true, name) / unit, beta=0.05, reduction="none"
        )
        for name in ("density", "gm", "csf")
    )
    # One shell can hardly tell fibres in much water from cortex by CSF. To lose them is the worse error.
    tissue = (true.density + true.gm).clamp(min=1e-6)
    oedema = (true.csf / tissue).clamp(max=1) ** 2 * (true.density / tissue) ** 3
    care = 1 + oedema_weight * oedema * (found.density < true.density)
    return (care * (wm + 0.2 * signal * (gm + csf))).mean()


def _lobe_errors(values: Tensor, true_values: Tensor, threshold: float) -> tuple[Tensor, Tensor]:
    """Smooth counts (V,) of missed and extra lobes.

    The amplitudes are (axes, V), and the largest of each voxel is 1.
    """
    _, nearest, cap, rim, cosines = (table.like(values) for table in _tables())
    true_size, true_at = _summits(true_values, nearest, threshold, MOST_PEAKS)
    size, at = _summits(values.detach(), nearest, 0.15, MOST_PEAKS + 1)
    values = values.T.contiguous()

    def lobe_at(where: Tensor) -> Tensor:
        """From 0 to 1: is there a summit near here that is high enough to count?"""
        top, edge = (
            values.gather(1, ring[where].flatten(1)).unflatten(1, (where.shape[1], -1)) for ring in (cap, rim)
        )
        top = top.amax(dim=-1)
        return torch.sigmoid((top - PEAK_THRESHOLD) / 0.05) * torch.sigmoid(
            (top - edge.amax(dim=-1) + 0.03) / 0.06
        )

    closeness = (cosines[at[:, :, None], true_at[:, None]] * (true_size > 0)[:, None]).amax(dim=-1)
    unmatched = (closeness < np.cos(np.radians(MATCH_DEGREES))) & (size > 0)
    return (true_size * (1 - lobe_at(true_at))).sum(dim=1), (unmatched * lobe_at(at)).sum(dim=1)


def _summits(values: Tensor, nearest: Tensor, threshold: float, most: int) -> tuple[Tensor, Tensor]:
    highest = values.new_full(values.shape, threshold)
    for neighbour in nearest:
        highest = torch.maximum(highest, values.index_select(0, neighbour))
    return (values * (values > highest)).T.topk(most, dim=1)


@cache
def _tables() -> list[Constant]:
    axes, basis, nearest = search_grid(_AXES)
    cosines = np.abs(axes @ axes.T)
    ranked = np.argsort(-cosines, axis=1)
    cap, inner, outer = (
        round(_AXES * (1 - np.cos(np.radians(angle)))) for angle in (_CAP_DEGREES, *_RIM_DEGREES)
    )
    return [Constant(table) for table in (basis, nearest, ranked[:, :cap], ranked[:, inner:outer], cosines)]
