"""The shipped folding template, in fsaverage's frame."""

from dataclasses import dataclass
from functools import cache
from pathlib import Path

from safetensors.torch import load_file

from neurosphere.cortex.registration.fields import Field

FSAVERAGE_FILE = Path(__file__).with_name("fsaverage.safetensors")
LOBES = ("frontal lobe", "parietal lobe", "temporal lobe", "occipital lobe", "cingulate cortex", "insula")


@dataclass(frozen=True, eq=False)
class Fsaverage:
    """The ``mean`` and ``variance`` of sulc and curv, and the ``white`` surface in mm.

    ``cortex`` is 0 on the medial wall and 1 elsewhere, and ``lobes`` has such a map for each of `LOBES`.
    """

    mean: Field
    variance: Field
    white: Field
    cortex: Field
    lobes: Field


@cache
def fsaverage_template(hemi: str) -> Fsaverage:
    """What models/fsaverage_template.py built."""
    arrays = load_file(FSAVERAGE_FILE)
    return Fsaverage(*(Field(arrays[f"{hemi}.{name}"]) for name in Fsaverage.__annotations__))
