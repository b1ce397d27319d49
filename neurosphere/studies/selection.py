"""Which part of a study was asked for."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from neurosphere.errors import mended_by
from neurosphere.io.bids import read_json
from neurosphere.io.files import listing
from neurosphere.studies.tasks import Task

#: pybids's names, which filter files use, and the keys in file names.
_KEYS = {
    "subject": "sub",
    "session": "ses",
    "acquisition": "acq",
    "direction": "dir",
    "reconstruction": "rec",
}
_KEYS |= {key: key for key in (*_KEYS.values(), "run", "space", "desc", "part", "chunk", "res")}
_IMPLIED = ("datatype", "suffix", "extension")


@dataclass(frozen=True)
class Selection:
    """``labels`` lack ``sub-``, and none means all. ``filters`` gives each entity's allowed values."""

    labels: tuple[str, ...]
    filters: dict[str, list[str | None]]

    @classmethod
    def read(cls, labels: Sequence[str], filter_file: Path | None, sections: Sequence[str]) -> "Selection":
        """Of a filter file, the first of ``sections`` that it has counts."""
        words = (word.rstrip("/") for label in labels for word in re.split(r"[,\s]+", label) if word)
        wanted = tuple(dict.fromkeys(word.removeprefix("sub-") for word in words))
        if labels and not wanted:  # an unset shell variable must not stand for everybody
            error = ValueError("the participant label is empty; name a subject, or leave the option out.")
            raise mended_by(error, "participant_label")
        return cls(wanted, _read_filters(filter_file, sections) if filter_file else {})

    def admits(self, entities: dict[str, str]) -> bool:
        return (not self.labels or entities["sub"] in self.labels) and all(
            any(_matches(key, entities.get(key), value) for value in values)
            for key, values in self.filters.items()
        )

    def unmet(self, found: set[str], lack: str) -> list[Task]:
        """A failure for each subject that was asked for by name and is not among those ``found``."""
        return [
            Task(f"sub-{label}", Path("sub-" + re.sub(r"\W", "-", label)[:100]), fault=lack)
            for label in self.labels
            if label not in found
        ]


def _matches(key: str, found: str | None, wanted: str | None) -> bool:
    if found is None or wanted is None:
        return found == wanted
    if key in ("run", "chunk") and found.isdecimal() and wanted.isdecimal():
        return int(found) == int(wanted)
    return wanted.removeprefix(f"{key}-") in ("*", found)


def _read_filters(path: Path, sections: Sequence[str]) -> dict[str, list[str | None]]:
    content = read_json(path)
    query: Any = next((content[name] for name in sections if name in content), None)
    if query is None and not any(isinstance(value, dict) for value in content.values()):
        query = content
    if not isinstance(query, dict):
        raise ValueError(
            f'{path} has no section "{sections[0]}"; write {{"{sections[0]}": {{"session": "1"}}}}.'
        )
    if unknown := query.keys() - {*_KEYS, *_IMPLIED}:
        raise ValueError(f"{path} filters by {listing(sorted(unknown))}; choose from {', '.join(_KEYS)}.")
    return {
        _KEYS[key]: [
            each if each is None else str(each).removesuffix(".0")
            for each in (value if type(value) is list else [value])
        ]
        for key, value in query.items()
        if key in _KEYS
    }
