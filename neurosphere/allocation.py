"""How many cores this process may use. Nothing heavy is imported, since libraries fix their threads then."""

import os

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


def share_of_threads(processes: int) -> int | None:
    """For each of several processes, unless srun has already shared the cores out."""
    if processes == 1 or started_by_srun():
        return None
    return max(1, available_threads() // processes)


def limit_threads(threads: int) -> None:
    """For libraries that are yet to be imported, here and in child processes."""
    os.environ.update(dict.fromkeys(THREAD_VARIABLES, str(threads)))
