"""FOD images that other programs wrote, in their bases and frames."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal, get_args

import numpy as np
from nibabel.affines import from_matvec
from numpy.typing import ArrayLike
from scipy.linalg import polar
from scipy.ndimage import binary_closing, binary_fill_holes

from neurosphere.errors import Advice, suggest
from neurosphere.fod.csd.responses import EVEN_COUNTS, N_COEFFS
from neurosphere.fod.csd.tissues import Tissues
from neurosphere.fod.preprocess.gradient_check import TableError, check_table
from neurosphere.fod.preprocess.sampling import voxel_warnings
from neurosphere.fod.voxels import Voxels
from neurosphere.io.diffusion.gradient_files import bvec_to_scanner
from neurosphere.io.volumes.images import open_image, read_image, read_mask
from neurosphere.sphere.conversion import DipyBasis, from_dipy, to_dipy
from neurosphere.sphere.rotation import rotate

AxesName = Literal["bvec", "voxel", "scanner"]

#: Each as dipy's ``basis_type`` and ``legacy``.
BASES: dict[str, tuple[DipyBasis, bool]] = {
    "mrtrix": ("tournier07", False),
    "dipy": ("descoteaux07", True),
    "descoteaux07": ("descoteaux07", False),
    "tournier07-legacy": ("tournier07", True),
}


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


@dataclass(frozen=True, eq=False)
class Geometry:
    """An image's ``affine``, and the orthogonal map (3, 3) from its table's axes to the scanner's."""

    affine: np.ndarray
    to_scanner: np.ndarray

    @classmethod
    def from_affine(cls, affine: ArrayLike | None, frame: AxesName) -> "Geometry | None":
        if frame not in get_args(AxesName):
            raise ValueError(f"expected frame as 'bvec', 'voxel' or 'scanner', got {frame!r}")
        if affine is None:
            if frame == "scanner":
                raise ValueError(
                    "expected an affine with frame='scanner', to tell where the array's axes point"
                )
            return None
        affine = np.array(affine, dtype=float)
        if (
            affine.shape != (4, 4)
            or not np.isfinite(affine).all()
            or np.linalg.matrix_rank(affine[:3, :3]) < 3
        ):
            raise ValueError(
                f"expected affine as a finite, invertible matrix of shape (4, 4), got {affine.tolist()}"
            )
        return cls(affine, Convention("mrtrix", frame).to_scanner(affine))

    @property
    def to_table(self) -> np.ndarray:
        """The affine from voxel indices to the gradient table's axes."""
        return from_matvec(self.to_scanner.T) @ self.affine


def convert_fod(
    path: Path, source: Convention, target: Convention
) -> tuple[np.ndarray, np.ndarray, list[str]]:
    """Give the image in the ``target`` convention, its affine, and any warnings."""
    note: list[str] = []
    if (source.basis, source.axes) == (target.basis, target.axes):
        note.append(Advice("The basis and the frame stay as they are.", "from", "to"))
    image = open_image(path)
    if image.n_volumes not in EVEN_COUNTS:
        raise ValueError(
            f"{path} has {image.n_volumes} volume(s), but a FOD of even degrees has 6, 15, 28, 45, "
            "66 and so on."
        )
    fods, (old, was_legacy) = image.read(), BASES[source.basis]
    basis = from_dipy(np.eye(image.n_volumes), basis=old, legacy=was_legacy)
    if source.frame is None and source.axes == "voxel" and np.linalg.det(image.affine) > 0:
        low = np.nan_to_num(fods[..., :6] @ basis[:6, :6], posinf=0, neginf=0)
        source, warning = _find_frame(path, source, low, image.affine)
        note.append(Advice(warning, "from_frame"))
    rotation = target.to_scanner(image.affine).T @ source.to_scanner(image.affine)
    new, legacy = BASES[target.basis]
    matrix = to_dipy(rotate(basis, rotation, even=True), basis=new, legacy=legacy).astype(np.float32)
    return fods @ matrix, image.affine, [*image.warnings, *note]


def _find_frame(
    path: Path, source: Convention, fods: np.ndarray, affine: np.ndarray
) -> tuple[Convention, str]:
    """Voxel axes, unless ``fods`` (X, Y, Z, 6) clearly continue better as fitted to an FSL .bvec."""
    mask, as_bvec, axes = fods[..., 0] > 0, replace(source, frame="bvec"), source.to_scanner(affine)
    error = check_table(rotate(fods[mask], axes, even=True)[:, 1:], mask, affine, correct=True)
    if error and error.corrected and abs(np.trace(as_bvec.to_scanner(affine).T @ error.matrix @ axes)) > 2.9:
        return as_bvec, f"{path} was read in the frame bvec, since its fibres do not continue in voxel axes."
    return source, (
        f"{path} was taken to be in voxel axes. If it was fitted to an FSL .bvec as that is written, "
        "its frame is bvec, and every fibre is now mirrored."
    )


def finite_fod(image: np.ndarray, path: Path) -> np.ndarray:
    """Refuse an image of the wrong size, and take what is not finite as nothing."""
    if image.shape[3:] != (N_COEFFS,):
        volumes = image.shape[3] if image.ndim > 3 else 1
        raise ValueError(f"{path} has {volumes} volume(s), but a FOD of lmax 8 has {N_COEFFS}.")
    return np.nan_to_num(image, copy=False, posinf=0, neginf=0)


@dataclass(frozen=True, eq=False)
class FodImage:
    """An SS3T-CSD FOD, as ``tissues`` in the rows of ``mask``."""

    tissues: Tissues
    mask: np.ndarray
    affine: np.ndarray
    table_error: TableError | None = None

    @property
    def warnings(self) -> list[str]:
        errors = (
            [self.table_error.describe("The gradient table behind these FODs")] if self.table_error else []
        )
        return [*voxel_warnings(self.affine[:3, :3]), *errors]

    def voxels(self) -> Voxels:
        axes, error = self.affine[:3, :3], self.table_error
        return Voxels.in_mask(self.mask, error.seen_axes(axes) if error else axes, self.tissues)


def preprocess_fod(image: FodImage) -> FodImage:
    """Rotate FODs that were clearly fitted to a wrong gradient table."""
    fods = image.tissues.wm
    if (error := check_table(fods[:, 1:6], image.mask, image.affine, correct=True)) and error.corrected:
        fods = rotate(fods, error.matrix, even=True)
    return replace(image, tissues=Tissues.of(fods), table_error=error)


def read_lar_fod(path: Path, mask_path: Path | None) -> FodImage:
    image, affine = read_image(path)
    image = finite_fod(image, path)
    mask = (
        _around_fibres(image[..., 0] > 0) if mask_path is None else read_mask(mask_path, image.shape, affine)
    )
    lar = image[mask]
    if not (lar[:, 0] > 0).any():
        raise ValueError(
            f"{path} has no fibres{f' inside {mask_path}' if mask_path else ''}; check it in a viewer."
        )
    if (lar[:, 1:] < 0).sum() < 0.1 * (lar[:, 1:] > 0).sum():
        raise suggest(
            ValueError(f"{path} has hardly a negative value, so it is a scan and no FOD."), "from_fod"
        )
    return FodImage(Tissues.of(lar), mask, affine)


def _around_fibres(fibrous: np.ndarray) -> np.ndarray:
    """SS3T-CSD leaves scattered voxels of the brain at exactly zero."""
    return binary_fill_holes(binary_closing(np.pad(fibrous, 1, mode="edge"))[1:-1, 1:-1, 1:-1] | fibrous)
