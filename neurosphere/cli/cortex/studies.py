"""``bids``."""

from pathlib import Path
from typing import Annotated

import typer

from neurosphere.cli import studies
from neurosphere.cli.cortex.options import Hemi, Model, ShippedAtlas, Sides
from neurosphere.cli.options import Device, Quiet, Version
from neurosphere.cli.terminal import session

_FIGURES = {
    f"{side}_{key}": f"{label}, {word}"
    for key, label in (
        ("vertices", "Vertices"),
        ("template_correlation", "Match with the template"),
        ("mean_confidence", "Mean confidence"),
    )
    for side, word in (("lh", "left"), ("rh", "right"))
}


def bids(
    bids_dir: Annotated[
        Path, typer.Argument(metavar="BIDS_DIR", help="FreeSurfer's derivatives, or a study that holds them.")
    ],
    output: studies.StudyOutput,
    level: studies.AnalysisLevel,
    labels: studies.Labels = None,
    filter_file: studies.FilterFile = None,
    dry_run: studies.DryRun = False,
    hemi: Sides = Hemi.both,
    atlas: ShippedAtlas = None,
    model: Model = None,
    jobs: studies.Jobs = None,
    slurm: studies.Slurm = False,
    partition: studies.Partition = None,
    account: studies.Account = None,
    gpus: studies.Gpus = None,
    memory: studies.Memory = None,
    time: studies.Time = None,
    requeues: studies.Requeues = None,
    no_wait: studies.NoWait = False,
    threads: studies.JobThreads = None,
    device: Device = "auto",
    force: studies.Redo = False,
    quiet: Quiet = False,
    version: Version = False,
) -> None:
    """Label every FreeSurfer subject of a BIDS study, or sum up their quality.

    A bad subject is listed at the end and stops no other. Running the command again does only what failed,
    was killed or is outdated. The group level writes seg-ATLAS_quality.{tsv,html} to OUT/group.

    \b
    Examples:
      neurosphere-cortex bids derivatives/freesurfer derivatives/neurosphere participant --jobs 4
      neurosphere-cortex bids derivatives/freesurfer derivatives/neurosphere group
    """
    with session(threads, device, quiet) as terminal:
        cluster = {"partition": partition, "account": account, "gpus": gpus, "memory": memory, "time": time}
        dispatch = studies.Dispatch(jobs, force, dry_run, slurm, no_wait, cluster | {"requeues": requeues})
        root, output = studies.study_root(bids_dir), output.absolute()

        from neurosphere.cortex.bids import CortexPipeline, atlas_label, find_subjects
        from neurosphere.cortex.networks.store import choose_model
        from neurosphere.studies.ledger import Ledger
        from neurosphere.studies.local import Batch
        from neurosphere.studies.selection import Selection

        trained = choose_model(model, atlas, "cpu")
        atlas = trained.description.atlas
        selection = Selection.read(labels or [], filter_file, ["t1w", "anat"])
        tasks, doubts = find_subjects(root, selection, atlas, hemi.sides)
        terminal.warn(doubts)
        pipeline = CortexPipeline(model and model.absolute(), atlas, hemi.sides, trained.checksum, device)
        ledger = Ledger(output, root, pipeline.settings)
        if level is studies.Level.GROUP:
            summary = studies.Summary(
                f"seg-{atlas_label(atlas)}_quality", "Parcellations of a study", _FIGURES
            )
            studies.run_group(terminal, ledger, tasks, summary, dry_run)
        else:
            studies.run_participants(terminal, Batch(pipeline, ledger, threads), tasks, dispatch)
