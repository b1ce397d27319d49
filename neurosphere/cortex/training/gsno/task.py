"""The GSNO's batches, loss and validation, and its training."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from neurosphere.cortex.networks.config import Recipe
from neurosphere.cortex.networks.gsno import CortexNetwork
from neurosphere.cortex.networks.store import TASK, Description, TrainedModel
from neurosphere.cortex.registration.fields import healpix_transform
from neurosphere.cortex.surfaces.hemisphere import HEMIS, Hemisphere
from neurosphere.cortex.training.gsno.dataset import Examples, TrainingSet, prepare_training_set
from neurosphere.diagnostics import FrequencyMonitor
from neurosphere.parallel import Progress
from neurosphere.training.checkpoints import RunState
from neurosphere.training.loop import fit
from neurosphere.training.muon import Muon
from neurosphere.training.runs import Run
from neurosphere.training.settings import checked

_MONITORED_LMAX = 16


class _CortexTask:
    def __init__(self, training_sets: dict[str, TrainingSet], recipe: Recipe) -> None:
        self._training_sets, self._size = training_sets, recipe.data.hemispheres
        self._transform = healpix_transform(recipe.network.nside, _MONITORED_LMAX)

    def batch(self, rng: np.random.Generator) -> tuple[list[Tensor], Tensor]:
        sets = [training_set.training for training_set in self._training_sets.values()]
        drawn = [(each, rng.integers(len(each.inputs), size=self._size)) for each in sets]
        return [each.inputs[rows] for each, rows in drawn], torch.stack(
            [each.targets[rows] for each, rows in drawn]
        )

    def loss(self, output: list[Tensor], targets: Tensor) -> Tensor:
        """Cross-entropy, and a soft Dice that keeps small regions from being given up."""
        losses = []
        for logits, classes in zip(output, targets.long(), strict=True):
            logs, classes = logits.flatten(0, 1).log_softmax(dim=-1), classes.flatten()
            hits = logs.gather(1, classes[:, None])[:, 0]
            overlap = logs.new_zeros(logs.shape[1]).index_add(0, classes, hits.exp())
            sizes = torch.bincount(classes, minlength=logs.shape[1]) + logs.exp().sum(dim=0)
            losses.append(1 - hits.mean() - ((2 * overlap + 1) / (sizes + 1)).mean())
        return torch.stack(losses).mean()

    def validate(self, network: Any) -> tuple[dict[str, float], np.ndarray]:
        results = [
            result
            for hemi, training_set in self._training_sets.items()
            for result in self._examine(
                network[hemi], training_set.validation, training_set.table.regions[0] == 0
            )
        ]
        dice, errors = zip(*results, strict=True)
        return {"dice": float(np.mean(dice))}, np.concatenate(errors)

    def _examine(self, network: Any, examples: Examples, background: bool) -> list[tuple[float, np.ndarray]]:
        results = []
        for inputs, classes in zip(examples.inputs, examples.targets.long(), strict=True):
            fractions = network(inputs[None].to(network.head.weight.device))[0].softmax(dim=-1).cpu()
            true = functional.one_hot(classes + 1, fractions.shape[1] + 1)[:, 1:].float()
            found = functional.one_hot(fractions.argmax(dim=1), fractions.shape[1])
            dice = (2 * (true * found).sum(dim=0) / (true + found).sum(dim=0))[int(background) :]
            present = true.any(dim=0)[int(background) :]
            results.append(
                (dice[present].mean().item(), self._transform.analysis((fractions - true).T).numpy())
            )
        return results


def prepare_training_sets(
    hemispheres: Sequence[Hemisphere], split: dict[str, list[str]], recipe: Recipe, progress: Progress
) -> dict[str, TrainingSet]:
    training_sets = {}
    for hemi in HEMIS:
        training, validation = (
            [each for each in hemispheres if each.hemi == hemi and each.subject in split[part]]
            for part in ("train", "validation")
        )
        if training:
            training_sets[hemi] = prepare_training_set(training, validation, recipe, progress)
    return training_sets


def fit_network(
    training_sets: dict[str, TrainingSet], atlas: str, recipe: Recipe, run: Run, data: Any, progress: Progress
) -> tuple[TrainedModel, RunState]:
    """Train, or go on from the folder's checkpoint if it comes from the same recipe and ``data``."""
    tables = {name: training_set.table for name, training_set in training_sets.items()}
    settings = {
        "atlas": atlas,
        "alignment": recipe.alignment,
        "architecture": recipe.network,
        "sides": tables,
    }
    description = checked(Description, settings, "the model")
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(recipe.training.seed)
        network = description.build()
    _install(network, training_sets)
    learned = [parameter for parameter in network.parameters() if parameter.requires_grad]
    optimiser = Muon(learned, recipe.training.learning_rate, recipe.training.weight_decay)
    identity = recipe.model_dump(mode="json") | {"set of data": data}
    state = RunState(TASK, identity, network, optimiser, FrequencyMonitor(_MONITORED_LMAX))
    run.resume(state)
    fit(state, _CortexTask(training_sets, recipe), recipe.training, run.checkpoint, run.group, progress)
    return TrainedModel(network.eval(), description), state


def _install(network: CortexNetwork, training_sets: dict[str, TrainingSet]) -> None:
    for name, each in network.by_hemi().items():
        each.template = training_sets[name].template
        if each.steer is not None:
            each.prior.copy_(training_sets[name].prior.coefficients)
