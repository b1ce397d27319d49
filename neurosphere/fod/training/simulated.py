"""Training pairs from simulated subjects."""

import math
from dataclasses import dataclass, replace

import numpy as np

from neurosphere.fod.csd.deconvolve import msmt_csd
from neurosphere.fod.csd.dhollander import estimate_responses
from neurosphere.fod.csd.directions import choose_spread
from neurosphere.fod.csd.responses import SQRT_4PI, Responses
from neurosphere.fod.csd.tissues import Tissues
from neurosphere.fod.deconvolution import Deconvolution, deconvolve_scan
from neurosphere.fod.networks.config import FodRecipe
from neurosphere.fod.simulation.fields import log_uniform
from neurosphere.fod.simulation.lesions import PARTS
from neurosphere.fod.simulation.subjects import SimulatedSubject, random_subject, simulated_name
from neurosphere.fod.training.pairs import Pair
from neurosphere.fod.training.preparation import AS_GIVEN, rows_for
from neurosphere.io.diffusion.gradients import Gradients
from neurosphere.io.diffusion.scans import Scan
from neurosphere.parallel import Workers

_SEVERAL_SHELLS, _FEW_DIRECTIONS, _LOST_VOLUMES = 0.2, 0.1, 0.1
_TRACE = 1e-4  # of density, so that voxels with hardly a fibre still teach its direction
_FAINTEST_LOBES = 0.05
_REHEARSAL_SEED, _MOST_REHEARSED = 2**31, 120
_ALONE = Workers(1)


@dataclass(frozen=True, eq=False)
class _Head:
    """The rest of a subject's head, whose corpus callosum gives a sharper response than a small cube does.

    Without it only phantoms would have responses as sharp as real scans, and a network would trust those
    as it trusts a phantom. The estimate takes the ``weight`` of the ``callosum``, and has its ``brightness``.
    """

    callosum: Responses
    gradients: Gradients
    weight: float
    brightness: float

    @classmethod
    def drawn(cls, subject: SimulatedSubject, rng: np.random.Generator) -> "_Head":
        weight = 0 if subject.anatomy.is_mosaic else float(np.clip(rng.uniform(-0.2, 1.8), 0, 1))
        callosum = Responses(subject.callosum, *[subject.callosum[:, :1]] * 2)
        return cls(callosum, subject.scan.gradients, weight, 1 - weight * max(rng.uniform(-0.3, 0.45), 0))

    def responses(self, scan: Scan) -> Responses:
        own, _ = estimate_responses(scan, np.ones(scan.data.shape[:3], bool), workers=_ALONE)
        callosum = rows_for(self.callosum, self.gradients, scan.gradients).wm * own.wm[0, 0] / SQRT_4PI
        return replace(own, wm=self.brightness * (own.wm + self.weight * (callosum - own.wm)))


def simulated_pair(
    seed: int, number: int, size: int, *, few_directions: bool = False, mosaic: bool = False
) -> Pair:
    """Simulate one subject, the same for the same arguments, and prepare it as a real one would be."""
    rng = np.random.default_rng([seed, number])
    subject = random_subject(rng, size, mosaic=mosaic)
    head = _Head.drawn(subject, rng)
    reference = _fit(subject.scan, head.responses(subject.scan))
    volumes = _random_volumes(subject, rng, few_directions)
    start = _input_fit(volumes, reference, head, rng)
    target = _target(subject, reference.tissues.wm, start.responses, volumes, head)
    return Pair(simulated_name(seed, number), start.voxels(), target, exact=subject.anatomy.is_mosaic)


def rehearsal_pairs(recipe: FodRecipe, workers: Workers) -> list[Pair]:
    """Other protocols, contrasts and diseases to mix into tuning: as many as its batches can make use of."""
    draws = recipe.data.rehearsal * recipe.training.steps * recipe.data.scans
    pairs: dict[int, Pair] = {}

    def work(part: slice) -> None:
        pairs[part.start] = simulated_pair(_REHEARSAL_SEED, part.start, 10)

    workers.run("Simulating", work, min(math.ceil(draws / 30), _MOST_REHEARSED), chunk=1)
    return [pairs[number] for number in sorted(pairs)]


