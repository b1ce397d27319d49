"""FOD images in other programs' bases and frames."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
from scipy.linalg import polar

from neurosphere.io.gradient_files import bvec_to_scanner
from neurosphere.io.images import open_image
from neurosphere.sphere.conversion import DipyBasis, from_dipy, to_dipy
from neurosphere.sphere.rotation import rotate

#: Each as dipy's ``basis_type`` and ``legacy``.
BASES: dict[str, tuple[DipyBasis, bool]] = {
    "mrtrix": ("tournier07", False),
    "dipy": ("descoteaux07", True),
    "descoteaux07": ("descoteaux07", False),
    "tournier07-legacy": ("tournier07", True),
}
_COUNTS = [(lmax + 1) * (lmax + 2) // 2 for lmax in range(2, 33, 2)]


@dataclass(frozen=True)
class Convention:
    """``frame`` is scanner, voxel or bvec; None is scanner for MRtrix3's basis, and voxel for the others."""

    basis: str
    frame: str | None

    @property
    def axes(self) -> str:
        return self.frame or ("scanner" if self.basis == "mrtrix" else "voxel")

    def to_scanner(self, affine: np.ndarray) -> np.ndarray:
        if self.axes == "scanner":
            return np.eye(3)
        return polar(bvec_to_scanner(affine, flip=self.axes == "bvec"))[0]


def converted(path: Path, source: Convention, target: Convention) -> tuple[np.ndarray, np.ndarray, list[str]]:
    """Give the image in the ``target`` convention, its affine, and any warnings."""
    if (source.basis, source.axes) == (target.basis, target.axes):
        note = ["The basis and the frame stay as they are; --from and --to would change them."]
    else:
        note = []
    image = open_image(path)
    if image.n_volumes not in _COUNTS:
        raise ValueError(
            f"{path} has {image.n_volumes} volume(s), but a FOD of even degrees has 6, 15, 28, 45, "
            "66 and so on."
        )
    if source.frame is None and source.axes == "voxel" and np.linalg.det(image.affine) > 0:
        note.append(
            f"{path} was taken to be in voxel axes. If it was fitted to an FSL .bvec as that is written, "
            "use --from-frame bvec, or every fibre is mirrored."
        )
    turn = target.to_scanner(image.affine).T @ source.to_scanner(image.affine)
    (old, was_legacy), (new, legacy) = BASES[source.basis], BASES[target.basis]
    ours = rotate(from_dipy(np.eye(image.n_volumes), basis=old, legacy=was_legacy), turn, even=True)
    matrix = to_dipy(ours, basis=new, legacy=legacy).astype(np.float32)
    return image.read() @ matrix, image.affine, [*image.warnings, *note]
