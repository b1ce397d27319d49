"""``evaluate``."""

from contextlib import nullcontext
from pathlib import Path
from typing import Annotated, Any

import typer

from neurosphere.cli.cortex.options import Hemi, HemiOption, ModelFile
from neurosphere.cli.options import Device, Force, Quiet, Threads, Version
from neurosphere.cli.tables import align_columns, plus_minus
from neurosphere.cli.terminal import one_line, session


def evaluate(
    source: Annotated[
        Path,
        typer.Argument(
            metavar="INPUT", help="A label file, a folder of them, or a folder of those; or a labelled study."
        ),
    ],
    reference: Annotated[
        Path | None, typer.Argument(help="The same for the true labels. None for a study.")
    ] = None,
    atlas: Annotated[
        str | None,
        typer.Option(metavar="NAME", help="The labels to look for. [default: the model's, or aparc]"),
    ] = None,
    hemi: HemiOption = Hemi.both,
    model: ModelFile = None,
    output: Annotated[
        Path | None,
        typer.Option(
            "--output", "-o", metavar="FOLDER", help="Write scores.json, dice.tsv and confusion.tsv."
        ),
    ] = None,
    threads: Threads = None,
    device: Device = "auto",
    force: Force = False,
    quiet: Quiet = False,
    version: Version = False,
) -> None:
    """Score labels against a reference: Dice by region and its mean, accuracy and confusion.

    Regions are matched by name, and the medial wall is none. Given a study alone, it runs a model on it.

    \b
    Examples:
      neurosphere-cortex evaluate out/lh.aparc.annot bert/label/lh.aparc.annot
      neurosphere-cortex evaluate out $SUBJECTS_DIR -o scores
      neurosphere-cortex evaluate manifest.tsv --model mine
    """
    with session(threads, device, quiet) as terminal:
        from neurosphere.cortex.analysis.evaluation import (
            SCORE_FILES,
            score_files,
            score_hemispheres,
            write_scores,
        )
        from neurosphere.cortex.analysis.metrics import summarise
        from neurosphere.io.outputs import staged_output

        with (
            staged_output(output, "cortex-scores", force=force, names=SCORE_FILES)
            if output
            else nullcontext() as staging
        ):
            if reference is not None:
                if model:
                    raise ValueError("--model is for a study; with a reference, run `predict` first.")
                scores = score_files(source, reference, atlas or "aparc", hemi.hemis)
            else:
                from neurosphere.cortex.networks.store import choose_model
                from neurosphere.cortex.surfaces.subjects import read_study
                from neurosphere.training.runs import warn_of_seen_subjects

                trained = choose_model(model, None if model else atlas, device)
                hemis = [each for each in hemi.hemis if each in trained.tables] or hemi.hemis
                study = read_study(source, atlas or trained.atlas, hemis, terminal.progress)
                warn_of_seen_subjects(model, (each.subject for each in study))
                scores = score_hemispheres(study, trained, terminal.progress)
            if staging:
                write_scores(staging, scores)
        terminal.warn(warning for each in scores.values() for warning in each.warnings)
        terminal.result(score_lines(summarise(scores)))


def score_lines(summary: dict[str, Any]) -> list[str]:
    rows = [(one_line(name), spread) for name, spread in summary["regions"].items()]
    rows += [
        (f"Mean Dice, {len(summary['hemispheres'])} hemisphere(s)", summary["dice"]),
        ("Accuracy", summary["accuracy"]),
    ]
    return align_columns([(name, plus_minus(**spread)) for name, spread in rows])
