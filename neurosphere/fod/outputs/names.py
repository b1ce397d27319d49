"""The names of what the commands write."""

import json
import os
import re
from contextlib import suppress
from pathlib import Path
from typing import get_args

from neurosphere.fod.csd.responses import RESPONSE_FILES
from neurosphere.fod.options import FodOptions, ImageFormat

PREPROCESSED_FILES = (
    *("dwi.nii.gz", "dwi.bval", "dwi.bvec", "dwi.json", "mask.nii.gz"),
    *("motion.tsv", "outliers.tsv", "report.html"),
)
_GENERIC = re.compile(r"(dwi|dti|dmri|data|diffusion|t1w|(lar_)?wmfod|fod)?", re.IGNORECASE)


def output_names(options: FodOptions, *, network: bool = True, scan: bool = True) -> dict[str, str]:
    """Each output's file name, by its kind: an image's stem, or another file's plain name."""
    images = {"wmfod": True, "mask": True, "gm": scan, "csf": scan}
    images |= {"lar_wmfod": network and (options.lar or not scan)}
    images |= {"confidence": network, "bias": scan and options.normalise is not False, "peaks": options.peaks}
    images |= dict.fromkeys(["fa", "md", "b0"], scan and options.tensors)
    others = {"wmfod.json": True, "report.html": network, "outliers.tsv": scan, "motion.tsv": scan}
    others |= dict.fromkeys(RESPONSE_FILES, scan and (network or not options.responses))
    names = {kind: f"{kind}.{options.format}" for kind, wanted in images.items() if wanted}
    return names | {name: name for name, wanted in others.items() if wanted}


def unrecorded_names(folder: Path) -> list[str]:
    """What its sidecar shows to be a result, in a folder that has no record of its files."""
    path, found = folder / "wmfod.json", set[str]()
    with suppress(OSError, ValueError, KeyError, TypeError, AttributeError):
        sidecar = json.loads(path.read_bytes())
        settings, network = sidecar["settings"], "model" in sidecar
        has_motion = "motion_correction" in settings  # the tensor maps came with it
        for ending in (each for each in get_args(ImageFormat) if (folder / f"wmfod.{each}").exists()):
            # The sidecar came last, so where it is silent on peaks, later ones are a user's own.
            peaks = folder / f"peaks.{ending}"
            ours = settings.get("peaks", peaks.exists() and peaks.stat().st_mtime <= path.stat().st_mtime)
            normalise, tensors = bool(settings.get("normalise")), has_motion and network
            lar = settings.get("lar", True)
            options = FodOptions(format=ending, normalise=normalise, peaks=ours, lar=lar, tensors=tensors)
            found |= {*output_names(options, network=network, scan=not settings.get("from_fod")).values()}
        if settings.get("responses") and not network:
            found -= {*RESPONSE_FILES}
        if not has_motion:
            found -= {"motion.tsv"}
    return sorted(found)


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
