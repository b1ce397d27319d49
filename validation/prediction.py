"""Time the whole predict command beside SS3T-CSD alone through MRtrix3's dwi2fod, in one run.

    NEUROSPHERE_DATA=... python -m validation.prediction [--voxels 140000] [--peer-voxels 8000] [--threads 2]

The masked voxels of dmri/cube are tiled. dwi2fod's time is that of its seven fits, without response
estimation or the subtractions between them; it fits voxel by voxel, so it is given fewer copies and its time
is scaled. The two alternate, and each keeps its median. predict then runs on the whole brain philips-32.
Linux only.
"""

import json
import tempfile
from dataclasses import replace
from pathlib import Path
from statistics import median_low

import numpy as np

from neurosphere.fod.csd.directions import spread_axes
from neurosphere.fod.csd.responses import TISSUES, read_responses
from neurosphere.io import Scan, read_scan, write_scan
from validation.common import parser_for, print_table, real_data, timed_command
from validation.solver import Mrtrix, tiled

REPEATS = 3


def tiled_block(scan: Scan, voxels: int) -> Scan:
    """Copies along all three axes, about as many along each, since a report draws whole slices."""
    copies = -(-voxels // int(scan.mask.sum()))
    side = round(copies ** (1 / 3))
    counts = (side, side, -(-copies // side**2))
    return replace(scan, data=np.tile(scan.data, (*counts, 1)), mask=np.tile(scan.mask, counts))


def predict(scan: Scan, folder: Path, threads: int) -> tuple[int, float, float]:
    """The voxels fitted, the command's wall time in seconds, and its peak memory in GiB."""
    write_scan(scan, folder)
    wall, memory = timed_command("fod", ["predict", folder, "-o", folder / "out"], threads)
    return json.loads((folder / "out/wmfod.json").read_bytes())["mask_voxels"], wall, memory


def main() -> None:
    parser = parser_for(__doc__, model=False)
    parser.add_argument("--voxels", type=int, default=140_000)
    parser.add_argument("--peer-voxels", type=int, default=8000)
    parser.add_argument("--threads", type=int, default=2)
    options, cube = parser.parse_args(), real_data() / "cube"
    tile = read_scan(cube / "single_shell")
    scan, small = tiled_block(tile, options.voxels), tiled(tile, options.peer_voxels)
    responses = read_responses(
        [cube / f"reference/single_shell_{name}.txt" for name in TISSUES], tile.gradients
    )
    with tempfile.TemporaryDirectory() as scratch:
        folder, (x, y, z) = Path(scratch, "peer"), spread_axes(300).T
        predict(tile, Path(scratch, "warm-up"), options.threads)  # compiles the solver on a new machine
        write_scan(small, folder)
        np.savetxt(folder / "directions.txt", np.column_stack([np.arctan2(y, x), np.arccos(z)]))
        peers, runs = [], []
        for number in range(REPEATS):
            (mrtrix := Mrtrix(folder, small, options.threads)).ss3t(responses)
            peers.append(mrtrix.watch.wall)
            runs.append(predict(scan, Path(scratch, str(number)), options.threads))
        head = predict(read_scan(cube.parent / "philips-32"), Path(scratch, "head"), options.threads)
    (count, wall, memory), peer_count, peer = median_low(runs), int(small.mask.sum()), median_low(peers)
    ratio = peer / peer_count * count / wall
    rows = [
        ["SS3T-CSD through `dwi2fod`, tiled `cube`", *cells(peer_count, peer), "1", ""],
        ["`predict`, tiled `cube`", *cells(count, wall), f"{ratio:.1f}", f"{memory:.2f}"],
        ["`predict`, `philips-32`", *cells(*head[:2]), "", f"{head[2]:.2f}"],
    ]
    print_table(["", "Voxels", "Wall, s", "µs a voxel", "Times as fast", "Peak memory, GiB"], rows)


def cells(count: int, wall: float) -> list[str]:
    return [f"{count:,}", f"{wall:.1f}", f"{1e6 * wall / count:.0f}"]


if __name__ == "__main__":
    main()
