"""The record that an output folder keeps of each run: the files that it wrote, and those that it read."""

import hashlib
import json
from collections.abc import Callable
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any

RECORD = ".neurosphere.json"
FORMAT_VERSION = 1

Fingerprint = dict[str, Any]


@dataclass(frozen=True)
class RunRecord:
    """``files`` are relative to the folder, and ``inputs`` absolute.

    ``kind`` says what sort of result it is; a folder holds one of each kind.
    A run is not ``complete`` while its files are being moved, and stays so if it is killed then.
    """

    kind: str
    files: dict[str, Fingerprint]
    inputs: dict[str, Fingerprint] = field(default_factory=dict)
    complete: bool = True

    def wrote(self, folder: Path, name: str) -> bool:
        """Whether the file is there, and still as this run left it."""
        return name in self.files and is_unchanged(folder / name, self.files[name])

    def has_same_inputs(self) -> bool:
        return all(is_unchanged(Path(path), known) for path, known in self.inputs.items())


def read_record(folder: Path) -> dict[str, RunRecord]:
    """The folder's runs by kind. A damaged record vouches for no file, so it counts as empty."""
    path = folder / RECORD
    try:
        stored = json.loads(path.read_bytes())
        is_newer = stored["format_version"] > FORMAT_VERSION
        runs = [] if is_newer else [RunRecord(**each) for each in stored["runs"]]
        runs = [_renaming_inputs(run, folder.absolute().joinpath) for run in runs]
        inside = all(is_inside(name) for run in runs for name in run.files)
    except (FileNotFoundError, NotADirectoryError, ValueError, KeyError, TypeError, AttributeError):
        return {}
    if is_newer:
        raise ValueError(f"{path} has a format newer than {FORMAT_VERSION}; upgrade neurosphere.")
    return {run.kind: run for run in runs} if inside else {}


def write_record(folder: Path, runs: dict[str, RunRecord], staging: Path) -> None:
    """Inputs inside the folder are stored relative to it, so that a copy is held to its own."""
    home = folder.resolve()

    def shorten(path: Path) -> Path:
        place = path.parent.resolve() / path.name
        return place.relative_to(home) if place.is_relative_to(home) else path

    stored = [asdict(_renaming_inputs(run, shorten)) for run in runs.values() if run.files]
    content = {"format_version": FORMAT_VERSION, "runs": stored}
    (staging / RECORD).write_text(json.dumps(content, indent=1), encoding="utf-8")
    (staging / RECORD).replace(folder / RECORD)


def _renaming_inputs(run: RunRecord, rename: Callable[[Path], Path]) -> RunRecord:
    return replace(run, inputs={str(rename(Path(path))): known for path, known in run.inputs.items()})


def run_that_wrote(path: Path) -> RunRecord | None:
    """None for a user's own file, and for one of ours that has been edited since."""
    return next((run for run in read_record(path.parent).values() if run.wrote(path.parent, path.name)), None)


def is_inside(name: str) -> bool:
    """A folder may come from anyone, and its record must not reach beyond it."""
    return not Path(name).is_absolute() and ".." not in Path(name).parts


def stamp(path: Path) -> list[int]:
    status = path.stat()
    return [status.st_size, status.st_mtime_ns, status.st_ctime_ns]


def fingerprint(path: Path) -> Fingerprint:
    with path.open("rb") as file:
        found = {"Stamp": stamp(path), "SHA256": hashlib.file_digest(file, "sha256").hexdigest()}
    return found | ({"Link": str(path.readlink())} if path.is_symlink() else {})


def is_unchanged(path: Path, known: Fingerprint) -> bool:
    """A file is read only if it has been touched. One that DataLad has dropped is known by its link."""
    if not path.is_file():
        return path.is_symlink() and str(path.readlink()) == known.get("Link")
    now = stamp(path)
    same_size = now[0] == known["Stamp"][0]
    return now == known["Stamp"] or (same_size and fingerprint(path)["SHA256"] == known["SHA256"])
