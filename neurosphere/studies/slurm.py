"""A study as a Slurm array, each element of which runs some of the tasks as one machine would."""

import math
import shutil
import subprocess
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import submitit
from submitit.core.utils import FailedJobError

from neurosphere.errors import suggest
from neurosphere.studies.local import Batch, run_locally
from neurosphere.studies.tasks import Outcome, Task

_TASKS_AN_ELEMENT = 10  # enough to pay for loading torch
_MOST_ELEMENTS = 1000  # Slurm's usual MaxArraySize
_LONGEST_PAUSE = 30.0


@dataclass(frozen=True)
class Request:
    """What each element asks for; None leaves it to the cluster."""

    partition: str | None = None
    account: str | None = None
    gpus: int = 0
    memory: str | None = None
    time: str = "2:00:00"
    requeues: int = 3


@dataclass(frozen=True)
class _Element(submitit.helpers.Checkpointable):
    """Being checkpointable, it is requeued at its time limit. It resumes from the run state."""

    batch: Batch
    tasks: Sequence[Task]
    processes: int

    def __call__(self) -> None:
        failed = 0
        for outcome in run_locally(self.batch, self.tasks, self.processes):
            print(f"{outcome.name}: {outcome.state}", *outcome.messages, sep="\n  ", flush=True)
            failed += outcome.state == "failed"
        if failed:  # so that Slurm's own records show it
            raise SystemExit(f"{failed} of {len(self.tasks)} failed")


def log_folder(batch: Batch) -> Path:
    return batch.state.folder / "logs" / "slurm"


def minutes(limit: str) -> int:
    """Read a time limit as sbatch does.

    >>> [minutes(limit) for limit in ("90", "1:30", "2:00:00", "1-12", "1-0:30")]
    [90, 2, 120, 2160, 1470]
    """
    days, dash, clock = limit.strip().rpartition("-")
    parts = clock.split(":")
    units = (60, 1, 1 / 60) if dash or len(parts) == 3 else (1, 1 / 60)
    if len(parts) <= 3 and all(part.isdecimal() for part in [*parts, days if dash else "0"]):
        total = 1440 * int(days or 0) + sum(
            int(part) * unit for part, unit in zip(parts, units, strict=False)
        )
        if total:
            return math.ceil(total)
    expected = "minutes, hours:minutes:seconds or days-hours"
    raise suggest(ValueError(f"expected a time limit as {expected}, got {limit!r}."), "time")


def check_request(request: Request, folder: Path) -> None:
    """Quoting cannot keep a line break from ending an #SBATCH line, nor Slurm from expanding % in a path."""
    minutes(request.time)
    for text in request.partition, request.account, request.memory, str(folder):
        if text and not text.isprintable():
            raise ValueError(f"{text!r} holds a control character, which a job script cannot carry.")
    if set(str(folder)) & set("%\\"):
        raise ValueError(f"Slurm cannot write logs to {folder}, for its % or \\; choose another output.")
    if missing := [program for program in ("sbatch", "srun", "squeue") if not shutil.which(program)]:
        raise FileNotFoundError(f"Slurm's {missing[0]} is not on the PATH; use a login node.")


def submit(
    batch: Batch, tasks: Sequence[Task], elements: int | None, request: Request, after: Sequence[str] = ()
) -> str:
    """Give the array's job number. It starts once the jobs ``after`` have ended."""
    count = min(elements or math.ceil(len(tasks) / _TASKS_AN_ELEMENT), len(tasks), _MOST_ELEMENTS)
    for task in tasks:
        batch.state.forget_failure(task)
    processes = max(request.gpus, 1)
    cpus = (batch.threads or 1) * processes
    executor = submitit.SlurmExecutor(log_folder(batch), max_num_timeout=request.requeues)
    executor.update_parameters(
        job_name="neurosphere",
        time=minutes(request.time),
        ntasks_per_node=1,
        signal_delay_s=30,
        array_parallelism=count,
        wckey=None,
        stderr_to_stdout=True,
        srun_args=[f"--cpus-per-task={cpus}"],
        additional_parameters={"requeue" if request.requeues else "no-requeue": True},
        dependency=f"afterany:{':'.join(after)}" if after else None,
        partition=request.partition,
        account=request.account,
        mem=request.memory,
        gres=f"gpu:{request.gpus}" if request.gpus else None,
        cpus_per_task=cpus,
    )
    try:
        jobs = executor.submit_array(
            [_Element(batch, tasks[start::count], processes) for start in range(count)]
        )
    except FailedJobError as error:
        raise ValueError(f"Slurm refused the job: {' '.join(str(error).split())}") from None
    return jobs[0].job_id.partition("_")[0]


def follow(batch: Batch, tasks: Sequence[Task], job: str) -> Iterator[Outcome]:
    """Give each task's outcome as the run state shows it, until the array has left the queue."""
    state, pause, queued = batch.state, 1.0, True
    seen: dict[str, list[int] | None] = {}
    while queued:
        time.sleep(pause)
        pause, queued, unsettled = min(1.05 * pause, _LONGEST_PAUSE), _is_queued(job), []
        for task in tasks:
            before, seen[task.name] = seen.get(task.name), state.sidecar_stamp(task)
            if seen[task.name] != before and (record := state.finished(task)):
                yield Outcome(task.name, "finished", tuple(record["Warnings"]))
            elif queued:
                unsettled.append(task)
            elif cause := state.failure(task):
                yield Outcome(task.name, "failed", (cause,))
            else:
                yield state.fail(task, f"Slurm job {job} ended before it was done; see {log_folder(batch)}.")
        tasks = unsettled


def _is_queued(job: str) -> bool:
    """submitit would ask sacct, which needs accounting. A silent controller is asked again."""
    answer = subprocess.run(["squeue", "--noheader", "--jobs", job], capture_output=True, text=True)
    return "Invalid job id" not in answer.stderr if answer.returncode else bool(answer.stdout.strip())
