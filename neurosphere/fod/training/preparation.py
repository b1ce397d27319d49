"""From a multi-shell scan to training pairs."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from neurosphere.fod.csd.deconvolve import msmt_csd, ss3t_csd
from neurosphere.fod.csd.dhollander import estimate_responses
from neurosphere.fod.csd.directions import choose_spread
from neurosphere.fod.csd.engines import BUILTIN, Engine
from neurosphere.fod.csd.responses import N_COEFFS, Responses
from neurosphere.fod.simulation.subjects import random_subject, simulated_name
from neurosphere.fod.training.pairs import Pair
from neurosphere.fod.voxels import Measurements, Voxels
from neurosphere.io.diffusion.scans import Scan
from neurosphere.parallel import ALL_CORES, Workers


@dataclass(frozen=True)
class Protocol:
    """The short scan to cut out of a long one: a shell, how many directions (None for all), and b=0s."""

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
        raise ValueError(
            f"{scan.name} has {len(shell.volumes)} directions at b={shell.bval:.0f}, fewer than the {count} "
            "asked for; lower --directions."
        )
    chosen = choose_spread(
        single.gradients.directions[shell.volumes], count, first=variant % len(shell.volumes)
    )
    unweighted = np.roll(b0.volumes, -variant)[: protocol.b0_volumes]
    return single.select(np.concatenate([unweighted, shell.volumes[chosen]])).single_shell()


def single_shell_voxels(
    scan: Scan, mask: np.ndarray, workers: Workers = ALL_CORES
) -> tuple[Voxels, list[str]]:
    """Estimate responses and run SS3T-CSD. Also gives any warnings."""
    responses, warnings = estimate_responses(scan, mask, workers=workers)
    return deconvolved_voxels(scan, mask, responses, BUILTIN, workers), warnings


def deconvolved_voxels(
    scan: Scan, mask: np.ndarray, responses: Responses, engine: Engine, workers: Workers
) -> Voxels:
    lar = engine.deconvolve(scan, mask, responses, workers).coefficients
    measured = Measurements(scan.data[mask], scan.gradients, responses)
    return Voxels.in_mask(mask, scan.affine[:3, :3], lar, measured)


def training_pairs(
    subject: str, scan: Scan, mask: np.ndarray, protocols: dict[int, Protocol], workers: Workers = ALL_CORES
) -> Iterator[Pair]:
    """Give a pair for each protocol, keyed by its variant in `shorten`. They share one multi-shell fit."""
    if len(scan.gradients.shells) < 3:
        raise ValueError(f"{scan.name} has one shell, and the answers to train on need two or more.")
    for protocol in protocols.values():
        shorten(replace(scan, data=scan.data[:1, :1, :1]), protocol)  # refuse before the costly fit
    responses, _ = estimate_responses(scan, mask, workers=workers)
    har = msmt_csd(scan.data[mask], scan.gradients, responses, workers=workers).coefficients
    for variant, protocol in protocols.items():
        voxels, _ = single_shell_voxels(shorten(scan, protocol, variant), mask, workers)
        assert voxels.measurements is not None
        short = voxels.measurements.responses
        # The two estimates pick different voxels, and under a coil's bias those differ in brightness.
        row = np.argmin([abs(shell.bval - protocol.bval) for shell in scan.gradients.shells])
        units = [responses.wm[row, 0] / short.wm[1, 0]] * N_COEFFS
        units += [responses.gm[0, 0] / short.gm[0, 0], responses.csf[0, 0] / short.csf[0, 0]]
        yield Pair(subject, voxels, har * np.array(units, dtype=np.float32))


def simulated_pair(seed: int, number: int, size: int) -> Pair:
    """Simulate one subject, the same for the same arguments, and prepare it as a real one would be."""
    rng = np.random.default_rng([seed, number])
    subject = random_subject(rng, size)
    protocol = Protocol(subject.bval, b0_volumes=int(rng.choice([1, 1, 1, 2, 5])))
    mask = np.ones(subject.scan.data.shape[:3], dtype=bool)
    pair = next(training_pairs(simulated_name(seed, number), subject.scan, mask, {0: protocol}, Workers(1)))
    return replace(pair, voxels=_with_fluid_in_grey(pair.voxels, np.random.default_rng([seed, number, 1])))


def _with_fluid_in_grey(voxels: Voxels, rng: np.random.Generator) -> Voxels:
    """Now and then, fit again with a grey-matter response that holds some fluid.

    In real scans one shell often picks such voxels, and SS3T-CSD then takes pure cortex for white matter.
    """
    if voxels.measurements is None or rng.random() > 0.35:
        return voxels
    measured, fluid = voxels.measurements, rng.uniform(0.02, 0.2)
    gm, csf = measured.responses.gm, measured.responses.csf
    mixed = rng.uniform(0.7, 1) * ((1 - fluid) * gm + fluid * csf)
    measured = replace(measured, responses=replace(measured.responses, gm=mixed))
    fit = ss3t_csd(measured.signals, measured.gradients, measured.responses, workers=Workers(1))
    return replace(voxels, lar=fit.coefficients, measurements=measured)
