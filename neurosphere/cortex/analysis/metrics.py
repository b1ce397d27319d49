"""How near one parcellation is to another. Regions are matched by name."""

import os
import re
from collections import Counter
from dataclasses import dataclass, replace
from statistics import fmean
from typing import Any, Literal, overload
from warnings import warn

import numpy as np
from numpy.typing import ArrayLike

from neurosphere.io.files import PathLike
from neurosphere.io.meshes.labels import Labels, read_labels
from neurosphere.training.scores import mean_and_sd

LabelsLike = Labels | PathLike | ArrayLike

BACKGROUND = "unknown"
_NOT_CORTEX = re.compile(r"(?i)unknown|corpuscallosum|\?\?\?|(background|medial.?wall).*")
# DKT gives these regions of Desikan-Killiany to their neighbours.
_NOT_IN_DKT, _IN_BOTH = (
    {"bankssts", "frontalpole", "temporalpole"},
    {"superiortemporal", "parsorbitalis", "insula"},
)


@dataclass(frozen=True)
class Scores:
    """``confusion`` counts vertices by their true and their predicted region."""

    confusion: Counter[tuple[str, str]]
    warnings: tuple[str, ...] = ()

    @property
    def regions(self) -> dict[str, float]:
        """The Dice of each cortical region that the reference has."""
        true, found = Counter[str](), Counter[str]()
        for (first, second), count in self.confusion.items():
            true[first] += count
            found[second] += count
        return {
            name: 2 * self.confusion[name, name] / (true[name] + found[name])
            for name in true
            if name != BACKGROUND
        }

    @property
    def dice(self) -> float:
        return fmean(self.regions.values())

    @property
    def accuracy(self) -> float:
        """Over the reference's cortical vertices."""
        cortex = {pair: count for pair, count in self.confusion.items() if pair[0] != BACKGROUND}
        return sum(count for (true, found), count in cortex.items() if true == found) / sum(cortex.values())


def plain_name(name: str) -> str:
    """Without the hemisphere that some programs put in front, and with all that is not cortex as one.

    >>> plain_name("L_insula"), plain_name("ctx-rh-insula"), plain_name("Medial_wall")
    ('insula', 'insula', 'unknown')
    >>> plain_name("G&S_subcentral")  # as FreeSurfer 6 spells it
    'G_and_S_subcentral'
    """
    name = re.sub(r"^([LR]_|ctx[-_][lr]h[-_])", "", name).replace("&", "_and_")
    return BACKGROUND if _NOT_CORTEX.fullmatch(name) else name


def _confusion(found: Labels, true: Labels) -> Counter[tuple[str, str]]:
    pairs, counts = np.unique(true.indices.astype(int) * len(found.names) + found.indices, return_counts=True)
    confusion = Counter[tuple[str, str]]()
    for pair, count in zip(pairs.tolist(), counts.tolist(), strict=True):
        row, column = divmod(pair, len(found.names))
        confusion[plain_name(true.names[row]), plain_name(found.names[column])] += count
    return confusion


def compare(found: Labels, true: Labels, source: object = "the reference") -> Scores:
    scores = Scores(_confusion(found, true))
    if not set(scores.regions) & set(map(plain_name, found.names)):
        raise ValueError(
            f"{source} shares no region's name with the prediction; check that both are one atlas."
        )
    return replace(scores, warnings=(*found.warnings, *true.warnings, *_mixed_protocols(scores, source)))


def _mixed_protocols(scores: Scores, source: object) -> list[str]:
    true, found = map(set, zip(*scores.confusion, strict=True))
    counts = [len(each & _NOT_IN_DKT) for each in (true, found)]
    if not (true & found) >= _IN_BOTH or min(counts) > 0 or max(counts) < 2:
        return []
    first, second = ("Desikan-Killiany", "DKT")[:: 1 if counts[0] else -1]
    return [
        f"{source} follows the {first} protocol and the prediction {second}. Their regions share names "
        "but not borders, so Dice is too low; compare within one atlas."
    ]


@overload
def dice(predicted: LabelsLike, reference: LabelsLike, *, per_region: Literal[False] = False) -> float: ...
@overload
def dice(predicted: LabelsLike, reference: LabelsLike, *, per_region: Literal[True]) -> dict[str, float]: ...
def dice(predicted: LabelsLike, reference: LabelsLike, *, per_region: bool = False) -> Any:
    """Dice's overlap of two parcellations of one mesh, 2|A ∩ B| / (|A| + |B|), counted in vertices.

    Regions are matched by name, ignoring prefixes such as ``L_`` and ``ctx-lh-``. The background is no
    region: ``unknown``, ``corpuscallosum``, ``Medial_wall``, and numbers up to 0.

    Parameters
    ----------
    predicted, reference : path, labels, or array_like of shape (n_vertices,)
        An annot or label GIFTI file, a `Hemisphere`'s ``labels``, or a name or whole number for each vertex.
        Numbers set against a file or ``labels`` are rows of its table, as `Parcellator.predict` gives them.
    per_region : bool
        Give each region's figure, and not their mean.

    Returns
    -------
    float, or dict of str to float
        From 0 to 1, over the regions that ``reference`` has.

    References
    ----------
    Dice (1945). Measures of the amount of ecologic association between species. Ecology 26, 297-302.

    Examples
    --------
    >>> dice([0, 1, 1, 2, 2, 2], [0, 1, 1, 1, 2, 2], per_region=True)
    {'1': 0.8, '2': 0.8}
    """
    given = [
        read_labels(each) if isinstance(each, str | os.PathLike) else each for each in (predicted, reference)
    ]
    table = next((each for each in given if isinstance(each, Labels)), None)
    found, true = (each if isinstance(each, Labels) else _from_array(each, table) for each in given)
    if len(found.indices) != len(true.indices):
        raise ValueError(
            f"expected labels of one mesh, got {len(found.indices):,} and {len(true.indices):,} vertices"
        )
    scores = compare(found, true) if table else Scores(_confusion(found, true))
    if not scores.regions:
        raise ValueError("expected a reference with a region, got background alone")
    for warning in scores.warnings:
        warn(warning, stacklevel=2)
    return scores.regions if per_region else scores.dice


def _from_array(values: Any, table: Labels | None) -> Labels:
    values = np.asarray(values)
    if values.ndim != 1:
        raise ValueError(f"expected one hemisphere's labels, of shape (n_vertices,), got {values.shape}")
    labels = Labels.from_values(values.astype(str) if values.dtype.kind in "SO" else values)
    if table is None or values.dtype.kind not in "fiu" or all(map(str.isdecimal, table.names[1:])):
        return labels
    if values.max() >= len(table.names):
        raise ValueError(f"expected rows of a table of {len(table.names)} regions, got {values.max()}")
    return Labels(values.astype(int).clip(0), table.names, table.colours)


def summarise(scores: dict[str, Scores]) -> dict[str, Any]:
    """Give the mean and SD over hemispheres, overall and by region, and each hemisphere's own figures."""
    each = {
        name: {"dice": one.dice, "accuracy": one.accuracy, "regions": one.regions}
        for name, one in scores.items()
    }
    regions = [one.regions for one in scores.values()]
    return {
        "dice": mean_and_sd(one.dice for one in scores.values()),
        "accuracy": mean_and_sd(one.accuracy for one in scores.values()),
        "regions": {
            name: mean_and_sd(one[name] for one in regions if name in one)
            for name in dict.fromkeys(name for one in regions for name in one)
        },
        "hemispheres": each,
    }
