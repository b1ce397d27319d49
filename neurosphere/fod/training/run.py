"""Train a FOD network on prepared pairs."""

from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from neurosphere.diagnostics import FrequencyMonitor
from neurosphere.fod.analysis.evaluation import score_pairs
from neurosphere.fod.analysis.metrics import acc, compare, white_matter
from neurosphere.fod.csd.responses import LMAX
from neurosphere.fod.csd.tissues import Tissues
from neurosphere.fod.networks.config import Ensemble, Multitissue, Recipe
from neurosphere.fod.networks.coverage import Coverage, describe_scan
from neurosphere.fod.networks.inference import features_for, run_network
from neurosphere.fod.networks.store import (
    TASK,
    VERSION_1_SCAN_MODEL,
    Network,
    TrainedModel,
    build_network,
    fade_for,
    load_model,
    save_model,
)
from neurosphere.fod.training.batches import Batches
from neurosphere.fod.training.loss import Targets, batch_loss
from neurosphere.fod.training.pairs import Pair, open_pairs, scans_digest
from neurosphere.parallel import Workers
from neurosphere.training.checkpoints import RunState
from neurosphere.training.files import read_stored
from neurosphere.training.loop import fit
from neurosphere.training.muon import Muon
from neurosphere.training.runs import CHECKPOINT_FILE, Run, describe_run
from neurosphere.training.settings import checked
from neurosphere.training.splitting import split_subjects

_VALIDATION_VOXELS = 2400


class _FodTask:
    def __init__(self, batches: Batches, held_out: Sequence[Pair], recipe: Recipe, network: Network) -> None:
        self.batch, self._weights = batches, recipe.loss
        self._fade = fade_for(recipe.network)
        held_out = [pair for pair in held_out if pair.hidden is None and not pair.distilled] or held_out
        held_out = held_out[:: -(-len(held_out) // 40)]
        self._held_out = [
            (features_for(network, pair.voxels), rows, pair.har[rows])
            for pair in held_out
            for rows in [np.arange(len(pair.voxels))[pair.voxels.sample(_VALIDATION_VOXELS // len(held_out))]]
        ]

    def loss(self, output: tuple[Tensor, Tensor], targets: Targets) -> Tensor:
        return batch_loss(*output, targets, self._weights)

    def validate(self, network: Any) -> tuple[dict[str, float], np.ndarray]:
        fods = np.vstack(
            [
                run_network(network, scan, rows, Workers(1), fade=self._fade)[0].wm
                for scan, rows, _ in self._held_out
            ]
        )
        targets = Tissues(np.vstack([each.coefficients for *_, each in self._held_out]))
        figures = {"acc_brain": float(acc(fods, targets.wm).mean())}
        if (wm := white_matter(targets)).any():
            figures |= {f"{name}_wm": value for name, value in compare(fods[wm], targets.wm[wm]).items()}
        return figures, fods - targets.wm


def settle_recipe(
    tables: dict[str, Any], init: str | None, source: object, folder: Path | None = None
) -> tuple[Recipe, TrainedModel | None]:
    """Check a recipe and load the model to start from, ``"shipped"`` or a path, which sets the network."""
    recipe = checked(Recipe, tables, source)
    if init is None:
        return recipe, None
    if init == "shipped" and _asks_for_version_1(recipe, folder):
        init = str(VERSION_1_SCAN_MODEL)
    start = load_model(None, signal=recipe.network.signal) if init == "shipped" else load_model(Path(init))
    for key in recipe.network.model_fields_set:
        if (asked := getattr(recipe.network, key)) != (found := getattr(start.architecture, key, None)):
            raise ValueError(
                f"{source} sets network.{key} to {asked}, but the model {start.name} has {found}."
            )
    return recipe.model_copy(update={"network": start.architecture}), start


def _asks_for_version_1(recipe: Recipe, folder: Path | None) -> bool:
    """Whether the recipe, or a checkpoint in ``folder``, is of the ensemble that 0.1.0 shipped."""
    if folder is not None and (checkpoint := folder / CHECKPOINT_FILE).exists():
        with suppress(ValueError):  # resuming says what is wrong with it
            identity = read_stored(checkpoint, "checkpoint", TASK).description["identity"]
            return identity["starting model"] == load_model(VERSION_1_SCAN_MODEL).checksum
    return isinstance(recipe.network, Ensemble) and recipe.network.signal


def train(
    data: Sequence[Path], recipe: Recipe, run: Run, workers: Workers, start: TrainedModel | None = None
) -> dict[str, Any]:
    """Train from ``start``'s weights or from scratch. Rank 0 writes, and gives the summary."""
    sources = [open_pairs(source) for source in data]
    given = {pair.subject for source in sources for pair in source}
    if not isinstance(recipe.network, Multitissue):
        sources = [[pair for pair in source if pair.single_shell] for source in sources]
    if not any(sources):
        raise ValueError(f"all the pairs have several shells, and a {recipe.network.kind} network reads one.")
    pairs = [pair for source in sources for pair in source]
    usable = {pair.subject for pair in pairs}
    split = split_subjects(usable, recipe.split.without(given - usable))
    training, validation, test = (
        [pair for pair in pairs if pair.subject in names] for names in split.values()
    )
    chances = _chances(sources, set(split["train"]), recipe)

    torch.manual_seed(recipe.training.seed)
    network = start.network if start else build_network(recipe.network)
    identity = recipe.model_dump(mode="json") | {
        "set of data": [[pair.subject, len(pair.voxels)] for pair in pairs],
        "set of scans": scans_digest(pairs),
        "starting model": start.checksum if start else None,
    }
    optimiser = Muon(network.parameters(), recipe.training.learning_rate, recipe.training.weight_decay)
    state = RunState(TASK, identity, network, optimiser, FrequencyMonitor(LMAX, even=True))
    run.check()
    run.resume(state)
    run.group.launch()

    batches = Batches(training, chances, recipe.data, network)
    task = _FodTask(batches, validation or training, recipe, network)
    fit(state, task, recipe.training, run.checkpoint, run.group, workers.progress)
    if not run.group.is_rank_zero:
        return {}

    record, summary = describe_run(state, recipe, split, sum(each.numel() for each in network.parameters()))
    coverage = (start.coverage if start else Coverage()).including(map(describe_scan, batches.features))
    model = TrainedModel(
        network.eval(),
        recipe.network,
        coverage,
        [*(start.training if start else []), record],
        fade=fade_for(recipe.network),
    )
    if test:
        summary["test"] = score_pairs(test, model, workers)
    run.finish(state, summary, partial(save_model, model=model))
    return summary


def _chances(sources: list[list[Pair]], subjects: set[str], recipe: Recipe) -> np.ndarray:
    """How often to draw each training pair: all alike, or each folder in proportion to its fraction."""
    counts = [sum(pair.subject in subjects for pair in source) for source in sources]
    shares = recipe.data.shares or counts
    if len(shares) != len(sources):
        raise ValueError(
            f"the recipe has {len(shares)} data.shares but {len(sources)} data folder(s) were given."
        )
    return np.repeat(np.divide(shares, np.maximum(counts, 1)), counts)
