"""A request to train, and the folder that takes its checkpoint and its results."""

import json
import warnings
from collections.abc import Callable, Iterable, Mapping
from contextlib import nullcontext, suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from torch import nn

from neurosphere.diagnostics import FrequencyMonitor
from neurosphere.errors import Notice
from neurosphere.io.bids import read_json
from neurosphere.io.files import listing
from neurosphere.io.outputs import check_output, staged_file, staged_output
from neurosphere.io.ownership import refuse_inputs
from neurosphere.io.reads import all_reads, reading_own_files
from neurosphere.training.checkpoints import TrainingState
from neurosphere.training.files import MODEL_FILE, read_stored, write_stored
from neurosphere.training.muon import Muon
from neurosphere.training.processes import ProcessGroup
from neurosphere.training.settings import Recipe

FORMAT_VERSION = 1
KIND = "training"
CHECKPOINT_FILE = "checkpoint.safetensors"
LEGACY_MODEL_FILE = "checkpoint-model.safetensors"
SUMMARY_FILE = "training.json"
RESULT_FILES = (MODEL_FILE, SUMMARY_FILE, "frequency.json", "frequency.png")


def initial_state(
    task: str, network: nn.Module, recipe: Recipe, data: dict[str, Any], monitor: FrequencyMonitor
) -> TrainingState:
    """``data`` tells a resumed run whether it has the same examples and the same starting model."""
    optimiser = Muon(network.parameters(), recipe.training.learning_rate, recipe.training.weight_decay)
    return TrainingState(task, recipe.model_dump(mode="json") | data, network, optimiser, monitor)


@dataclass(frozen=True)
class TrainingRun:
    """``force`` replaces results, and a checkpoint of another run. This run's own is always resumed."""

    folder: Path
    group: ProcessGroup
    force: bool = False

    @property
    def checkpoint(self) -> Path:
        return self.folder / CHECKPOINT_FILE

    def start(self, recipe: Recipe) -> "TrainingRun":
        """Refuse now what `finish` would, in every rank, or the others would wait for one that gave up."""
        check_output(self.folder, KIND, force=self.force, names=RESULT_FILES)
        refuse_inputs([self.checkpoint], all_reads())
        return replace(self, group=replace(self.group, mixed_precision=recipe.training.mixed_precision))

    def resume(self, state: TrainingState, labels: Mapping[str, Any] = {}) -> None:
        """``labels`` is what a model of this data would say of it, and a checkpoint does not."""
        # Rank 0 may remove it at any moment, if it has become a model.
        with reading_own_files(), suppress(FileNotFoundError):
            if not self._keep_as_model(state, labels):
                with suppress(ValueError) if self.force else nullcontext():
                    state.restore(self.checkpoint)

    def finish(self, state: TrainingState, summary: dict[str, Any], save: Callable[[Path], None]) -> None:
        with staged_output(self.folder, KIND, force=self.force, names=RESULT_FILES) as staging:
            save(staging / MODEL_FILE)
            (staging / SUMMARY_FILE).write_text(json.dumps(summary, indent=1), encoding="utf-8")
            state.monitor.save(staging)
        self.checkpoint.unlink()

    def _keep_as_model(self, state: TrainingState, labels: Mapping[str, Any]) -> bool:
        """Save the checkpoint of a network that no longer trains, which this run's would overwrite."""
        try:
            stored = read_stored(self.checkpoint, "model", state.task)
        except ValueError:
            return False
        if self.group.is_rank_zero:
            description, path = stored.description, self.folder / LEGACY_MODEL_FILE
            identity = description.pop("identity", {})  # it names the subjects
            if all(identity.get(key) == state.identity[key] for key in ("set of data", "split")):
                description |= labels
            with staged_file(path, force=self.force) as staging:
                write_stored(staging, "model", state.task, description, stored.arrays)
            self.checkpoint.unlink()
            cause = f"{self.checkpoint} is of a network that no longer trains"
            warnings.warn(f"{cause}. It is kept as the model {path}, and today's starts anew.", Notice, 2)
        return True


def warn_of_seen_subjects(model: Path | None, subjects: Iterable[str]) -> None:
    """A model names nobody, but the summary that `train` left beside it does."""
    if model is None or not (model.is_dir() or model.name == MODEL_FILE):
        return
    path = (model if model.is_dir() else model.parent) / SUMMARY_FILE
    split = read_json(path).get("split", {}) if path.is_file() else {}
    used = {Path(name).name for part in ("train", "validation") for name in split.get(part, ())}
    if seen := sorted(used & set(subjects)):
        cause = f"{path} names {listing(seen)} among those that the model was trained or validated on"
        warnings.warn(f"{cause}. If they are the same people, these scores are too good.", Notice, 2)


def describe_run(
    state: TrainingState, recipe: Recipe, split: dict[str, list[str]]
) -> tuple[dict[str, Any], dict[str, Any]]:
    """Give the record that the model keeps, and the summary. Only the latter names subjects."""
    record = {
        "recipe": recipe.model_dump(mode="json", exclude={"split"}),
        "parameters": sum(each.numel() for each in state.network.parameters()),
        "subjects": {part: len(names) for part, names in split.items()},
        "validated_on": "validation" if split["validation"] else "train",
        "last_validation": state.history[-1],
    }
    return record, {
        "format_version": FORMAT_VERSION,
        **record,
        "recipe": recipe.model_dump(mode="json"),
        "split": split,
        "history": state.history,
        "frequency_verdict": state.monitor.verdict(),
    }
