"""Which part of a study was asked for."""

import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from neurosphere.errors import suggest
from neurosphere.io.bids import read_json
from neurosphere.io.files import listing
from neurosphere.studies.tasks import Task, faulty_task

#: pybids's names, which filter files use, and the keys in file names.
_KEYS = {
    "subject": "sub",
    "session": "ses",
    "acquisition": "acq",
    "direction": "dir",
    "reconstruction": "rec",
    "ceagent": "ce",
}
_KEYS |= {
    key: key for key in (*_KEYS.values(), "run", "space", "desc", "part", "chunk", "res", "task", "echo")
}
_IMPLIED = ("datatype", "suffix", "extension", "scope", "regex_search")
_QSIPREP_SECTIONS = {"dwi", "t1w", "t2w", "flair", "fmap", "roi", "sbref"}
#: pybids's queries, as the NiPreps write them into their own configuration files.
_QUERIES: dict[str, list[str | None]] = {
    "NONE": [None],
    "ANY": ["*"],
    "REQUIRED": ["*"],
    "OPTIONAL": [None, "*"],
}

Entities = dict[str, str]
Filters = dict[str, list[str | re.Pattern[str] | None]]


@dataclass(frozen=True)
class Selection:
    """``labels`` and ``sessions`` lack their prefixes, and none means all. ``filters`` are by entity."""

    labels: tuple[str, ...]
    sessions: tuple[str, ...]
    filters: Filters
    warnings: tuple[str, ...] = ()

    @classmethod
    def read(
        cls,
        labels: Sequence[str],
        filter_file: Path | None,
        sections: Sequence[str],
        sessions: Sequence[str] = (),
    ) -> "Selection":
        """Of a filter file, the first of ``sections`` that it has counts."""
        selection = cls(
            _labels(labels, "sub", "participant_label"), _labels(sessions, "ses", "session_id"), {}
        )
        if filter_file is None:
            return selection
        if (query := _section(filter_file, sections)) is None:
            return replace(
                selection, warnings=(f'{filter_file} has no section "{sections[0]}" to filter by.',)
            )
        return replace(selection, filters=_filters(query, filter_file))

    def applicable(self, study: Sequence[Entities], keys: Collection[str]) -> "Selection":
        """Filter files describe raw data. Drop those of ``keys`` that preprocessing has left in no name."""
        known = {key for entities in study for key in entities}
        lost = [
            key
            for key, values in self.filters.items()
            if key in keys and key not in known and None not in values
        ]
        if not lost:
            return self
        warning = (
            f"The filter by {listing(lost)} was not applied, since no name in the study has that entity."
        )
        filters = {key: values for key, values in self.filters.items() if key not in lost}
        return replace(self, filters=filters, warnings=(*self.warnings, warning))

    def admits(self, entities: Entities) -> bool:
        return (
            (not self.labels or entities["sub"] in self.labels)
            and (not self.sessions or entities.get("ses") in self.sessions)
            and all(
                any(_matches(key, entities.get(key), value) for value in values)
                for key, values in self.filters.items()
            )
        )

    def unmet(self, admitted: Sequence[Entities], lack: str) -> list[Task]:
        """A failure for each subject or session that was asked for by name and is not there."""
        return [
            faulty_task(f"{key}-{label}", lack)
            for key, labels in (("sub", self.labels), ("ses", self.sessions))
            for label in labels
            if all(entities.get(key) != label for entities in admitted)
        ]


def _labels(given: Sequence[str], key: str, setting: str) -> tuple[str, ...]:
    words = (word.rstrip("/") for label in given for word in re.split(r"[,\s]+", label) if word)
    wanted = tuple(dict.fromkeys(word.removeprefix(f"{key}-") for word in words))
    if given and not wanted:  # an unset shell variable must not stand for everybody
        error = ValueError(f"the {setting.replace('_', ' ')} is empty; name one, or leave the option out.")
        raise suggest(error, setting)
    return wanted


def _matches(key: str, found: str | None, wanted: str | re.Pattern[str] | None) -> bool:
    if found is None or wanted is None:
        return found == wanted
    if key in ("run", "chunk", "echo") and found.isdecimal():
        found = str(int(found))
        wanted = str(int(wanted)) if isinstance(wanted, str) and wanted.isdecimal() else wanted
    if isinstance(wanted, re.Pattern):
        return bool(wanted.search(found))
    return wanted.removeprefix(f"{key}-") in ("*", found)


def _section(path: Path, sections: Sequence[str]) -> dict[str, Any] | None:
    """None for a valid file of the preprocessing's that filters only other kinds of images."""
    content = read_json(path)
    by_name = {name.lower(): query for name, query in content.items()}
    query = next((by_name[name] for name in sections if name in by_name), None)
    if query is None and not any(isinstance(value, dict) for value in content.values()):
        return content
    if isinstance(query, dict):
        return query
    if query is None and by_name.keys() <= _QSIPREP_SECTIONS | ({"bold"} if "t1w" in sections else set()):
        return None
    raise ValueError(f'{path} has no section "{sections[0]}"; write {{"{sections[0]}": {{"session": "1"}}}}.')


def _filters(query: dict[str, Any], path: Path) -> Filters:
    if unknown := query.keys() - {*_KEYS, *_IMPLIED}:
        raise ValueError(f"{path} filters by {listing(sorted(unknown))}; choose from {', '.join(_KEYS)}.")
    regex = str(query.get("regex_search")).lower() == "true"
    filters: Filters = {}
    for key in query.keys() & _KEYS:
        values = filters[_KEYS[key]] = []
        for value in query[key] if isinstance(query[key], list) else [query[key]]:
            text = str(value).removesuffix(".0")
            if value is None or value == "*":
                values.append(value)
            elif special := re.fullmatch(rf"<?Query\.({'|'.join(_QUERIES)})(: \d>)?", text):
                values += _QUERIES[special[1]]
            else:
                try:
                    values.append(re.compile(text, re.IGNORECASE) if regex else text)
                except re.error as error:
                    raise ValueError(f"{path}: {text!r} is no regular expression ({error}).") from None
    return filters
