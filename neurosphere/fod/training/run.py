"""Train the FOD network on prepared pairs."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch

from neurosphere.diagnostics import FrequencyMonitor
from neurosphere.fod.analysis.evaluation import score_pairs
from neurosphere.fod.csd.responses import LMAX
from neurosphere.fod.networks.config import FodRecipe
from neurosphere.fod.networks.coverage import Coverage, describe_scan
from neurosphere.fod.networks.network import FodNetwork
from neurosphere.fod.networks.store import TASK, TrainedFodModel, load_model
from neurosphere.fod.training.pairs import Pair, open_sources, scans_digest
from neurosphere.fod.training.simulated import rehearsal_pairs
from neurosphere.fod.training.task import FodTask
from neurosphere.io.reads import reading_own_files
from neurosphere.parallel import Workers
from neurosphere.training.checkpoints import changed_settings
from neurosphere.training.files import read_stored
from neurosphere.training.loop import fit
from neurosphere.training.migrations import FORMER_SHIPPED_CHECKSUM, migrate_recipe
from neurosphere.training.runs import TrainingRun, describe_run, initial_state
from neurosphere.training.settings import check_settings, inherit_network
from neurosphere.training.splitting import split_subjects


def settle_recipe(
    tables: dict[str, Any], init: str | None, source: object
) -> tuple[FodRecipe, TrainedFodModel | None]:
    """Check a recipe and load the model to start from, ``"shipped"`` or a path, which sets the network."""
    recipe = check_settings(FodRecipe, migrate_recipe(tables, TASK, from_scratch=init is None), source)
    if init is None:
        return recipe, None
    start = load_model(None if init == "shipped" else Path(init))
    if not isinstance(start.network, FodNetwork):
        raise ValueError(f"the network of {start.name} predicts but no longer trains; start from 'shipped'.")
    network = inherit_network(recipe.network, start.network.architecture, start.name, ["signal"])
    return recipe.model_copy(update={"network": network}), start


def train(
    data: Sequence[Path],
    recipe: FodRecipe,
    run: TrainingRun,
    workers: Workers,
    start: TrainedFodModel | None = None,
) -> dict[str, Any]:
    """Train from ``start``'s weights or from scratch. Rank 0 writes, and gives the summary."""
    sources = open_sources(data)
    pairs = [pair for source in sources for pair in source]
    split = split_subjects((pair.subject for pair in pairs), recipe.split)
    training, validation, test = ([pair for pair in pairs if pair.subject in part] for part in split.values())
    chances = _chances(sources, set(split["train"]), recipe)
    identity = {
        "set of data": [[pair.subject, len(pair.voxels)] for pair in pairs],
        "set of scans": scans_digest(pairs),
        "starting model": start and start.checksum,
    }
    if begun := _as_begun(run.checkpoint, recipe, identity, start):
        recipe, identity, start = begun

    torch.manual_seed(recipe.training.seed)
    network = FodNetwork(recipe.network)
    if start:
        network.load_state_dict(start.network.state_dict())
    state = initial_state(TASK, network, recipe, identity, FrequencyMonitor(LMAX, even=True))
    run = run.start(recipe)
    run.resume(state)
    run.group.launch()
    validation = validation or training
    if rehearses := bool(start and recipe.data.rehearsal and not recipe.network.csd):
        simulated, fraction = rehearsal_pairs(recipe, workers), recipe.data.rehearsal
        training = training + simulated
        chances = np.append((1 - fraction) * chances, np.full(len(simulated), fraction / len(simulated)))
    task = FodTask(network, recipe, training, chances, validation)
    fit(state, task, recipe.training, run.checkpoint, run.group, workers.progress)
    if not run.group.is_rank_zero:
        return {}

    record, summary = describe_run(state, recipe, split)
    # What a tuned model has not rehearsed it may have forgotten.
    coverage = Coverage(
        ranges=start.coverage.ranges if start and rehearses else {}, from_fod=task.hides_signal
    )
    coverage = coverage.including(map(describe_scan, task.features))
    model = TrainedFodModel(network.eval(), coverage, (*(start.training if start else ()), record))
    if test:
        summary["test"] = score_pairs(test, model, workers)
    run.finish(state, summary, model.save)
    return summary


def _as_begun(
    checkpoint: Path, recipe: FodRecipe, identity: dict[str, Any], start: TrainedFodModel | None
) -> tuple[FodRecipe, dict[str, Any], TrainedFodModel | None] | None:
    """A run that began when networks read the CSD fit by default goes on with the defaults that it had."""
    try:
        with reading_own_files():
            stored = read_stored(checkpoint, "checkpoint", TASK).description["identity"]
    except (FileNotFoundError, ValueError):
        return None
    if not stored["network"]["csd"]:
        return None
    asked = recipe.model_dump(mode="json", exclude_unset=True)
    if start and start.is_shipped and stored["starting model"] == FORMER_SHIPPED_CHECKSUM:
        start, identity, asked["network"] = None, identity | {"starting model": FORMER_SHIPPED_CHECKSUM}, {}
    tables = recipe.model_dump(mode="json") | {
        name: stored[name] | asked.get(name, {}) for name in ("network", "loss")
    }
    if changed_settings(stored, tables | identity):
        return None
    return check_settings(FodRecipe, tables, checkpoint), identity, start


def _chances(sources: list[list[Pair]], subjects: set[str], recipe: FodRecipe) -> np.ndarray:
    """How often to draw each training pair: all alike, or each folder in proportion to its fraction."""
    counts = [sum(pair.subject in subjects for pair in source) for source in sources]
    fractions = recipe.data.fractions or counts
    if len(fractions) != len(sources):
        raise ValueError(
            f"the recipe has {len(fractions)} data.fractions but {len(sources)} data folder(s) were given."
        )
    weights = np.repeat(np.divide(fractions, np.maximum(counts, 1)), counts)
    return weights / weights.sum()
