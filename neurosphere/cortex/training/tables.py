"""The label table that a model gets from its training subjects."""

from collections.abc import Sequence
from copy import copy

import numpy as np

from neurosphere.cortex.networks.store import LabelTable
from neurosphere.cortex.surfaces.hemisphere import Hemisphere, known_labels
from neurosphere.io.meshes.labels import Colour, Labels


def in_one_spelling(hemispheres: Sequence[Hemisphere]) -> list[Hemisphere]:
    """In a study that has both, FreeSurfer 6's ``G&S`` is the other versions' ``G_and_S``."""
    known, respelt = {name for each in hemispheres for name in known_labels(each).names}, []
    for each in hemispheres:
        labels = known_labels(each)
        names = tuple(
            twin if (twin := name.replace("&", "_and_")) in known else name for name in labels.names
        )
        if names != tuple(labels.names):
            each = copy(each)
            each.labels = Labels(labels.indices, names, labels.colours)
        respelt.append(each)
    return respelt


def joined_table(parcellations: Sequence[Labels]) -> LabelTable:
    """Join the tables by name, in the first one's order. Unused rows stay, to keep the usual numbers."""
    background = parcellations[0].names[0]
    colours: dict[str, Colour] = {}
    used: set[str] = set()
    for labels in parcellations:
        names = background, *labels.names[1:]
        colours |= {
            name: colour for name, colour in zip(names, labels.colours, strict=True) if name not in colours
        }
        used |= {names[row] for row in np.unique(labels.indices)}
    if len(used) < 2:
        raise ValueError(f"the training labels hold one region only, {used.pop()}; check the atlas.")
    regions = tuple(row for row, name in enumerate(colours) if name in used)
    return LabelTable(names=tuple(colours), colours=tuple(colours.values()), regions=regions)
