"""Time SphericalTransform beside ducc0 and torch-harmonics, and a GSNO block beside SFNO's.

    python -m validation.transforms [--threads 1] [--device cpu] [--double] [--only PART]

The libraries alternate, and each keeps its median. One CPU thread is timed by process CPU time, anything
else by the wall clock. Before timing, each library's result is checked against ours.
"""

import argparse
import ctypes
import gc
import platform
import statistics
import sys
import time
from collections.abc import Callable
from contextlib import redirect_stdout
from functools import partial
from itertools import product
from pathlib import Path

import ducc0
import numpy as np
import torch
import torch_harmonics
from threadpoolctl import threadpool_limits
from torch import Tensor, nn
from torch_harmonics.examples.models.sfno import SphericalFourierNeuralOperatorBlock

from neurosphere.nn import GSNO
from neurosphere.sphere import Grid, SphericalTransform, to_healpy, to_torch_harmonics
from validation.common import print_table

REPEATS, SLOW_REPEATS = 9, 3  # the latter where a call takes a good part of a second
SECONDS_PER_SAMPLE = 0.01

Ratios = dict[str, list[float]]


class Stopwatch:
    def __init__(self, threads: int, device: torch.device, double: bool) -> None:
        self.threads, self.device, self.dtype = threads, device, torch.float64 if double else torch.float32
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
        first = [self.seconds(job) for job in jobs]  # it lays out tables and plans FFTs
        if min(first) > 0.1 or max(first) > 1:
            calls, repeats = [1] * len(jobs), SLOW_REPEATS
        else:
            calls, repeats = [1 + int(SECONDS_PER_SAMPLE / self.seconds(job)) for job in jobs], REPEATS
        samples = [list(map(self.seconds, jobs, calls)) for _ in range(repeats)]
        return [1e3 * statistics.median(column) for column in zip(*samples, strict=True)]


def with_backward(function: Callable[[Tensor], Tensor], tensor: Tensor) -> Callable[[], object]:
    tensor = tensor.clone().requires_grad_()
    gradient = torch.randn_like(function(tensor))
    return lambda: torch.autograd.grad(function(tensor), tensor, gradient)


def check_agreement(ours: Tensor, theirs: Tensor) -> None:
    torch.testing.assert_close(ours, theirs, rtol=0, atol=1e-3 * theirs.abs().max().item())


