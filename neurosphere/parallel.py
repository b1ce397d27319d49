"""Cores, threads and progress. Nothing heavy is imported, since libraries fix their threads then."""

import os
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

from threadpoolctl import threadpool_limits

THREAD_VARIABLES = ("OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS", "VECLIB_MAXIMUM_THREADS")


def allocated_cpus() -> int | None:
    """What Slurm granted, which not every cluster enforces by affinity."""
    granted = os.environ.get("SLURM_CPUS_PER_TASK") or os.environ.get("SLURM_CPUS_ON_NODE", "")
    return int(granted) if granted.isdecimal() else None


def available_threads() -> int:
    usable = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return min(usable, allocated_cpus() or usable)


def started_by_srun() -> bool:
    """Whether this is one of several tasks of a Slurm step."""
    return int(os.environ.get("SLURM_STEP_NUM_TASKS", 1)) > 1


def threads_per_process(processes: int) -> int | None:
    """For each of several processes, unless srun has already divided the cores."""
    if processes == 1 or started_by_srun():
        return None
    return max(1, available_threads() // processes)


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
