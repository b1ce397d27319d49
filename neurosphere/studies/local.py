"""A study on one machine. Tasks run in child processes, so that even a crash costs only one of them."""

import multiprocessing
import os
import signal
import threading
import traceback
from collections import deque
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from multiprocessing.connection import Connection, wait

from neurosphere.errors import explained, mended_by, settings_of
from neurosphere.parallel import available_threads, limit_threads
from neurosphere.studies.state import RunState
from neurosphere.studies.tasks import Outcome, Pipeline, Processor, Task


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
    workers = [_Worker(batch, slot, threads) for slot in range(jobs)]
    try:
        while queue or any(worker.task for worker in workers):
            for worker in workers:
                if queue and worker.task is None:
                    worker.give(*queue.popleft())
            busy = {worker.connection: (worker, worker.task) for worker in workers if worker.task}
            ready = wait(list(busy))
            for worker, task in (pair for connection, pair in busy.items() if connection in ready):
                if (outcome := worker.outcome(task)).state == "busy":
                    queue.append((task, True))
                else:
                    yield outcome
    finally:
        for worker in workers:
            worker.stop()


class _Worker:
    def __init__(self, batch: Batch, slot: int, threads: int) -> None:
        self._batch, self._slot, self._threads = batch, slot, threads
        self.task: Task | None = None
        self._start()

    def give(self, task: Task, patient: bool) -> None:
        if not self._process.is_alive():
            self._start()
        self.task = task
        self.connection.send((task, patient))

    def outcome(self, task: Task) -> Outcome:
        self.task = None
        try:
            answer = self.connection.recv()
        except (EOFError, ConnectionError):
            self._process.join()
            code = self._process.exitcode or 0
            end = f"was ended by {signal.Signals(-code).name}" if code < 0 else f"exited with status {code}"
            return self._batch.state.fail(task, f"its process {end}; it may have run out of memory.")
        if isinstance(answer, Exception):
            raise answer
        return answer

    def stop(self) -> None:
        self._process.kill()
        self._process.join()

    def _start(self) -> None:
        limit_threads(self._threads)
        context = multiprocessing.get_context("spawn")  # CUDA does not survive a fork
        self.connection, theirs = context.Pipe()
        self._process = context.Process(target=_serve, args=(theirs, self._batch, self._slot, self._threads))
        self._process.start()
        theirs.close()


def _serve(connection: Connection, batch: Batch, slot: int, threads: int) -> None:
    # A terminal and Slurm signal every process. That is for the parent to act on, and is no task's fault.
    for name in {"SIGINT", "SIGTERM", "SIGUSR2"} & signal.Signals.__members__.keys():
        signal.signal(signal.Signals[name], signal.SIG_IGN)
    threading.Thread(target=_end_with_parent, daemon=True).start()
    try:
        process = batch.pipeline.start(slot, threads)
    except Exception as error:
        if (cause := explained(error)) is None:
            raise
        connection.recv()
        connection.send(mended_by(ValueError(str(cause)), *settings_of(cause)))
        return
    while True:
        try:
            task, patient = connection.recv()
        except EOFError:
            return
        connection.send(_attempt(batch.state, task, process, patient))


def _attempt(state: RunState, task: Task, process: Processor, patient: bool) -> Outcome:
    try:
        return state.finish(task, process, wait=patient)
    except Exception as error:  # whatever one scan provokes, the others go on
        if cause := explained(error):
            return state.fail(task, cause)
        return state.fail(task, f"{type(error).__name__}: {error}", traceback.format_exc())


def _end_with_parent() -> None:
    if parent := multiprocessing.parent_process():
        parent.join()
        os._exit(1)
