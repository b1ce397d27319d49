"""Refusing a surface file by the size that it claims, before a library takes memory for that."""

import math
import re
from collections.abc import Iterable
from pathlib import Path

import numpy as np
from nibabel import Nifti1Header, Nifti2Header

from neurosphere.io.volumes.storage import open_bytes

MOST_VERTICES = 2_000_000
MOST_BYTES = 2**29
MOST_VALUES = MOST_BYTES // 4  # in all the maps of a file
MESH_MAGIC, MAP_MAGIC = b"\xff\xff\xfe", b"\xff\xff\xff"

_MOST_TRIANGLES = 2 * MOST_VERTICES
#: What each format's text announces, and the most that the numbers in it may multiply to.
_CLAIMS = {
    ".gii": {rb"<DataArray\b[^>]*>": 3 * _MOST_TRIANGLES},
    ".vtk": {
        rb"(?im)^(?:POINTS|POINT_DATA) +\d+": MOST_VERTICES,
        rb"(?im)^POLYGONS +\d+": _MOST_TRIANGLES + 1,
    },
    ".vtp": {rb'NumberOfPoints="\d+': MOST_VERTICES, rb'NumberOfPolys="\d+': _MOST_TRIANGLES},
}


def check_claims(path: Path) -> None:
    """Call it within `reading`. A file that is merely damaged is left to its reader."""
    suffix = Path(path.name.lower().removesuffix(".gz")).suffix
    if path.stat().st_size > MOST_BYTES:
        raise ValueError(f"{path} is over 512 MiB, the limit for a surface file.")
    if any(claimed > most for claimed, most in (_in_text if suffix in _CLAIMS else _in_header)(path, suffix)):
        raise ValueError(
            f"{path} claims more than the limit of {MOST_VERTICES:,} vertices and {_MOST_TRIANGLES:,} "
            "triangles."
        )


def _in_text(path: Path, suffix: str) -> Iterable[tuple[int, int]]:
    with open_bytes(path) as stream:
        content = stream.read(MOST_BYTES + 1)
    yield len(content), MOST_BYTES
    number = rb"Dim\d\s*=\s*[\"'](\d{1,30})" if suffix == ".gii" else rb"\d{1,30}"
    for pattern, most in _CLAIMS[suffix].items():
        for claim in re.findall(pattern, content):
            yield math.prod(map(int, re.findall(number, claim))), most


def _in_header(path: Path, suffix: str) -> Iterable[tuple[int, int]]:
    with open_bytes(path) as stream:
        start = stream.read(4096)

    def numbers(offset: int, count: int) -> list[int]:
        return np.frombuffer(start[offset : offset + 4 * count].ljust(4 * count, b"\0"), ">u4").tolist()

    if start.startswith(MESH_MAGIC) and (comment := re.match(rb"[^\n]*\n[^\n]*\n", start)):
        yield from zip(numbers(comment.end(), 2), (MOST_VERTICES, _MOST_TRIANGLES), strict=True)
    elif start.startswith(MAP_MAGIC):
        yield numbers(3, 1)[0], MOST_VERTICES
    elif suffix in (".mgh", ".mgz") and numbers(0, 1) == [1]:
        yield math.prod(numbers(4, 4)), MOST_VERTICES
    elif suffix == ".nii" and len(start) > 540:
        kind = Nifti2Header if start[4:7] == b"n+2" else Nifti1Header
        count, *sizes = kind(start[: kind.sizeof_hdr], check=False)["dim"].tolist()
        yield math.prod(sizes[:count]), MOST_VALUES
    elif suffix == ".annot" and 8 * numbers(0, 1)[0] < path.stat().st_size:
        yield numbers(0, 1)[0], MOST_VERTICES
