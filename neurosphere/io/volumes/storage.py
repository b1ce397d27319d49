"""Where an image's values lie in a file, and reading them within the stated limits."""

import io
import math
from dataclasses import dataclass
from itertools import chain
from pathlib import Path

import numpy as np
from isal import igzip, isal_zlib
from numpy.typing import NDArray

from neurosphere.io.files import reading

MAX_VOXELS = 512**3
MAX_VOLUMES = 4096
MAX_VALUES = 2**33
MAX_OFFSET = 2**26

_CHUNK_VALUES = 2**20
_MOST_INFLATION = 1032  # deflate's own limit


@dataclass(frozen=True, eq=False)
class StoredImage:
    """What a header says, checked before any memory is taken for the values.

    Attributes
    ----------
    shape : tuple of int
        Three spatial axes in their stored order, then any others.
    affine : array, shape (4, 4)
        From voxel indices to scanner axes (RAS+), in mm.
    parts : tuple of (Path, int)
        The files that hold equal parts of the values, each with the byte at which its part starts.
    dtype : dtype
        Of a stored value; ``bool`` stands for packed bits.
    ranks : tuple of int
        Each axis's place in the file, 0 for the one that runs fastest.
    backwards : tuple of int
        The axes to reverse after reading.
    gradient_table : array, shape (N, 4), optional
        Rows of x, y, z in scanner axes and b, where the header holds them.
    """

    path: Path
    shape: tuple[int, ...]
    affine: NDArray[np.float64]
    parts: tuple[tuple[Path, int], ...]
    dtype: np.dtype
    ranks: tuple[int, ...]
    backwards: tuple[int, ...] = ()
    slope: float = 1.0
    intercept: float = 0.0
    gradient_table: NDArray[np.float64] | None = None
    warnings: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        size = describe_shape(self.shape)
        if min(self.shape) < 1 or math.prod(self.shape) % len(self.parts):
            raise ValueError(f"{self.path} has a corrupt header (its size is {size}); convert it again.")
        voxels = math.prod(self.shape[:3])
        if voxels > MAX_VOXELS or self.n_volumes > MAX_VOLUMES or voxels * self.n_volumes > MAX_VALUES:
            raise ValueError(
                f"{self.path} claims to be {size}, past the limits of {MAX_VOXELS:,} voxels, "
                f"{MAX_VOLUMES:,} volumes and {MAX_VALUES:,} values; check its header or crop it."
            )
        if (offset := max(offset for _, offset in self.parts)) > MAX_OFFSET:
            raise ValueError(
                f"{self.path} claims that its values start at byte {offset:,}, past the limit of 64 MiB "
                "for a header; convert it again."
            )
        if sum(length > 1 for length in self.shape[3:]) > 1:
            raise ValueError(f"{self.path} is {size}; give an image with at most four axes.")
        if self.dtype.kind not in "biuf":
            raise ValueError(
                f"{self.path} holds complex or colour values; give a real-valued (magnitude) image."
            )
        if not np.isfinite(self.affine).all() or np.linalg.matrix_rank(self.affine[:3, :3]) < 3:
            raise ValueError(f"{self.path} has a singular or non-finite affine; repair its header.")

    @property
    def n_volumes(self) -> int:
        """The number of 3-D volumes."""
        return math.prod(self.shape[3:])

    def read(self) -> NDArray[np.float32]:
        """Read the scaled values: (X, Y, Z), or (X, Y, Z, N) if the header has further axes."""
        bits = (
            math.prod(self.shape)
            // len(self.parts)
            * (1 if self.dtype.kind == "b" else 8 * self.dtype.itemsize)
        )
        for path, offset in self.parts:
            with reading(path):
                if offset + bits // 8 > path.stat().st_size * (_MOST_INFLATION if _is_gzipped(path) else 1):
                    raise EOFError
        with reading(self.path):
            values = np.empty(math.prod(self.shape), dtype=np.float32)
        for (path, offset), part in zip(self.parts, np.split(values, len(self.parts)), strict=True):
            with reading(path), open_bytes(path) as stream:
                stream.seek(offset)
                self._fill(part, stream)
                stream.read(_CHUNK_VALUES)  # gzip compares its checksum only on reaching the end
        slowest_first = np.argsort(self.ranks)[::-1]
        array = values.reshape([self.shape[axis] for axis in slowest_first]).transpose(
            np.argsort(slowest_first)
        )
        array = np.flip(array, self.backwards)
        return array.reshape(*self.shape[:3], self.n_volumes) if array.ndim > 4 else array

    def _fill(self, values: NDArray[np.float32], stream: io.BufferedIOBase) -> None:
        """Convert in chunks, so that the whole image is in memory only once."""
        packed = self.dtype.kind == "b"
        for start in range(0, values.size, _CHUNK_VALUES):
            chunk = values[start : start + _CHUNK_VALUES]
            n_bytes = (chunk.size + 7) // 8 if packed else chunk.size * self.dtype.itemsize
            raw = stream.read(n_bytes)
            if len(raw) < n_bytes:
                raise EOFError
            stored = np.frombuffer(raw, np.uint8 if packed else self.dtype)
            if packed:
                stored = np.unpackbits(stored, count=chunk.size)
            elif self.dtype.kind == "f" and self.dtype.itemsize == 2:  # or scaling would overflow
                stored = stored.astype(np.float32)
            with np.errstate(over="ignore", invalid="ignore"):
                unscaled = (self.slope, self.intercept) == (1, 0)
                chunk[:] = stored if unscaled else stored * self.slope + self.intercept


def open_bytes(path: Path) -> io.BufferedIOBase:
    """Open a file for reading, through gzip if its name says so."""
    return igzip.open(path, "rb") if _is_gzipped(path) else path.open("rb")


def _is_gzipped(path: Path) -> bool:
    return path.suffix.lower() in (".gz", ".mgz")


def write_values(path: Path, header: bytes, array: NDArray[np.generic]) -> None:
    """Write a header and then the values, first axis fastest, through gzip if the name ends in ``.gz``."""
    volumes = array.T if array.ndim > 3 else [array.T]
    blocks = chain([header], (np.ascontiguousarray(volume).tobytes() for volume in volumes))
    with path.open("wb") as stream:
        if path.suffix.lower() != ".gz":
            stream.writelines(blocks)
            return
        deflater = isal_zlib.compressobj(level=1, wbits=31)  # as small as zlib's, in a fifth of the time
        stream.writelines(map(deflater.compress, blocks))
        stream.write(deflater.flush())


def describe_shape(shape: tuple[int, ...]) -> str:
    """Write a shape as messages show it."""
    return "×".join(map(str, shape))