def beside_torch_harmonics(watch: Stopwatch) -> Ratios:
    ratios, rows = [], []
    for kind, nlat in product(("legendre-gauss", "equiangular"), (32, 128, 256)):
        grid, size = (
            (Grid.gauss(nlat), nlat) if kind == "legendre-gauss" else (Grid.equiangular(nlat), nlat // 2)
        )
        ours = SphericalTransform(grid, size - 1)
        analysis, synthesis = (
            rival(*grid.shape, lmax=size, mmax=size, grid=kind).to(watch.device, torch.float32)
            for rival in (torch_harmonics.RealSHT, torch_harmonics.InverseRealSHT)
        )
        for batch in (1, 32):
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
    with redirect_stdout(sys.stderr):  # the record keeps only their summary
        print_table(["Grid", "lmax", "Maps", "Analysis", "with backward", "Synthesis", "with backward"], rows)
    return {"torch-harmonics": ratios}


def ducc_transforms(grid: Grid, lmax: int, watch: Stopwatch) -> tuple[Callable[..., np.ndarray], ...]:
    """Analysis and synthesis of a whole batch. On HEALPix, analysis iterates to about our accuracy."""
    options = {"lmax": lmax, "spin": 0, "nthreads": watch.threads}
    if len(grid.shape) == 1:
        options |= ducc0.healpix.Healpix_Base(lmax // 2, "RING").sht_info()
        limits = {"maxiter": 20, "epsilon": 1e-12 if watch.dtype == torch.float64 else 1e-6}
        return (
            lambda maps: ducc0.sht.pseudo_analysis(map=maps, **limits, **options)[0],
            lambda alm: ducc0.sht.synthesis(alm=alm, **options),
        )
    nlat, nlon = grid.shape
    options |= {"theta": np.arccos(grid.points[::nlon, 2]), "phi0": np.zeros(nlat)}
    options |= {"nphi": np.full(nlat, nlon, np.uint64), "ringstart": nlon * np.arange(nlat, dtype=np.uint64)}
    weights = grid.weights[::nlon].copy()
    return (
        lambda maps: ducc0.sht.adjoint_synthesis(map=maps, ringfactor=weights, **options),
        lambda alm: ducc0.sht.synthesis(alm=alm, **options),
    )


def first_call(job: Callable[[], object], watch: Stopwatch) -> tuple[float, float]:
    """By how many MB the process's resident memory grows at most, on Linux, and the seconds taken."""

    def status(name: str) -> int:
        return int(Path("/proc/self/status").read_text().split(f"{name}:")[1].split()[0])

    gc.collect()
    ctypes.CDLL(None).malloc_trim(0)
    Path("/proc/self/clear_refs").write_text("5")
    before, seconds = status("VmRSS"), watch.seconds(job)
    return (status("VmHWM") - before) / 1024, seconds


def ducc_row(grid: Grid, lmax: int, watch: Stopwatch, ratios: Ratios) -> list[str]:
    ours, (analysis, synthesis) = SphericalTransform(grid, lmax), ducc_transforms(grid, lmax, watch)
    coefficients = torch.randn(32, ours.n_coefficients, dtype=watch.dtype)
    alm = np.ascontiguousarray(to_healpy(coefficients).numpy()[:, None])
    our_peak, set_up = first_call(lambda: ours.analysis(ours.synthesis(coefficients[0])), watch)
    their_peak, _ = first_call(lambda: analysis(synthesis(alm[0])), watch)
    maps = synthesis(alm)
    values, cells = torch.from_numpy(maps[:, 0]), []
    check_agreement(ours.synthesis(coefficients), values)
    fits = to_healpy(ours.analysis(values[0])).numpy(), analysis(maps[0])[0]
    errors = (np.linalg.norm(fit - alm[0, 0]) / np.linalg.norm(alm[0, 0]) for fit in fits)
    for name, rows in ("ducc0, one map", 0), ("ducc0, 32 maps", slice(None)):
        for pair in (
            (partial(ours.analysis, values[rows]), partial(analysis, maps[rows])),
            (partial(ours.synthesis, coefficients[rows]), partial(synthesis, alm[rows])),
        ):
            our_ms, their_ms = watch.compare(*pair)
            ratios.setdefault(name, []).append(their_ms / our_ms)
            cells.append(f"{our_ms:.3g} ({their_ms / our_ms:.1f})")
    costs = "{:.0e} ({:.0e})".format(*errors), f"{our_peak:.0f} ({their_peak:.0f})", f"{set_up:.2f}"
    return ["HEALPix" if len(grid.shape) == 1 else "Gauss", str(lmax), *cells, *costs]


def beside_ducc(watch: Stopwatch) -> Ratios:
    ratios: Ratios = {}
    for grid in Grid.gauss(120), Grid.gauss(300), Grid.healpix(9):  # so that no row counts loading the loops
        transform = SphericalTransform(grid, grid.max_degree())
        transform(transform.synthesis(torch.ones(transform.n_coefficients, dtype=watch.dtype)))
    degrees = [2**power for power in range(3, 10)]
    rows = [ducc_row(Grid.gauss(lmax + 1), lmax, watch, ratios) for lmax in degrees]
    rows += [ducc_row(Grid.healpix(lmax // 2), lmax, watch, ratios) for lmax in degrees]
    times = ["One map: analysis", "Synthesis", "32 maps: analysis", "Synthesis"]
    print_table(["Grid", "lmax", *times, "Error", "Peak MB", "Set-up, s"], rows)
    return ratios


def training_step(block: nn.Module, images: Tensor) -> Callable[[], object]:
    gradient, leaves = torch.randn_like(images), [images, *block.to(images.device).parameters()]
    return lambda: torch.autograd.grad(block(images), leaves, gradient)


def beside_sfno(watch: Stopwatch) -> Ratios:
    ratios: Ratios = {"SFNO, all branches": [], "SFNO, equivariant branch": []}
    rows = []
    for nlat, width, batch in (32, 16, 4), (64, 32, 1), (64, 32, 4), (128, 32, 4):
        grid, modes = Grid.gauss(nlat), {"lmax": nlat, "mmax": nlat, "grid": "legendre-gauss"}
        transforms = (
            each(*grid.shape, **modes).float()
            for each in (torch_harmonics.RealSHT, torch_harmonics.InverseRealSHT)
        )
        blocks = [
            GSNO(width, width, nlat - 1, grid),
            GSNO(width, width, nlat - 1, grid, branches=["equivariant"]),
        ]
        blocks.append(SphericalFourierNeuralOperatorBlock(*transforms, width, width))
        images = torch.randn(batch, width, *grid.shape, device=watch.device, requires_grad=True)
        *our_ms, their_ms = watch.compare(*(training_step(block, images) for block in blocks))
        for found, ms in zip(ratios.values(), our_ms, strict=True):
            found.append(their_ms / ms)
        rows.append(
            [str(nlat - 1), str(width), str(batch), *(f"{ms:.3g} ({their_ms / ms:.2f})" for ms in our_ms)]
        )
    print_table(["lmax", "Width", "Batch", "All branches", "Equivariant branch"], rows)
    return ratios


def hardware(device: torch.device) -> str:
    cpuinfo = Path("/proc/cpuinfo").read_text().splitlines()
    processor = next((line.split(": ")[1] for line in cpuinfo if "model name" in line), platform.machine())
    return f"{torch.cuda.get_device_name(device)} and {processor}" if device.type == "cuda" else processor


def main() -> None:
    parts = {"ducc0": beside_ducc, "torch-harmonics": beside_torch_harmonics, "block": beside_sfno}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--threads", type=int, default=1, help="CPU threads for every library (default: 1)")
    parser.add_argument("--device", type=torch.device, default="cpu", help="for torch (default: cpu)")
    parser.add_argument("--double", action="store_true", help="float64 beside ducc0, always on the CPU")
    parser.add_argument("--only", choices=parts, help="run one part")
    options = parser.parse_args()
    torch.manual_seed(0)
    torch.set_num_threads(options.threads)
    watch = Stopwatch(options.threads, options.device, options.double)
    versions = ", ".join(f"{m.__name__} {m.__version__}" for m in (torch, torch_harmonics, ducc0))
    clock = "process CPU time" if watch.uses_cpu_time else "wall clock"
    print(f"Measured on {hardware(options.device)} with {options.threads} thread(s), by {clock}:")
    print(f"the median of {SLOW_REPEATS} to {REPEATS} samples, interleaved. {versions}.\n")
    with threadpool_limits(options.threads):
        ratios = [parts[name](watch) for name in ([options.only] if options.only else parts)]
    rows = [
        [name, str(len(found)), *(f"{mean(found):.2f}" for mean in (statistics.geometric_mean, min, max))]
        for part in ratios
        for name, found in part.items()
    ]
    print_table(["Times as fast as", "Cases", "Geometric mean", "Least", "Most"], rows)


if __name__ == "__main__":
    main()
