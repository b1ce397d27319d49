"""What the two ``bids`` commands share."""

import inspect
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, field, replace
from enum import StrEnum
from functools import wraps
from itertools import chain
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer
from typer import Argument, Option

from neurosphere.cli.options import Device, Quiet, Version
from neurosphere.cli.terminal import Command, Terminal, one_line, session
from neurosphere.errors import advice
from neurosphere.parallel import available_threads

if TYPE_CHECKING:
    from neurosphere.studies.local import Batch
    from neurosphere.studies.selection import Selection
    from neurosphere.studies.tasks import Outcome, Pipeline, Task

_SLURM_OPTIONS = ("partition", "account", "gpus", "memory", "time", "requeues")
_LABEL_FLAGS = ("--participant-label", "--participant_label")
_SESSION_FLAGS = ("--session-id", "--session_id", "--session-label", "--session_label")


class AnalysisLevel(StrEnum):
    PARTICIPANT = "participant"
    GROUP = "group"


class BidsApp(Command):
    """Takes several labels after one flag, as every BIDS App does."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        words: list[str] = []
        flag = ""
        for word in args:
            if word.startswith("-"):
                flag = word.partition("=")[0]
            elif flag in (*_LABEL_FLAGS, *_SESSION_FLAGS) and words[-1] != flag:
                words.append(flag)
            words.append(word)
        return super().parse_args(ctx, words)


@dataclass(frozen=True)
class Study:
    """The arguments and options of every ``bids`` command, and the two levels that they run."""

    terminal: Terminal
    root: Path
    output: Annotated[Path, Argument(metavar="OUT", help="The derivative data set to make or complete.")]
    level: Annotated[
        AnalysisLevel,
        Argument(metavar="participant|group", help="Run each subject, or summarise those that were run."),
    ]
    labels: Annotated[
        list[str] | None,
        Option(*_LABEL_FLAGS, metavar="LABEL...", help="Subjects, with or without sub-. [default: all]"),
    ] = None
    sessions: Annotated[
        list[str] | None,
        Option(*_SESSION_FLAGS, metavar="LABEL...", help="Sessions, with or without ses-. [default: all]"),
    ] = None
    filter_file: Annotated[
        Path | None,
        Option(
            "--bids-filter-file",
            "--bids_filter_file",
            "--filter-file",
            metavar="FILE",
            help="JSON, as QSIPrep and fMRIPrep take.",
        ),
    ] = None
    skip_validation: Annotated[
        bool,
        Option(
            *(
                "--skip_bids_validator",
                "--skip-bids-validator",
                "--skip-bids-validation",
                "--skip_bids_validation",
            ),
            help="Has no effect: the input is never validated as a whole.",
        ),
    ] = False
    dry_run: Annotated[bool, Option("--dry-run", help="List what would be run, and write nothing.")] = False
    jobs: Annotated[
        int | None,
        Option(
            min=1,
            max=1000,
            metavar="N",
            help="Processes, spread over the GPUs; or array elements. [default: 1; with --slurm, "
            "one for ten tasks]",
        ),
    ] = None
    slurm: Annotated[bool, Option("--slurm", help="Submit a Slurm array, and wait for it.")] = False
    partition: Annotated[str | None, Option(metavar="NAME", help="Slurm: the partition.")] = None
    account: Annotated[str | None, Option(metavar="NAME", help="Slurm: the account to charge.")] = None
    gpus: Annotated[
        int | None, Option(min=0, max=64, metavar="N", help="Slurm: GPUs for each element. [default: 0]")
    ] = None
    memory: Annotated[
        str | None, Option("--memory", "--mem", metavar="SIZE", help="Slurm: for each element, such as 8G.")
    ] = None
    time: Annotated[
        str | None, Option(metavar="LIMIT", help="Slurm: for each element, as for sbatch. [default: 2:00:00]")
    ] = None
    requeues: Annotated[
        int | None, Option(min=0, metavar="N", help="Slurm: requeues after the time limit. [default: 3]")
    ] = None
    no_wait: Annotated[bool, Option("--no-wait", help="Slurm: return once the array is submitted.")] = False
    threads: Annotated[
        int | None,
        Option(
            min=1,
            max=1024,
            metavar="N",
            help="CPU threads of each process. [default: the cores divided among them; with --slurm, 1]",
        ),
    ] = None
    cpus: Annotated[
        int | None,
        Option(
            *("--n_cpus", "--n-cpus", "--nprocs", "--nthreads"),
            min=1,
            max=1024,
            metavar="N",
            help="The most CPUs for all processes together; with --slurm, for each element.",
        ),
    ] = None
    device: Device = "auto"
    force: Annotated[bool, Option("--force", help="Redo what is finished too.")] = False
    quiet: Quiet = False
    version: Version = False
    _running: list[str] = field(default_factory=list, init=False)  # Slurm jobs that a later step builds on

    def __post_init__(self) -> None:
        given = [*self._request, *(["no-wait"] if self.no_wait else [])]
        if given and not self.slurm:
            raise ValueError(f"--{given[0]} is an option for Slurm; add --slurm.")

    @property
    def _request(self) -> dict[str, Any]:
        return {name: value for name in _SLURM_OPTIONS if (value := getattr(self, name)) is not None}

    @property
    def _layout(self) -> tuple[int, int | None]:
        """The processes on one machine and the threads of each, within the CPUs that were given."""
        processes = (self.gpus if self.slurm else self.jobs) or 1
        if self.cpus is None:
            return processes, self.threads
        cpus = self.cpus if self.slurm else min(self.cpus, available_threads())
        each = max(1, cpus // processes)
        return min(processes, cpus), min(self.threads or each, each)

    def selection(self, *sections: str) -> "Selection":
        from neurosphere.studies.selection import Selection

        return Selection.read(self.labels or [], self.filter_file, sections, self.sessions or [])

    def run_participants(self, pipeline: "Pipeline", tasks: Sequence["Task"]) -> None:
        """Finish what is unfinished, list the failures, and raise if there are any."""
        from neurosphere.io.bids import start_derivative
        from neurosphere.studies.local import Batch
        from neurosphere.studies.state import RunState

        state = RunState(self.output, self.root, pipeline.settings, force=self.force)
        valid = [task for task in tasks if not task.fault]
        if not self.force:
            state = replace(state, former_places=state.refuse_other_data(valid))
        batch = Batch(pipeline, state, self._layout[1])
        state.refuse_other_model(valid, redo=self.force or pipeline.model is not None)
        pending = [task for task in valid if self.force or not state.finished(task)]
        unfinished = {task.name for task in pending}
        if self.dry_run:
            self.terminal.result(_plan(tasks, unfinished))
            return
        if self.slurm:
            from neurosphere.studies import slurm

            slurm.check_request(slurm.Request(**self._request), slurm.log_folder(batch))
        else:
            pipeline.check()
        batch = replace(batch, state=replace(state, link=start_derivative(self.output, self.root)))
        for task in valid:
            if self.force:
                state.outdate(task)
            elif task.name not in unfinished:
                state.forget_failure(task)  # that of a run with other settings
        refusals = [state.fail(task, task.fault) for task in tasks if task.fault]
        self._report(chain(refusals, self._outcomes(batch, pending)), len(valid) - len(pending), len(tasks))

    def run_group(
        self, tasks: Sequence["Task"], stem: str, title: str, measures: dict[str, str]
    ) -> list[dict[str, Any]]:
        """Write a table and a page of the ``measures``, and give the sidecars of the finished tasks."""
        from neurosphere.studies.group import gather, write_summary
        from neurosphere.studies.state import RunState

        members, folder = gather(RunState(self.output, self.root, {}), tasks), self.output / "group"
        records = [member.record for member in members if member.record]
        if self.dry_run:
            self.terminal.result([f"{len(records)} of {len(members)} would be summarised."])
            return records
        with self.group_output(stem) as staging:
            self.terminal.warn(write_summary(staging / stem, members, measures, title))
        self.terminal.note(f"Wrote {folder / stem}.tsv; see {folder / stem}.html")
        return records

    def group_output(self, kind: str) -> AbstractContextManager[Path]:
        """Stage a result of the group level, which takes the place of the last one of its ``kind``."""
        from neurosphere.io.bids import predates_records
        from neurosphere.io.outputs import staged_output
        from neurosphere.io.records import read_record

        folder = self.output / "group"
        force = self.force or (predates_records(self.output) and kind not in read_record(folder))
        return staged_output(folder, kind, force=force, update=True)

    def _outcomes(self, batch: "Batch", tasks: Sequence["Task"]) -> Iterator["Outcome"]:
        if not self.slurm:
            from neurosphere.studies.local import run_locally

            yield from run_locally(batch, tasks, self._layout[0])
        elif tasks:
            from neurosphere.studies import slurm

            job = slurm.submit(batch, tasks, self.jobs, slurm.Request(**self._request), self._running)
            typer.echo(f"Submitted Slurm job {job} for {len(tasks)} task(s). To stop it: scancel {job}")
            self.terminal.note(f"Its logs are in {slurm.log_folder(batch)}")
            if self.no_wait:
                self._running.append(job)
            else:
                yield from slurm.follow(batch, tasks, job)

    def _report(self, outcomes: Iterator["Outcome"], kept: int, total: int) -> None:
        terminal, counts, failures = self.terminal, Counter(kept=kept), {}
        for outcome in outcomes:
            counts[outcome.state] += 1
            terminal.note(f"{outcome.name}: {outcome.state}")
            terminal.progress("Study", counts.total(), total)
            if outcome.state == "failed":
                failures[outcome.name] = outcome.messages[0]
            else:
                terminal.warn(advice(warning, outcome.name) for warning in outcome.messages)
        if not self.no_wait:
            terminal.result(
                [f"{counts['finished']} finished, {counts['kept']} kept, {len(failures)} failed."]
            )
        for name, cause in sorted(failures.items()):
            terminal.error(advice(cause, name))
        if failures:
            raise typer.Exit(1)


def bids_app(inputs: str) -> Callable[[Callable[..., None]], Callable[..., None]]:
    """Make ``command(study, **its_options)`` a command with `Study`'s too. ``inputs`` describes BIDS_DIR."""
    _, root, output, level, *shared = inspect.signature(Study).parameters.values()
    root = root.replace(
        name="bids_dir", annotation=Annotated[Path, Argument(metavar="BIDS_DIR", help=inputs)]
    )

    def decorate(command: Callable[..., None]) -> Callable[..., None]:
        _, *own = inspect.signature(command).parameters.values()

        @wraps(command)
        def run(bids_dir: Path, output: Path, **given: Any) -> None:
            options = {each.name: given.pop(each.name) for each in own}
            with session(given["threads"], given["device"], given["quiet"]) as terminal:
                command(Study(terminal, _study_root(bids_dir), output.absolute(), **given), **options)

        parameters = [root, output, level, *own, *shared]
        run.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
        run.__annotations__ = {each.name: each.annotation for each in parameters}
        return run

    return decorate


def _study_root(folder: Path) -> Path:
    if not folder.is_dir():
        cause = "is not a folder" if folder.exists() else "does not exist"
        raise FileNotFoundError(f"{folder} {cause}; give a study's root, which holds the sub-* folders.")
    return folder.resolve()


def _plan(tasks: Sequence["Task"], pending: set[str]) -> Iterator[str]:
    for task in tasks:
        files = ", ".join(path.name for path in task.inputs.values())
        state = f"cannot run: {task.fault}" if task.fault else f"would run on {files}"
        yield one_line(f"{task.name}: {state if task.fault or task.name in pending else 'finished already'}")
    yield f"{len(pending)} of {len(tasks)} would be run."
