"""How near one parcellation is to another. Regions are matched by name."""

import re
from collections import Counter
from dataclasses import dataclass
from statistics import fmean
from typing import Any

import numpy as np

from neurosphere.io.meshes.labels import Labels
from neurosphere.training.scores import mean_and_sd

BACKGROUND = "unknown"
_NOT_CORTEX = ("unknown", "corpuscallosum", "medial_wall", "???")


@dataclass(frozen=True)
class Scores:
    """``confusion`` counts vertices by their true and their predicted region."""

    confusion: Counter[tuple[str, str]]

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
    """Without the side that some programs put in front, and with all that is not cortex as one.

    >>> plain_name("L_insula"), plain_name("ctx-rh-insula"), plain_name("Medial_wall")
    ('insula', 'insula', 'unknown')
    """
    name = re.sub(r"^([LR]_|ctx[-_][lr]h[-_])", "", name)
    return BACKGROUND if name.lower() in _NOT_CORTEX else name


def compare(found: Labels, true: Labels, source: object = "the reference") -> Scores:
    pairs, counts = np.unique(true.indices.astype(int) * len(found.names) + found.indices, return_counts=True)
    confusion = Counter[tuple[str, str]]()
    for pair, count in zip(pairs.tolist(), counts.tolist(), strict=True):
        row, column = divmod(pair, len(found.names))
        confusion[plain_name(true.names[row]), plain_name(found.names[column])] += count
    scores = Scores(confusion)
    if not set(scores.regions) & set(map(plain_name, found.names)):
        raise ValueError(
            f"{source} shares no region's name with the prediction; check that both are one atlas."
        )
    return scores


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
