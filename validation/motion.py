"""How well are motion and eddy currents corrected?

python -m validation.motion             heads moved by known transforms
python -m validation.motion --real      `philips-32`, which drifts
python -m validation.motion --peers [--nifreeze PYTHON]
                                        beside dipy, and the nifreeze of PYTHON, which needs ANTs on the PATH
python -m validation.motion --time      the seconds that correction adds, on this machine's cores
"""

import logging
import os
import resource
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from dipy.align import motion_correction
from dipy.core.gradients import gradient_table
from scipy import ndimage
from scipy.spatial.transform import Rotation
from threadpoolctl import threadpool_limits

from neurosphere.fod import acc
from neurosphere.fod.analysis.metrics import white_matter
from neurosphere.fod.networks.store import TrainedFodModel, load_model
from neurosphere.fod.options import FodOptions
from neurosphere.fod.pipeline import run
from neurosphere.fod.preprocess.masking import brain_mask
from neurosphere.fod.preprocess.motion.estimation import estimate_motion
from neurosphere.fod.preprocess.motion.poses import rigid_part
from neurosphere.fod.preprocess.motion.resampling import undo_motion
from neurosphere.fod.preprocess.process import residual_matrix, shell_processes
from neurosphere.fod.preprocess.tensor import tensor_maps
from neurosphere.fod.voxels import on_grid
from neurosphere.io import Scan, read_scan, write_scan
from neurosphere.parallel import Workers
from validation.common import parser_for, print_table, real_data
from validation.moved_heads import Movement, add_dropout, move, random_movement, simulated_head

SCORED_SLICES = 3
_NIFREEZE = """
import numpy as np
from nifreeze.data.dmri import from_nii
from nifreeze.estimator import Estimator
scan = from_nii("dwi.nii.gz", brainmask_file="mask.nii.gz", bvec_file="dwi.bvec", bval_file="dwi.bval")
Estimator("dti").run(scan, omp_nthreads=1, n_jobs=1, seed=0)
np.save("transforms.npy", scan.motion_affines)
"""

#: Gives the moved scan, and how it was moved.
Mover = Callable[[Scan], tuple[Scan, Movement]]


def walk(
    scan: Scan, *, eddy: float = 0, scatter: bool = False, dropout: bool = False
) -> tuple[Scan, Movement]:
    movement = random_movement(scan, len(scan.file_volumes), eddy=eddy, scatter=scatter)
    moved = move(scan, movement)
    if dropout:
        add_dropout(moved, 0)
    return moved, movement


def after_b0(scan: Scan) -> tuple[Scan, Movement]:
    """One movement, between the only b=0 and all the rest."""
    movement = random_movement(scan, 1)
    movement.rigid[1:] = movement.rigid[-1]
    return move(scan, movement), movement


def heads() -> Iterator[tuple[str, Scan, dict[str, Mover]]]:
    eddy = {"Walk, eddy": partial(walk, eddy=0.03)}
    scatter = {"Walk, scattered eddy": partial(walk, eddy=0.03, scatter=True)}
    dropout = {"Walk, dropout": partial(walk, dropout=True)}
    yield (
        "`siemens-axial`, 20 × b=2000",
        read_scan(real_data() / "siemens-axial"),
        {"Walk": walk, "After b=0": after_b0, **dropout, **eddy, **scatter},
    )
    yield "`siemens-oblique`, the same", read_scan(real_data() / "siemens-oblique"), eddy
    yield "`philips`, 12 × b=1000", read_scan(real_data() / "philips"), {"Walk": walk}
    for shells, b0_volumes, movers in (
        ({700: 12}, 1, {"Walk": walk}),
        ({3000: 12}, 1, {"Walk": walk}),
        ({1000: 30}, 1, scatter),
        ({3000: 90}, 6, eddy),
        ({700: 12, 2500: 30}, 3, dropout),
    ):
        protocol = " and ".join(f"{count} × b={bval}" for bval, count in shells.items())
        yield f"Simulated, {protocol}", simulated_head(shells, b0_volumes), movers


def pose_errors(found: np.ndarray, truth: np.ndarray, scan: Scan) -> list[str]:
    """The median over the weighted volumes, of the shift of the image's centre and of the angle."""
    centre = scan.affine @ np.append((np.array(scan.data.shape[:3]) - 1) / 2, 1)
    shifts = np.linalg.norm((found - truth) @ centre, axis=1)
    angles = Rotation.from_matrix(found[:, :3, :3] @ truth[:, :3, :3].mT).magnitude()
    return [f"{np.median(each[scan.gradients.bvals > 80]):.2f}" for each in (shifts, np.degrees(angles))]


