"""What a run on the other hemisphere left in the output folder, to be kept in the tables that cover both."""

import csv
import html
import json
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from filelock import FileLock

from neurosphere.cortex.outputs.names import Names
from neurosphere.cortex.surfaces.hemisphere import HEMIS
from neurosphere.errors import mended_by

_TEXT = ("hemi", "region", "atlas", "colour")
_WHOLE = ("index", "vertices", "lesion_vertices")


@dataclass(frozen=True, eq=False)
class Summary:
    """A hemisphere's entry in the sidecar, its rows of the table, and its pictures by their captions."""

    quality: dict[str, Any]
    rows: list[dict[str, Any]]
    pictures: dict[str, str]


@dataclass(frozen=True, eq=False)
class Earlier:
    """``atlases`` are as the sidecar has them."""

    folder: Path
    hemis: dict[str, Summary]
    atlases: dict[str, Any] = field(default_factory=dict)


def read_earlier(folder: Path, subject: str, hemis: Sequence[str], force: bool) -> Earlier | None:
    """None unless the folder has whole tables with the other hemisphere of this subject."""
    names = Names()
    try:
        sidecar = json.loads((folder / str(names.sidecar)).read_bytes())
        others = {hemi: quality for hemi, quality in sidecar["hemispheres"].items() if hemi not in hemis}
        if not others:
            return None
        with (folder / names.regions).open(encoding="utf-8", newline="") as file:
            rows = [
                {"atlas": sidecar["atlas"]} | _parsed(row) for row in csv.DictReader(file, delimiter="\t")
            ]
        report = folder / names.report
        page = report.read_text(encoding="utf-8") if report.exists() else ""
    except (OSError, ValueError, KeyError, TypeError, AttributeError):
        return None
    if sidecar.get("subject", subject) != subject:
        if force:
            return None
        cause = (
            f"{folder} holds a hemisphere of {sidecar['subject']}, not of {subject}; choose another output."
        )
        raise mended_by(FileExistsError(cause), "force")
    pictures = {
        html.unescape(text): source for source, text in re.findall(r'src="(data:[^"]+)" alt="([^"]+)"', page)
    }
    summaries = {
        hemi: Summary(
            {"warnings": sidecar.get("warnings", [])} | quality,
            [row for row in rows if row["hemi"] == hemi],
            {text: source for text, source in pictures.items() if text.startswith(HEMIS[hemi].capitalize())},
        )
        for hemi, quality in others.items()
    }
    return Earlier(folder, summaries, sidecar.get("atlases", {sidecar["atlas"]: sidecar.get("model", {})}))


@contextmanager
def in_turn(folder: Path) -> Iterator[None]:
    """Two jobs, one for each hemisphere, may finish together."""
    lock = FileLock(folder / ".tables.lock", mode=0o666)
    with suppress(NotImplementedError):  # a file system without locks
        lock.acquire()
    try:
        yield
    finally:
        Path(lock.lock_file).unlink(missing_ok=True)
        lock.release()


def _parsed(row: dict[str, str]) -> dict[str, Any]:
    return {
        key: cell if key in _TEXT else None if cell == "n/a" else (int if key in _WHOLE else float)(cell)
        for key, cell in row.items()
    }
