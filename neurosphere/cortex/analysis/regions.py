"""The regions of a labelled volume: their numbers and names as FreeSurfer has them, in MRtrix3's order."""

import re
from collections.abc import Iterable
from dataclasses import dataclass

from neurosphere.cortex.analysis.metrics import BACKGROUND, plain_name
from neurosphere.io.meshes.labels import Colour, Labels

# The left and right numbers in aseg.mgz, and the colour.
_SUBCORTEX = {
    "Cerebellum-Cortex": (8, 47, (230, 148, 34)),
    "Thalamus": (10, 49, (0, 118, 14)),
    "Caudate": (11, 50, (122, 186, 220)),
    "Putamen": (12, 51, (236, 13, 176)),
    "Pallidum": (13, 52, (12, 48, 255)),
    "Hippocampus": (17, 53, (220, 216, 20)),
    "Amygdala": (18, 54, (103, 255, 255)),
    "Accumbens-area": (26, 58, (255, 165, 0)),
}
_RIGHT_CEREBELLUM = 47


@dataclass(frozen=True)
class VolumeRegion:
    """``row`` is its place in the atlas's table, or None outside the cortex."""

    number: int
    name: str
    hemi: str
    colour: Colour
    row: int | None = None


def cortical_regions(atlas: str, hemi: str, labels: Labels) -> list[VolumeRegion]:
    """Every row of the table but the medial wall's, each with a name that a lookup table can hold."""
    rows = [row for row, name in enumerate(labels.names) if row and plain_name(name) != BACKGROUND]
    # Some atlases list both hemispheres' regions in each file.
    if all(labels.names[row].startswith(("L_", "R_")) for row in rows):
        rows = [row for row in rows if labels.names[row][0] == hemi[0].upper() or row in labels.indices]
    is_right, regions = hemi == "rh", dict[str, VolumeRegion]()
    offset, prefix = (1 + is_right) * (1000 if len(labels.names) <= 1000 else 10_000), f"ctx-{hemi}-"
    if atlas == "aparc.a2009s":
        offset, prefix = 11_100 + 1000 * is_right, f"ctx_{hemi}_"
    for row in rows:
        name = prefix + re.sub(r"""[\s#"']""", "_", labels.names[row])
        while name in regions:
            name += f"_{row}"
        regions[name] = VolumeRegion(offset + row, name, hemi, labels.colours[row], row)
    return list(regions.values())


def subcortical_regions(hemi: str) -> list[VolumeRegion]:
    prefix = "Right" if hemi == "rh" else "Left"
    return [
        VolumeRegion(right if hemi == "rh" else left, f"{prefix}-{name}", hemi, colour)
        for name, (left, right, colour) in _SUBCORTEX.items()
    ]


def node_order(regions: Iterable[VolumeRegion]) -> list[VolumeRegion]:
    """Left cortex, cerebellum and nuclei; right nuclei, cortex and cerebellum, as in ``fs_default.txt``."""

    def rank(region: VolumeRegion) -> tuple[str, bool, bool, int]:
        is_later = (region.number < 1000) == (region.hemi == "lh")
        return region.hemi, region.number == _RIGHT_CEREBELLUM, is_later, region.number

    return sorted(regions, key=rank)
