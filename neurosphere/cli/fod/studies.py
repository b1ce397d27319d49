"""``bids``."""

from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from neurosphere.cli import studies
from neurosphere.cli.fod.options import (
    BvecRule,
    Engine,
    EngineName,
    Format,
    FormatName,
    Model,
    Normalise,
    RuleName,
    Shell,
)
from neurosphere.cli.options import Device, Quiet, Version
from neurosphere.cli.terminal import session

if TYPE_CHECKING:
    from neurosphere.studies.tasks import Task

_SIDECAR_ENDING = "_model-neurosphere_param-fod_label-WM_dwimap.json"
_FIGURES = {
    "bval": "b, s/mm²",
    "directions": "Directions",
    "voxel_size": "Voxel, mm",
    "snr": "SNR",
    "mask_ml": "Mask, ml",
    "wm_share": "Share of white matter",
    "response_sharpness": "Response sharpness",
    "mean_confidence": "Expected ACC",
}


def bids(
    bids_dir: Annotated[
        Path, typer.Argument(metavar="BIDS_DIR", help="QSIPrep's output, or a BIDS data set.")
    ],
    output: studies.StudyOutput,
    level: studies.AnalysisLevel,
    labels: studies.Labels = None,
    filter_file: studies.FilterFile = None,
    dry_run: studies.DryRun = False,
    shell: Shell = None,
    group_responses: Annotated[
        bool,
        typer.Option("--group-responses", help="Deconvolve with the averages that the group level wrote."),
    ] = False,
    normalise: Normalise = False,
    model: Model = None,
    engine: Engine = EngineName.BUILTIN,
    image_format: Format = FormatName.NII_GZ,
    bvec_rule: BvecRule = RuleName.AUTO,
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
    """Predict the FODs of every scan of a BIDS study, or sum up their quality.

    A bad scan is listed at the end and stops no other. Running the command again does only what failed, was
    killed or is outdated. The group level writes quality.{tsv,html} and average responses to OUT/group.

    \b
    Examples:
      neurosphere-fod bids derivatives/qsiprep derivatives/neurosphere participant --jobs 4
      neurosphere-fod bids qsiprep out participant --slurm --partition gpu --gpus 1 --memory 8G
      neurosphere-fod bids qsiprep out group
    """
    with session(threads, device, quiet) as terminal:
        cluster = {"partition": partition, "account": account, "gpus": gpus, "memory": memory, "time": time}
        dispatch = studies.Dispatch(jobs, force, dry_run, slurm, no_wait, cluster | {"requeues": requeues})
        root, output = studies.study_root(bids_dir), output.absolute()

        from neurosphere.fod.csd.group_responses import find_group_responses, write_group_responses
        from neurosphere.studies.ledger import Ledger
        from neurosphere.studies.scans import find_scans
        from neurosphere.studies.selection import Selection

        tasks, doubts = find_scans(root, Selection.read(labels or [], filter_file, ["dwi"]), _SIDECAR_ENDING)
        terminal.warn(doubts)
        if level is studies.Level.GROUP:
            summary = studies.Summary("quality", "FODs of a study", _FIGURES)
            records = studies.run_group(terminal, Ledger(output, root, {}), tasks, summary, dry_run)
            for bval, count in ({} if dry_run else write_group_responses(output / "group", records)).items():
                terminal.note(f"Averaged the responses of {count} scan(s) at b={bval}")
            return
        terminal.warn(_rawness(root, tasks))
        if group_responses:
            if not (shared := find_group_responses(output / "group")):
                raise ValueError(f"{output / 'group'} holds no responses; run the group level first.")
            tasks = [replace(task, inputs=task.inputs | shared) for task in tasks]

        from neurosphere.fod.bids import Choices, FodPipeline
        from neurosphere.fod.networks.store import load_model
        from neurosphere.studies.local import Batch

        choices = Choices(
            shell, engine.value, normalise, image_format.value, bvec_rule.value, group_responses
        )
        pipeline = FodPipeline(choices, model and model.absolute(), load_model(model).checksum, device)
        batch = Batch(pipeline, Ledger(output, root, pipeline.settings), threads)
        studies.run_participants(terminal, batch, tasks, dispatch)


def _rawness(root: Path, tasks: list["Task"]) -> list[str]:
    from neurosphere.io.bids import generators

    scans = [task.inputs["scan"] for task in tasks if task.inputs]
    if all("_desc-" in scan.name for scan in scans) or any("prep" in name for name in generators(root)):
        return []
    better = root / "derivatives" / "qsiprep"
    return [
        f"{root} holds raw scans, which have not been preprocessed. Noise, motion and distortion will spoil "
        f"their FODs; {f'give {better} instead' if better.is_dir() else 'run QSIPrep or the like first'}."
    ]
