"""Which of a study's tasks are finished, and finishing one so that no kill or concurrent job can spoil it."""

import json
import shutil
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from neurosphere import __version__
from neurosphere.errors import Advice, advice, settings_of, suggest
from neurosphere.io.bids import linked_dataset, required_metadata
from neurosphere.io.files import listing, reading
from neurosphere.io.outputs import naming_full_disk
from neurosphere.io.reads import noting_reads
from neurosphere.io.records import fingerprint, is_unchanged, read_record, stamp
from neurosphere.studies.sidecars import FORMAT_VERSION, publish, read_sidecar
from neurosphere.studies.tasks import Outcome, Processor, Task

_SETTINGS = "Settings that may help:"


@dataclass(frozen=True)
class RunState:
    """The output ``folder`` of a run over ``source`` with these ``settings``.

    ``link`` is the source's name among the output's DatasetLinks.
    With ``force``, a task replaces files that no run of this study wrote.
    ``former_places`` are the URIs that the source is known to have been moved from.
    """

    folder: Path
    source: Path
    settings: dict[str, Any]
    link: str = "source"
    force: bool = False
    former_places: frozenset[str] = frozenset()

    def record(self, task: Task) -> dict[str, Any] | None:
        """The task's sidecar, if its outputs are whole and its inputs are as they were."""
        stored = self._sidecar(task)
        run = read_record((self.folder / task.sidecar).parent).get(task.sidecar.stem)
        if run and not run.complete:
            return None
        try:
            whole = all(
                (self.folder / task.sidecar).with_name(name).stat().st_size == size
                for name, size in stored["Outputs"].items()
            )
            inputs = stored["Inputs"]
            same = bool(inputs) and all(is_unchanged(task.inputs[role], inputs[role]) for role in task.inputs)
        except (OSError, KeyError, ValueError):
            return None
        return stored if whole and same and not task.fault else None

    def finished(self, task: Task) -> dict[str, Any] | None:
        """Its `record`, if that also comes from these settings and from no other inputs."""
        record = self.record(task)
        if record and record["Inputs"].keys() == task.inputs.keys():
            return record if requested_settings(record) == _without_none(self.settings) else None
        return None

    def sidecar_stamp(self, task: Task) -> list[int] | None:
        """What changes whenever the sidecar does. Unlike `finished`, it reads no input."""
        try:
            return stamp(self.folder / task.sidecar)
        except FileNotFoundError:
            return None

    def failure(self, task: Task) -> str | None:
        """Why the last attempt failed, if it did."""
        path = self._failure_file(task)
        if not path.exists():
            return None
        cause, hint, *_ = *path.read_text(encoding="utf-8").split("\n"), ""
        return Advice(cause, *hint.partition(_SETTINGS)[2].split())

    def fail(self, task: Task, cause: object, details: str = "") -> Outcome:
        path, line = self._failure_file(task), " ".join(str(cause).splitlines())
        if settings := settings_of(cause):
            details = f"{_SETTINGS} {' '.join(settings)}\n{details}"
        with suppress(OSError):  # a full disk may be the very cause
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text(f"{line}\n{details}", encoding="utf-8", errors="replace")
        return Outcome(task.name, "failed", (advice(cause),))

    def forget_failure(self, task: Task) -> None:
        self._failure_file(task).unlink(missing_ok=True)

    def refuse_other_data(self, tasks: Sequence[Task]) -> frozenset[str]:
        """Two data sets may both have a sub-01. Give the source's former places, known by its files."""
        here, doubtful, moved = self.source.as_uri(), {}, set(self.former_places)
        for task in tasks:
            stored = self._sidecar(task)
            origin = linked_dataset(self.folder, stored.get("Sources", []))
            if origin not in (None, here) and (inputs := stored.get("Inputs")):
                own = [role for role in inputs if role in task.inputs]
                own = [role for role in own if task.inputs[role].is_relative_to(self.source)]
                if own and all(is_unchanged(task.inputs[role], inputs[role]) for role in own):
                    moved.add(origin)
                else:
                    doubtful[task.name] = origin
        if names := [name for name, origin in doubtful.items() if origin not in moved]:
            cause = f"{self.folder} holds {listing(names)} of another data set, {doubtful[names[0]]}"
            raise suggest(FileExistsError(f"{cause}; choose another output, or replace them."), "force")
        return frozenset(moved)

    def refuse_other_model(self, tasks: Sequence[Task], *, redo: bool) -> None:
        """Results of two models cannot be compared. With ``redo``, the ``tasks`` may change theirs."""
        sidecars = {self.folder / task.sidecar for task in tasks} if redo else set()
        others = [
            path
            for ending in {task.sidecar.name.removeprefix(task.name) for task in tasks}
            for path in sorted(self.folder.glob(f"sub-*/**/sub-*{ending}"))
            if path not in sidecars
            and (stored := read_sidecar(path)).get("Inputs")
            and stored.get("Settings", {}).get("model_sha256") != self.settings.get("model_sha256")
        ]
        if others:
            cause = (
                f"{self.folder} was begun with another model ({len(others)} of its results, such as "
                f"{others[0].name}), and two cannot be compared; redo the whole study with this one, "
                "give the earlier model's file, or choose another output."
            )
            raise suggest(ValueError(cause), "force", "model")

    def outdate(self, task: Task) -> None:
        """Make a finished task count as unfinished, and leave its files until they are replaced."""
        with self._claim(task, wait=True) as staging:
            if stored := self._sidecar(task):
                (staging / "record").write_text(json.dumps(stored | {"Inputs": {}}), encoding="utf-8")
                (staging / "record").replace(self.folder / task.sidecar)

    def finish(self, task: Task, process: Processor, *, wait: bool) -> Outcome:
        """Run a task unless it is finished. If another job has it, ``wait`` for that or give up at once."""
        try:
            with self._claim(task, wait) as staging, noting_reads():
                task = task.refresh() if task.refresh else task
                if self.finished(task):
                    return Outcome(task.name, "kept")
                if not self.force:  # another job may have brought its own meanwhile
                    self.refuse_other_data([task])
                # Before the work, so that an input that changes meanwhile outdates the result.
                inputs = {role: _fingerprint(path) for role, path in task.inputs.items()}
                with naming_full_disk(staging, (self.folder / task.sidecar).parent):
                    fields = process(task, staging)
                    self._write_sidecar(task, staging, fields | {"Inputs": inputs})
                warnings = publish(staging, self.folder, task.sidecar, force=self.force)
                self.forget_failure(task)
        except Timeout:
            return Outcome(task.name, "busy")
        return Outcome(task.name, "finished", (*fields["Warnings"], *warnings))

    @contextmanager
    def _claim(self, task: Task, wait: bool) -> Iterator[Path]:
        """The system frees the lock of a killed job, and the next one clears what that left."""
        work = self.folder / ".work" / task.sidecar.stem
        work.parent.mkdir(parents=True, exist_ok=True)
        with FileLock(f"{work}.lock", blocking=wait, mode=0o666):
            shutil.rmtree(work, ignore_errors=True)
            (work / "new").mkdir(parents=True)
            try:
                yield work / "new"
            finally:
                shutil.rmtree(work, ignore_errors=True)

    def _write_sidecar(self, task: Task, staging: Path, fields: dict[str, Any]) -> None:
        applied = fields.pop("Applied", {})
        sources = [
            f"bids:{self.link}:{path.relative_to(self.source).as_posix()}"
            for path in task.inputs.values()
            if path.is_relative_to(self.source)
        ]
        required = required_metadata(task.name, sources)
        for path in staging.glob("*.json") if required else ():
            path.write_text(json.dumps(required | json.loads(path.read_bytes()), indent=1), encoding="utf-8")
        record = {
            "FormatVersion": FORMAT_VERSION,
            "NeurosphereVersion": __version__,
            "Settings": self.settings | applied,
            **({"Requested": {key: self.settings[key] for key in applied}} if applied else {}),
            "Sources": sources,
            **required,
            **fields,
            "Outputs": {file.name: file.stat().st_size for file in sorted(staging.iterdir())},
        }
        (staging / task.sidecar.name).write_text(json.dumps(record, indent=1), encoding="utf-8")

    def _sidecar(self, task: Task) -> dict[str, Any]:
        return read_sidecar(self.folder / task.sidecar)

    def _failure_file(self, task: Task) -> Path:
        return self.folder / "logs" / "failed" / f"{task.sidecar.stem}.txt"


def requested_settings(record: dict[str, Any]) -> dict[str, Any]:
    """A sidecar's settings as they were asked for, such as ``auto``, rather than as they were applied."""
    return _without_none(record["Settings"] | record.get("Requested", {}))


def _without_none(settings: dict[str, Any]) -> dict[str, Any]:
    """So that an option which a release adds outdates nothing until it is used."""
    return {key: value for key, value in settings.items() if value is not None}


def _fingerprint(path: Path) -> dict[str, Any]:
    with reading(path):
        return fingerprint(path)