def known_motion(model: TrainedFodModel) -> None:
    rows, options, plain = [], FodOptions(normalise=False), FodOptions(normalise=False, preprocess=False)
    for name, still, movers in heads():
        mask, first = brain_mask(still), still.data.shape[2] // 2
        mask[..., :first] = mask[..., first + SCORED_SLICES :] = False
        mask[len(mask) // 2 :] = False
        still, real = replace(still, mask=mask), name.startswith("`")
        reference = run(still, options if real else plain, model)
        wm, own = on_grid(white_matter(reference.tissues), reference.mask), reference.fit.source.motion
        expected = on_grid(reference.fod, reference.mask)[wm]
        for kind, mover in movers.items():
            scan, movement = mover(still)
            kept, result = run(scan, plain, model), run(scan, options, model)
            before, after = (on_grid(each.fod, each.mask)[wm] for each in (kept, result))
            # A real head's own motion is known only from the estimate.
            truth = movement.rigid @ own.rigid if real else movement.rigid
            rows.append(
                [
                    name,
                    kind,
                    *(f"{acc(each, expected).mean():.3f}" for each in (before, after)),
                    f"{(np.abs(after[:, 0] / expected[:, 0] - 1) < 0.2).mean():.1%}",
                    *pose_errors(result.fit.source.motion.rigid, truth, scan),
                ]
            )
            print(*rows[-1], file=sys.stderr, flush=True)
    print_table(
        ["Head", "Added", "ACC, uncorrected", "ACC", "Density within 20%", "Error, mm", "Error, °"], rows
    )


def real_drift() -> None:
    scan = read_scan(real_data() / "philips-32")
    corrected = undo_motion(scan, estimate_motion(scan))
    brain = brain_mask(corrected)
    depth = ndimage.distance_transform_edt(brain, np.linalg.norm(scan.affine[:3, :3], axis=0))[brain]
    halfway = [ndimage.shift(volume, 0.5, mode="nearest") for volume in np.moveaxis(scan.data, -1, 0)]
    blurred, rows = replace(scan, data=np.stack(halfway, axis=-1)), []
    process = shell_processes(scan.data[brain], scan.gradients, np.arange(brain.sum()))[1]
    matrix = residual_matrix(process.covariance, np.ones(len(process.volumes), dtype=bool))[0]
    for name, each in {"As measured": scan, "Only interpolated": blurred, "Corrected": corrected}.items():
        signals = each.data[brain]
        residuals, fa = signals[:, process.volumes] @ matrix.T, tensor_maps(signals, each.gradients).fa
        rim = fa[depth < 5]
        rows.append(
            [
                name,
                f"{residuals.std() / process.level:.1%}",
                f"{rim.mean():.3f}",
                f"{(rim > 0.3).mean():.1%}",
                f"{fa[depth > 20].mean():.3f}",
            ]
        )
    print_table(
        [
            "`philips-32`",
            "RMS residual",
            "FA in the outer 5 mm",
            "Of that, above 0.3",
            "FA deeper than 20 mm",
        ],
        rows,
    )


def with_ours(scan: Scan) -> np.ndarray:
    motion = estimate_motion(scan, Workers(1))
    undo_motion(scan, motion, Workers(1))
    return motion.rigid


def with_dipy(scan: Scan) -> np.ndarray:
    logging.getLogger("dipy").setLevel(logging.WARNING)  # it would print into the table
    gtab = gradient_table(scan.gradients.bvals, bvecs=scan.gradients.directions)
    return np.moveaxis(motion_correction(scan.data, gtab, affine=scan.affine)[1], -1, 0)


def with_nifreeze(python: Path, scan: Scan) -> np.ndarray:
    with TemporaryDirectory() as folder:
        write_scan(replace(scan, mask=ndimage.binary_dilation(brain_mask(scan), iterations=2)), folder)
        settings = {**os.environ, "PYTHONPATH": ""}
        subprocess.run(
            [python, "-c", _NIFREEZE], cwd=folder, env=settings, check=True, stdout=subprocess.DEVNULL
        )
        return np.concatenate([np.eye(4)[None], np.load(Path(folder, "transforms.npy"))])


def cpu_seconds() -> float:
    return time.process_time() + sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])


def peers(nifreeze: Path | None) -> None:
    scan, movement = walk(read_scan(real_data() / "siemens-axial"))
    methods = {
        "None": lambda _: movement.eddy,
        "neurosphere": with_ours,
        "dipy's `motion_correction`": with_dipy,
    }
    if nifreeze:
        methods["nifreeze, with its tensor model"] = partial(with_nifreeze, nifreeze.absolute())
    with_ours(scan)  # compiles
    rows, truth = [], movement.rigid
    for name, method in methods.items():
        with threadpool_limits(1):
            start, found = cpu_seconds(), rigid_part(method(scan))
        seconds = cpu_seconds() - start
        common = rigid_part((np.linalg.inv(found) @ truth)[1:].mean(axis=0))
        errors = (pose_errors(each, truth, scan) for each in (found, found @ common))
        rows.append([name, *(" mm, ".join(each) + "°" for each in errors), f"{seconds:.1f}"])
    print_table(["Correction", "Median error", "Without the shell's common error", "CPU seconds"], rows)


def added_time() -> None:
    scan = read_scan(real_data() / "philips-32")
    still = undo_motion(scan, estimate_motion(scan))
    for name, each in {"philips-32": scan, "The same once it is still": still}.items():
        start = time.perf_counter()
        undo_motion(each, estimate_motion(each))
        print(f"{name}: {time.perf_counter() - start:.1f} s")


def main() -> None:
    parser = parser_for(__doc__)
    for flag in "--real", "--peers", "--time":
        parser.add_argument(flag, action="store_true")
    parser.add_argument("--nifreeze", type=Path)
    options = parser.parse_args()
    if options.real:
        real_drift()
    elif options.peers:
        peers(options.nifreeze)
    elif options.time:
        added_time()
    else:
        known_motion(load_model(options.model))


if __name__ == "__main__":
    main()
