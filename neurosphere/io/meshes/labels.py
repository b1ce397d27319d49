"""Parcellations, in FreeSurfer's annot files, GIFTI and CIFTI label files, and maps of whole numbers."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
from nibabel import freesurfer
from nibabel.gifti import GiftiDataArray, GiftiImage, GiftiLabel, GiftiLabelTable
from numpy.typing import ArrayLike

from neurosphere.io.files import PathLike, listing
from neurosphere.io.meshes.cifti import is_cifti, read_cifti
from neurosphere.io.meshes.maps import gifti_maps, read_vertex_map
from neurosphere.io.meshes.surfaces import is_gifti, parsing, structure

MOST_REGIONS = 1200
_BACKGROUND = ("unknown", "???")
_WALL = re.compile(r"(?i)background|medial.?wall")  # as Schaefer's atlases call their first row
_UNLABELLED = (-1, 0)
# What a GIFTI file needs to give back the names that it was written from.
_BACKGROUND_KEY, _PREFIX_KEY = "BackgroundName", "AddedPrefix"
_GAP, _LARGEST_ANNOT_NUMBER = "unused_number_", 2**16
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
    warnings : tuple of str
        Of what its file had that was not kept.
    numbers : tuple of int
        Each row's number in its file, which is kept when it is written. Empty if those are the rows' own.
    """

    indices: np.ndarray
    names: tuple[str, ...]
    colours: tuple[Colour, ...]
    warnings: tuple[str, ...] = ()
    numbers: tuple[int, ...] = ()

    @property
    def row_numbers(self) -> tuple[int, ...]:
        """``numbers``, or else the rows' own. The background's is -1 if a region has 0."""
        return self.numbers or tuple(range(len(self.names)))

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
    """Whether a file has a table of regions, whatever its name."""
    with parsing(path, "a map or labels"):
        if is_gifti(path):
            image = GiftiImage.from_filename(path)
            return bool(image.get_arrays_from_intent("label")) or len(image.labeltable.labels) > 1
        return bool(read_cifti(path).tables) if is_cifti(path) else _is_annot(path)


def read_labels(path: PathLike, hemi: str | None = None) -> Labels:
    """Read a file with a table, or any map of whole numbers. ``hemi`` picks from a CIFTI file."""
    path = Path(path)
    with parsing(path, "a label file"):
        cifti = read_cifti(path) if is_cifti(path) else None
        labels = _read_gifti(path) if is_gifti(path) else _read_annot(path) if _is_annot(path) else None
    if cifti and cifti.tables:
        if len(cifti.tables) > 1:
            raise ValueError(
                f"{path} holds {len(cifti.tables)} parcellations ({listing(cifti.names)}), not one."
            )
        labels = _from_dlabel(cifti.of(hemi, path)[0], cifti.tables[0])
    if labels is None:
        values = read_vertex_map(path, "labels", hemi)
        if not (values == values.round()).all():
            raise ValueError(f"{path} is not a label file: it has no table, and its values are not whole.")
        labels = Labels.from_values(values)
    if len(labels.names) > MOST_REGIONS:
        raise ValueError(f"{path} has {len(labels.names):,} regions, over the limit of {MOST_REGIONS:,}.")
    return replace(labels, warnings=tuple(f"{path} {warning}" for warning in labels.warnings))


def write_labels(path: Path, labels: Labels, hemi: str | None = None) -> None:
    """Write a GIFTI label file as HCP lays it out, or under any other name an annot file."""
    if not is_gifti(path):
        _write_annot(path, labels)
        return
    table, meta = GiftiLabelTable(), structure(hemi)
    meta[_BACKGROUND_KEY] = labels.names[0]
    # Workbench would merge the two hemispheres' regions of one name.
    prefix = f"{hemi[0].upper()}_" if hemi else ""
    if all(labels.names[row].startswith(prefix) for row in np.unique(labels.indices) if row):
        prefix = ""
    meta.update({_PREFIX_KEY: prefix} if prefix else {})
    for row, (key, name, colour) in enumerate(
        zip(labels.row_numbers, labels.names, labels.colours, strict=True)
    ):
        red, green, blue = (part / 255 for part in colour)
        table.labels.append(GiftiLabel(key, red, green, blue, float(row > 0)))
        table.labels[-1].label = prefix + name if row else "???"
    keys = np.array(labels.row_numbers, dtype=np.int32)[labels.indices]
    array = GiftiDataArray(keys, "label", meta={"Name": path.name.split(".label")[0]})
    GiftiImage(darrays=[array], labeltable=table, meta=meta).to_filename(path)


def _write_annot(path: Path, labels: Labels) -> None:
    """A region's number is its row, so rows that no vertex has fill the gaps."""
    numbers = labels.row_numbers
    if min(numbers[1:], default=0) < 0 or max(numbers) > _LARGEST_ANNOT_NUMBER:
        raise ValueError(
            f"{path.name} cannot hold the labels' numbers, {min(numbers)} to {max(numbers)}; use GIFTI."
        )
    rows = {number: row for row, number in enumerate(numbers) if number >= 0}
    order = [*rows, *(number for number in range(max(numbers)) if number not in rows)]
    colours = _distinct_colours([labels.colours[rows.get(number, 0)] for number in order], numbers[0] >= 0)
    table = np.column_stack([colours[np.argsort(order)], np.zeros(len(order), dtype=int)])
    names = [labels.names[rows[number]] if number in rows else f"{_GAP}{number}" for number in sorted(order)]
    # nibabel counts a name's letters, where the format wants its bytes.
    freesurfer.write_annot(path, np.array(numbers)[labels.indices], table, [name.encode() for name in names])


