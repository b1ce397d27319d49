"""What the two ``bids`` commands share."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from enum import StrEnum
from itertools import chain
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from neurosphere.cli.terminal import Command, Terminal, one_line

if TYPE_CHECKING:
    from neurosphere.studies.ledger import Ledger
    from neurosphere.studies.local import Batch
    from neurosphere.studies.tasks import Outcome, Task

_LABEL_FLAGS = ("--participant-label", "--participant_label")


class Level(StrEnum):
    PARTICIPANT = "participant"
    GROUP = "group"


class BidsApp(Command):
    """Takes several labels after one flag, as every BIDS App does."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        words: list[str] = []
        listing = False
        for word in args:
            if word.startswith("-"):
                listing = word.partition("=")[0] in _LABEL_FLAGS
            elif listing and words[-1] not in _LABEL_FLAGS:
                words.append(_LABEL_FLAGS[0])
            words.append(word)
        return super().parse_args(ctx, words)


StudyOutput = Annotated[
    Path, typer.Argument(metavar="OUT", help="The derivative data set to make or complete.")
]
AnalysisLevel = Annotated[
    Level,
    typer.Argument(metavar="participant|group", help="Run each subject, or sum up those that were run."),
]
Labels = Annotated[
    list[str] | None,
    typer.Option(*_LABEL_FLAGS, metavar="LABEL...", help="Subjects, with or without sub-. [default: all]"),
]
FilterFile = Annotated[
    Path | None,
    typer.Option(
        "--bids-filter-file", "--filter-file", metavar="FILE", help="JSON, as for QSIPrep and fMRIPrep."
    ),
]
DryRun = Annotated[bool, typer.Option("--dry-run", help="List what would be run, and write nothing.")]
Redo = Annotated[bool, typer.Option("--force", help="Redo what is finished too.")]
Jobs = Annotated[
    int | None,
    typer.Option(
        min=1,
        max=1000,
        metavar="N",
        help="Processes, spread over the GPUs; or array elements. [default: 1; with --slurm, "
        "one for ten tasks]",
    ),
]
JobThreads = Annotated[
    int | None,
    typer.Option(
        min=1,
        max=1024,
        metavar="N",
        help="CPU threads of each process. [default: its share; with --slurm, 1]",
    ),
]
Slurm = Annotated[bool, typer.Option("--slurm", help="Submit a Slurm array, and wait for it.")]
Partition = Annotated[str | None, typer.Option(metavar="NAME", help="Slurm: the partition.")]
Account = Annotated[str | None, typer.Option(metavar="NAME", help="Slurm: the account to charge.")]
Gpus = Annotated[
    int | None, typer.Option(min=0, max=64, metavar="N", help="Slurm: GPUs for each element. [default: 0]")
]
Memory = Annotated[
    str | None, typer.Option("--memory", "--mem", metavar="SIZE", help="Slurm: for each element, such as 8G.")
]
Time = Annotated[
    str | None,
    typer.Option(metavar="LIMIT", help="Slurm: for each element, as for sbatch. [default: 2:00:00]"),
]
Requeues = Annotated[
    int | None,
    typer.Option(
        min=0, metavar="N", help="Slurm: how often an element goes on after its limit. [default: 3]"
    ),
]
NoWait = Annotated[bool, typer.Option("--no-wait", help="Slurm: return once the array is submitted.")]


@dataclass(frozen=True)
class Dispatch:
    """How to run the participant level. ``cluster`` holds the Slurm options that were given."""

    jobs: int | None
    force: bool
    dry_run: bool
    slurm: bool
    no_wait: bool
    cluster: dict[str, Any]

    def __post_init__(self) -> None:
        given = [*self.request, *["no-wait"] * self.no_wait]
        if given and not self.slurm:
            raise ValueError(f"--{given[0]} is an option for Slurm; add --slurm.")

    @property
    def request(self) -> dict[str, Any]:
        return {name: value for name, value in self.cluster.items() if value is not None}


@dataclass(frozen=True)
class Summary:
    """The group level's file name, its page's title, and a label for each quality figure."""

    stem: str
    title: str
    figures: dict[str, str]


