"""Connectomes of a whole-brain phantom against its true connections, or the time that one takes.

    python -m validation.connectome [--streamlines 10000] [--snr 20] [--model FILE]
    python -m validation.connectome --time [--streamlines 10000] [--threads 2]

The short scan has 30 directions at b=1000, and the long one 90 each at b=1000, 2000 and 3000. Both lie
15° and 30 mm from the surfaces. A pair of regions counts as connected if it has over 0.015% of the whole.
"""

import subprocess
import tempfile
import time
import warnings
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from neurosphere.connectome import ConnectomeOptions, build_connectome
from neurosphere.fod.csd.directions import spread_axes
from neurosphere.fod.networks.store import load_model
from neurosphere.fod.options import FodOptions
from neurosphere.fod.pipeline import run
from neurosphere.fod.voxels import on_grid
from neurosphere.io import Gradients, read_image, write_image
from validation.brain_phantom import BrainPhantom
from validation.common import parser_for, print_table, real_data
from validation.heads import random_motion

MOTION = random_motion(np.random.default_rng(0), 15, 30)
_LEAST = 1.5e-4


def scheme(b0s: int, directions: int, *bvals: float) -> Gradients:
    vectors = np.vstack([np.zeros((b0s, 3)), *[spread_axes(directions)] * len(bvals)])
    return Gradients(vectors, np.repeat([0.0, *bvals], [b0s, *[directions] * len(bvals)]))


def fods(phantom: BrainPhantom, snr: float, model: Path | None) -> Iterator[tuple[str, np.ndarray]]:
    options = FodOptions(preprocess=False, normalise=True)
    short = run(phantom.scan(scheme(1, 30, 1000), snr, MOTION), options, load_model(model))
    yield "SS3T-CSD, short scan", on_grid(short.lar.wm, short.mask)
    yield "neurosphere, short scan", on_grid(short.fod, short.mask)
    long = run(phantom.scan(scheme(18, 90, 1000, 2000, 3000), snr, MOTION), options)
    yield "MSMT-CSD, long scan", on_grid(long.fod, long.mask)
    yield "The true FODs", phantom.true_fod(MOTION)


def scores(matrix: np.ndarray, truth: np.ndarray) -> list[float]:
    """The correlation, the false and the missed connections, and the percentage on false ones."""
    found, true = (each[np.triu_indices(len(truth), 1)] for each in (matrix, truth))
    is_found, is_true = found > _LEAST * found.sum(), true > _LEAST * true.sum()
    false, missed = (is_found & (true == 0)).sum(), (is_true & ~is_found).sum()
    return [np.corrcoef(found, true)[0, 1], false, missed, 100 * found[true == 0].sum() / found.sum()]


def accuracy(phantom: BrainPhantom, work: Path, count: int, snr: float, model: Path | None) -> None:
    rows, spreads = {"builtin": [], "mrtrix": []}, []
    for name, fod in fods(phantom, snr, model):
        write_image(work / "wmfod.nii", fod, MOTION @ phantom.affine)
        for engine, seeds in ("builtin", 3), ("mrtrix", 0 if "true" in name else 1):
            found = []
            for seed in range(seeds):
                options = ConnectomeOptions(
                    atlases=[work / "lh.own.annot"], streamlines=count, seed=seed, engine=engine
                )
                found.append(
                    scores(
                        build_connectome(work / "wmfod.nii", work, options, threads=1)["own"].matrix,
                        phantom.truth,
                    )
                )
            if found:
                r, false, missed, share = np.mean(found, axis=0)
                rows[engine].append(
                    [f"`{engine}`", name, f"{r:.2f}", f"{false:.0f}", f"{missed:.0f}", f"{share:.0f}%"]
                )
            spreads += [np.std(found, axis=0, ddof=1)] if seeds > 1 else []
    header = ["Engine", "FODs", "Correlation", "False", "Missed", "Streamlines on false"]
    print_table(header, [*rows["builtin"], *rows["mrtrix"]])
    true = phantom.truth[np.triu_indices(68, 1)]
    print(
        f"{len(phantom.fibres):,} fibres join {np.count_nonzero(true)} of {len(true):,} pairs. "
        f"SDs between the built-in engine's seeds: {np.mean(spreads, axis=0).round(3).tolist()}."
    )


def timing(phantom: BrainPhantom, work: Path, count: int, threads: int) -> None:
    """MRtrix3 has no such registration, so it is given our nodes and five-tissue image."""

    def seconds(command: str) -> str:
        start = time.perf_counter()
        subprocess.run(command.split(), cwd=work, check=True, capture_output=True)
        return f"{time.perf_counter() - start:.1f}"

    write_image(work / "wmfod.nii", phantom.true_fod(MOTION), MOTION @ phantom.affine)
    ours = f"connectome wmfod.nii --subject . --atlas lh.own.annot --streamlines {count} --threads {threads}"
    rows = [
        [
            "`neurosphere-fod connectome`, with registration and report",
            seconds(f"neurosphere-fod {ours} -o out"),
        ]
    ]
    tissues, affine = read_image(work / "out/5tt.nii.gz")
    write_image(work / "white.nii", tissues[..., 2] > 0.5, affine)
    act = "-act out/5tt.nii.gz"
    for command in (
        f"tckgen wmfod.nii a.tck {act} -backtrack -crop_at_gmwmi -seed_image white.nii "
        f"-minlength 10 -select {count}",
        f"tcksift2 a.tck wmfod.nii weights.txt {act}",
        "tck2connectome a.tck out/nodes.nii.gz a.csv -tck_weights_in weights.txt",
    ):
        rows.append([f"`{command.split()[0]}`", seconds(f"{command} -nthreads {threads}")])
    print_table([f"{count:,} streamlines, {threads} threads", "Seconds"], rows)


def main() -> None:
    parser = parser_for(__doc__)
    parser.add_argument("--streamlines", type=int, default=10_000)
    parser.add_argument("--snr", type=float, default=20)
    parser.add_argument("--time", action="store_true", help="time the command beside MRtrix3's")
    parser.add_argument("--threads", type=int, default=2)
    given = parser.parse_args()
    warnings.filterwarnings("ignore", ".*has no aseg")
    with tempfile.TemporaryDirectory() as work:
        phantom = BrainPhantom(real_data("cortex") / "hcp-32k/100610", Path(work))
        if given.time:
            timing(phantom, Path(work), given.streamlines, given.threads)
        else:
            accuracy(phantom, Path(work), given.streamlines, given.snr, given.model)


if __name__ == "__main__":
    main()
