"""What a run may replace in its output folder, and how its files take their place."""

import os
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path

from neurosphere.errors import suggest
from neurosphere.io.locks import in_turn
from neurosphere.io.reads import all_reads, own_reads
from neurosphere.io.records import RECORD, RunRecord, fingerprint, read_record, write_record


@dataclass(frozen=True)
class Claim:
    """A run's rights in ``folder``, as `staged_output` explains them. Without a kind, it keeps no record."""

    folder: Path
    kind: str | None
    force: bool
    update: bool = False
    keep: Collection[str] = ()
    unrecorded: Mapping[str, Collection[str]] = field(default_factory=dict)

    def check(self, names: Collection[str]) -> tuple[dict[str, RunRecord], list[str]]:
        """Refuse to write ``names`` unless the run may. Give the folder's runs, and the stale files."""
        runs, inputs = self._runs(), all_reads()
        refuse_inputs([self.folder / name for name in names], inputs)
        earlier = self._earlier(runs)
        others = {name for run in runs.values() if run is not earlier for name in run.files}
        stale = [
            name
            for name in sorted(earlier.files.keys() - {*names, *others, *self.keep})
            if (earlier.wrote(self.folder, name) if earlier.complete else (self.folder / name).is_file())
            and not _first_among(inputs, [self.folder / name])
        ]
        ours = list(runs.values()) if self.update else [] if earlier.complete else [earlier]
        for name in (*names, *stale):
            path = self.folder / name
            if path.is_dir():
                cause = f"{path} is a folder, where a file is to be written; choose another output."
                raise FileExistsError(cause)
            if self.force or not os.path.lexists(path):
                continue
            owners = [run for run in ours if name in run.files]
            if not any(not run.complete or run.wrote(self.folder, name) for run in owners):
                state = "has been edited since it was written" if owners else "already exists"
                cause = f"{path} {state}; replace it, or choose another output."
                raise suggest(FileExistsError(cause), "force")
        return runs, stale

    def publish(self, staging: Path) -> None:
        """Move the files of ``staging`` into the folder, all or none. Its parent takes the old ones."""
        names = [file.relative_to(staging).as_posix() for file in files_in(staging)]
        if self.kind is None:
            self.check(names)
            _move_all([(staging / name, self.folder / name) for name in names])
            return
        inputs = [path for path in own_reads() if not path.is_relative_to(staging.absolute())]
        run = RunRecord(
            self.kind,
            {name: fingerprint(staging / name) for name in names},
            {str(path): fingerprint(path) for path in inputs if path.is_file()},
        )
        with in_turn(self.folder):
            self._take_over(run, staging)

    def _take_over(self, run: RunRecord, staging: Path) -> None:
        """Old files leave first, so that even a kill cannot mix two runs."""
        folder, aside = self.folder, staging.parent
        before, stale = self.check(run.files)
        old = [folder / name for name in (*reversed(run.files), *stale) if os.path.lexists(folder / name)]
        moves = [(path, aside / f"replaced-{number}") for number, path in enumerate(old)]
        moves += [(staging / name, folder / name) for name in run.files]
        earlier = self._earlier(before)
        if kept := {name: earlier.files[name] for name in self.keep if name in earlier.files}:
            run = RunRecord(run.kind, kept | run.files, earlier.inputs | run.inputs)
        others = {kind: _without(each, run) for kind, each in before.items()}
        both = {name: earlier.files[name] for name in stale} | run.files
        had_record = (folder / RECORD).exists()
        write_record(folder, others | {run.kind: replace(run, files=both, complete=False)}, aside)
        try:
            _move_all(moves)
        except BaseException:
            if had_record:
                write_record(folder, before, aside)
            else:
                (folder / RECORD).unlink()
            raise
        write_record(folder, others | {run.kind: run}, aside)

    def _runs(self) -> dict[str, RunRecord]:
        runs = read_record(self.folder) if self.kind else {}
        for kind, names in self.unrecorded.items():
            there = [name for name in names if kind not in runs and (self.folder / name).is_file()]
            if there:
                runs[kind] = RunRecord(kind, {name: fingerprint(self.folder / name) for name in there})
        return runs

    def _earlier(self, runs: dict[str, RunRecord]) -> RunRecord:
        return runs.get(self.kind or "") or RunRecord("", {})


def files_in(staging: Path) -> list[Path]:
    """In the order of their writing, so that a sidecar that was written last also arrives last."""
    files = [file for file in staging.rglob("*") if file.is_file()]
    return sorted(files, key=lambda file: (file.stat().st_mtime_ns, file.suffix == ".json"))


def refuse_inputs(targets: Iterable[Path], inputs: Iterable[Path]) -> None:
    if source := _first_among(inputs, targets):
        raise FileExistsError(f"{source} is an input, and would be replaced; choose another output.")


def _first_among(paths: Iterable[Path], targets: Iterable[Path]) -> Path | None:
    """The first of ``paths`` that is one of ``targets``, under any name or link."""
    if not (existing := {_identity(target) for target in targets if target.exists()}):
        return None
    return next((path for path in paths if path.exists() and _identity(path) in existing), None)


def _identity(path: Path) -> tuple[int, int]:
    status = path.stat()
    return status.st_dev, status.st_ino


def _without(other: RunRecord, run: RunRecord) -> RunRecord:
    """A file that two runs wrote alike belongs to both, and stays until neither has it."""
    files = {
        name: known
        for name, known in other.files.items()
        if run.files.get(name, known)["SHA256"] == known["SHA256"]
    }
    return replace(other, files=files)


def _move_all(moves: list[tuple[Path, Path]]) -> None:
    begun = []
    try:
        for source, target in moves:
            target.parent.mkdir(parents=True, exist_ok=True)
            begun.append((source, target))
            source.replace(target)
    except BaseException:
        for source, target in reversed(begun):
            if not os.path.lexists(source):
                target.replace(source)
        raise
