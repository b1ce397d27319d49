"""From a scan to training pairs."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from neurosphere.errors import suggest
from neurosphere.fod.csd.directions import choose_spread
from neurosphere.fod.csd.responses import N_COEFFS, Responses
from neurosphere.fod.csd.tissues import Tissues
from neurosphere.fod.deconvolution import Deconvolution, deconvolve_scan
from neurosphere.fod.options import FodOptions
from neurosphere.fod.preprocess.stage import preprocess
from neurosphere.fod.training.pairs import Pair
from neurosphere.io.diffusion.gradients import Gradients
from neurosphere.io.diffusion.scans import Scan
from neurosphere.parallel import ALL_CORES, Workers

#: For parts of a scan that was preprocessed as a whole, so that an input and its reference stay alike.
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


def input_volumes(scan: Scan, protocol: Protocol, variant: int = 0, *, at_most: bool = False) -> np.ndarray:
    """Choose evenly spread directions of each shell. Each ``variant`` starts from other volumes.

    With ``at_most``, a shell that has too few gives them all.
    """
    numbered = replace(scan, data=np.arange(scan.data.shape[-1], dtype=np.float32))
    chosen = [np.roll(scan.gradients.shells[0].volumes, -variant)[: protocol.b0_volumes]]
    for bval in protocol.bvals:
        single = numbered.single_shell(bval)
        shell = single.gradients.shells[1]
        count = protocol.directions or len(shell.volumes)
        if count > len(shell.volumes) and not at_most:
            found = f"{scan.name} has {len(shell.volumes)} directions at b={shell.bval:.0f}"
            raise suggest(ValueError(f"{found}, fewer than the {count} asked for."), "directions")
        axes = single.gradients.directions[shell.volumes]
        chosen.append(
            single.data[shell.volumes[choose_spread(axes, min(count, len(axes)), first=variant % len(axes))]]
        )
    return np.unique(np.concatenate(chosen)).astype(int)


def training_pairs(
    subject: str,
    scan: Scan,
    protocols: dict[int, Protocol],
    options: FodOptions,
    workers: Workers = ALL_CORES,
) -> tuple[Iterator[Pair], tuple[str, ...]]:
    """Give a pair for each protocol, keyed by its variant in `input_volumes`, and the scan's warnings."""
    if len(scan.gradients.shells) < 3:
        raise ValueError(f"{scan.name} has one shell, and the targets to train on need two or more.")
    for protocol in protocols.values():  # to refuse it before the costly work
        input_volumes(scan, protocol)
    preprocessed = preprocess(scan, options, workers)
    scan, warnings = (preprocessed.acquired or preprocessed).to_scan(), preprocessed.warnings
    reference = deconvolve_scan(scan, AS_GIVEN, workers)
    parts = (
        scan.select(input_volumes(scan, each, number, at_most=True)) for number, each in protocols.items()
    )
    return (
        make_pair(subject, deconvolve_scan(each, AS_GIVEN, workers), reference) for each in parts
    ), warnings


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
