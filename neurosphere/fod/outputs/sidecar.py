"""``wmfod.json``, the record of how a fit or a prediction was made."""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from neurosphere import __version__
from neurosphere.fod.csd.responses import LMAX

SIDECAR = "wmfod.json"
FORMAT_VERSION = 1
BASIS = {"name": "MRtrix3 (dipy's tournier07, legacy=False)", "lmax": LMAX, "frame": "scanner RAS+"}


def write_sidecar(
    path: Path, source: str, settings: dict[str, Any], details: dict[str, Any], warnings: Sequence[str]
) -> None:
    record = {"format_version": FORMAT_VERSION, "neurosphere_version": __version__, "input": source}
    record |= {"settings": settings, "basis": BASIS, **details, "warnings": warnings}
    path.write_text(json.dumps(record, indent=1, default=str, allow_nan=False), encoding="utf-8")
