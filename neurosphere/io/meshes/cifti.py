"""The cortex's part of a CIFTI-2 file."""

from dataclasses import dataclass
from pathlib import Path

import nibabel as nib
import numpy as np
from nibabel.cifti2 import BrainModelAxis, LabelAxis

from neurosphere.errors import suggest
from neurosphere.io.meshes.limits import MOST_VALUES
from neurosphere.io.volumes.storage import open_bytes

_EXTENSION_CODE = 32
_STRUCTURES = {"lh": "CIFTI_STRUCTURE_CORTEX_LEFT", "rh": "CIFTI_STRUCTURE_CORTEX_RIGHT"}


@dataclass(frozen=True, eq=False)
class Cifti:
    """``maps`` has (n_maps, n_vertices) for each hemisphere, with 0 where the file leaves a vertex out.

    ``tables`` give, for each map of a dlabel file, each key's name and RGBA.
    """

    maps: dict[str, np.ndarray]
    names: list[str]
    tables: list[dict[int, tuple[str, tuple[float, ...]]]]

    def of(self, hemi: str | None, path: Path) -> np.ndarray:
        if hemi is None and len(self.maps) == 1:
            (hemi,) = self.maps
        if hemi is None:
            raise suggest(ValueError(f"{path} holds both hemispheres; say which one is meant."), "hemi")
        if hemi not in self.maps:
            raise suggest(ValueError(f"{path} has no surface for {hemi}."), "hemi")
        return self.maps[hemi]


def is_cifti(path: Path) -> bool:
    """By its NIfTI-2 header's intent code."""
    if not path.name.lower().endswith((".nii", ".nii.gz")):
        return False
    with open_bytes(path) as stream:
        start = stream.read(508)
    return start[4:7] == b"n+2" and any(
        3000 <= int.from_bytes(start[504:], order) < 3100 for order in ("little", "big")
    )


def read_cifti(path: Path) -> Cifti:
    """Call it within `parsing`."""
    with open_bytes(path) as stream:
        # Unchecked, since HCP's own files have a pixdim of 0, which nibabel refuses.
        header = nib.Nifti2Header.from_fileobj(stream, check=False)
        values = header.data_from_fileobj(stream)
    (content,) = (each.get_content() for each in header.extensions if each.get_code() == _EXTENSION_CODE)
    rows, columns = content.get_axis(0), content.get_axis(1)
    if not isinstance(columns, BrainModelAxis):
        raise ValueError
    values, maps = values.reshape(len(rows), len(columns)), {}
    for hemi, name in _STRUCTURES.items():
        if name in columns.nvertices:
            if len(rows) * columns.nvertices[name] > MOST_VALUES:
                raise ValueError
            maps[hemi] = np.zeros((len(rows), columns.nvertices[name]), dtype=np.float32)
            maps[hemi][:, columns.vertex[columns.name == name]] = values[:, columns.name == name]
    if not maps:
        raise ValueError
    names = list(map(str, getattr(rows, "name", range(len(rows)))))
    return Cifti(maps, names, list(rows.label) if isinstance(rows, LabelAxis) else [])
