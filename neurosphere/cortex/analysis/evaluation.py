"""Scores of label files and of cross-validation, and their tables."""

import json
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

from neurosphere.cortex.analysis.metrics import Scores, compare, summarise
from neurosphere.cortex.surfaces.subjects import find_file
from neurosphere.io.meshes.labels import read_labels
from neurosphere.io.meshes.surfaces import checked_map
from neurosphere.io.tsv import write_tsv

FORMAT_VERSION = 1
SCORE_FILES = ("scores.json", "dice.tsv", "confusion.tsv")


def score_files(found: Path, true: Path, atlas: str, sides: Sequence[str]) -> dict[str, Scores]:
    """Compare two label files, two folders of them, or two folders of subjects, matched by name."""
    if not found.is_dir():
        pairs = {found.name: (found, true)}
    else:
        subjects = (
            [found] if any(find_file(found, side, atlas) for side in sides) else sorted(found.iterdir())
        )
        pairs = {
            (subject / side).relative_to(found).as_posix(): (
                path,
                _twin(true / subject.relative_to(found), side, atlas),
            )
            for subject in subjects
            for side in sides
            if (path := find_file(subject, side, atlas))
        }
    if not pairs:
        raise FileNotFoundError(
            f"{found} has no {sides[0]}.{atlas}.annot or the like; check --atlas and --hemi."
        )
    scores = {}
    for name, (first, second) in pairs.items():
        labels, reference = read_labels(first), read_labels(second)
        checked_map(labels.indices, first, len(reference.indices), second)
        scores[name] = compare(labels, reference, second)
    return scores


def _twin(subject: Path, side: str, atlas: str) -> Path:
    if (path := find_file(subject, side, atlas)) is None:
        raise FileNotFoundError(f"{subject} is not a folder with {side}.{atlas}.annot or the like.")
    return path


def write_scores(folder: Path, scores: dict[str, Scores]) -> None:
    summary = summarise(scores)
    content = json.dumps({"format_version": FORMAT_VERSION, **summary}, indent=1)
    (folder / "scores.json").write_text(content, encoding="utf-8")
    rows = [(name, region, dice) for name, one in scores.items() for region, dice in one.regions.items()]
    write_tsv(folder / "dice.tsv", ["hemisphere", "region", "dice"], rows)
    confusion = sum((one.confusion for one in scores.values()), Counter[tuple[str, str]]())
    names = list(dict.fromkeys(name for names in zip(*confusion, strict=True) for name in names))
    counts = [[true, *(confusion[true, found] for found in names)] for true in names]
    write_tsv(folder / "confusion.tsv", ["true", *names], counts)
