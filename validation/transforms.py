"""Time SphericalTransform beside torch-harmonics and healpy, and show how it grows with the degree.

    python -m validation.transforms [--threads 1] [--device cpu] [--only torch-harmonics|healpy|growth]

The libraries alternate, and each keeps its median. One CPU thread is timed by process CPU time, anything
else by the wall clock. Before timing, each library's result is checked against ours.
"""

import argparse
import gc
import platform
import statistics
import time
import tracemalloc
from collections.abc import Callable
from functools import partial
from itertools import product
from pathlib import Path

import healpy
import numpy as np
import torch
import torch_harmonics
from threadpoolctl import threadpool_limits
from torch import Tensor

from neurosphere.sphere import Grid, SphericalTransform, from_healpy, to_healpy, to_torch_harmonics
from validation.common import print_table

REPEATS = 9
SECONDS_PER_SAMPLE = 0.01


class Stopwatch:
    def __init__(self, threads: int, device: torch.device) -> None:
        self.device = device
        self.uses_cpu_time = threads == 1 and device.type == "cpu"

    def now(self) -> float:
        if self.device.type == "cuda":
            torch.cuda.synchronize(self.device)
        return time.process_time() if self.uses_cpu_time else time.perf_counter()

    def seconds(self, job: Callable[[], object], calls: int = 1) -> float:
        start = self.now()
        for _ in range(calls):
            job()
        return (self.now() - start) / calls

    def compare(self, *jobs: Callable[[], object]) -> list[float]:
        """Give the median milliseconds of each job."""
        for job in jobs:
            job()  # the first call casts tables and plans FFTs
        calls = [1 + int(SECONDS_PER_SAMPLE / self.seconds(job)) for job in jobs]
        samples = [list(map(self.seconds, jobs, calls)) for _ in range(REPEATS)]
        return [1e3 * statistics.median(column) for column in zip(*samples, strict=True)]


def with_backward(function: Callable[[Tensor], Tensor], tensor: Tensor) -> Callable[[], object]:
    tensor = tensor.clone().requires_grad_()
    gradient = torch.randn_like(function(tensor))
    return lambda: torch.autograd.grad(function(tensor), tensor, gradient)


def check_agreement(ours: Tensor, theirs: Tensor) -> None:
    torch.testing.assert_close(ours, theirs, rtol=0, atol=1e-3 * theirs.abs().max().item())


