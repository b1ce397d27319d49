"""Train a parcellation model on labelled hemispheres."""

import zlib
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch

from neurosphere.cortex.analysis.evaluation import score_hemispheres
from neurosphere.cortex.analysis.metrics import summarise
from neurosphere.cortex.networks import store
from neurosphere.cortex.networks.config import CortexRecipe
from neurosphere.cortex.networks.network import CortexNetwork
from neurosphere.cortex.networks.store import SHIPPED_ATLASES, TASK, CortexDescription, ParcellationModel
from neurosphere.cortex.surfaces.hemisphere import HEMIS, Hemisphere, known_labels
from neurosphere.cortex.surfaces.layouts import subject_folder
from neurosphere.cortex.training.examples import Sampler, example_of, set_prior, shared_sphere, start_from
from neurosphere.cortex.training.tables import in_one_spelling, joined_table
from neurosphere.cortex.training.task import MONITORED_LMAX, CortexTask
from neurosphere.diagnostics import FrequencyMonitor
from neurosphere.parallel import Progress
from neurosphere.training.loop import fit
from neurosphere.training.migrations import migrate_recipe
from neurosphere.training.runs import TrainingRun, describe_run, initial_state
from neurosphere.training.settings import check_settings, inherit_network
from neurosphere.training.splitting import split_subjects

#: Where the summary keeps each part of `input_identity`.
SUMMARY_KEYS = {"data": "set of data", "surfaces": "set of surfaces", "starting_model": "starting model"}


def settle_recipe(tables: dict[str, Any], source: object, init: str | None = None) -> CortexRecipe:
    """Check a recipe, and give it the sizes of its starting model, which ``init`` may name.

    By default, a network that reads what the shipped one does starts from that.
    """
    recipe = check_settings(CortexRecipe, migrate_recipe(tables, TASK), source or "the settings")
    network = recipe.network
    as_shipped = (network.backbone, network.registration, network.nside) == ("unet", "fsaverage", 32)
    init = init or recipe.training.init or ("shipped" if as_shipped else "none")
    training = recipe.training.model_copy(update={"init": SHIPPED_ATLASES[0] if init == "shipped" else init})
    if start := _starting_model(training.init):
        theirs = start.network.sizes
        free = ["prior", "white"] if theirs.backbone == "unet" else []
        network = inherit_network(network, theirs, start.name, free)
    return recipe.model_copy(update={"network": network, "training": training})


def train(
    hemispheres: Sequence[Hemisphere],
    atlas: str,
    recipe: CortexRecipe,
    run: TrainingRun,
    progress: Progress,
    sampler: Sampler = example_of,
) -> tuple[ParcellationModel, dict[str, Any]]:
    """Train and give the model. Rank 0 writes, and gives the summary too. ``sampler`` may be a cache."""
    split = split_subjects((each.subject for each in hemispheres), recipe.split)
    start = _starting_model(recipe.training.init)
    identity, hemispheres = input_identity(hemispheres, recipe), in_one_spelling(hemispheres)
    hemis = {each.hemi for each in hemispheres if each.subject in split["train"]}
    training, validation, test = (
        [each for each in hemispheres if each.subject in part and each.hemi in hemis]
        for part in split.values()
    )
    labels = {hemi: [known_labels(each) for each in training if each.hemi == hemi] for hemi in HEMIS}
    tables = {hemi: joined_table(each) for hemi, each in labels.items() if each}
    settings = {"atlas": atlas, "tables": tables, "members": [recipe.network]}
    description = check_settings(CortexDescription, settings, "the model")
    run = run.start(recipe)
    run.group.launch()
    network, task = _set_up(description, recipe, training, validation, sampler, progress)
    if start:
        start_from(network, start.network)

    state = initial_state(TASK, network, recipe, identity, FrequencyMonitor(MONITORED_LMAX))
    run.resume(state, description.model_dump(include={"atlas", "tables"}))
    fit(state, task, recipe.training, run.checkpoint, run.group, progress)
    if not run.group.is_rank_zero:
        return ParcellationModel(network.eval(), description), {}

    record, summary = describe_run(state, recipe, split)
    before = start.description if start else description
    learned = {
        "temperature": task.temperature(network.eval()) if validation else before.temperature,
        "training": (*before.training, record),
    }
    model = ParcellationModel(network.eval(), description.model_copy(update=learned))
    summary |= {key: identity[name] for key, name in SUMMARY_KEYS.items()}
    if test:
        summary["test"] = summarise(score_hemispheres(test, model, progress))
    run.finish(state, summary, model.save)
    return model, summary


def input_identity(hemispheres: Sequence[Hemisphere], recipe: CortexRecipe) -> dict[str, Any]:
    """What tells a resumed run that it has been given other data, or other weights to start from."""
    start, surfaces = _starting_model(recipe.training.init), 0
    for each in hemispheres:
        # A sphere is centred by least squares, so its last digits depend on the machine; its faces do not.
        for array in each.curv, each.sphere.faces, *([each.white.vertices] if each.white else []):
            surfaces = zlib.crc32(array.tobytes(), surfaces)
    data = [
        [each.subject, each.hemi, zlib.crc32(each.sulc.tobytes() + known_labels(each).indices.tobytes())]
        for each in hemispheres
    ]
    return {"set of data": data, "set of surfaces": surfaces, "starting model": start and start.checksum}


def passed_over(study: Path, found: Sequence[Hemisphere], hemis: Sequence[str], output: Path) -> list[str]:
    """The folders of a study that gave no hemisphere, and the hemispheres that the others lack."""
    if not study.is_dir():
        return []
    read = {(each.subject, each.hemi) for each in found}
    subjects = {subject for subject, _ in read}
    missing = [f"{name}/{hemi}" for name in sorted(subjects) for hemi in hemis if (name, hemi) not in read]
    folders = [] if subjects == {subject_folder(study).name} else sorted(study.glob("[!.]*/"))
    return missing + [
        each.name
        for each in folders
        if each.name not in subjects
        and not each.name.startswith("fsaverage")
        and not output.resolve().is_relative_to(each.resolve())
    ]


def _starting_model(name: str | None) -> Any:
    if name is None or name == "none":
        return None
    model = store.load_model(store.shipped_path(name) if name in SHIPPED_ATLASES else Path(name))
    if model.description.legacy:
        raise ValueError(f"the network of {name} predicts but no longer trains; start from 'shipped'.")
    return model


def _set_up(
    description: CortexDescription,
    recipe: CortexRecipe,
    training: Sequence[Hemisphere],
    validation: Sequence[Hemisphere],
    sampler: Sampler,
    progress: Progress,
) -> tuple[CortexNetwork, CortexTask]:
    """Make the examples, and an untrained network with their prior."""
    frame, examples = shared_sphere(recipe.network.nside, recipe.network.registration), []
    for each in (hemispheres := [*training, *validation]):
        examples.append(sampler(each, frame))
        progress("Registering" if frame.registered else "Resampling", len(examples), len(hemispheres))
    examples, held_out = examples[: len(training)], examples[len(training) :]
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(recipe.training.seed)
        network = description.build()
    network.members[0].in_bfloat16 = recipe.training.bfloat16
    network.frame.load_state_dict(frame.state_dict())
    set_prior(network, examples, description.tables)
    return network, CortexTask(network, description.tables, examples, held_out, recipe)
