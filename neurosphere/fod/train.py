"""Train a FOD network on prepared pairs."""

import json
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from neurosphere.diagnostics import FrequencyMonitor
from neurosphere.fod.batches import Batches
from neurosphere.fod.chunks import Workers
from neurosphere.fod.coverage import Coverage, describe_scan
from neurosphere.fod.evaluation import score_pairs
from neurosphere.fod.features import Features
from neurosphere.fod.loss import fod_loss
from neurosphere.fod.metrics import angular_correlation, compare, white_matter
from neurosphere.fod.prepared import Pair, open_pairs
from neurosphere.fod.recipe import Recipe
from neurosphere.fod.responses import LMAX, N_COEFFS
from neurosphere.fod.trained import (
    TASK,
    Network,
    TrainedModel,
    build_network,
    load_model,
    run_network,
    save_model,
)
from neurosphere.io.outputs import staged_output
from neurosphere.training.checkpoints import CHECKPOINT_FILE, RESULT_FILES, RunState
from neurosphere.training.loop import fit
from neurosphere.training.muon import Muon
from neurosphere.training.settings import checked
from neurosphere.training.splitting import split_subjects
from neurosphere.training.teams import Team

_VALIDATION_VOXELS = 2400


@dataclass(frozen=True)
class Run:
    """A request to train: from ``start``'s weights, or from scratch if it is None."""

    data: Sequence[Path]
    folder: Path
    recipe: Recipe
    start: TrainedModel | None = None
    force: bool = False


class _FodLessons:
    def __init__(self, batches: Batches, held_out: Sequence[Pair], recipe: Recipe, network: Network) -> None:
        self.batch, self._weights = batches, recipe.loss
        held_out = held_out[:: -(-len(held_out) // 40)]
        self._held_out = [
            (Features(pair.voxels, signal=network.signal, steps=network.steps), rows, pair.har[rows])
            for pair in held_out
            for rows in [np.arange(len(pair.voxels))[pair.voxels.sample(_VALIDATION_VOXELS // len(held_out))]]
        ]

    def loss(self, output: tuple[Tensor, Tensor], answers: Tensor) -> Tensor:
        fod, confidence = (tensor.flatten(0, 1) for tensor in output)
        return torch.stack(list(fod_loss(fod, confidence, answers, self._weights).values())).sum()

    def validate(self, network: Any) -> tuple[dict[str, float], np.ndarray]:
        fods = np.vstack(
            [run_network(network, scan, rows, Workers(1))[0] for scan, rows, _ in self._held_out]
        )
        answers = np.vstack([answer for *_, answer in self._held_out])
        figures = {"acc_brain": float(angular_correlation(fods, answers).mean())}
        if (wm := white_matter(answers)).any():
            figures |= {f"{name}_wm": value for name, value in compare(fods[wm], answers[wm]).items()}
        return figures, fods - answers[:, :N_COEFFS]


def settle_recipe(
    tables: dict[str, Any], init: str | None, source: object
) -> tuple[Recipe, TrainedModel | None]:
    """Check a recipe and load the model to start from, ``"shipped"`` or a path, which sets the network."""
    recipe = checked(Recipe, tables, source)
    if init is None:
        return recipe, None
    start = load_model(None, signal=recipe.network.signal) if init == "shipped" else load_model(Path(init))
    for key in recipe.network.model_fields_set:
        if (asked := getattr(recipe.network, key)) != (found := getattr(start.architecture, key, None)):
            raise ValueError(
                f"{source} sets network.{key} to {asked}, but the model {start.name} has {found}."
            )
    return recipe.model_copy(update={"network": start.architecture}), start


def train(run: Run, team: Team, workers: Workers) -> dict[str, Any]:
    """Train, or resume from the folder's checkpoint, and give what is written to training.json.

    A process that does not lead its team gives nothing.
    """
    recipe, checkpoint = run.recipe, run.folder / CHECKPOINT_FILE
    team = replace(team, mixed_precision=recipe.training.mixed_precision)
    sources = [open_pairs(source) for source in run.data]
    pairs = [pair for source in sources for pair in source]
    split = split_subjects((pair.subject for pair in pairs), recipe.split)
    training, validation, test = (
        [pair for pair in pairs if pair.subject in names] for names in split.values()
    )
    chances = _chances(sources, set(split["train"]), recipe)

    torch.manual_seed(recipe.training.seed)
    network = run.start.network if run.start else build_network(recipe.network)
    identity = recipe.model_dump(mode="json") | {
        "set of data": [[pair.subject, len(pair.voxels)] for pair in pairs],
        "starting model": run.start.checksum if run.start else None,
    }
    optimiser = Muon(network.parameters(), recipe.training.learning_rate, recipe.training.weight_decay)
    state = RunState(TASK, identity, network, optimiser, FrequencyMonitor(LMAX, even=True))
    if team.leads:
        with staged_output(run.folder, force=run.force, names=RESULT_FILES):
            pass  # refuse now what would be refused at the end
    if checkpoint.exists() and not run.force:
        state.restore(checkpoint)
    team.assemble()

    batches = Batches(training, chances, recipe.data, signal=network.signal, steps=network.steps)
    lessons = _FodLessons(batches, validation or training, recipe, network)
    fit(state, lessons, recipe.training, checkpoint, team, workers.report)
    if not team.leads:
        return {}

    record = {
        # Without the split, whose names stay out of a model that may be passed on.
        "recipe": recipe.model_dump(mode="json", exclude={"split"}),
        "parameters": sum(parameter.numel() for parameter in network.parameters()),
        "subjects": {part: len(names) for part, names in split.items()},
        "validated_on": "validation" if validation else "train",
        "last_validation": state.history[-1],
    }
    coverage = (run.start.coverage if run.start else Coverage()).including(
        map(describe_scan, batches.features)
    )
    model = TrainedModel(
        network.eval(), recipe.network, coverage, [*(run.start.training if run.start else []), record]
    )
    summary = {"format_version": 1, **record, "split": split, "history": state.history}
    summary["recipe"] = recipe.model_dump(mode="json")
    summary["frequency_verdict"] = state.monitor.verdict()
    if test:
        summary["test"] = score_pairs(test, network, workers)
    with staged_output(run.folder, force=run.force, names=RESULT_FILES) as staging:
        save_model(staging / "model.safetensors", model)
        (staging / "training.json").write_text(json.dumps(summary, indent=1), encoding="utf-8")
        state.monitor.save(staging)
    checkpoint.unlink()
    return summary


def _chances(sources: list[list[Pair]], subjects: set[str], recipe: Recipe) -> np.ndarray:
    """How often to draw each training pair: all alike, or each folder in proportion to its share."""
    counts = [sum(pair.subject in subjects for pair in source) for source in sources]
    shares = recipe.data.shares or counts
    if len(shares) != len(sources):
        raise ValueError(
            f"the recipe has {len(shares)} data.shares but {len(sources)} data folder(s) were given."
        )
    return np.repeat(np.divide(shares, np.maximum(counts, 1)), counts)