def _is_annot(path: Path) -> bool:
    """It starts with its number of vertices, and then numbers each."""
    if path.suffix.lower() == ".annot":
        return True
    with path.open("rb") as file:
        start = file.read(24)
    return start[4:8] + start[12:16] + start[20:] == np.arange(3, dtype=">i4").tobytes()


def _read_annot(path: Path) -> Labels:
    count = int.from_bytes(path.read_bytes()[:4], "big")
    if not 0 < 8 * count < path.stat().st_size:
        raise ValueError
    try:
        packed, table, names = freesurfer.read_annot(path, orig_ids=True)
    except Exception as error:  # nibabel raises a bare one for a missing table
        raise ValueError from error
    # A table with gaps in its numbering has blank rows, and no names for them.
    numbers = np.flatnonzero((len(table) == len(names)) | np.append(True, table[1:, 4] > 0))
    if len(numbers) != len(names):
        raise ValueError
    named = {n: name.decode(errors="replace") for n, name in zip(numbers.tolist(), names, strict=True)}
    kept = [number for number, name in named.items() if name != f"{_GAP}{number}"]
    return _labels(packed, table[kept, 4], [named[number] for number in kept], table[kept, :3], kept)


def _read_gifti(path: Path) -> Labels | None:
    image = GiftiImage.from_filename(path)
    rows = sorted(image.labeltable.labels, key=lambda row: row.key)
    if len(rows) < 2:  # Workbench gives every map a table of one row
        return None
    (values,) = (array.data.ravel() for array in gifti_maps(image))
    names = [getattr(row, "label", None) or str(row.key) for row in rows]
    names = [image.meta.get(_BACKGROUND_KEY, "unknown") if name == "???" else name for name in names]
    names = [name.removeprefix(image.meta.get(_PREFIX_KEY, "")) for name in names]
    colours = [[round(255 * (part or 0)) for part in row.rgba[:3]] for row in rows]
    return _labels(values, np.array([row.key for row in rows]), names, np.array(colours))


def _from_dlabel(values: np.ndarray, table: dict[int, tuple[str, tuple[float, ...]]]) -> Labels:
    """One table serves both hemispheres and the subcortex, so only the rows in use are kept."""
    keys = sorted(table.keys() & {0, *np.unique(values).tolist()})
    colours = np.rint([[255 * part for part in table[key][1][:3]] for key in keys]).astype(int)
    names = ["unknown" if table[key][0] == "???" else table[key][0] for key in keys]
    return _labels(values, np.array(keys), names, colours)


def _labels(
    values: np.ndarray,
    keys: np.ndarray,
    names: list[str],
    colours: np.ndarray,
    numbers: list[int] | None = None,
) -> Labels:
    """Look ``values`` up among ``keys``; those that are not there join the background."""
    background = next((row for row, name in enumerate(names) if name.lower() in _BACKGROUND), None)
    if background is None and names and _WALL.match(names[0]):
        background = 0
    rows = [row for row in range(len(names)) if row != background]
    entries = [(name, tuple(colour.tolist())) for name, colour in zip(names, colours, strict=True)]
    table = [
        ("unknown", (25, 5, 25)) if background is None else entries[background],
        *(entries[row] for row in rows),
    ]
    # Of two rows with one key, the first counts.
    index = {keys[row].item(): number for number, row in reversed(list(enumerate(rows, 1)))}
    if background is not None:
        index[keys[background].item()] = 0
    found, places = np.unique(values, return_inverse=True)
    indices = np.array([index.get(key, 0) for key in found.tolist()], dtype=np.int32)[places]
    stray = [key for key in found.tolist() if key not in index and key not in _UNLABELLED]
    warning = (
        f"has {np.isin(values, stray).sum():,} vertices with a value that its table lacks "
        f"({listing(stray, 3)}); they count as unlabelled."
    )
    own = [int(number) for number in numbers or keys] if keys.dtype.kind in "fiu" else [0] * len(keys)
    own = [-(0 in own) if background is None else own[background], *(own[row] for row in rows)]
    kept = tuple(own) if len(set(own)) == len(own) and own != list(range(len(own))) else ()
    return Labels(indices, *zip(*table, strict=True), (warning,) if stray else (), kept)  # type: ignore[call-arg]


def _distinct_colours(colours: Sequence[Colour], has_background: bool) -> np.ndarray:
    """An annot file knows a region by its colour alone, and black as no region. Clashes move a shade."""
    taken: dict[int, None] = {}
    latest: dict[int, int] = {}
    for row, wanted in enumerate((np.array(colours) @ _PACKING).tolist()):
        code = latest.get(wanted, wanted)
        while code in taken or (not code and (row or not has_background)):
            code = (code + 1) % 2**24
        taken[code], latest[wanted] = None, code
    return np.array([*taken])[:, None] // _PACKING % 256
