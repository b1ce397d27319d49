"""Cores, threads and progress. Nothing heavy is imported, since libraries fix their threads then."""

import os
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

from threadpoolctl import threadpool_limits

THREAD_VARIABLES = ("OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS", "VECLIB_MAXIMUM_THREADS")


def allocated_cpus() -> int | None:
    """What Slurm granted, which not every cluster enforces by affinity."""
    if (own := os.environ.get("SLURM_CPUS_PER_TASK", "")).isdecimal():
        return int(own)
    if not (on_node := os.environ.get("SLURM_CPUS_ON_NODE", "")).isdecimal():
        return None
    started = launcher()
    return max(1, int(on_node) // (started.processes if started and started.name == "srun" else 1))


def available_threads() -> int:
    usable = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return min(usable, allocated_cpus() or usable)


@dataclass(frozen=True)
class Launcher:
    """The program that started this process as ``rank`` of ``size`` on ``nodes``."""

    name: str
    rank: int
    size: int
    nodes: int

    @property
    def processes(self) -> int:
        """On the fullest node."""
        return -(-self.size // self.nodes)


def launcher() -> Launcher | None:
    """torchrun, or srun with several tasks; the same under sbatch and salloc."""
    env = os.environ
    if "TORCHELASTIC_RUN_ID" in env:
        size = int(env["WORLD_SIZE"])
        return Launcher("torchrun", int(env["RANK"]), size, size // int(env["LOCAL_WORLD_SIZE"]))
    # With --pty only the first task has a shell, and the others would never join it.
    if (size := int(env.get("SLURM_STEP_NUM_TASKS", 1))) > 1 and "SLURM_PTY_PORT" not in env:
        return Launcher(
            "srun", int(env.get("SLURM_PROCID", 0)), size, int(env.get("SLURM_STEP_NUM_NODES", 1))
        )
    return None


def threads_per_process(processes: int | None) -> int | None:
    """For each of several processes, unless srun has already divided the cores."""
    if started := launcher():
        processes = 1 if started.name == "srun" else started.processes
    return max(1, available_threads() // processes) if processes and processes > 1 else None


def limit_threads(threads: int) -> None:
    """For libraries that are yet to be imported, here and in child processes."""
    os.environ.update(dict.fromkeys(THREAD_VARIABLES, str(threads)))


#: Takes a task's name, how much of it is done, and its total.
Progress = Callable[[str, int, int], None]


def silent(task: str, done: int, total: int) -> None:
    """The `Progress` that tells nobody."""


@dataclass(frozen=True)
class Workers:
    """How to compute: on how many threads (None for all), and whom to tell."""

    threads: int | None = None
    progress: Progress = silent

    def run(self, task: str, work: Callable[[slice], None], total: int, *, chunk: int = 512) -> None:
        """Call ``work`` on consecutive slices of ``range(total)``."""
        slices = [slice(start, min(start + chunk, total)) for start in range(0, total, chunk)]
        threads = min(self.threads or available_threads(), len(slices))
        if threads <= 1:
            for rows in slices:
                work(rows)
                self.progress(task, rows.stop, total)
            return
        with threadpool_limits(1, user_api="blas"), ThreadPoolExecutor(threads) as pool:
            for rows, _ in zip(slices, pool.map(work, slices), strict=True):
                self.progress(task, rows.stop, total)


ALL_CORES = Workers()
