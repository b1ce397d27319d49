"""Time the whole predict command beside SS3T-CSD alone through MRtrix3's dwi2fod, in one run.

    NEUROSPHERE_DATA=... python -m validation.prediction [--voxels 140000] [--threads 2]

The masked voxels of dmri/cube are tiled. dwi2fod's time is that of its seven fits, without response
estimation or the subtractions between them. predict then runs again on ten times the voxels. Linux only.
"""

import os
import tempfile
from dataclasses import replace
from pathlib import Path

import numpy as np

from neurosphere.fod.csd.directions import spread_axes
from neurosphere.fod.csd.responses import N_COEFFS, TISSUES, read_responses
from neurosphere.io import Scan, read_scan, write_scan
from validation.common import parser_for, print_table, real_data, timed_command
from validation.solver import Mrtrix


def tiled_block(scan: Scan, voxels: int) -> Scan:
    """Copies along all three axes, about as many along each, since a report draws whole slices."""
    copies = -(-voxels // int(scan.mask.sum()))
    side = round(copies ** (1 / 3))
    counts = (side, side, -(-copies // side**2))
    return replace(scan, data=np.tile(scan.data, (*counts, 1)), mask=np.tile(scan.mask, counts))


def predict(scan: Scan, folder: Path, threads: int) -> tuple[float, float]:
    """The command's wall time in seconds and peak memory in GiB."""
    write_scan(scan, folder)
    return timed_command("fod", ["predict", folder, "-o", folder.with_suffix(".out")], threads)


def main() -> None:
    parser = parser_for(__doc__, model=False)
    parser.add_argument("--voxels", type=int, default=140_000)
    parser.add_argument("--threads", type=int, default=2)
    options, cube = parser.parse_args(), real_data() / "cube"
    tile = read_scan(cube / "single_shell")
    scan, large = tiled_block(tile, options.voxels), tiled_block(tile, 10 * options.voxels)
    responses = read_responses(
        [cube / f"reference/single_shell_{name}.txt" for name in TISSUES], scan.gradients
    )
    with tempfile.TemporaryDirectory() as scratch:
        predict(tile, Path(scratch, "warm-up"), options.threads)  # compiles the solver on a new machine
        folder, axes = Path(scratch, "subject"), spread_axes(300)
        runs = [(scan, *predict(scan, folder, options.threads))]
        np.savetxt(
            folder / "directions.txt",
            np.column_stack([np.arctan2(axes[:, 1], axes[:, 0]), np.arccos(axes[:, 2])]),
        )
        mrtrix = Mrtrix(folder, scan, options.threads)
        mrtrix.ss3t(responses)
        runs.append((large, *predict(large, Path(scratch, "large"), options.threads)))

    count, peer = int(scan.mask.sum()), mrtrix.watch.wall
    rows = [["SS3T-CSD through `dwi2fod`", f"{count:,}", f"{peer:.1f}", f"{1e6 * peer / count:.0f}", "", ""]]
    for each, wall, memory in runs:
        count = int(each.mask.sum())
        images = (each.data.nbytes + 2 * 4 * N_COEFFS * each.mask.size) / 2**30
        rows.append(
            [
                "`predict`",
                f"{count:,}",
                f"{wall:.1f}",
                f"{1e6 * wall / count:.0f}",
                f"{memory:.2f}",
                f"{images:.2f}",
            ]
        )
    print(
        f"{options.threads} thread(s) of {os.cpu_count()}: predict is {peer / runs[0][1]:.1f} times as fast\n"
    )
    print_table(["", "Voxels", "Wall, s", "µs a voxel", "Peak memory, GiB", "Scan and both FODs, GiB"], rows)


if __name__ == "__main__":
    main()
