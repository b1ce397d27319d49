"""Parcellations, in FreeSurfer's annot files, GIFTI label files and VTK meshes."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from nibabel import freesurfer
from nibabel.gifti import GiftiDataArray, GiftiImage, GiftiLabel, GiftiLabelTable
from numpy.typing import ArrayLike

from neurosphere.io.files import PathLike
from neurosphere.io.meshes.surfaces import is_gifti, is_vtk, parsing, read_vtk, structure

MOST_REGIONS = 1200
_BACKGROUND = ("unknown", "???")
_BACKGROUND_KEY = "BackgroundName"
_PACKING = np.array([1, 2**8, 2**16])

Colour = tuple[int, int, int]


@dataclass(frozen=True, eq=False)
class Labels:
    """A region for each vertex.

    Attributes
    ----------
    indices : ndarray of int, shape (n_vertices,)
        Rows of the table. Row 0 is always the background, which holds every vertex that has no label.
    names : tuple of str
    colours : tuple of (red, green, blue)
        From 0 to 255.
    """

    indices: np.ndarray
    names: tuple[str, ...]
    colours: tuple[Colour, ...]

    @classmethod
    def from_values(cls, values: ArrayLike) -> "Labels":
        """From a name or a whole number for each vertex. Numbers up to 0 are the background."""
        values = np.asarray(values)
        if values.dtype.kind in "fiub":
            if not (np.isfinite(values) & (values == values.round())).all():
                raise ValueError("expected labels as names or whole numbers, got other numbers")
            values = values.astype(int).clip(0)
        keys = np.unique(values)
        names = ["unknown" if key == 0 else str(key) for key in keys.tolist()]
        colours = np.random.default_rng(0).integers(30, 256, (len(keys), 3))
        return _labels(values, keys, names, colours)


def is_label_file(path: Path) -> bool:
    return path.name.lower().endswith((".annot", ".label.gii", ".label.gii.gz"))


def read_labels(path: PathLike) -> Labels:
    path = Path(path)
    if is_vtk(path):
        values = read_vtk(path).array("labels")
        with parsing(path, "a mesh with whole numbers as labels"):
            labels = Labels.from_values(values)
    else:
        with parsing(path, "a GIFTI label file" if is_gifti(path) else "a FreeSurfer annot file"):
            labels = _read_gifti(path) if is_gifti(path) else _read_annot(path)
    if len(labels.names) > MOST_REGIONS:
        raise ValueError(f"{path} has {len(labels.names):,} regions, over the limit of {MOST_REGIONS:,}.")
    return labels


def write_labels(path: Path, labels: Labels, hemi: str | None = None) -> None:
    """Write a GIFTI label file as HCP lays it out, or under any other name an annot file."""
    if not is_gifti(path):
        rows = np.column_stack([_distinct(labels.colours), np.zeros(len(labels.names), dtype=int)])
        # nibabel counts a name's letters, where the format wants its bytes.
        freesurfer.write_annot(path, labels.indices, rows, [name.encode() for name in labels.names])
        return
    table, meta = GiftiLabelTable(), structure(hemi)
    meta[_BACKGROUND_KEY] = labels.names[0]
    for key, (name, colour) in enumerate(zip(labels.names, labels.colours, strict=True)):
        red, green, blue = (part / 255 for part in colour)
        table.labels.append(GiftiLabel(key, red, green, blue, float(key > 0)))
        table.labels[-1].label = name if key else "???"
    array = GiftiDataArray(
        labels.indices.astype(np.int32), "label", meta={"Name": path.name.split(".label")[0]}
    )
    GiftiImage(darrays=[array], labeltable=table, meta=meta).to_filename(path)


def _read_annot(path: Path) -> Labels:
    count = int.from_bytes(path.read_bytes()[:4], "big")
    if not 0 < 8 * count < path.stat().st_size:
        raise ValueError
    try:
        packed, table, names = freesurfer.read_annot(path, orig_ids=True)
    except Exception as error:  # nibabel raises a bare one for a missing table
        raise ValueError from error
    # A table with gaps in its numbering has blank rows, and no names for them.
    rows = table if len(table) == len(names) else table[np.append(True, table[1:, 4] > 0)]
    if len(rows) != len(names):
        raise ValueError
    return _labels(packed, rows[:, 4], [name.decode(errors="replace") for name in names], rows[:, :3])


def _read_gifti(path: Path) -> Labels:
    image = GiftiImage.from_filename(path)
    (values,) = (array.data.ravel() for array in image.darrays)
    rows = sorted(image.labeltable.labels, key=lambda row: row.key)
    if not rows:
        return Labels.from_values(values)
    names = [getattr(row, "label", None) or str(row.key) for row in rows]
    names = [image.meta.get(_BACKGROUND_KEY, "unknown") if name == "???" else name for name in names]
    colours = [[round(255 * (part or 0)) for part in row.rgba[:3]] for row in rows]
    return _labels(values, np.array([row.key for row in rows]), names, np.array(colours))


def _labels(values: np.ndarray, keys: np.ndarray, names: list[str], colours: np.ndarray) -> Labels:
    """Look ``values`` up among ``keys``; those that are not there join the background."""
    background = next((row for row, name in enumerate(names) if name.lower() in _BACKGROUND), None)
    rows = [row for row in range(len(names)) if row != background]
    table = [
        (names[row], tuple(colours[row].tolist()))
        for row in ([] if background is None else [background]) + rows
    ]
    table = [("unknown", (25, 5, 25))] * (background is None) + table
    # Of two rows with one key, the first counts.
    index = {keys[row].item(): number for number, row in reversed(list(enumerate(rows, 1)))}
    if background is not None:
        index[keys[background].item()] = 0
    found, places = np.unique(values, return_inverse=True)
    indices = np.array([index.get(key, 0) for key in found.tolist()], dtype=np.int32)[places]
    return Labels(indices, tuple(name for name, _ in table), tuple(colour for _, colour in table))


def _distinct(colours: Sequence[Colour]) -> np.ndarray:
    """An annot file knows a region by its colour alone, and black as no region. Clashes move a shade."""
    taken: list[int] = []
    for row, code in enumerate((np.array(colours) @ _PACKING).tolist()):
        while code in taken or (row and not code):
            code = (code + 1) % 2**24
        taken.append(code)
    return np.array(taken)[:, None] // _PACKING % 256
