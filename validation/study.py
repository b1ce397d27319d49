"""Run a study with broken subjects, kill it midway and run it again, beside its subjects one by one.

    python -m validation.study [--subjects 200] [--slurm]

Every twentieth subject is broken. All runs use one process of one thread. The subjects one by one are timed
through `predict` in a process that has already loaded everything, which is the least that they can cost.
"""

import os
import signal
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

from neurosphere.cli.fod import app
from neurosphere.io import read_image
from validation.bids_study import FOD, add_scan, describe, small_scan
from validation.common import parser_for, print_table


def predict(scan: Path, out: Path) -> None:
    app(["predict", str(scan), "-o", str(out), "--threads", "1", "--quiet"], standalone_mode=False)


def finished(out: Path) -> dict[str, int]:
    """When each finished scan's image was written."""
    return {
        path.name.removesuffix(f"{FOD}.json"): path.with_suffix(".nii.gz").stat().st_ctime_ns
        for path in out.glob(f"sub-*/dwi/*{FOD}.json")
    }


def killed_and_completed(root: Path, out: Path, singles: dict[str, Path], slurm: bool) -> list[str]:
    command = [Path(sys.executable).with_name("neurosphere-fod"), "bids", root, out, "participant", "--quiet"]
    command += ["--threads", "1", "--jobs", "1", *["--slurm"] * slurm]
    start = time.perf_counter()
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, text=True) as first:
        job = first.stdout.readline().split()[3] if slurm else None
        while len(finished(out)) < len(singles) // 2 and first.poll() is None:
            time.sleep(0.5)
        if job:
            subprocess.run(["scancel", "--signal=KILL", "--full", job], check=True)
        os.kill(first.pid, signal.SIGKILL)
    before = finished(out)
    second = subprocess.run(command, capture_output=True, text=True)
    seconds, after = time.perf_counter() - start, finished(out)
    difference = max(
        abs(read_image(next(out.glob(f"sub-*/dwi/{name}{FOD}.nii.gz")))[0] - read_image(path)[0]).max()
        for name, path in singles.items()
    )
    redone = sum(after[name] != stamp for name, stamp in before.items())
    counts = len(before), len(after), second.stderr.count("Error: "), redone
    return [f"{seconds:.0f}", *map(str, counts), f"{difference:.1g}"]


def main() -> None:
    parser = parser_for(__doc__, model=False)
    parser.add_argument("--subjects", type=int, default=200)
    parser.add_argument("--slurm", action="store_true", help="through Slurm too")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory(dir=".") as scratch:
        folder = Path(scratch).absolute()
        root, scans = describe(folder / "qsiprep"), {}
        for number in range(options.subjects):
            name = f"sub-{number:03}_space-ACPC"
            path = add_scan(root, name, small_scan(number))
            if number % 40 == 9:
                path.write_bytes(path.read_bytes()[:1000])
            elif number % 40 == 29:
                np.savetxt(next(path.parent.glob("*.b")), np.ones((3, 4)))
            else:
                scans[name] = path
        predict(next(iter(scans.values())), folder / "warm-up")
        start = time.perf_counter()
        for name, path in scans.items():
            predict(path, folder / name)
        rows = [["One by one", f"{time.perf_counter() - start:.0f}", "", str(len(scans)), "", "", ""]]
        singles = {name: folder / name / "wmfod.nii.gz" for name in scans}
        for place in ["local", *["slurm"] * options.slurm]:
            rows.append(
                [f"`bids`, {place}", *killed_and_completed(root, folder / place, singles, place == "slurm")]
            )
    columns = [
        "Wall, s",
        "Finished at the kill",
        "In the end",
        "Failures listed",
        "Done twice",
        "Largest difference",
    ]
    print_table(["", *columns], rows)


if __name__ == "__main__":
    main()
