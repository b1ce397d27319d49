"""What a study is made of, and what is run over it."""

import re
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal, Protocol


@dataclass(frozen=True)
class Task:
    """One scan, or one subject's surfaces.

    ``sidecar`` is its record, relative to the output folder, and the other outputs lie beside that.
    ``fault`` says why it cannot be run, where that shows before any file is read.
    ``refresh`` gives the task anew once it is held, if its inputs depend on what other jobs have finished.
    """

    name: str
    sidecar: Path
    inputs: dict[str, Path] = field(default_factory=dict)
    fault: str | None = None
    refresh: Callable[[], "Task"] | None = None


def faulty_task(name: str, fault: str) -> Task:
    """A task that cannot be run, and whose ``name`` may be unfit for a file."""
    return Task(name, Path(re.sub(r"[^\w-]", "-", name)[-100:]), fault=fault)


@dataclass(frozen=True)
class Outcome:
    """``kept`` was finished already, and ``busy`` is in another job's hands."""

    name: str
    state: Literal["finished", "kept", "failed", "busy"]
    messages: tuple[str, ...] = ()


#: Writes a task's outputs into an empty folder. Gives the fields of its sidecar, with Quality and Warnings,
#: and under Applied what it made of any setting that left it a choice.
Processor = Callable[[Task, Path], dict[str, Any]]


class Pipeline(Protocol):
    """Small and picklable, since it is sent to other processes and nodes."""

    @property
    def model(self) -> Path | None:
        """The model file that the user chose, if any."""

    @property
    def settings(self) -> dict[str, Any]:
        """All that outdates a result when it changes, as JSON gives it back."""

    def check(self) -> None:
        """Raise if this machine cannot run it."""

    def start(self, slot: int, threads: int) -> Processor:
        """Load the model, once for each of a machine's processes; ``slot`` numbers these."""
