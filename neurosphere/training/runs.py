"""A request to train, and the folder that takes its checkpoint and its results."""

import json
from collections.abc import Callable
from contextlib import nullcontext, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from neurosphere.io.outputs import check_output, staged_output
from neurosphere.training.checkpoints import RunState
from neurosphere.training.files import MODEL_FILE
from neurosphere.training.processes import ProcessGroup
from neurosphere.training.settings import Settings

FORMAT_VERSION = 1
CHECKPOINT_FILE = "checkpoint.safetensors"
SUMMARY_FILE = "training.json"
RESULT_FILES = (MODEL_FILE, SUMMARY_FILE, "frequency.json", "frequency.png")


@dataclass(frozen=True)
class Run:
    """``force`` replaces results, and a checkpoint of another run. This run's own is always resumed."""

    folder: Path
    group: ProcessGroup
    force: bool = False

    @property
    def checkpoint(self) -> Path:
        return self.folder / CHECKPOINT_FILE

    def check(self) -> None:
        # In every rank, or the others would wait for one that has given up.
        check_output(self.folder, force=self.force, names=RESULT_FILES)

    def resume(self, state: RunState) -> None:
        if self.checkpoint.exists():
            with suppress(ValueError) if self.force else nullcontext():
                state.restore(self.checkpoint)

    def finish(self, state: RunState, summary: dict[str, Any], save_model: Callable[[Path], None]) -> None:
        with staged_output(self.folder, force=self.force, names=RESULT_FILES) as staging:
            save_model(staging / MODEL_FILE)
            (staging / SUMMARY_FILE).write_text(json.dumps(summary, indent=1), encoding="utf-8")
            state.monitor.save(staging)
        self.checkpoint.unlink()


def describe_run(
    state: RunState, recipe: Settings, split: dict[str, list[str]], parameters: int | dict[str, int]
) -> tuple[dict[str, Any], dict[str, Any]]:
    """Give the record that the model keeps, and the summary. Only the latter names subjects."""
    record = {
        "recipe": recipe.model_dump(mode="json", exclude={"split"}),
        "parameters": parameters,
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