def beside_torch_harmonics(watch: Stopwatch) -> None:
    ratios, rows = [], []
    for kind, nlat in product(("legendre-gauss", "equiangular"), (32, 64, 128, 256)):
        grid, size = (
            (Grid.gauss(nlat), nlat) if kind == "legendre-gauss" else (Grid.equiangular(nlat), nlat // 2)
        )
        ours = SphericalTransform(grid, size - 1)
        analysis, synthesis = (
            rival(*grid.shape, lmax=size, mmax=size, grid=kind).to(watch.device, torch.float32)
            for rival in (torch_harmonics.RealSHT, torch_harmonics.InverseRealSHT)
        )
        for batch in (1, 4, 32):
            coefficients = torch.randn(batch, ours.n_coefficients, device=watch.device)
            values = ours.synthesis(coefficients)
            images, triangles = values.unflatten(-1, grid.shape), to_torch_harmonics(coefficients)
            check_agreement(to_torch_harmonics(ours.analysis(values)), analysis(images))
            check_agreement(images, synthesis(triangles))
            pairs = [
                ((ours.analysis, values), (analysis, images)),
                ((ours.synthesis, coefficients), (synthesis, triangles)),
            ]
            cells = []
            for (our_call, their_call), prepare in product(pairs, (partial, with_backward)):
                our_ms, their_ms = watch.compare(prepare(*our_call), prepare(*their_call))
                ratios.append(their_ms / our_ms)
                cells.append(f"{our_ms:.3g} ({ratios[-1]:.2f})")
            rows.append([f"{kind} {nlat}×{2 * nlat}", str(ours.lmax), str(batch), *cells])
    print_table(["Grid", "lmax", "Maps", "Analysis", "with backward", "Synthesis", "with backward"], rows)
    mean = statistics.geometric_mean(ratios)
    summary = [str(len(ratios)), *(f"{each:.2f}" for each in (mean, min(ratios), max(ratios)))]
    print_table(["Cases", "Geometric mean", "Least", "Most"], [summary])


def beside_healpy(watch: Stopwatch) -> None:
    rows = []
    for nside in (16, 32, 64):
        ours = SphericalTransform(Grid.healpix(nside), 2 * nside)
        analysis = partial(healpy.map2alm, lmax=ours.lmax, iter=3, pol=False)
        synthesis = partial(healpy.alm2map, nside=nside, lmax=ours.lmax, pol=False)
        for batch, dtype in product((1, 32), (torch.float32, torch.float64)):
            truth = np.random.default_rng(0).standard_normal((batch, ours.n_coefficients))
            alms = to_healpy(truth)
            maps = np.atleast_2d(synthesis(alms))
            coefficients, values = (torch.tensor(a, dtype=dtype, device=watch.device) for a in (truth, maps))
            check_agreement(ours.synthesis(coefficients), values)
            fits = ours.analysis(values).cpu().numpy(), from_healpy(analysis(maps))
            timings = (
                watch.compare(partial(ours.analysis, values), partial(analysis, maps)),
                watch.compare(partial(ours.synthesis, coefficients), partial(synthesis, alms)),
            )
            cells = [f"{our_ms:.3g} ({their_ms / our_ms:.2f})" for our_ms, their_ms in timings]
            cells += [f"{np.linalg.norm(fit - truth) / np.linalg.norm(truth):.0e}" for fit in fits]
            rows.append([str(nside), str(batch), str(dtype)[6:], *cells])
    print_table(["nside", "Maps", "dtype", "Analysis", "Synthesis", "Our error", "healpy's error"], rows)


def growth(watch: Stopwatch) -> None:
    rows = []
    grids = [Grid.gauss(nlat) for nlat in (64, 128, 256, 512)] + [Grid.healpix(n) for n in (16, 32, 64)]
    for grid in grids:
        gc.collect()  # so that no earlier transform lends its tables
        tracemalloc.start()
        start = watch.now()
        transform = SphericalTransform(grid, grid.max_degree())
        values = torch.randn(16, len(grid), device=watch.device)
        transform.synthesis(transform.analysis(values))  # lays out its tables
        set_up, megabytes = watch.now() - start, tracemalloc.get_traced_memory()[0] / 1e6
        tracemalloc.stop()
        (ms,) = watch.compare(lambda t=transform, x=values: t.synthesis(t.analysis(x)))
        rows.append([str(grid), str(transform.lmax), f"{set_up:.2g}", f"{megabytes:.3g}", f"{ms / 16:.3g}"])
    print_table(["Grid", "lmax", "Set-up, s", "Tables, MB", "Round trip, ms a map"], rows)


def hardware(device: torch.device) -> str:
    cpuinfo = Path("/proc/cpuinfo").read_text().splitlines()
    processor = next((line.split(": ")[1] for line in cpuinfo if "model name" in line), platform.machine())
    return f"{torch.cuda.get_device_name(device)} and {processor}" if device.type == "cuda" else processor


def main() -> None:
    parts = {"torch-harmonics": beside_torch_harmonics, "healpy": beside_healpy, "growth": growth}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--threads", type=int, default=1, help="CPU threads for every library (default: 1)")
    parser.add_argument("--device", type=torch.device, default="cpu", help="for torch (default: cpu)")
    parser.add_argument("--only", choices=parts, help="run one part")
    options = parser.parse_args()
    torch.manual_seed(0)
    torch.set_num_threads(options.threads)
    watch = Stopwatch(options.threads, options.device)
    versions = ", ".join(f"{m.__name__} {m.__version__}" for m in (torch, torch_harmonics, healpy))
    clock = "process CPU time" if watch.uses_cpu_time else "wall clock"
    print(f"Measured on {hardware(options.device)} with {options.threads} thread(s), by {clock}:")
    print(f"the median of {REPEATS} samples, interleaved. {versions}.\n")
    with threadpool_limits(options.threads):
        for name in [options.only] if options.only else parts:
            parts[name](watch)


if __name__ == "__main__":
    main()
