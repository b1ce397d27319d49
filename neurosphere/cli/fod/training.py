"""``prepare``, ``simulate`` and ``train``."""

from pathlib import Path
from typing import Annotated

import typer

from neurosphere.cli.fod.evaluation import score_table
from neurosphere.cli.fod.options import B0Threshold, MotionCorrection
from neurosphere.cli.options import (
    Changes,
    Device,
    Force,
    Nodes,
    Output,
    Processes,
    Quiet,
    RecipeFile,
    Seed,
    Steps,
    Threads,
    TrainingSeed,
    Version,
)
from neurosphere.cli.terminal import USER_ERRORS, session
from neurosphere.cli.training import report_training, training_session
from neurosphere.fod.options import FodOptions
from neurosphere.parallel import threads_per_process


def prepare(
    sources: Annotated[
        list[Path],
        typer.Argument(metavar="INPUT...", help="Multi-shell subject folders, or folders of them."),
    ],
    output: Output,
    shell: Annotated[
        list[float] | None,
        typer.Option(metavar="B", help="The input's shell, in s/mm²; repeat for several. [default: 1000]"),
    ] = None,
    directions: Annotated[
        list[int] | None,
        typer.Option(
            min=6, metavar="N", help="Directions of each shell; repeat for more pairs. [default: all]"
        ),
    ] = None,
    b0_volumes: Annotated[
        int, typer.Option(min=1, metavar="N", help="The most b=0 volumes that it keeps.")
    ] = 1,
    motion_correction: MotionCorrection = True,
    b0_threshold: B0Threshold = None,
    threads: Threads = None,
    device: Device = "auto",
    force: Force = False,
    quiet: Quiet = False,
    version: Version = False,
) -> None:
    """Make training pairs from multi-shell scans.

    A pair is a subset of a scan's volumes, its CSD fit, and the whole scan's MSMT-CSD fit, after the
    corrections that `predict` makes. Pairs of the same scan are kept, so a stopped run can be repeated. A bad
    subject is listed and the rest go on.

    \b
    Example:
      neurosphere-fod prepare study --shell 1000 --directions 32 -o pairs
    """
    with session(threads, device, quiet) as terminal:
        from neurosphere.fod.training.datasets import find_subjects, prepare_subject
        from neurosphere.fod.training.preparation import Protocol
        from neurosphere.parallel import Workers

        bvals = tuple(sorted(set(shell or [1000])))
        protocols = [Protocol(bvals, count or None, b0_volumes) for count in dict.fromkeys(directions or [0])]
        options = FodOptions(b0_threshold=b0_threshold, motion_correction=motion_correction)
        subjects, failed = find_subjects(sources), []
        workers = Workers(threads, terminal.progress)
        for subject in subjects:
            try:
                made, warnings = prepare_subject(subject, protocols, output, options, workers, force)
            except USER_ERRORS as error:
                terminal.error(error)
                failed.append(subject.label)
                continue
            terminal.warn(f"{subject.label}: {warning}" for warning in warnings)
            kept = f", {len(protocols) - made} kept (--force replaces them)" if made < len(protocols) else ""
            terminal.note(f"{subject.label}: {made} pair(s) written{kept}")
        if failed and len(subjects) > 1:
            raise ValueError(f"{len(failed)} of {len(subjects)} subjects failed: {', '.join(failed)}.")
        if failed:
            raise typer.Exit(1)


def simulate(
    output: Output,
    subjects: Annotated[int, typer.Option(min=1, max=100_000, metavar="N", help="How many.")] = 20,
    size: Annotated[int, typer.Option(min=8, max=64, metavar="N", help="Voxels along each edge.")] = 12,
    seed: Seed = 0,
    scans: Annotated[
        bool, typer.Option("--scans", help="Write three-shell subject folders with their true FODs instead.")
    ] = False,
    threads: Threads = None,
    device: Device = "auto",
    force: Force = False,
    quiet: Quiet = False,
    version: Version = False,
) -> None:
    """Make training pairs from simulated pieces of brain.

    Each has tissue, perhaps a disease, a protocol (one to three shells) and a noise level of its own.
    Subjects that exist are kept, so a stopped run can be repeated.

    \b
    Example:
      neurosphere-fod simulate --subjects 100 -o simulated
    """
    with session(threads, device, quiet) as terminal:
        from neurosphere.fod.training.datasets import Simulation, simulate_subjects
        from neurosphere.parallel import Workers

        request = Simulation(subjects, size, seed, scans)
        made = simulate_subjects(request, output, Workers(threads, terminal.progress), force)
        kept = f"; kept {subjects - made} that exist (--force replaces them)" if made < subjects else ""
        terminal.note(f"Wrote {made} subject(s) to {output}{kept}")


def train(
    data: Annotated[list[Path], typer.Argument(help="Folders that `prepare` or `simulate` wrote.")],
    output: Output,
    init: Annotated[
        str | None,
        typer.Option(metavar="shipped|FILE", help="Start from these weights. [default: from scratch]"),
    ] = None,
    steps: Steps = None,
    recipe: RecipeFile = None,
    changes: Changes = None,
    seed: TrainingSeed = None,
    processes: Processes = None,
    nodes: Nodes = None,
    threads: Threads = None,
    device: Device = "auto",
    force: Force = False,
    quiet: Quiet = False,
    version: Version = False,
) -> None:
    """Train a model on prepared pairs.

    Writes model.safetensors, training.json (the split, history and test scores) and frequency.{json,png}.
    After a kill, the same command resumes.

    \b
    Examples:
      neurosphere-fod train pairs --init shipped -o tuned
      neurosphere-fod train pairs --recipe pipelines/hcp.toml --set network.backbone=fodnet -o baseline
    """
    threads = threads or threads_per_process(processes)
    with training_session(output, processes, nodes, threads, device, force, quiet) as (terminal, run):
        from neurosphere.fod.training import run as training
        from neurosphere.parallel import Workers
        from neurosphere.training.settings import read_tables

        tables = read_tables(recipe, changes or [], steps=steps, seed=seed)
        settings, start = training.settle_recipe(tables, init, recipe or "--set")
        summary = training.train(data, settings, run, Workers(threads, terminal.progress), start)
        labels = {"acc_wm": "ACC in white matter", "acc_brain": "ACC in the whole brain"}
        report_training(terminal, summary, labels, score_table, output)
