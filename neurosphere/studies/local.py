"""A study on one machine. Tasks run in child processes, so that even a crash costs only one of them."""

import multiprocessing
import os
import signal
import threading
import traceback
from collections import deque
from collections.abc import Iterator, Sequence
from concurrent.futures import FIRST_COMPLETED, BrokenExecutor, Future, wait
from contextlib import ExitStack
from dataclasses import dataclass

from pebble import CONSTS, ProcessExpired, ProcessPool

from neurosphere.errors import explain
from neurosphere.parallel import available_threads, limit_threads
from neurosphere.studies.state import RunState
from neurosphere.studies.tasks import Outcome, Pipeline, Processor, Task

CONSTS.term_timeout = 0  # workers ignore SIGTERM, so waiting for them to heed it is lost time
_processor: Processor | None = None  # a worker's, with the model loaded


@dataclass(frozen=True)
class Batch:
    """``threads`` is for each process; None divides the available ones among them."""

    pipeline: Pipeline
    state: RunState
    threads: int | None = None


def run_locally(batch: Batch, tasks: Sequence[Task], jobs: int) -> Iterator[Outcome]:
    """Give each task's outcome as it comes. Tasks that other jobs hold are waited for last."""
    queue, jobs = deque((task, False) for task in tasks), min(jobs, len(tasks))
    threads = batch.threads or max(1, available_threads() // max(jobs, 1))
    limit_threads(threads)
    idle, running = list(range(jobs)), dict[Future[Outcome], tuple[int, Task]]()
    with ExitStack() as cleanup:
        # A pool for each slot, so that a process that takes over after a crash gets the same GPU.
        pools = [_start_pool(cleanup) for _ in idle]
        while queue or running:
            while queue and idle:
                slot, (task, patient) = idle.pop(0), queue.popleft()
                if not pools[slot].active:
                    pools[slot] = _start_pool(cleanup)
                running[pools[slot].schedule(_attempt, [batch, slot, threads, task, patient])] = slot, task
            for future in wait(running, return_when=FIRST_COMPLETED).done:
                slot, task = running.pop(future)
                idle.append(slot)
                if (outcome := _outcome(future, batch.state, task)).state == "busy":
                    queue.append((task, True))
                else:
                    yield outcome


def _start_pool(cleanup: ExitStack) -> ProcessPool:
    context = multiprocessing.get_context("spawn")  # CUDA does not survive a fork
    pool = cleanup.enter_context(ProcessPool(1, initializer=_follow_parent, context=context))
    cleanup.callback(pool.stop)
    return pool


def _outcome(future: Future[Outcome], state: RunState, task: Task) -> Outcome:
    try:
        return future.result()
    except (ProcessExpired, BrokenExecutor) as error:
        code = getattr(error, "exitcode", 1)
        end = f"was ended by {signal.Signals(-code).name}" if code < 0 else f"exited with status {code}"
        return state.fail(task, f"its process {end}; it may have run out of memory.")


def _attempt(batch: Batch, slot: int, threads: int, task: Task, patient: bool) -> Outcome:
    global _processor
    _processor = _processor or batch.pipeline.start(slot, threads)  # a fault here would be every task's
    try:
        return batch.state.finish(task, _processor, wait=patient)
    except Exception as error:  # whatever one scan provokes, the others go on
        if cause := explain(error):
            return batch.state.fail(task, cause)
        return batch.state.fail(task, f"{type(error).__name__}: {error}", traceback.format_exc())


def _follow_parent() -> None:
    # A terminal and Slurm signal every process. That is for the parent to act on, and is no task's fault.
    for number in signal.SIGTERM, signal.SIGUSR2:
        signal.signal(number, signal.SIG_IGN)
    threading.Thread(target=_end_with_parent, daemon=True).start()


def _end_with_parent() -> None:
    if parent := multiprocessing.parent_process():
        parent.join()
        os._exit(1)
