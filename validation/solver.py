"""Time the solver and the whole csd command beside MRtrix3's dwi2fod, in one run, and compare their results.

    NEUROSPHERE_DATA=... python -m validation.solver [--voxels 30000] [--threads 2] [--algorithm msmt|ss3t]

The masked voxels of dmri/cube are tiled. All three get the same responses and constraint directions. SS3T-CSD
through dwi2fod is its seven fits, without the time taken by the subtractions between them. The command is
also run on a whole brain's number of voxels, and the ratios are of the times a voxel. MSMT-CSD is also
timed beside dipy's, which needs `pip install cvxpy`.
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np
from dipy.core.gradients import gradient_table
from dipy.reconst.mcsd import MultiShellDeconvModel, MultiShellResponse
from threadpoolctl import threadpool_limits

from neurosphere.fod import CsdModel
from neurosphere.fod.analysis.metrics import acc
from neurosphere.fod.csd.deconvolve import SS3T_ITERATIONS, msmt_csd, ss3t_csd, ss3t_weights
from neurosphere.fod.csd.directions import spread_axes
from neurosphere.fod.csd.responses import N_COEFFS, TISSUES, Responses, read_responses, tissue_matrix
from neurosphere.io import Scan, read_image, read_on_grid, read_scan, write_image, write_scan
from neurosphere.parallel import Workers
from validation.common import print_table

ALGORITHMS = {"msmt": ("multi_shell", msmt_csd), "ss3t": ("single_shell", ss3t_csd)}
WHOLE_BRAIN = 140_000  # voxels


@dataclass
class Stopwatch:
    """Adds up wall time, and the CPU time of this process and its children."""

    wall: float = 0.0
    cpu: float = 0.0

    @contextmanager
    def running(self) -> Iterator[None]:
        wall, cpu = time.perf_counter(), sum(os.times()[:4])
        yield
        self.wall += time.perf_counter() - wall
        self.cpu += sum(os.times()[:4]) - cpu


@dataclass
class Mrtrix:
    """Deconvolutions by dwi2fod of the subject in ``folder``, giving (voxels, coefficients)."""

    folder: Path
    scan: Scan
    threads: int
    watch: Stopwatch = field(default_factory=Stopwatch)

    def fit(self, image: Path, responses: dict[str, np.ndarray]) -> np.ndarray:
        folder, tissues = self.folder, []
        for name, response in responses.items():
            np.savetxt(folder / f"{name}.txt", response)
            tissues += [folder / f"{name}.txt", folder / f"{name}.nii"]
        command: list[str | Path] = ["dwi2fod", "msmt_csd", image, *tissues]
        command += ["-mask", folder / "mask.nii.gz"]
        command += ["-fslgrad", folder / "dwi.bvec", folder / "dwi.bval"]
        command += ["-directions", folder / "directions.txt", "-nthreads", str(self.threads)]
        with self.watch.running():
            subprocess.run([*command, "-force", "-quiet"], check=True)
        return np.column_stack([read_masked(path, self.scan) for path in tissues[1::2]])

    def msmt(self, responses: Responses) -> np.ndarray:
        return self.fit(self.folder / "dwi.nii.gz", responses.by_tissue())

    def ss3t(self, responses: Responses) -> np.ndarray:
        """Apart from the package's own iteration, since it is the reference for that."""
        scan, weights = self.scan, ss3t_weights(self.scan.gradients)
        design = tissue_matrix(scan.gradients, responses)
        rows = weights[[shell.volumes[0] for shell in scan.gradients.shells], None]
        weighted = {name: rows * response for name, response in responses.by_tissue().items()}

        def fit_without(known: np.ndarray | float, *tissues: str) -> np.ndarray:
            remainder = scan.data.copy()
            remainder[scan.mask] -= known
            write_image(self.folder / "remainder.nii", remainder * weights, scan.affine)
            return self.fit(self.folder / "remainder.nii", {name: weighted[name] for name in tissues})

        isotropic = fit_without(0.0, "gm", "csf")
        for _ in range(SS3T_ITERATIONS):
            wm = fit_without(isotropic[:, 1:] * design[:, -1], "wm", "gm")[:, :N_COEFFS]
            isotropic = fit_without(wm @ design[:, :N_COEFFS].T, "gm", "csf")
        return np.hstack([wm, isotropic])


def read_masked(path: Path, scan: Scan) -> np.ndarray:
    return read_on_grid(path, scan.data.shape, scan.affine)[scan.mask]


