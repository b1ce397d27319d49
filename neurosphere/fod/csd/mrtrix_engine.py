"""The classical steps through MRtrix3. It gets the scan as we have read and repaired it."""

import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np

from neurosphere.fod.csd.deconvolve import SS3T_ITERATIONS, ss3t_weights
from neurosphere.fod.csd.dhollander import eroded_mask
from neurosphere.fod.csd.directions import spread_axes
from neurosphere.fod.csd.mrtrix import Mrtrix, locate
from neurosphere.fod.csd.responses import N_COEFFS, TISSUES, Responses, shell_numbers, tissue_matrix
from neurosphere.fod.csd.tissues import Tissues
from neurosphere.fod.voxels import MaskedScan, on_grid
from neurosphere.io.diffusion.gradients import Gradients
from neurosphere.io.tables import read_matrix
from neurosphere.io.volumes.images import read_on_grid, write_image
from neurosphere.io.volumes.mif import write_mif
from neurosphere.parallel import Workers


class MrtrixEngine:
    def __init__(self) -> None:
        for program in "dwi2fod", "dwi2response":
            locate(program)

    def responses(self, scan: MaskedScan, brain: np.ndarray, workers: Workers) -> tuple[Responses, list[str]]:
        with _workspace(eroded_mask(brain), scan.affine, workers) as space:
            files = [space.folder / f"{name}.txt" for name in TISSUES]
            image = space.scan(scan.within(space.mask).signals, scan.gradients)
            space.programs.dwi2response(image, files, mask=space.mask_file, erode=0)
            workers.progress("dwi2response", 1, 1)
            return Responses(*map(read_matrix, files)), []

    def deconvolve(
        self, scan: MaskedScan, responses: Responses, workers: Workers, directions: np.ndarray | None = None
    ) -> Tissues:
        signals, gradients = scan.signals, scan.gradients
        with _workspace(scan.mask, scan.affine, workers) as space:
            x, y, z = (spread_axes(300) if directions is None else directions).T
            np.savetxt(space.directions, np.column_stack([np.arctan2(y, x), np.arccos(z.clip(-1, 1))]))
            if len(gradients.shells) > 2:
                return Tissues(space.fit(signals, gradients, responses.by_tissue()))
            # The fork cannot be given other directions.
            if directions is None and shutil.which("ss3t_csd_beta1"):
                return Tissues(space.fit(signals, gradients, responses.by_tissue(), fork=True))
            return Tissues(_iterated_ss3t(space, signals, gradients, responses, workers))

    def bias(self, tissues: Tissues, scan: MaskedScan, brain: np.ndarray, workers: Workers) -> np.ndarray:
        with _workspace(brain, scan.affine, workers) as space:
            pairs = [(space.folder / f"{name}.mif", space.folder / f"new-{name}.mif") for name in TISSUES]
            for (path, _), amount in zip(pairs, tissues.amounts.T, strict=True):
                write_image(path, on_grid(amount, scan.mask), scan.affine)
            space.programs.mtnormalise(pairs, mask=space.mask_file, field=space.folder / "field.mif")
            field = read_on_grid(space.folder / "field.mif", brain.shape, scan.affine)
            return field[scan.mask].clip(field[brain].min(), field[brain].max())


class _Workspace:
    """A folder in which the rows of a mask go to and from MRtrix3."""

    def __init__(self, folder: Path, mask: np.ndarray, affine: np.ndarray, threads: int | None) -> None:
        self.folder, self.mask, self._affine = folder, mask, affine
        self.mask_file, self.directions = folder / "mask.mif", folder / "directions.txt"
        self.programs = Mrtrix(threads, force=True)
        write_image(self.mask_file, mask, affine)

    def scan(self, signals: np.ndarray, gradients: Gradients) -> Path:
        # With one b-value a shell, since MRtrix3 draws the lines between shells elsewhere.
        bvals = np.round([shell.bval for shell in gradients.shells])[shell_numbers(gradients)]
        table, path = np.column_stack([gradients.directions, bvals]), self.folder / "dwi.mif"
        write_mif(path, on_grid(signals.astype(np.float32), self.mask), self._affine, table)
        return path

    def read(self, path: Path) -> np.ndarray:
        return np.nan_to_num(read_on_grid(path, self.mask.shape, self._affine)[self.mask])

    def fit(
        self, signals: np.ndarray, gradients: Gradients, responses: dict[str, np.ndarray], fork: bool = False
    ) -> np.ndarray:
        pairs = [(self.folder / f"{name}.txt", self.folder / f"{name}.mif") for name in responses]
        for (path, _), response in zip(pairs, responses.values(), strict=True):
            np.savetxt(path, response)
        image = self.scan(signals, gradients)
        if fork:
            self.programs.ss3t_csd_beta1(image, pairs, mask=self.mask_file)
        else:
            self.programs.dwi2fod(image, pairs, mask=self.mask_file, directions=self.directions)
        return np.column_stack([self.read(path) for _, path in pairs])


@contextmanager
def _workspace(mask: np.ndarray, affine: np.ndarray, workers: Workers) -> Iterator[_Workspace]:
    with tempfile.TemporaryDirectory(prefix="neurosphere-") as folder:
        yield _Workspace(Path(folder), mask, affine, workers.threads)


def _iterated_ss3t(
    space: _Workspace, signals: np.ndarray, gradients: Gradients, responses: Responses, workers: Workers
) -> np.ndarray:
    weights, design = ss3t_weights(gradients), tissue_matrix(gradients, responses)
    rows = weights[[shell.volumes[0] for shell in gradients.shells], None]

    def fit_without(known: np.ndarray | float, *tissues: str) -> np.ndarray:
        weighted = {name: rows * responses.by_tissue()[name] for name in tissues}
        return space.fit((signals - known) * weights, gradients, weighted)

    isotropic = fit_without(0.0, "gm", "csf")
    for done in range(SS3T_ITERATIONS):
        wm = fit_without(isotropic[:, 1:] * design[:, -1], "wm", "gm")[:, :N_COEFFS]
        isotropic = fit_without(wm @ design[:, :N_COEFFS].T, "gm", "csf")
        workers.progress("SS3T-CSD through dwi2fod", done + 1, SS3T_ITERATIONS)
    return np.hstack([wm, isotropic])