def study_root(folder: Path) -> Path:
    if not folder.is_dir():
        cause = "is not a folder" if folder.exists() else "does not exist"
        raise FileNotFoundError(f"{folder} {cause}; give a study's root, which holds the sub-* folders.")
    return folder.resolve()


def run_participants(terminal: Terminal, batch: "Batch", tasks: Sequence["Task"], dispatch: Dispatch) -> None:
    """Finish what is unfinished, list the failures, and raise if there are any."""
    from neurosphere.io.bids import start_derivative

    ledger = batch.ledger
    faulty, sound = [task for task in tasks if task.fault], [task for task in tasks if not task.fault]
    pending = [task for task in sound if dispatch.force or not ledger.finished(task)]
    unfinished = {task.name for task in pending}
    if dispatch.dry_run:
        terminal.result(_plan(tasks, unfinished))
        return
    if dispatch.slurm:
        from neurosphere.studies import slurm

        slurm.check_request(slurm.Request(**dispatch.request), slurm.log_folder(batch))
    else:
        batch.pipeline.check()
    start_derivative(ledger.folder, ledger.source)
    for task in sound:
        if dispatch.force:
            ledger.outdate(task)
        elif task.name not in unfinished:
            ledger.forget_failure(task)  # that of a run with other settings
    refusals = [ledger.fail(task, str(task.fault)) for task in faulty]
    counts, failures = Counter(kept=len(sound) - len(pending)), []
    for outcome in chain(refusals, _outcomes(terminal, batch, pending, dispatch)):
        counts[outcome.state] += 1
        terminal.note(f"{outcome.name}: {outcome.state}")
        terminal.progress("Study", counts.total(), len(tasks))
        if outcome.state == "failed":
            failures.append(outcome)
        else:
            terminal.warn(f"{outcome.name}: {warning}" for warning in outcome.messages)
    if not dispatch.no_wait:
        terminal.result([f"{counts['finished']} finished, {counts['kept']} kept, {len(failures)} failed."])
    for failure in sorted(failures, key=lambda outcome: outcome.name):
        terminal.error(f"{failure.name}: {failure.messages[0]}")
    if failures:
        raise typer.Exit(1)


def run_group(
    terminal: Terminal, ledger: "Ledger", tasks: Sequence["Task"], summary: Summary, dry_run: bool
) -> list[dict[str, Any]]:
    """Write the table and the page, and give the sidecars of the finished tasks."""
    from neurosphere.io.outputs import staged_output
    from neurosphere.studies.group import gather, write_summary

    members, folder = gather(ledger, tasks), ledger.folder / "group"
    records = [member.record for member in members if member.record]
    if dry_run:
        terminal.result([f"{len(records)} of {len(members)} would be summed up."])
        return records
    with staged_output(folder, force=True, names=[]) as staging:
        terminal.warn(write_summary(staging / summary.stem, members, summary.figures, summary.title))
    terminal.note(f"Wrote {folder / summary.stem}.tsv; see {folder / summary.stem}.html")
    return records


def _outcomes(
    terminal: Terminal, batch: "Batch", tasks: Sequence["Task"], dispatch: Dispatch
) -> Iterator["Outcome"]:
    if not dispatch.slurm:
        from neurosphere.studies.local import run_locally

        yield from run_locally(batch, tasks, dispatch.jobs or 1)
    elif tasks:
        from neurosphere.studies import slurm

        job = slurm.submit(batch, tasks, dispatch.jobs, slurm.Request(**dispatch.request))
        typer.echo(f"Submitted Slurm job {job} for {len(tasks)} task(s). It goes on until `scancel {job}`.")
        terminal.note(f"Its logs are in {slurm.log_folder(batch)}")
        if not dispatch.no_wait:
            yield from slurm.follow(batch, tasks, job)


def _plan(tasks: Sequence["Task"], pending: set[str]) -> Iterator[str]:
    for task in tasks:
        files = ", ".join(path.name for path in task.inputs.values())
        state = f"cannot run: {task.fault}" if task.fault else f"would run on {files}"
        yield one_line(f"{task.name}: {state if task.fault or task.name in pending else 'finished already'}")
    yield f"{len(pending)} of {len(tasks)} would be run."
