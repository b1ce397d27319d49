"""What the two ``train`` commands do around their work."""

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from neurosphere.cli.terminal import Terminal, session
from neurosphere.parallel import launcher


@contextmanager
def training_session(
    output: Path,
    processes: int | None,
    nodes: int | None,
    threads: int | None,
    device: str,
    force: bool,
    quiet: bool,
) -> Iterator[tuple[Terminal, Any]]:
    """A `session` and its `TrainingRun`. Of processes that train together, only rank 0 holds the folder."""
    started, alone = launcher(), processes == 1 and nodes in (None, 1)
    writes = alone or (started.rank if started else int(os.environ.get("LOCAL_RANK", 0))) == 0
    with session(threads, device, quiet, holds=output if writes else None) as terminal:
        from neurosphere.training.processes import ProcessGroup
        from neurosphere.training.runs import TrainingRun

        yield terminal, TrainingRun(output, ProcessGroup(device, processes, nodes), force)


def report_training(
    terminal: Terminal,
    summary: dict[str, Any],
    labels: dict[str, str],
    score_lines: Callable[[dict[str, Any]], list[str]],
    folder: Path,
) -> None:
    """``labels`` name the history's figures to show. Only rank 0 has a ``summary``."""
    from neurosphere.training.files import MODEL_FILE

    if not summary:
        return
    subjects, first, last = summary["validated_on"], summary["history"][0], summary["history"][-1]
    if subjects == "train":
        terminal.warn(
            ["No subject was held out, so the figures are on training subjects; see split.validation."]
        )
    terminal.result(
        f"{label} ({subjects} subjects): {first[key]:.3f} at the start, {last[key]:.3f} now"
        for key, label in labels.items()
        if key in last
    )
    if "test" in summary:
        terminal.result(["Test subjects:", *score_lines(summary["test"])])
    terminal.note(f"Wrote {folder / MODEL_FILE}")
