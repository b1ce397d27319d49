"""Which of a study's tasks are finished, and finishing one so that no kill or concurrent job can spoil it."""

import hashlib
import json
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from neurosphere import __version__
from neurosphere.errors import Advice, advice, settings_of
from neurosphere.io.bids import required_metadata
from neurosphere.io.files import reading
from neurosphere.studies.tasks import Outcome, Processor, Task

FORMAT_VERSION = 1
_SETTINGS = "Settings that may help:"


@dataclass(frozen=True)
class RunState:
    """The output ``folder`` of a run over ``source`` with these ``settings``.

    ``link`` is the source's name among the output's DatasetLinks.
    A sidecar is the first of a task's files to leave and the last to arrive. It names all the others.
    """

    folder: Path
    source: Path
    settings: dict[str, Any]
    link: str = "source"

    def record(self, task: Task) -> dict[str, Any] | None:
        """The task's sidecar, if its outputs are whole and its inputs are as they were."""
        stored = self._stored(task)
        try:
            whole = all(
                (self.folder / task.sidecar).with_name(name).stat().st_size == size
                for name, size in stored["Outputs"].items()
            )
            inputs = stored["Inputs"]
            same = bool(inputs) and all(_unchanged(path, inputs[role]) for role, path in task.inputs.items())
        except (OSError, KeyError, ValueError):
            return None
        return stored if whole and same and not task.fault else None

    def finished(self, task: Task) -> dict[str, Any] | None:
        """Its `record`, if that also comes from these settings and from no other inputs."""
        record = self.record(task)
        if record and record["Inputs"].keys() == task.inputs.keys():
            return record if requested_settings(record) == _given(self.settings) else None
        return None

    def written(self, task: Task) -> list[int] | None:
        """What changes whenever the sidecar does. Unlike `finished`, it reads no input."""
        try:
            return _stamp(self.folder / task.sidecar)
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

    def outdate(self, task: Task) -> None:
        """Make a finished task count as unfinished, and leave its files until they are replaced."""
        with self._claim(task, wait=True) as staging:
            if stored := self._stored(task):
                (staging / "record").write_text(json.dumps(stored | {"Inputs": {}}), encoding="utf-8")
                (staging / "record").replace(self.folder / task.sidecar)

    def finish(self, task: Task, process: Processor, *, wait: bool) -> Outcome:
        """Run a task unless it is finished. If another job has it, ``wait`` for that or give up at once."""
        try:
            with self._claim(task, wait) as staging:
                if self.finished(task):
                    return Outcome(task.name, "kept")
                # Before the work, so that an input that changes meanwhile outdates the result.
                inputs = {role: _fingerprint(path) for role, path in task.inputs.items()}
                fields = process(task, staging)
                self._publish(task, staging, fields | {"Inputs": inputs})
                self.forget_failure(task)
        except Timeout:
            return Outcome(task.name, "busy")
        return Outcome(task.name, "finished", tuple(fields["Warnings"]))

    @contextmanager
    def _claim(self, task: Task, wait: bool) -> Iterator[Path]:
        """The system frees the lock of a killed job, and the next one clears what that left."""
        staging = self.folder / ".work" / task.sidecar.stem
        staging.parent.mkdir(parents=True, exist_ok=True)
        with FileLock(f"{staging}.lock", blocking=wait, mode=0o666):
            shutil.rmtree(staging, ignore_errors=True)
            staging.mkdir()
            try:
                yield staging
            finally:
                shutil.rmtree(staging, ignore_errors=True)

    def _publish(self, task: Task, staging: Path, fields: dict[str, Any]) -> None:
        sidecar, applied = self.folder / task.sidecar, fields.pop("Applied", {})
        sources = [
            f"bids:{self.link}:{path.relative_to(self.source).as_posix()}"
            for path in task.inputs.values()
            if path.is_relative_to(self.source)
        ]
        required = required_metadata(task.name, sources)
        for path in staging.glob("*.json") if required else ():
            path.write_text(json.dumps(required | json.loads(path.read_bytes()), indent=1), encoding="utf-8")
        files = sorted(staging.iterdir())
        record = {
            "FormatVersion": FORMAT_VERSION,
            "NeurosphereVersion": __version__,
            "Settings": self.settings | applied,
            **({"Requested": {key: self.settings[key] for key in applied}} if applied else {}),
            "Sources": sources,
            **required,
            **fields,
            "Outputs": {file.name: file.stat().st_size for file in files},
        }
        (staging / sidecar.name).write_text(json.dumps(record, indent=1), encoding="utf-8")
        sidecar.parent.mkdir(parents=True, exist_ok=True)
        for name in sidecar.name, *self._stored(task).get("Outputs", ()):
            sidecar.with_name(name).unlink(missing_ok=True)
        for file in *files, staging / sidecar.name:
            file.replace(sidecar.with_name(file.name))

    def _stored(self, task: Task) -> dict[str, Any]:
        path = self.folder / task.sidecar
        try:
            stored = json.loads(path.read_bytes())
            newer = stored["FormatVersion"] > FORMAT_VERSION
        except (OSError, ValueError, KeyError, TypeError):
            return {}
        if newer:
            raise ValueError(f"{path} has a format newer than {FORMAT_VERSION}; upgrade neurosphere.")
        return stored

    def _failure_file(self, task: Task) -> Path:
        return self.folder / "logs" / "failed" / f"{task.sidecar.stem}.txt"


def requested_settings(record: dict[str, Any]) -> dict[str, Any]:
    """A sidecar's settings as they were asked for, such as ``auto``, rather than as they were applied."""
    return _given(record["Settings"] | record.get("Requested", {}))


def _given(settings: dict[str, Any]) -> dict[str, Any]:
    """So that an option which a release adds outdates nothing until it is used."""
    return {key: value for key, value in settings.items() if value is not None}


def _stamp(path: Path) -> list[int]:
    status = path.stat()
    return [status.st_size, status.st_mtime_ns, status.st_ctime_ns]


def _fingerprint(path: Path) -> dict[str, Any]:
    with reading(path), path.open("rb") as file:
        found = {"Stamp": _stamp(path), "SHA256": hashlib.file_digest(file, "sha256").hexdigest()}
    return found | ({"Link": str(path.readlink())} if path.is_symlink() else {})


def _unchanged(path: Path, known: dict[str, Any]) -> bool:
    """A file is read only if it has been touched. One that DataLad has dropped is known by its link."""
    if not path.exists():
        return str(path.readlink()) == known["Link"]
    return _stamp(path) == known["Stamp"] or _fingerprint(path)["SHA256"] == known["SHA256"]
