"""Scores of label files and of cross-validation, and their tables."""

import json
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from neurosphere.cortex.analysis.metrics import Scores, compare, summarise
from neurosphere.cortex.surfaces.hemisphere import Hemisphere, known_labels
from neurosphere.cortex.surfaces.layouts import find_file, hemi_of
from neurosphere.errors import suggest
from neurosphere.io.meshes.labels import read_labels
from neurosphere.io.meshes.surfaces import validate_map
from neurosphere.io.tsv import write_tsv
from neurosphere.parallel import Progress

if TYPE_CHECKING:
    from neurosphere.cortex.networks.store import ParcellationModel

FORMAT_VERSION = 1
SCORE_FILES = ("scores.json", "dice.tsv", "confusion.tsv")


def score_files(found: Path, true: Path, atlas: str, hemis: Sequence[str]) -> dict[str, Scores]:
    """Compare two label files, two folders of them, or two folders of subjects, matched by name."""
    if not found.is_dir():
        pairs = {found.name: (found, true)}
    else:
        subjects = (
            [found] if any(find_file(found, hemi, atlas) for hemi in hemis) else sorted(found.iterdir())
        )
        pairs = {
            (subject / hemi).relative_to(found).as_posix(): (
                path,
                _counterpart(true / subject.relative_to(found), hemi, atlas),
            )
            for subject in subjects
            for hemi in hemis
            if (path := find_file(subject, hemi, atlas))
        }
    if not pairs:
        raise suggest(
            FileNotFoundError(f"{found} has no {hemis[0]}.{atlas}.annot or the like."), "atlas", "hemi"
        )
    scores = {}
    for name, (first, second) in pairs.items():
        hemi = hemi_of(first) or hemi_of(second) or (hemis[0] if len(hemis) == 1 else hemi_of(Path(name)))
        labels, reference = read_labels(first, hemi), read_labels(second, hemi)
        validate_map(labels.indices, first, len(reference.indices), second)
        scores[name] = compare(labels, reference, second)
    return scores


def score_hemispheres(
    hemispheres: Sequence[Hemisphere], model: "ParcellationModel", progress: Progress
) -> dict[str, Scores]:
    from neurosphere.cortex.networks.labelling import parcellate  # scoring files needs no torch

    scores = {}
    for each in hemispheres:
        name = f"{each.subject}/{each.hemi}"
        scores[name] = compare(parcellate(each, model).labels, known_labels(each), name)
        progress("Labelling", len(scores), len(hemispheres))
    return scores


def _counterpart(subject: Path, hemi: str, atlas: str) -> Path:
    if (path := find_file(subject, hemi, atlas)) is None:
        raise FileNotFoundError(f"{subject} is not a folder with {hemi}.{atlas}.annot or the like.")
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
