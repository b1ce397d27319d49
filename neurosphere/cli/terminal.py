"""What every command does around its work: threads, progress, warnings, and errors in one line."""

import gc
import re
import signal
import sys
import threading
import warnings
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from contextvars import ContextVar
from importlib import import_module
from pathlib import Path
from types import FrameType
from typing import Any

import typer
from rich.console import Console
from rich.progress import BarColumn, Progress, TaskID, TaskProgressColumn, TextColumn, TimeRemainingColumn
from typer.core import TyperCommand

from neurosphere.errors import Notice, explain, settings_of
from neurosphere.parallel import Workers, allocated_cpus, available_threads, limit_threads

USER_ERRORS = (ValueError, OSError)
_FLAGS: ContextVar[dict[str, str]] = ContextVar("flags")


class Command(TyperCommand):
    """Tells `add_hint` which flags there are to suggest, and puts the common ones first in its help."""

    def format_options(self, ctx: Any, formatter: Any) -> None:
        """The options that most users need are those that the command's examples show."""
        common = {*(self.help or "").partition("Example")[2].split(), "--force", "--help"}
        sections: dict[str, list[tuple[str, str]]] = {"Arguments": [], "Options": [], "Further options": []}
        for parameter in self.get_params(ctx):
            shown = parameter.required or common & {*parameter.opts, *parameter.secondary_opts}
            title = "Options" if shown else "Further options"
            if entry := parameter.get_help_record(ctx):
                sections["Arguments" if parameter.param_type_name == "argument" else title].append(entry)
        for title in filter(sections.get, sections):
            with formatter.section(title):
                formatter.write_dl(sections[title])

    def invoke(self, ctx: Any) -> Any:
        _FLAGS.set(
            {flag: "/".join([flag, *each.secondary_opts]) for each in self.params for flag in each.opts}
        )
        return super().invoke(ctx)


def add_hint(message: object) -> str:
    """An error or warning in one line, followed by the running command's flags that would mend it."""
    flags = [f"--{setting.replace('_', '-')}" for setting in settings_of(message)]
    known = _FLAGS.get({})
    offered = ", ".join(known[flag] for flag in flags if flag in known)
    return one_line(f"{message} See {offered}." if offered else str(message))


class Terminal:
    """Bars on a terminal; in a log, a line for each task and each tenth of a slow one."""

    def __init__(self, quiet: bool) -> None:
        self._quiet, self._tasks = quiet, dict[str, TaskID]()
        self._console = Console(stderr=True, markup=False, emoji=False, highlight=False, soft_wrap=True)
        columns = TextColumn("{task.description}"), BarColumn(), TaskProgressColumn()
        self.bars = Progress(
            *columns,
            TimeRemainingColumn(elapsed_when_finished=True),
            console=self._console,
            redirect_stdout=False,
            disable=quiet or not self._console.is_terminal,
        )

    def progress(self, task: str, done: int, total: int) -> None:
        if task not in self._tasks:
            self._tasks[task] = self.bars.add_task(task, total=total)
        state = self.bars.tasks[self._tasks[task]]
        if state.finished:  # the same task again, for another subject
            self.bars.reset(state.id, total=total)
        next_tenth = int(10 * state.percentage / 100) < 10 * done // total
        self.bars.update(self._tasks[task], completed=done, total=total)
        if not self._console.is_terminal and next_tenth and (done == total or (state.elapsed or 0) > 20):
            self.note(f"{task}: {done:,} of {total:,}")

    def note(self, message: str) -> None:
        if not self._quiet:
            self._console.print(one_line(message))

    def warn(self, messages: Iterable[str]) -> None:
        for warning in messages:
            self._console.print(f"Warning: {add_hint(warning)}")

    def error(self, error: object) -> None:
        self._console.print(f"Error: {add_hint((isinstance(error, Exception) and explain(error)) or error)}")

    def close(self) -> None:
        if self.bars.live.is_started:
            self.bars.stop()

    def result(self, lines: Iterable[str]) -> None:
        self.close()
        for line in lines:
            typer.echo(line)


@contextmanager
def session(
    threads: int | None, device: str, quiet: bool, *, holds: Path | None = None
) -> Iterator[Terminal]:
    """Run a command's body, which should import its libraries inside, after their threads are set.

    No other process may write the folder that it ``holds`` meanwhile.
    """
    terminal = Terminal(quiet)
    if threads or allocated_cpus():
        limit_threads(threads or available_threads())
    if threading.current_thread() is threading.main_thread():
        signal.signal(signal.SIGTERM, _stop)  # so that a scheduler's kill still clears partial outputs
    try:
        if not re.fullmatch(r"auto|cpu|cuda(:\d+)?", device):
            raise ValueError(f"--device expects auto, cpu, cuda or cuda:N, got {device!r}.")
        with ExitStack() as stack:
            from neurosphere.io.outputs import sole_writer
            from neurosphere.io.reads import noting_reads

            stack.enter_context(noting_reads())
            if holds:
                stack.enter_context(sole_writer(holds))
            stack.enter_context(_own_warnings_on(terminal))
            terminal.bars.start()
            stack.callback(terminal.close)
            yield terminal
    except Exception as error:
        if (message := explain(error)) is None:
            raise
        terminal.error(message)
        raise typer.Exit(1) from None


@contextmanager
def _own_warnings_on(terminal: Terminal) -> Iterator[None]:
    usual, shown = warnings.showwarning, set()

    def show(message: Warning | str, category: type[Warning], *place: Any, **more: Any) -> None:
        if not issubclass(category, Notice):
            usual(message, category, *place, **more)
        elif str(message) not in shown:
            shown.add(str(message))
            terminal.warn([str(message)])

    with warnings.catch_warnings(action="always", category=Notice):
        warnings.showwarning = show
        yield


def _stop(number: int, _: FrameType | None) -> None:
    sys.exit(128 + number)


def one_line(text: str) -> str:
    """A file's name may hold a line break or a terminal's control codes."""
    return "".join(letter if letter.isprintable() else repr(letter)[1:-1] for letter in text)


@contextmanager
def first_imports() -> Iterator[None]:
    """Keep the garbage collector off torch's many objects, as they are made and from then on."""
    if "torch" in sys.modules or not gc.isenabled():
        yield
        return
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()


@contextmanager
def importing_meanwhile(modules: Iterable[str], workers: Workers) -> Iterator[None]:
    """Import ``modules`` on a second core, if there is one. The block must not import them itself."""
    if (workers.threads or available_threads()) < 2:
        yield
        return

    def load() -> None:
        with first_imports():
            for name in modules:
                import_module(name)

    interval = sys.getswitchinterval()
    sys.setswitchinterval(2e-4)  # or the block would wait 5 ms for the interpreter after each NumPy call
    try:
        with ThreadPoolExecutor(1) as pool:
            loading = pool.submit(load)
            yield
            loading.result()
    finally:
        sys.setswitchinterval(interval)
