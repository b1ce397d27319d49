"""Train a parcellation model on labelled hemispheres."""

import json
import zlib
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from torch import nn

from neurosphere.cortex.analysis.evaluation import score_hemispheres
from neurosphere.cortex.analysis.metrics import summarise
from neurosphere.cortex.networks.config import Recipe, UNetRecipe
from neurosphere.cortex.networks.store import TASK, Model, check_atlas_name, save_model
from neurosphere.cortex.surfaces.hemisphere import Hemisphere, known_labels
from neurosphere.cortex.training.gsno.task import fit_network, prepare_training_sets
from neurosphere.cortex.training.tables import in_one_spelling
from neurosphere.cortex.training.unet.examples import Sampler, example_of
from neurosphere.cortex.training.unet.fitting import UNetTrainer, sized_as_start
from neurosphere.parallel import Progress
from neurosphere.training.files import read_stored
from neurosphere.training.runs import CHECKPOINT_FILE, SUMMARY_FILE, Run, describe_run
from neurosphere.training.settings import checked
from neurosphere.training.splitting import split_subjects


def settle_recipe(tables: dict[str, Any], source: object, folder: Path | None = None) -> Recipe | UNetRecipe:
    """Choose the U-Net, unless the settings, or the run to be resumed in ``folder``, are of version 1.

    ``source`` names the recipe, if the user wrote one. Without a ``unet`` table, that is of version 1.
    """
    copies = isinstance(table := tables.get("augmentation"), dict) and "copies" in table
    first = source or copies or "alignment" in tables or "network" in tables
    if "unet" not in tables and (first or (folder and _began_as_gsno(folder))):
        return checked(Recipe, tables, source or "the settings")
    return sized_as_start(checked(UNetRecipe, tables, source or "the settings"))


def _began_as_gsno(folder: Path) -> bool:
    if (path := folder / CHECKPOINT_FILE).exists():
        return "network" in read_stored(path, "checkpoint", TASK).description["identity"]
    return (path := folder / SUMMARY_FILE).exists() and "network" in json.loads(path.read_bytes())["recipe"]


def train(
    hemispheres: Sequence[Hemisphere],
    atlas: str,
    recipe: Recipe | UNetRecipe,
    run: Run,
    progress: Progress,
    sampler: Sampler = example_of,
) -> tuple[Model, dict[str, Any]]:
    """Train and give the model. Rank 0 writes, and gives the summary too. ``sampler`` may be a cache."""
    check_atlas_name(atlas)
    split = split_subjects((each.subject for each in hemispheres), recipe.split)
    run.check()
    run.group.launch()
    data, hemispheres = data_identity(hemispheres), in_one_spelling(hemispheres)
    model: Any
    parameters: int | dict[str, int]
    if isinstance(recipe, UNetRecipe):
        parts = [
            [each for each in hemispheres if each.subject in split[part]] for part in ("train", "validation")
        ]
        model, state = UNetTrainer(recipe, sampler, progress).fit(parts[0], parts[1], atlas, run, data)
        parameters = _count(model.network)
    else:
        training_sets = prepare_training_sets(hemispheres, split, recipe, progress)
        model, state = fit_network(training_sets, atlas, recipe, run, data, progress)
        parameters = {hemi: _count(network) for hemi, network in model.network.items()}
    if not run.group.is_rank_zero:
        return model, {}

    record, summary = describe_run(state, recipe, split, parameters)
    runs = [*model.description.training, record]
    model = replace(model, description=model.description.model_copy(update={"training": runs}))
    summary["data"] = data
    hemis = model.description.sides
    if test := [each for each in hemispheres if each.subject in split["test"] and each.hemi in hemis]:
        summary["test"] = summarise(score_hemispheres(test, model, progress))
    run.finish(state, summary, partial(save_model, model=model))
    return model, summary


def data_identity(hemispheres: Sequence[Hemisphere]) -> list[list[Any]]:
    """What tells a resumed run that it has been given other data."""
    return [
        [each.subject, each.hemi, zlib.crc32(each.sulc.tobytes() + known_labels(each).indices.tobytes())]
        for each in hemispheres
    ]


def _count(network: nn.Module) -> int:
    return sum(each.numel() for each in network.parameters() if each.requires_grad)