def tiled(scan: Scan, voxels: int) -> Scan:
    """Repeat a scan and its mask along z until the mask holds at least ``voxels``."""
    if scan.mask is None:
        raise ValueError(f"{scan.name} has no mask to count voxels in.")
    copies = -(-voxels // int(scan.mask.sum()))
    return replace(scan, data=np.tile(scan.data, (1, 1, copies, 1)), mask=np.tile(scan.mask, (1, 1, copies)))


def run_command(
    scan: Scan, folder: Path, options: argparse.Namespace, responses: list[Path]
) -> tuple[Stopwatch, np.ndarray]:
    """Its time, and its tissues (X, Y, Z, coefficients). The directions lie beside ``folder``."""
    write_scan(scan, folder)
    command: list[str | Path] = [sys.executable, "-c", "from neurosphere.cli.fod import app; app()"]
    command += ["csd", folder, "-o", folder / "out", "--algorithm", options.algorithm]
    command += ["--responses", *responses, "--directions", folder.parent / "directions.txt"]
    with (watch := Stopwatch()).running():
        subprocess.run([*command, "--threads", str(options.threads), "--quiet"], check=True)
    images = [read_image(folder / f"out/{name}.nii.gz")[0] for name in ("wmfod", "gm", "csf")]
    return watch, np.concatenate([image.reshape(*scan.mask.shape, -1) for image in images], axis=-1)


def dipy_microseconds(scan: Scan, responses: Responses, signals: np.ndarray) -> dict[str, float]:
    """Wall time a voxel of dipy's model, which needs cvxpy, and of ours, each on one thread."""
    gtab = gradient_table(scan.gradients.bvals, bvecs=scan.gradients.directions)
    zonal = np.hstack([responses.csf, responses.gm, responses.wm[:, :5]])
    theirs = MultiShellResponse(zonal, 8, np.array([shell.bval for shell in scan.gradients.shells]))
    models = {
        "dipy's `MultiShellDeconvModel`": (MultiShellDeconvModel(gtab, theirs), signals[:200]),
        "`CsdModel`": (
            CsdModel(gtab, responses=list(responses.by_tissue().values()), threads=1),
            signals[:20_000],
        ),
    }
    times = {}
    for name, (model, rows) in models.items():
        with (watch := Stopwatch()).running(), threadpool_limits(1):
            model.fit(rows)
        times[name] = 1e6 * watch.wall / len(rows)
    return times


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--voxels", type=int, default=30_000, help="at least this many (default: 30000)")
    parser.add_argument("--threads", type=int, default=2, help="for each program (default: 2)")
    parser.add_argument("--algorithm", choices=ALGORITHMS, default="msmt", help="(default: msmt)")
    options = parser.parse_args()
    options.cube = Path(os.environ.get("NEUROSPHERE_DATA", "")) / "dmri" / "cube"
    if not options.cube.is_dir():
        parser.error("NEUROSPHERE_DATA must name the folder that holds dmri/cube")
    if min(options.voxels, options.threads) < 1:
        parser.error("--voxels and --threads must be at least 1")
    return options


def main() -> None:
    options = parse_options()
    shells, deconvolve = ALGORITHMS[options.algorithm]
    tile = read_scan(options.cube / shells)
    scan, large = tiled(tile, options.voxels), tiled(tile, max(options.voxels, WHOLE_BRAIN))
    files = [options.cube / "reference" / f"{shells}_{tissue}.txt" for tissue in TISSUES]
    responses, signals, axes = read_responses(files, scan.gradients), scan.data[scan.mask], spread_axes(300)
    deconvolve(signals[:1], scan.gradients, responses)  # compile, or load the cache
    with (solver := Stopwatch()).running():
        fit = deconvolve(
            signals, scan.gradients, responses, directions=axes, workers=Workers(options.threads)
        )
    runs = [("The solver", len(signals), solver, fit.coefficients)]

    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        write_scan(scan, folder)
        angles = np.column_stack([np.arctan2(axes[:, 1], axes[:, 0]), np.arccos(axes[:, 2])])
        np.savetxt(folder / "directions.txt", angles)
        run_command(tile, folder / "warm-up", options, files)  # compiles the rest on a new machine
        for each in scan, large:
            watch, image = run_command(each, folder / str(len(runs)), options, files)
            found = image[:, :, : scan.mask.shape[2]][scan.mask]
            runs.append(("The whole `csd` command", int(each.mask.sum()), watch, found))
        mrtrix = Mrtrix(folder, scan, options.threads)
        expected = mrtrix.msmt(responses) if options.algorithm == "msmt" else mrtrix.ss3t(responses)

    print(f"{options.algorithm.upper()}-CSD, {options.threads} thread(s)\n")
    fibres, rows = expected[:, 0] > 1e-3, []
    for name, count, watch, found in [("`dwi2fod`", len(signals), mrtrix.watch, expected), *runs]:
        ratio = mrtrix.watch.wall / len(signals) * count / watch.wall
        agreement = acc(found[fibres, :N_COEFFS], expected[fibres, :N_COEFFS]).mean()
        errors = f"{np.abs(found - expected).max():.0e}", f"{agreement:.6f}"
        rows.append([name, f"{count:,}", f"{watch.wall:.1f}", f"{ratio:.1f}", *errors])
    print_table(["", "Voxels", "Wall, s", "Times as fast", "Largest difference", "Mean ACC"], rows)
    if options.algorithm == "msmt":
        times = dipy_microseconds(scan, responses, signals)
        print_table(["On one thread", "µs a voxel"], [[name, f"{each:,.0f}"] for name, each in times.items()])


if __name__ == "__main__":
    main()
