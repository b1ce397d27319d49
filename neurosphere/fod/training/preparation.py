"""From a multi-shell scan to training pairs."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from neurosphere.errors import mended_by
from neurosphere.fod.csd.deconvolve import ss3t_csd
from neurosphere.fod.csd.directions import choose_spread
from neurosphere.fod.csd.responses import N_COEFFS
from neurosphere.fod.csd.tissues import Tissues
from neurosphere.fod.deconvolution import deconvolve_scan, mask_of
from neurosphere.fod.simulation.subjects import random_subject, simulated_name
from neurosphere.fod.training.pairs import Pair
from neurosphere.fod.voxels import Voxels
from neurosphere.io.diffusion.scans import Scan
from neurosphere.parallel import ALL_CORES, Workers


@dataclass(frozen=True)
class Protocol:
    """The subset of a multi-shell scan to take as input: a shell, its directions (None for all), and b=0s."""

    bval: float
    directions: int | None = None
    b0_volumes: int = 1

    @property
    def label(self) -> str:
        return f"b{self.bval:g}-directions{self.directions or 'all'}-b0x{self.b0_volumes}"


def shorten(scan: Scan, protocol: Protocol, variant: int = 0) -> Scan:
    """Keep evenly spread directions of one shell. Each ``variant`` starts from another direction and b=0."""
    single = scan.single_shell(protocol.bval)
    b0, shell = single.gradients.shells
    count = protocol.directions or len(shell.volumes)
    if count > len(shell.volumes):
        raise mended_by(
            ValueError(
                f"{scan.name} has {len(shell.volumes)} directions at b={shell.bval:.0f}, fewer than "
                f"the {count} asked for."
            ),
            "directions",
        )
    chosen = choose_spread(
        single.gradients.directions[shell.volumes], count, first=variant % len(shell.volumes)
    )
    unweighted = np.roll(b0.volumes, -variant)[: protocol.b0_volumes]
    return single.select(np.concatenate([unweighted, shell.volumes[chosen]])).single_shell()


def training_pairs(
    subject: str, scan: Scan, protocols: dict[int, Protocol], workers: Workers = ALL_CORES
) -> Iterator[Pair]:
    """Give a pair for each protocol, keyed by its variant in `shorten`. They share one multi-shell fit."""
    if len(scan.gradients.shells) < 3:
        raise ValueError(f"{scan.name} has one shell, and the targets to train on need two or more.")
    for protocol in protocols.values():
        shorten(replace(scan, data=scan.data[:1, :1, :1]), protocol)  # refuse before the costly fit
    scan = replace(scan, mask=mask_of(scan))
    reference = deconvolve_scan(scan, workers=workers)
    for variant, protocol in protocols.items():
        start = deconvolve_scan(shorten(scan, protocol, variant), workers=workers)
        responses, short = reference.responses, start.responses
        # The two estimates pick different voxels, and under a coil's bias those differ in brightness.
        row = np.argmin([abs(shell.bval - protocol.bval) for shell in scan.gradients.shells])
        units = [responses.wm[row, 0] / short.wm[1, 0]] * N_COEFFS
        units += [responses.gm[0, 0] / short.gm[0, 0], responses.csf[0, 0] / short.csf[0, 0]]
        yield Pair(
            subject, start.voxels(), Tissues(reference.tissues.coefficients * np.array(units, np.float32))
        )


def simulated_pair(seed: int, number: int, size: int) -> Pair:
    """Simulate one subject, the same for the same arguments, and prepare it as a real one would be."""
    rng = np.random.default_rng([seed, number])
    subject = random_subject(rng, size)
    protocol = Protocol(subject.bval, b0_volumes=int(rng.choice([1, 1, 1, 2, 5])))
    pair = next(training_pairs(simulated_name(seed, number), subject.scan, {0: protocol}, Workers(1)))
    return replace(pair, voxels=_with_csf_in_grey(pair.voxels, np.random.default_rng([seed, number, 1])))


def _with_csf_in_grey(voxels: Voxels, rng: np.random.Generator) -> Voxels:
    """Now and then, fit again with a grey-matter response that holds some CSF.

    In real scans one shell often picks such voxels, and SS3T-CSD then takes pure cortex for white matter.
    """
    if voxels.measurements is None or rng.random() > 0.35:
        return voxels
    measured, impurity = voxels.measurements, rng.uniform(0.02, 0.2)
    gm, csf = measured.responses.gm, measured.responses.csf
    mixed = rng.uniform(0.7, 1) * ((1 - impurity) * gm + impurity * csf)
    measured = replace(measured, responses=replace(measured.responses, gm=mixed))
    fit = ss3t_csd(measured.signals, measured.gradients, measured.responses, workers=Workers(1))
    return replace(voxels, lar=fit, measurements=measured)
