"""From a scan to training pairs."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from neurosphere.errors import mended_by
from neurosphere.fod.csd.directions import choose_spread
from neurosphere.fod.csd.responses import N_COEFFS, Responses
from neurosphere.fod.csd.tissues import Tissues
from neurosphere.fod.deconvolution import Deconvolution, deconvolve_scan
from neurosphere.fod.options import FodOptions
from neurosphere.fod.preprocess.masking import scan_mask
from neurosphere.fod.training.pairs import Pair
from neurosphere.io.diffusion.gradients import Gradients
from neurosphere.io.diffusion.scans import Scan
from neurosphere.parallel import ALL_CORES, Workers

#: Repairs could give an input and its reference different masks.
AS_GIVEN = FodOptions(preprocess=False)


@dataclass(frozen=True)
class Protocol:
    """The subset of a scan to take as input: shells, each one's directions (None for all), and b=0s."""

    bvals: tuple[float, ...]
    directions: int | None = None
    b0_volumes: int = 1

    @property
    def label(self) -> str:
        shells = "+".join(f"{bval:g}" for bval in self.bvals)
        return f"b{shells}-directions{self.directions or 'all'}-b0x{self.b0_volumes}"


def input_volumes(scan: Scan, protocol: Protocol, variant: int = 0) -> np.ndarray:
    """Choose evenly spread directions of each shell. Each ``variant`` starts from other volumes."""
    numbered = replace(scan, data=np.arange(scan.data.shape[-1], dtype=np.float32))
    chosen = [np.roll(scan.gradients.shells[0].volumes, -variant)[: protocol.b0_volumes]]
    for bval in protocol.bvals:
        single = numbered.single_shell(bval)
        shell = single.gradients.shells[1]
        count = protocol.directions or len(shell.volumes)
        if count > len(shell.volumes):
            found = f"{scan.name} has {len(shell.volumes)} directions at b={shell.bval:.0f}"
            raise mended_by(ValueError(f"{found}, fewer than the {count} asked for."), "directions")
        axes = single.gradients.directions[shell.volumes]
        chosen.append(single.data[shell.volumes[choose_spread(axes, count, first=variant % len(axes))]])
    return np.unique(np.concatenate(chosen)).astype(int)


def training_pairs(
    subject: str, scan: Scan, protocols: dict[int, Protocol], workers: Workers = ALL_CORES
) -> Iterator[Pair]:
    """Give a pair for each protocol, keyed by its variant in `input_volumes`. They share one reference."""
    if len(scan.gradients.shells) < 3:
        raise ValueError(f"{scan.name} has one shell, and the targets to train on need two or more.")
    subsets = [input_volumes(scan, protocol, variant) for variant, protocol in protocols.items()]
    scan = replace(scan, mask=scan_mask(scan))
    reference = deconvolve_scan(scan, AS_GIVEN, workers)
    for volumes in subsets:
        yield make_pair(subject, deconvolve_scan(scan.select(volumes), AS_GIVEN, workers), reference)


def make_pair(subject: str, start: Deconvolution, reference: Deconvolution) -> Pair:
    """Bring the reference to the units of the input's responses.

    The two estimates pick different voxels, and under a bias field those differ in intensity.
    """
    theirs, ours = (
        rows_for(reference.responses, reference.scan.gradients, start.scan.gradients),
        start.responses,
    )
    units = [theirs.wm[1, 0] / ours.wm[1, 0]] * N_COEFFS
    units += [theirs.gm[0, 0] / ours.gm[0, 0], theirs.csf[0, 0] / ours.csf[0, 0]]
    return Pair(
        subject, start.voxels(), Tissues(reference.tissues.coefficients * np.array(units, np.float32))
    )


def rows_for(responses: Responses, whole: Gradients, part: Gradients) -> Responses:
    """The rows of ``responses``, which are for the table ``whole``, that a ``part`` of it needs."""
    bvals = np.array([shell.bval for shell in whole.shells])
    rows = [abs(bvals - shell.bval).argmin() for shell in part.shells]
    return Responses(*(response[rows] for response in responses.by_tissue().values()))
