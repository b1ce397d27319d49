"""The names of what the commands write."""

import os
import re
from dataclasses import dataclass
from pathlib import Path

from neurosphere.fod.csd.responses import RESPONSE_FILES
from neurosphere.fod.outputs.sidecar import SIDECAR

#: What ``predict`` or ``csd`` may have left in a folder, in any format.
OUTPUT_PATTERNS = (
    "*wmfod.*",
    "gm.*",
    "csf.*",
    "confidence.*",
    "bias.*",
    "peaks.*",
    "outliers.tsv",
    "report.html",
)

_GENERIC = re.compile(r"(dwi|dti|dmri|data|diffusion|t1w|(lar_)?wmfod|fod)?", re.IGNORECASE)


@dataclass(frozen=True)
class Names:
    """The files of a fit or a prediction; None for those that are not written."""

    fod: str
    mask: str
    gm: str | None = None
    csf: str | None = None
    lar: str | None = None
    confidence: str | None = None
    bias: str | None = None
    peaks: str | None = None
    outliers: str | None = None
    report: str | None = None
    sidecar: str | None = None
    responses: tuple[str, ...] = ()

    @classmethod
    def plain(
        cls,
        extension: str = "nii.gz",
        *,
        network: bool = True,
        from_fod: bool = False,
        normalise: bool = False,
        peaks: bool = False,
    ) -> "Names":
        """Those of ``predict``, or without the ``network`` those of ``csd``."""

        def image(stem: str, wanted: bool) -> str | None:
            return f"{stem}.{extension}" if wanted else None

        return cls(
            fod=f"wmfod.{extension}",
            mask=f"mask.{extension}",
            gm=image("gm", not from_fod),
            csf=image("csf", not from_fod),
            lar=image("lar_wmfod", network),
            confidence=image("confidence", network),
            bias=image("bias", normalise),
            peaks=image("peaks", peaks),
            outliers=None if from_fod else "outliers.tsv",
            report="report.html" if network else None,
            sidecar=SIDECAR,
            responses=() if from_fod else RESPONSE_FILES,
        )

    @property
    def all(self) -> list[str]:
        return [*(name for name in vars(self).values() if isinstance(name, str)), *self.responses]


def subject_name(path: Path) -> str:
    """What a report calls an input: the last part of its path that says more than "dwi".

    >>> subject_name(Path("/study/sub-01/ses-a/dwi/dwi.nii.gz"))
    'sub-01 ses-a'
    >>> subject_name(Path("/hcp/100307/T1w/Diffusion"))
    '100307'
    """
    *folders, last = Path(os.path.normpath(path.absolute())).parts
    parts = [*folders[1:], re.sub(r"\.(nii|mif|mih)(\.gz)?$", "", last, flags=re.IGNORECASE)]
    telling = [part for part in parts if not _GENERIC.fullmatch(part)] or [last]
    return " ".join(telling[-2:] if telling[-1].startswith("ses-") else telling[-1:])
