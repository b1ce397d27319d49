"""Masks of a surface's vertices, or of a volume's voxels."""

import re
from dataclasses import dataclass
from pathlib import Path

import nibabel as nib
import numpy as np

from neurosphere.io.files import reading
from neurosphere.io.meshes.cifti import is_cifti
from neurosphere.io.meshes.labels import is_label_file, read_labels
from neurosphere.io.meshes.limits import check_claims
from neurosphere.io.meshes.maps import IMAGE_ENDINGS, is_volume, read_vertex_map
from neurosphere.io.meshes.scanner import Volume, open_volume
from neurosphere.io.meshes.surfaces import parsing, validate_map
from neurosphere.io.volumes.images import MRTRIX_SUFFIXES, mask_threshold


@dataclass(frozen=True)
class VertexMask:
    """A file of vertices. A CIFTI file has ``both`` hemispheres."""

    path: Path
    both: bool

    def read(self, hemi: str, count: int, mesh: object) -> np.ndarray:
        """A vertex is inside if it has a label or a value above 0; in a probability map, half the maximum."""
        if self.path.suffix.lower() == ".label":
            return _read_label(self.path, count, mesh)
        if is_label_file(self.path):
            return validate_map(read_labels(self.path, hemi).indices, self.path, count, mesh) > 0
        values = validate_map(np.nan_to_num(read_vertex_map(self.path, "", hemi)), self.path, count, mesh)
        return values >= mask_threshold(values)


def open_mask(path: Path) -> Volume | VertexMask:
    name = path.name.lower()
    with parsing(path, "a mask", limited=False):
        both = is_cifti(path)
        image = name.endswith(IMAGE_ENDINGS) and not both and is_volume(nib.load(path).shape)  # type: ignore[attr-defined]
    return open_volume(path) if image or name.endswith(MRTRIX_SUFFIXES) else VertexMask(path, both)


def write_label(path: Path, inside: np.ndarray, points: np.ndarray) -> None:
    """Write the vertices that are ``inside``, and their ``points``, as a FreeSurfer label."""
    columns = [_as_ascii(np.flatnonzero(inside), 0), *(_as_ascii(each, 3) for each in points[inside].T)]
    count, end = len(columns[0]), np.frombuffer(b" 0.0\n", np.uint8)
    lines = np.hstack([*columns, np.tile(end, (count, 1))]).tobytes()
    path.write_bytes(b"#!ascii label, vox2ras=TkReg\n%d\n%b" % (count, lines))


def _as_ascii(numbers: np.ndarray, decimals: int) -> np.ndarray:
    """A column of text, (numbers, width). Python's formatting is slower, and holds up the other thread."""
    rest = np.rint(10.0**decimals * abs(numbers.astype(float))).astype(np.int64)
    unsigned, letters = numbers < 0, []
    for place in range(max(len(str(rest.max(initial=0))), decimals + 1) + 2):
        shown = (rest > 0) | (place <= decimals)
        letters.append(np.where(shown, ord("0") + rest % 10, np.where(unsigned, ord("-"), ord(" "))))
        rest, unsigned = rest // 10, unsigned & shown
    if decimals:
        letters.insert(decimals, np.full(len(numbers), ord(".")))
    return np.array(letters[::-1], dtype=np.uint8).T


def _read_label(path: Path, count: int, mesh: object) -> np.ndarray:
    """FreeSurfer's text format: a comment, the number of rows, and rows that start with a vertex."""
    with reading(path):
        check_claims(path)
        lines = path.read_text(encoding="utf-8-sig", errors="replace").splitlines()
    words = [line.split()[0] for line in lines if line.strip() and not line.lstrip().startswith("#")]
    if (
        not all(re.fullmatch(r"[0-9]{1,9}", word) for word in words)
        or not words
        or int(words[0]) != len(words) - 1
    ):
        raise ValueError(f"{path} is truncated, or is not a FreeSurfer label of a surface's vertices.")
    vertices = np.array(words[1:], dtype=int)
    if vertices.max(initial=0) >= count:
        raise ValueError(f"{path} names vertex {vertices.max():,}, but {mesh} has {count:,}.")
    return np.bincount(vertices, minlength=count) > 0
