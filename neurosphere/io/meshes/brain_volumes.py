"""The volumes of the whole head and brain that a FreeSurfer subject records."""

import re
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

import numpy as np

from neurosphere.io.files import UNREADABLE, reading

#: The measures that ``aparcstats2table`` copies, by their short names: the long name and the description.
MEASURES = {
    "BrainSegVolNotVent": "BrainSegNotVent, BrainSegVolNotVent, Brain Segmentation Volume Without Ventricles",
    "eTIV": "EstimatedTotalIntraCranialVol, eTIV, Estimated Total Intracranial Volume",
}
#: Where they may be, the most direct source first.
FILES = ("stats/aseg.stats", "stats/{hemi}.aparc.stats", "mri/transforms/talairach.xfm")
_ATLAS_VOLUME = (
    1_948_106  # mm³; eTIV is this over the Talairach transform's determinant (Buckner et al. 2004)
)


def read_brain_volumes(paths: Iterable[Path]) -> dict[str, float]:
    """Those of `MEASURES`, in mm³, that the files have."""
    found: dict[str, float] = {}
    for path in paths:
        with (
            suppress(*UNREADABLE),
            reading(path),
            path.open(encoding="utf-8", errors="replace") as file,
        ):
            text = file.read(2**16)
            values = dict(re.findall(r"(?m)^# *Measure [^,]*, *(\w+),[^,]*,\s*([\d.eE+]+) *, *mm\^3", text))
            if "Linear_Transform" in text:
                matrix = np.array(
                    re.split(r"[\s=;]+", text.partition("Linear_Transform")[2])[1:13], dtype=float
                )
                values["eTIV"] = _ATLAS_VOLUME / (np.linalg.det(matrix.reshape(3, 4)[:, :3]) or np.inf)
            found = {key: float(values[key]) for key in MEASURES if float(values.get(key, 0)) > 0} | found
    return found
