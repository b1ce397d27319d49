"""From labelled hemispheres to a calibrated U-Net."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch

from neurosphere.cortex.networks.config import UNetRecipe
from neurosphere.cortex.networks.store import (
    SHIPPED_ATLASES,
    TASK,
    UNetDescription,
    UNetModel,
    load_model,
    shipped_path,
)
from neurosphere.cortex.surfaces.hemisphere import HEMIS, Hemisphere, known_labels
from neurosphere.cortex.training.tables import joined_table
from neurosphere.cortex.training.unet.examples import Example, Sampler, fsaverage_frame, set_prior, start_from
from neurosphere.cortex.training.unet.task import MONITORED_LMAX, UNetTask
from neurosphere.diagnostics import FrequencyMonitor
from neurosphere.errors import mended_by
from neurosphere.parallel import Progress
from neurosphere.training.checkpoints import RunState
from neurosphere.training.loop import fit
from neurosphere.training.muon import Muon
from neurosphere.training.runs import Run
from neurosphere.training.settings import checked

_SIZES = ("widths", "blocks", "order")


class UNetTrainer:
    def __init__(self, recipe: UNetRecipe, sampler: Sampler, progress: Progress) -> None:
        self._recipe, self._sampler, self._progress = recipe, sampler, progress
        self._start = _starting_model(recipe.unet.start)
        if self._start:
            _check_sizes(recipe, self._start)

    def fit(
        self,
        training: Sequence[Hemisphere],
        validation: Sequence[Hemisphere],
        atlas: str,
        run: Run,
        data: Any,
    ) -> tuple[UNetModel, RunState]:
        """Train, or go on from the folder's checkpoint if it comes from the same recipe and ``data``."""
        recipe, start = self._recipe, self._start
        labels = {hemi: [known_labels(each) for each in training if each.hemi == hemi] for hemi in HEMIS}
        tables = {hemi: joined_table(each) for hemi, each in labels.items() if each}
        settings: dict[str, Any] = {
            "atlas": atlas,
            "architecture": recipe.unet.model_dump(exclude={"start"}),
            "sides": tables,
        }
        if start:
            settings["training"] = start.description.training
        description = checked(UNetDescription, settings, "the model")
        examples = self._examples(training, "Registering")
        held_out = self._examples(
            [each for each in validation if each.hemi in tables], "Registering held-out"
        )
        with torch.random.fork_rng(devices=[]):
            torch.manual_seed(recipe.training.seed)
            network = description.build()
        network.in_bfloat16 = recipe.training.bfloat16
        network.frame.load_state_dict(fsaverage_frame().state_dict())
        set_prior(network, examples, tables)
        if start:
            start_from(network, start.network)
        optimiser = Muon(network.parameters(), recipe.training.learning_rate, recipe.training.weight_decay)
        identity = recipe.model_dump(mode="json") | {
            "set of data": data,
            "starting model": start and start.checksum,
        }
        state = RunState(TASK, identity, network, optimiser, FrequencyMonitor(MONITORED_LMAX))
        run.resume(state)
        task = UNetTask(network, tables, examples, held_out, recipe)
        fit(state, task, recipe.training, run.checkpoint, run.group, self._progress)
        if held_out:
            description = description.model_copy(update={"temperature": task.temperature(network)})
        return UNetModel(network.eval(), description), state

    def _examples(self, hemispheres: Sequence[Hemisphere], label: str) -> list[Example]:
        examples = []
        for each in hemispheres:
            examples.append(self._sampler(each))
            self._progress(label, len(examples), len(hemispheres))
        return examples


def sized_as_start(recipe: UNetRecipe) -> UNetRecipe:
    """The sizes that a recipe does not set are those of its starting model."""
    if not (model := _starting_model(recipe.unet.start)):
        return recipe
    sizes = {
        key: getattr(model.description.architecture, key)
        for key in _SIZES
        if key not in recipe.unet.model_fields_set
    }
    return recipe.model_copy(update={"unet": recipe.unet.model_copy(update=sizes)})


def _starting_model(name: str) -> UNetModel | None:
    if name == "none":
        return None
    model = load_model(shipped_path(name) if name in SHIPPED_ATLASES else Path(name))
    if not isinstance(model, UNetModel):
        raise mended_by(
            ValueError(f"unet.start names {name}, a version 1 model, which holds no U-Net."), "set"
        )
    return model


def _check_sizes(recipe: UNetRecipe, start: UNetModel) -> None:
    for key in _SIZES:
        if (theirs := getattr(start.description.architecture, key)) != (ours := getattr(recipe.unet, key)):
            error = ValueError(
                f"unet.{key} is {ours}, but the starting model {recipe.unet.start} has {theirs}; "
                "match it, or set unet.start=none."
            )
            raise mended_by(error, "set")
