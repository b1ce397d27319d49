"""A task's sidecar, and moving its outputs into the derivative."""

import json
import shutil
from dataclasses import replace
from pathlib import Path
from typing import Any

from neurosphere.io.bids import predates_records
from neurosphere.io.ownership import Claim
from neurosphere.io.records import fingerprint, read_record

FORMAT_VERSION = 1


def read_sidecar(path: Path) -> dict[str, Any]:
    """Empty if it is missing, damaged, or no task's."""
    try:
        stored = json.loads(path.read_bytes())
        newer = stored["FormatVersion"] > FORMAT_VERSION
    except (OSError, ValueError, KeyError, TypeError):
        return {}
    if newer:
        raise ValueError(f"{path} has a format newer than {FORMAT_VERSION}; upgrade neurosphere.")
    return stored


def publish(staging: Path, derivative: Path, sidecar: Path, *, force: bool) -> list[str]:
    """Replace the task's earlier result. Give a warning for each file of it that had been edited."""
    folder, names = (derivative / sidecar).parent, [file.name for file in staging.iterdir()]
    folder.mkdir(parents=True, exist_ok=True)
    # Before there were records, the sidecars alone named the outputs, and gave their sizes.
    sizes = {path: read_sidecar(path).get("Outputs", {}) for path in folder.glob("sub-*.json")}
    unrecorded = {
        path.stem: [
            path.name,
            *(name for name, size in outputs.items() if name in names or _has_size(folder, name, size)),
        ]
        for path, outputs in sizes.items()
        if outputs
    }
    present = [name for name in names if (folder / name).is_file()]
    if predates_records(derivative) and 2 * len(present) > len(names):  # a result that has lost its sidecar
        unrecorded.setdefault(sidecar.stem, present)
    claim = Claim(folder, sidecar.stem, force, update=True, unrecorded=unrecorded)
    recorded = read_record(folder).values()
    claim.check([name for name in names if not any(name in run.files for run in recorded)])
    warnings, runs = [], [run for run in recorded if run.complete]
    for name in [] if force else sorted(set(present) - {sidecar.name}):
        path = folder / name
        as_written = [run.wrote(folder, name) for run in runs if name in run.files] or [
            outputs[name] == path.stat().st_size for outputs in sizes.values() if name in outputs
        ]
        if as_written and not any(as_written):
            copy = derivative / "logs" / "edited" / fingerprint(path)["SHA256"][:8] / name
            copy.parent.mkdir(parents=True, exist_ok=True)
            shutil.copy2(path, copy)
            warnings.append(f"{name} had been changed since it was written, and is kept as {copy}.")
    replace(claim, force=True).publish(staging)  # what was edited has its copy now
    return warnings


def _has_size(folder: Path, name: str, size: int) -> bool:
    return name == Path(name).name and (folder / name).is_file() and (folder / name).stat().st_size == size
