"""Diffusion scans."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal

import numpy as np
from numpy.typing import ArrayLike, NDArray

from neurosphere.errors import Advice, suggest
from neurosphere.io.diffusion.cleaning import clean_table, fill_gaps
from neurosphere.io.diffusion.gradient_files import write_fsl_gradients
from neurosphere.io.diffusion.gradients import B0_LIMIT, SHELL_GAP, WEAKEST_SHELL, Gradients, Shell, check_b0
from neurosphere.io.diffusion.qsiprep import BvecRule
from neurosphere.io.diffusion.sidecars import read_phase_axis
from neurosphere.io.diffusion.sources import Table, read_table, with_contradictions
from neurosphere.io.diffusion.subjects import choose_scan, find_mask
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
    bvec_rule : {"fsl", "qsiprep"}, optional
        By which the .bvec was read; None if the gradients came from elsewhere.
    origins : array of int, shape (N,), optional
        Each volume's place in its file, if some were left out.
    gaps : mapping from int to array of bool, shape (X, Y, Z), optional
        By a volume's place in its file, where it held NaN or infinity and now holds its shell's mean.
    phase_axis : int, optional
        The storage axis of phase encoding, if a JSON sidecar gives it.
    """

    data: NDArray[np.float32]
    affine: NDArray[np.float64]
    gradients: Gradients
    mask: NDArray[np.bool_] | None = None
    name: str = "the scan"
    warnings: tuple[str, ...] = ()
    bvec_rule: BvecRule | None = None
    origins: NDArray[np.intp] | None = None
    gaps: Mapping[int, NDArray[np.bool_]] | None = None
    phase_axis: int | None = None

    @property
    def file_volumes(self) -> NDArray[np.intp]:
        """Each volume's number in the file, counting from 0, which is what messages call it."""
        count = len(self.gradients.bvals)
        return self.origins if self.origins is not None and len(self.origins) == count else np.arange(count)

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
        gradients, origins = self.gradients.select(index), self.file_volumes[index]
        return replace(self, data=self.data[..., index], gradients=gradients, origins=origins)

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
            raise suggest(error, "shell", *(["b0_threshold"] if shells[0].bval <= WEAKEST_SHELL else []))
        return max(shells, key=self.gradients.count_directions)

    def _shell_at(self, bval: float, shells: list[Shell]) -> Shell:
        nearest = min(shells, key=lambda shell: abs(shell.bval - bval))
        if not abs(nearest.bval - bval) <= max(SHELL_GAP, 0.05 * nearest.bval):
            error = ValueError(f"{self.name} has no shell at b={bval:g}, only {_describe(shells)}.")
            raise suggest(error, "shell")
        return nearest


def read_scan(
    path: PathLike,
    *,
    bval: PathLike | None = None,
    bvec: PathLike | None = None,
    grad: PathLike | None = None,
    mask: PathLike | Literal[False] | None = None,
    bvec_rule: BvecRule = "auto",
    b0_threshold: float | None = None,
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
    b0_threshold : float, optional
        The highest b-value that counts as b=0, in s/mm²; 80 by default.

    Returns
    -------
    Scan
        Finite, with a b=0 volume and at least 6 directions, and without trace or stray volumes.
    """
    path, warnings = choose_scan(Path(path))
    image = _open_scan(path)
    table = read_table(image, bval, bvec, grad, bvec_rule)
    mask, mask_warnings = find_mask(image.path) if mask is None else (mask or None, [])
    scan = _read_values(image, table, mask, b0_threshold)
    return replace(scan, warnings=(*warnings, *scan.warnings, *mask_warnings))


def read_listed_scan(files: Mapping[str, Path], bvec_rule: BvecRule, b0_threshold: float | None) -> Scan:
    """Read the ``scan``, gradients and ``mask`` that a study's index chose, and not the user."""
    image = _open_scan(files["scan"])
    tables = [files.get(kind) for kind in ("bval", "bvec", "grad")]
    table = read_table(image, tables[0], tables[1], tables[2], bvec_rule)
    if any(tables):
        table = with_contradictions(table, image, bvec_rule)
    return _read_values(image, table, files.get("mask"), b0_threshold)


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


def _open_scan(path: Path) -> StoredImage:
    image = open_image(path)
    if image.n_volumes == 1:
        raise ValueError(f"{image.path} has a single volume; give a 4-D diffusion scan.")
    return image


def _read_values(image: StoredImage, table: Table, mask: PathLike | None, b0_threshold: float | None) -> Scan:
    threshold = B0_LIMIT if b0_threshold is None else b0_threshold
    rows, b0_warnings = _with_b0_up_to(threshold, table)
    inside = None if mask is None else read_mask(mask, image.shape, image.affine)
    data = image.read()
    gradients, kept, table_warnings = clean_table(rows, data, name=table.name)
    if (weak := (gradients.bvals > threshold) & (gradients.bvals <= B0_LIMIT)).any():
        check_b0(gradients.bvals, threshold, table.name)
        b0_warnings.append(
            f"Left out, being above the b=0 threshold but too weakly weighted for a shell: {weak.sum()} "
            f"volume(s) with b of up to {gradients.bvals[weak].max():g}."
        )
        gradients, kept = gradients.select(~weak), kept[~weak]
    _check_directions(gradients, gradients.shells[1:], str(image.path))
    data = _keep_in_place(data, kept)
    gaps, gap_warnings = fill_gaps(data, gradients, kept, inside)
    axis, axis_warnings = read_phase_axis(image.path)
    warnings = (
        *image.warnings,
        *table.warnings,
        *b0_warnings,
        *table_warnings,
        *gap_warnings,
        *axis_warnings,
    )
    for shell in gradients.shells:
        positive = (data[..., volume] > 0 for volume in shell.volumes)
        if not any((voxels if inside is None else voxels & inside).any() for voxels in positive):
            where = "" if mask is None else f" inside {mask}"
            raise ValueError(
                f"{image.path} has no signal at b={shell.bval:.0f}{where}; check it in a viewer."
            )
    return Scan(
        data,
        image.affine,
        gradients,
        inside,
        str(image.path),
        warnings,
        table.bvec_rule,
        kept,
        gaps or None,
        axis,
    )


def _with_b0_up_to(threshold: float, table: Table) -> tuple[NDArray[np.float64], list[str]]:
    """Write 0 for what a raised threshold takes in, so that no later step needs to know the threshold."""
    rows, bvals = table.rows.copy(), table.rows[:, 3]
    if not 0 <= threshold < np.inf or B0_LIMIT < bvals.max() <= threshold:
        expected = f"from 0 to below the highest b of {table.name}, {bvals.max():g} s/mm²"
        raise suggest(ValueError(f"expected a b=0 threshold {expected}; got {threshold:g}."), "b0_threshold")
    if threshold > B0_LIMIT:
        check_b0(bvals, threshold, table.name)
    taken = (bvals > B0_LIMIT) & (bvals <= threshold)
    rows[taken] = 0.0
    if (highest := bvals[taken].max(initial=0)) > WEAKEST_SHELL:
        text = (
            f"Volumes with b of up to {highest:g} were taken as b=0, though that is real diffusion weighting."
        )
        return rows, [Advice(text, "b0_threshold")]
    return rows, []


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
