"""Diffusion scans."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal

import numpy as np
from numpy.typing import ArrayLike, NDArray

from neurosphere.errors import mended_by
from neurosphere.io.diffusion.cleaning import clean_table, fill_gaps
from neurosphere.io.diffusion.gradient_files import read_fsl_table, read_mrtrix_table, write_fsl_gradients
from neurosphere.io.diffusion.gradients import SHELL_GAP, Gradients, Shell
from neurosphere.io.diffusion.qsiprep import BvecRule, follows_qsiprep
from neurosphere.io.diffusion.subjects import find_gradient_file, find_mask, find_mrtrix_table, find_scan
from neurosphere.io.files import PathLike, listing
from neurosphere.io.volumes.images import open_image, read_mask, write_image
from neurosphere.io.volumes.storage import StoredImage

MIN_DIRECTIONS = 6


@dataclass(frozen=True, eq=False)
class Scan:
    """A scan on its stored grid.

    Parameters
    ----------
    data : array, shape (X, Y, Z, N)
    affine : array, shape (4, 4)
        From voxel indices to scanner axes (RAS+), in mm.
    gradients : Gradients
        In scanner axes.
    mask : array, shape (X, Y, Z), optional
    name : str
        What messages call the scan.
    warnings : tuple of str
        What was repaired, or looked wrong, while reading.
    """

    data: NDArray[np.float32]
    affine: NDArray[np.float64]
    gradients: Gradients
    mask: NDArray[np.bool_] | None = None
    name: str = "the scan"
    warnings: tuple[str, ...] = ()

    def select(self, volumes: ArrayLike) -> "Scan":
        """Keep the given volumes. If that is all of them, in order, the data are not copied.

        Parameters
        ----------
        volumes : array of int, shape (n,), or of bool, shape (N,)

        Returns
        -------
        Scan
        """
        every = np.arange(self.data.shape[-1])
        index = every[np.asarray(volumes)]
        if np.array_equal(index, every):
            return self
        return replace(self, data=self.data[..., index], gradients=self.gradients.select(index))

    def single_shell(self, bval: float | None = None) -> "Scan":
        """Keep the b=0 volumes and one shell.

        Parameters
        ----------
        bval : float, optional
            The shell's b-value in s/mm². It is needed if several shells have six directions or more.

        Returns
        -------
        Scan
        """
        b0, *shells = self.gradients.shells
        if b0.bval > 0 or not shells:
            missing = "b=0" if b0.bval > 0 else "diffusion-weighted"
            raise ValueError(f"{self.name} has no {missing} volume; give a scan with b=0 and a shell.")
        shell = self._only_shell(shells) if bval is None else self._shell_at(bval, shells)
        _check_directions(self.gradients, [shell], self.name)
        scan = self.select(np.union1d(b0.volumes, shell.volumes))
        if bval is None and len(shells) > 1:
            note = (
                f"Left out for having too few directions: {_describe([s for s in shells if s is not shell])}."
            )
            scan = replace(scan, warnings=(*scan.warnings, note))
        return scan

    def _only_shell(self, shells: list[Shell]) -> Shell:
        usable = [shell for shell in shells if self.gradients.count_directions(shell) >= MIN_DIRECTIONS]
        if len(usable) > 1:
            error = ValueError(f"{self.name} has several shells, {_describe(shells)}; choose one.")
            raise mended_by(error, "shell")
        return max(shells, key=self.gradients.count_directions)

    def _shell_at(self, bval: float, shells: list[Shell]) -> Shell:
        nearest = min(shells, key=lambda shell: abs(shell.bval - bval))
        if not abs(nearest.bval - bval) <= max(SHELL_GAP, 0.05 * nearest.bval):
            error = ValueError(f"{self.name} has no shell at b={bval:g}, only {_describe(shells)}.")
            raise mended_by(error, "shell")
        return nearest


def read_scan(
    path: PathLike,
    *,
    bval: PathLike | None = None,
    bvec: PathLike | None = None,
    grad: PathLike | None = None,
    mask: PathLike | Literal[False] | None = None,
    bvec_rule: BvecRule = "auto",
) -> Scan:
    """Read a diffusion scan with its gradients and, if it has one, its mask.

    Parameters
    ----------
    path : path
        A subject folder, or a scan's file.
    bval, bvec, grad, mask : path, optional
        FSL's pair of gradient files, or MRtrix3's one, and the mask. What is not given is looked for
        in the scan's header and beside it. With ``mask=False`` no mask is looked for.
    bvec_rule : {"auto", "fsl", "qsiprep"}
        Whose frame a .bvec is in. By default it is FSL's, unless the scan comes from QSIPrep.

    Returns
    -------
    Scan
        Finite, with a b=0 volume and at least 6 directions, and without trace or stray volumes.
    """
    image = open_image(find_scan(Path(path)))
    if image.n_volumes == 1:
        raise ValueError(f"{image.path} has a single volume; give a 4-D diffusion scan.")
    table, source, frame_warnings = _read_table(image, bval, bvec, grad, bvec_rule)
    if len(table) != image.n_volumes:
        raise ValueError(
            f"{image.path} has {image.n_volumes} volumes but {source} has {len(table)} entries; "
            "check that both come from the same scan."
        )
    mask, mask_warnings = find_mask(image.path) if mask is None else (mask or None, [])
    inside = None if mask is None else read_mask(mask, image.shape, image.affine)

    data = image.read()
    gradients, kept, table_warnings = clean_table(table, data, name=source)
    _check_directions(gradients, gradients.shells[1:], str(image.path))
    data = _keep_in_place(data, kept)
    warnings = (
        *image.warnings,
        *frame_warnings,
        *table_warnings,
        *fill_gaps(data, gradients),
        *mask_warnings,
    )
    for shell in gradients.shells:
        positive = (data[..., volume] > 0 for volume in shell.volumes)
        if not any((voxels if inside is None else voxels & inside).any() for voxels in positive):
            where = "" if mask is None else f" inside {mask}"
            raise ValueError(
                f"{image.path} has no signal at b={shell.bval:.0f}{where}; check it in a viewer."
            )
    return Scan(data, image.affine, gradients, inside, str(image.path), warnings)


def write_scan(scan: Scan, folder: PathLike) -> None:
    """Write a subject folder.

    Parameters
    ----------
    scan : Scan
    folder : path
        Gets dwi.nii.gz, dwi.bval, dwi.bvec and, if the scan has a mask, mask.nii.gz.
    """
    folder = Path(folder)
    folder.mkdir(parents=True, exist_ok=True)
    write_image(folder / "dwi.nii.gz", scan.data, scan.affine)
    write_fsl_gradients(scan.gradients, scan.affine, folder / "dwi.bval", folder / "dwi.bvec")
    if scan.mask is not None:
        write_image(folder / "mask.nii.gz", scan.mask, scan.affine)


def _read_table(
    image: StoredImage, bval: PathLike | None, bvec: PathLike | None, grad: PathLike | None, rule: BvecRule
) -> tuple[NDArray[np.float64], str, list[str]]:
    """Give rows (N, 4) of x, y, z in scanner axes and b, what messages call their source, and warnings."""
    if grad and (bval or bvec):
        error = ValueError(f"{image.path} was given two gradient tables; give MRtrix3's or FSL's.")
        raise mended_by(error, "bval", "bvec", "grad")
    if not (grad or bval or bvec):
        if image.gradient_table is not None:
            return image.gradient_table, f"the dw_scheme of {image.path}", []
        grad = find_mrtrix_table(image.path)
    if grad:
        return read_mrtrix_table(grad), str(grad), []
    bval = bval or find_gradient_file(image.path, "bval")
    bvec = bvec or find_gradient_file(image.path, "bvec")
    if not (bval and bvec):
        missing = (
            ".bvec file" if bval else ".bval file" if bvec else "gradient files (.bval and .bvec, or .b)"
        )
        raise mended_by(
            FileNotFoundError(f"{image.path} has no {missing} beside it."), "bval", "bvec", "grad"
        )
    unflipped, warnings = follows_qsiprep(image, rule)
    table = read_fsl_table(bval, bvec, image.affine, flip=not unflipped)
    return table, f"{bval} (with {Path(bvec).name})", warnings


def _check_directions(gradients: Gradients, shells: Sequence[Shell], name: str) -> None:
    """Refuse shells that together cannot tell the direction of a fibre."""
    volumes = np.concatenate([shell.volumes for shell in shells])
    where = "at b=" + listing(f"{shell.bval:.0f}" for shell in shells)
    if (count := gradients.count_directions(Shell(shells[0].bval, volumes))) < MIN_DIRECTIONS:
        raise ValueError(
            f"{name} has too few directions {where} ({count} distinct); "
            f"give a scan with at least {MIN_DIRECTIONS}."
        )
    if np.linalg.svd(gradients.directions[volumes], compute_uv=False)[-1] < 0.02 * np.sqrt(len(volumes)):
        raise ValueError(f"{name} has all its directions {where} in one plane; check its gradient file.")


def _keep_in_place(data: NDArray[np.float32], kept: NDArray[np.intp]) -> NDArray[np.float32]:
    """Move the kept volumes to the front, so that dropping one does not copy the scan."""
    for place, volume in enumerate(kept):
        if place != volume:
            data[..., place] = data[..., volume]
    return data[..., : len(kept)]


def _describe(shells: list[Shell]) -> str:
    return listing((f"b={shell.bval:.0f} ({len(shell.volumes)} volumes)" for shell in shells), limit=12)
