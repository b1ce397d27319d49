"""``train`` and ``crossval``."""

from pathlib import Path
from typing import Annotated, Any

import typer

from neurosphere.cli.cortex.evaluation import score_lines
from neurosphere.cli.cortex.options import Hemi, HemiOption, StudyPath
from neurosphere.cli.options import (
    Changes,
    Device,
    Force,
    Nodes,
    Output,
    Processes,
    Quiet,
    RecipeFile,
    Steps,
    Threads,
    TrainingSeed,
    Version,
)
from neurosphere.cli.terminal import Terminal
from neurosphere.cli.training import report_training, training_session
from neurosphere.parallel import threads_per_process

Atlas = Annotated[
    str, typer.Option(metavar="NAME", help="The labels, label/?h.NAME.annot, and the name that outputs get.")
]
Init = Annotated[
    str | None,
    typer.Option(metavar="shipped|ATLAS|FILE|none", help="Start from these weights. [default: shipped]"),
]


def train(
    study: StudyPath,
    output: Output,
    atlas: Atlas = "aparc",
    hemi: HemiOption = Hemi.both,
    init: Init = None,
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
    """Train a model on labelled hemispheres of any atlas.

    It starts from the shipped template and network, so a few subjects are enough.
    Writes model.safetensors, training.json (the split, history and test scores) and frequency.{json,png}.
    After a kill, the same command resumes.

    \b
    Examples:
      neurosphere-cortex train $SUBJECTS_DIR --atlas aparc.DKTatlas -o dkt
      neurosphere-cortex train manifest.tsv --atlas mine --steps 500 -o mine
    """
    threads = threads or threads_per_process(processes)
    with training_session(output, processes, nodes, threads, device, force, quiet) as (terminal, run):
        from neurosphere.cortex.training.run import settle_recipe, train
        from neurosphere.training.settings import read_tables

        settings = settle_recipe(read_tables(recipe, changes or [], steps=steps, seed=seed), recipe, init)
        hemispheres = _read_study(study, atlas, hemi, output, terminal)
        _, summary = train(hemispheres, atlas, settings, run, terminal.progress)
        report_training(terminal, summary, {"dice": "Dice"}, score_lines, output)


def crossval(
    study: StudyPath,
    output: Output,
    atlas: Atlas = "aparc",
    hemi: HemiOption = Hemi.both,
    folds: Annotated[
        int, typer.Option(min=2, metavar="N", help="Into how many groups to split the subjects.")
    ] = 9,
    init: Init = None,
    steps: Steps = None,
    recipe: RecipeFile = None,
    changes: Changes = None,
    seed: TrainingSeed = None,
    threads: Threads = None,
    device: Device = "auto",
    force: Force = False,
    quiet: Quiet = False,
    version: Version = False,
) -> None:
    """Train once for each fold of the subjects, and score each model on the fold that it did not see.

    Writes what `evaluate` does, and what `train` does in fold-N/. After a kill, the same command resumes.

    \b
    Example:
      neurosphere-cortex crossval $SUBJECTS_DIR --atlas aparc.DKTatlas --folds 5 -o folds
    """
    with training_session(output, 1, 1, threads, device, force, quiet) as (terminal, run):
        from neurosphere.cortex.analysis.evaluation import SCORE_FILES, write_scores
        from neurosphere.cortex.analysis.metrics import summarise
        from neurosphere.cortex.training.crossval import cross_validate
        from neurosphere.cortex.training.run import settle_recipe
        from neurosphere.io.outputs import staged_output
        from neurosphere.training.settings import read_tables

        settings = settle_recipe(read_tables(recipe, changes or [], steps=steps, seed=seed), recipe, init)
        with staged_output(output, "scores", force=force, names=SCORE_FILES) as staging:
            hemispheres = _read_study(study, atlas, hemi, output, terminal)
            scores = cross_validate(hemispheres, atlas, settings, run, folds, terminal.progress)
            write_scores(staging, scores)
        terminal.result(score_lines(summarise(scores)))


def _read_study(study: Path, atlas: str, hemi: Hemi, output: Path, terminal: Terminal) -> list[Any]:
    from neurosphere.cortex.networks.store import check_atlas_name
    from neurosphere.cortex.surfaces.subjects import read_study
    from neurosphere.cortex.training.run import passed_over

    check_atlas_name(atlas)
    hemispheres = read_study(study, atlas, hemi.hemis, terminal.progress)
    terminal.warn(warning for each in hemispheres for warning in each.warnings)
    if missing := passed_over(study, hemispheres, hemi.hemis, output):
        terminal.warn(
            [f"Passed over, for lack of a sphere or a labelled white surface: {', '.join(missing)}."]
        )
    return hemispheres