def _target(
    subject: SimulatedSubject, fitted: np.ndarray, responses: Responses, volumes: np.ndarray, head: _Head
) -> Tissues:
    """The shapes of the ``fitted`` FODs, with noise-free amounts in units of the input's ``responses``.

    The amounts are MSMT-CSD's, which counts part of dense grey matter as fibres. They are fitted without the
    noise, whose floor would add a density that depends on the SNR, and without a lesion's water and cells.
    """
    gradients, (wm, gm, csf, cells) = (
        subject.scan.gradients,
        subject.signals.reshape(len(PARTS), len(fitted), -1),
    )
    b0, shell = (volumes[each.volumes] for each in gradients.select(volumes).shells[:2])
    exact = _exact_responses(subject, head)
    healthy = msmt_csd(wm + gm, gradients, exact, workers=_ALONE)
    exact = rows_for(exact, gradients, gradients.select(volumes))
    fibres = wm[:, shell].mean(axis=1) / responses.wm[1, 0]
    fitted_density = healthy.density * exact.wm[1, 0] / responses.wm[1, 0]
    # Myelin darkens grey matter, so what is bright and slow is cells, whatever the fit takes it for.
    cellular = ((subject.gm_brightness.ravel() - 1.2) / 0.4).clip(0, 1) * (fitted_density - fibres).clip(0)
    density = np.maximum(fitted_density - cellular, _TRACE)
    grey = healthy.gm + cellular * responses.wm[1, 0] / exact.gm[1, 0]
    grey = (grey * exact.gm[0, 0] + cells[:, b0[0]]) / responses.gm[0, 0]
    water = (healthy.csf * exact.csf[0, 0] + csf[:, b0[0]]) / responses.csf[0, 0]

    if subject.anatomy.is_mosaic:  # its narrow crossings are certain, and the noise would hide them
        fitted = healthy.wm
    shapes = np.where(fitted[:, :1] > 0, fitted, subject.anatomy.fod.reshape(fitted.shape))
    # Where there are hardly any fibres the fit's lobes are noise, which tracking must not follow.
    sharpness = (4 * fibres / np.maximum(density, 0.7 * (density + grey))).clip(_FAINTEST_LOBES, 1)
    fods = shapes * (sharpness * density / np.maximum(shapes[:, 0], 1e-9))[:, None]
    fods[:, 0] = density
    return Tissues.of(*(each.astype(np.float32) for each in (fods, grey, water)))


def _exact_responses(subject: SimulatedSubject, head: _Head) -> Responses:
    """From the noise-free scan. GM's is that of its cortex, since a crop's estimate often holds some CSF."""
    scan, (wm, gm, *_) = replace(subject.scan, data=subject.signals.sum(axis=0)), subject.signals
    found = head.responses(scan)
    weights = (gm / (wm + gm + 1e-9))[..., 0] ** 4 * (1 - 0.8 * subject.anatomy.deep) + 1e-9
    cortex = np.average(wm + gm, axis=(0, 1, 2), weights=weights)
    return replace(
        found, gm=SQRT_4PI * np.array([[cortex[each.volumes].mean()] for each in scan.gradients.shells])
    )


def _random_volumes(subject: SimulatedSubject, rng: np.random.Generator, few_directions: bool) -> np.ndarray:
    gradients, luck = subject.scan.gradients, max(rng.random(), few_directions)
    b0, *shells = gradients.shells
    own = min(shells, key=lambda shell: abs(shell.bval - subject.bval))
    if luck < _SEVERAL_SHELLS:
        left_out = rng.choice([0, 1, 1, 2, 3, 3])
        usual = log_uniform(rng, 7, 60)
        counts = [
            (shell, usual * rng.uniform(0.6, 1.4)) for place, shell in enumerate(shells) if place != left_out
        ]
    else:
        counts = [(own, rng.choice([6, 6, 6, 7, 8, 10]) if luck > 1 - _FEW_DIRECTIONS else len(own.volumes))]
    volumes = [b0.volumes[: rng.choice([1, 1, 1, 1, 2, 3, 6])]]
    for shell, count in counts:
        chosen = choose_spread(
            gradients.directions[shell.volumes], int(np.clip(count, 6, len(shell.volumes)))
        )
        if len(chosen) > 15 and rng.random() < _LOST_VOLUMES:
            chosen = rng.permutation(chosen)[: round(rng.uniform(0.6, 0.95) * len(chosen))]
        volumes.append(shell.volumes[chosen])
    return np.sort(np.concatenate(volumes))


def _input_fit(
    volumes: np.ndarray, whole: Deconvolution, head: _Head, rng: np.random.Generator
) -> Deconvolution:
    """Deconvolve with the input's own responses or, as with a group's, with better ones."""
    scan = whole.scan.select(volumes)
    if rng.random() < 0.4:
        responses = rows_for(whole.responses, whole.scan.gradients, scan.gradients)
    else:
        responses = head.responses(scan)
    return _fit(scan, with_impure_gm(responses, rng) if rng.random() < 0.3 else responses)


def _fit(scan: Scan, responses: Responses) -> Deconvolution:
    return deconvolve_scan(scan, replace(AS_GIVEN, responses=responses, response_scaling="none"), _ALONE)


def with_impure_gm(responses: Responses, rng: np.random.Generator) -> Responses:
    """In real scans one shell often picks grey matter that holds some CSF."""
    impurity = rng.uniform(0.02, 0.2)
    mixed = rng.uniform(0.7, 1) * ((1 - impurity) * responses.gm + impurity * responses.csf)
    return replace(responses, gm=mixed)
