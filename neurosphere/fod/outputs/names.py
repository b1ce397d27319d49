"""The names of what the commands write, and the images of a three-tissue fit."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np

from neurosphere.fod.csd.responses import RESPONSE_FILES
from neurosphere.fod.csd.tissues import Tissues
from neurosphere.fod.outputs.sidecar import SIDECAR
from neurosphere.fod.voxels import on_grid
from neurosphere.io.volumes.images import write_image

#: What ``predict`` or ``csd`` may have left in a folder, in any format.
OUTPUT_PATTERNS = ("*wmfod.*", "gm.*", "csf.*", "confidence.*", "report.html")


@dataclass(frozen=True)
class Names:
    """The files of a prediction."""

    fod: str
    lar: str
    confidence: str
    mask: str
    report: str = "report.html"
    responses: tuple[str, ...] = RESPONSE_FILES
    sidecar: str | None = SIDECAR

    @classmethod
    def plain(cls, extension: str = "nii.gz", *, from_fod: bool = False) -> "Names":
        fod, lar, confidence, mask = (
            f"{stem}.{extension}" for stem in ("wmfod", "lar_wmfod", "confidence", "mask")
        )
        return cls(fod, lar, confidence, mask, responses=() if from_fod else RESPONSE_FILES)

    @property
    def all(self) -> list[str]:
        single = self.fod, self.lar, self.confidence, self.mask, self.report, self.sidecar
        return [*filter(None, single), *self.responses]


def tissue_files(extension: str) -> list[str]:
    return [f"{stem}.{extension}" for stem in ("wmfod", "gm", "csf", "mask")]


def write_tissues(
    folder: Path, tissues: Tissues, mask: np.ndarray, affine: np.ndarray, extension: str
) -> None:
    images = tissues.wm, tissues.gm, tissues.csf, mask[mask]
    for name, rows in zip(tissue_files(extension), images, strict=True):
        write_image(folder / name, on_grid(rows, mask), affine)
