"""``evaluate``."""

import json
from contextlib import nullcontext
from pathlib import Path
from typing import Annotated, Any

import typer

from neurosphere.cli.fod.options import Model
from neurosphere.cli.options import Device, Force, Quiet, Threads, Version
from neurosphere.cli.tables import align_columns, plus_minus
from neurosphere.cli.terminal import session

_METHODS = {"ss3t": "SS3T-CSD", "model": "model", "prediction": "prediction"}


def evaluate(
    source: Annotated[
        Path,
        typer.Argument(
            metavar="INPUT",
            help="A FOD image, a folder with wmfod.nii.gz, a folder of those, or prepared pairs.",
        ),
    ],
    reference: Annotated[
        Path | None,
        typer.Argument(help="The same for the reference, such as what `csd` wrote. None for pairs."),
    ] = None,
    mask: Annotated[
        Path | None,
        typer.Option(metavar="IMAGE", help="The brain. [default: the reference's mask or fibres]"),
    ] = None,
    wm_mask: Annotated[
        Path | None,
        typer.Option(metavar="IMAGE", help="White matter. [default: over 70% of the reference's tissue]"),
    ] = None,
    model: Model = None,
    output: Annotated[
        Path | None,
        typer.Option("--output", "-o", metavar="FILE", help="Write every subject's scores as JSON."),
    ] = None,
    threads: Threads = None,
    device: Device = "auto",
    force: Force = False,
    quiet: Quiet = False,
    version: Version = False,
) -> None:
    """Score FODs against a reference, for one subject or many.

    Prints the mean ± SD over subjects of ACC, peak error, extra and missed peaks and fibre density error, in
    white matter and in the whole brain. For prepared pairs it runs a model, and scores SS3T-CSD beside it.

    \b
    Examples:
      neurosphere-fod evaluate out/sub-01 multi_shell_fit/sub-01
      neurosphere-fod evaluate out multi_shell_fit -o scores.json
      neurosphere-fod evaluate pairs --model tuned
    """
    with session(threads, device, quiet) as terminal:
        from neurosphere.fod.analysis.evaluation import score_images, score_pairs
        from neurosphere.fod.training.pairs import open_sources
        from neurosphere.io.outputs import staged_file
        from neurosphere.parallel import Workers

        workers, failures = Workers(threads, terminal.progress), list[str]()
        with staged_file(output, force=force) if output else nullcontext() as staging:
            if reference is not None:
                if model:
                    raise ValueError("--model is for prepared pairs; with a reference, run `predict` first.")
                scores, failures = score_images(source, reference, mask, wm_mask, workers)
            elif mask or wm_mask or not (source.is_dir() and any(source.rglob("pair.json"))):
                raise ValueError(
                    f"{source} holds no prepared pairs to score unmasked; give a reference after it."
                )
            else:
                from neurosphere.fod.networks.store import load_model
                from neurosphere.training.runs import warn_of_seen_subjects

                (pairs,) = open_sources([source])
                warn_of_seen_subjects(model, (Path(pair.subject).name for pair in pairs))
                scores = score_pairs(pairs, load_model(model, device=device), workers)
            if staging:
                content = {"format_version": 1, **scores, "failures": failures}
                staging.write_text(json.dumps(content, indent=1), encoding="utf-8")
        terminal.result(score_table(scores))
        for failure in failures:
            terminal.error(failure)
        if failures:
            raise typer.Exit(1)


def score_table(scores: dict[str, Any]) -> list[str]:
    from neurosphere.fod.analysis.evaluation import REGIONS
    from neurosphere.fod.analysis.metrics import MEASURES

    rows = [["", "Subjects", "Voxels", *MEASURES.values()]]
    for region, title in REGIONS.items():
        for method, found in scores.items():
            counts = [each[region]["voxels"] for each in found["subjects"].values() if region in each]
            if counts:
                figures = [
                    plus_minus(**found["summary"][region][name], digits=1 if name == "peak_error_deg" else 3)
                    for name in MEASURES
                ]
                rows.append(
                    [f"{title}, {_METHODS[method]}", str(len(counts)), f"{sum(counts):,.0f}", *figures]
                )
    return align_columns(rows)
