"""Training pairs from simulated subjects."""

from dataclasses import replace

import numpy as np

from neurosphere.fod.csd.dhollander import estimate_responses
from neurosphere.fod.csd.directions import choose_spread
from neurosphere.fod.csd.responses import Responses
from neurosphere.fod.csd.tissues import Tissues
from neurosphere.fod.deconvolution import Deconvolution, Method, deconvolve_scan
from neurosphere.fod.simulation.fibre_maps import FibreMap
from neurosphere.fod.simulation.fields import log_uniform
from neurosphere.fod.simulation.subjects import SimulatedSubject, random_subject, simulated_name
from neurosphere.fod.training.pairs import Pair
from neurosphere.fod.training.preparation import AS_GIVEN, rows_for
from neurosphere.parallel import Workers

_SEVERAL_SHELLS, _FEW_DIRECTIONS, _LOST_VOLUMES = 0.2, 0.1, 0.1
_TRACE = 1e-4  # of density, so that voxels with hardly a fibre still teach its direction
_ALONE = Workers(1)


def simulated_pair(seed: int, number: int, size: int, fibre_map: FibreMap | None = None) -> Pair:
    """Simulate one subject, the same for the same arguments, and prepare it as a real one would be."""
    rng = np.random.default_rng([seed, number])
    subject = random_subject(rng, size, fibre_map)
    reference = deconvolve_scan(subject.scan, AS_GIVEN, _ALONE)
    volumes = _random_volumes(subject, rng)
    start = _input_fit(volumes, reference, rng)
    target = _target(subject, reference.tissues.wm, start.responses, volumes)
    return Pair(simulated_name(seed, number), start.voxels(), target)


def _target(
    subject: SimulatedSubject, fitted: np.ndarray, responses: Responses, volumes: np.ndarray
) -> Tissues:
    """The shapes of the ``fitted`` FODs, with the true amounts in units of the input's ``responses``.

    A fit's own amounts hold false density from the noise floor, which a network would learn to add.
    """
    b0, shell = (volumes[each.volumes] for each in subject.scan.gradients.select(volumes).shells[:2])
    wm, gm, csf = subject.signals.reshape(3, len(fitted), -1)
    density = np.maximum(wm[:, shell].mean(axis=1) / responses.wm[1, 0], _TRACE)
    shapes = np.where(fitted[:, :1] > 0, fitted, subject.anatomy.fod.reshape(fitted.shape))
    fods = shapes * (density / np.maximum(shapes[:, 0], 1e-9))[:, None]
    return Tissues.of(
        *(
            each.astype(np.float32)
            for each in (fods, gm[:, b0[0]] / responses.gm[0, 0], csf[:, b0[0]] / responses.csf[0, 0])
        )
    )


def _random_volumes(subject: SimulatedSubject, rng: np.random.Generator) -> np.ndarray:
    gradients, luck = subject.scan.gradients, rng.random()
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


def _input_fit(volumes: np.ndarray, whole: Deconvolution, rng: np.random.Generator) -> Deconvolution:
    """Deconvolve with the input's own responses or, as with a group's, with better ones."""
    scan = whole.scan.select(volumes)
    if rng.random() < 0.3:
        responses = rows_for(whole.responses, whole.scan.gradients, scan.gradients)
    else:
        responses, _ = estimate_responses(scan, whole.mask, workers=_ALONE)
    if rng.random() < 0.3:
        # In real scans one shell often picks grey matter that holds some CSF.
        impurity = rng.uniform(0.02, 0.2)
        mixed = rng.uniform(0.7, 1) * ((1 - impurity) * responses.gm + impurity * responses.csf)
        responses = replace(responses, gm=mixed)
    return deconvolve_scan(scan, Method(responses=responses, response_scaling="none", quality="skip"), _ALONE)
