"""Writing MRtrix3's .mif and .mif.gz."""

from collections.abc import Iterable
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from neurosphere.io.volumes.storage import write_values


def write_mif(
    path: Path,
    array: NDArray[np.generic],
    affine: NDArray[np.float64],
    table: NDArray[np.float64] | None = None,
) -> None:
    """Write a uint8 or float32 ``array``, with a gradient ``table`` (N, 4) in scanner axes if it has one."""
    spacing = np.linalg.norm(affine[:3, :3], axis=0)
    lines = [
        "mrtrix image",
        f"dim: {_joined(array.shape)}",
        f"vox: {_joined([*spacing, *[1] * (array.ndim - 3)])}",
        "layout: " + ",".join(f"+{axis}" for axis in range(array.ndim)),
        f"datatype: {'UInt8' if array.dtype == np.uint8 else 'Float32LE'}",
        *(f"transform: {_joined(row)}" for row in affine[:3] / [*spacing, 1]),
        *(f"dw_scheme: {_joined(row)}" for row in (() if table is None else table)),
    ]
    header = "\n".join(lines)
    offset = (len(header) // 16 + 3) * 16  # with room for the last two lines
    header += f"\nfile: . {offset}\nEND\n"
    write_values(
        path, header.encode().ljust(offset, b"\0"), array.astype(array.dtype.newbyteorder("<"), copy=False)
    )


def _joined(numbers: Iterable[float]) -> str:
    return ",".join(f"{number:.12g}" for number in numbers)
