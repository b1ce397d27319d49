"""``bids``."""

from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from neurosphere.cli.fod import options as flags
from neurosphere.cli.fod.connectome import (
    NodeAtlases,
    Partial,
    Streamlines,
    SubjectsDir,
    Tractogram,
    plan_connectomes,
)
from neurosphere.cli.options import Seed
from neurosphere.cli.studies import AnalysisLevel, Study, bids_app
from neurosphere.connectome.options import STREAMLINES, ConnectomeOptions
from neurosphere.fod.options import FodOptions

if TYPE_CHECKING:
    from neurosphere.studies.tasks import Task

_SIDECAR_ENDING = "_model-neurosphere_param-fod_label-WM_dwimap.json"
_MEASURES = {
    "bval": "b, s/mm²",
    "directions": "Directions",
    "voxel_size": "Voxel, mm",
    "longest_edge": "Longest edge, mm",
    "snr": "SNR",
    "mask_ml": "Mask, ml",
    "wm_share": "White-matter fraction",
    "response_sharpness": "Response sharpness",
    "mean_confidence": "Expected ACC",
    "mean_displacement": "Mean displacement, mm",
    "max_displacement": "Largest displacement, mm",
    "mean_framewise_displacement": "Mean framewise, mm",
    "max_framewise_displacement": "Largest framewise, mm",
    "outlier_volumes": "Outlying volumes",
    "outlier_slices": "Outlying slices",
    "displaced_volumes": "Displaced volumes",
    "replaced_fraction": "Fraction replaced",
    "gain_range": "Range of gain",
    "air_voxels": "Voxels of air",
    "unusable_voxels": "Unusable voxels",
}


@bids_app("A raw BIDS data set, or a derivative such as QSIPrep's.")
def bids(
    study: Study,
    shell: flags.Shell = None,
    group_responses: Annotated[
        bool,
        typer.Option("--group-responses", help="Deconvolve with the averages that the group level wrote."),
    ] = False,
    response_scaling: flags.Scaling = "auto",
    normalise: flags.Normalise = None,
    motion_correction: flags.MotionCorrection = True,
    keep_outliers: flags.KeepOutliers = False,
    peaks: flags.Peaks = False,
    lar: flags.Lar = False,
    model: flags.Model = None,
    engine: flags.Engine = "builtin",
    image_format: flags.Format = "nii.gz",
    bvec_rule: flags.BvecRule = "auto",
    b0_threshold: flags.B0Threshold = None,
    freesurfer: SubjectsDir = None,
    atlas: NodeAtlases = None,
    streamlines: Streamlines = STREAMLINES,
    seed: Seed = 0,
    tractogram: Tractogram = False,
    partial: Partial = False,
) -> None:
    """Predict the FODs of every scan of a BIDS study, or summarise their quality.

    A bad scan is listed at the end and stops no other. Running the command again does only what failed, was
    killed or is outdated. The group level writes quality.{tsv,html} and average responses to OUT/group.

    \b
    Examples:
      neurosphere-fod bids derivatives/qsiprep derivatives/neurosphere participant --jobs 4
      neurosphere-fod bids qsiprep out participant --slurm --partition gpu --gpus 1 --memory 8G
      neurosphere-fod bids qsiprep out participant --freesurfer derivatives/freesurfer
      neurosphere-fod bids qsiprep out group
    """
    from neurosphere.fod.csd.group_responses import find_group_responses, write_group_responses
    from neurosphere.studies.scans import find_scans

    tasks, warnings = find_scans(study.root, study.selection("dwi"), _SIDECAR_ENDING)
    terminal, group = study.terminal, study.output / "group"
    tasks, skipped = _without_b0_series(tasks)
    terminal.warn([*warnings, *skipped])
    tracking = ConnectomeOptions(
        atlases=atlas or ("aparc",),
        streamlines=streamlines,
        seed=seed,
        engine=engine,
        partial=partial,
        tractogram=tractogram,
    )
    connectomes = plan_connectomes(study, tasks, freesurfer, image_format, tracking)
    if study.level is AnalysisLevel.GROUP:
        records = study.run_group(tasks, "quality", "FODs of a study", _MEASURES)
        if study.dry_run:
            return
        with study.group_output("responses") as staging:
            counts = write_group_responses(staging, records)
        for bval, count in counts.items():
            terminal.note(f"Averaged the responses of {count} scan(s) at b={bval}")
        if connectomes:
            connectomes.summarise()
        return
    if _is_raw(study.root, tasks):
        terminal.note(f"{study.root} holds raw scans. Their susceptibility distortion is not corrected.")
    if group_responses:
        if not (shared := find_group_responses(group)):
            raise ValueError(f"{group} holds no responses; run the group level first.")
        tasks = [replace(task, inputs=task.inputs | shared) for task in tasks]

    from neurosphere.fod.bids import FodPipeline, inherited_normalisation
    from neurosphere.fod.networks.store import load_model, model_path

    if normalise is None and not study.force:
        normalise = inherited_normalisation(study.output.glob(f"sub-*/**/*{_SIDECAR_ENDING}"))
        if normalise is False:
            kept = f"{study.output} was begun without normalisation, and goes on so."
            terminal.warn([f"{kept} Its densities cannot be compared; --normalise redoes the scans."])
    model = model_path(model)
    trained = load_model(model)
    options = FodOptions(
        shell=shell,
        bvec_rule=bvec_rule,
        b0_threshold=b0_threshold,
        motion_correction=motion_correction,
        keep_outliers=keep_outliers,
        tensors=True,
        engine=engine,
        response_scaling=response_scaling,
        normalise=normalise,
        peaks=peaks,
        lar=lar and not trained.reads_csd,  # such a model's results have it, and must not seem outdated
        format=image_format,
    )
    pipeline = FodPipeline(
        model and model.absolute(), trained.checksum, study.device, options, group_responses
    )
    if connectomes:
        connectomes.run_after(pipeline, tasks)
    else:
        study.run_participants(pipeline, tasks)


def _is_raw(root: Path, tasks: list["Task"]) -> bool:
    from neurosphere.io.bids import generators

    scans = [task.inputs["scan"] for task in tasks if task.inputs]
    return not (
        all("_desc-" in scan.name for scan in scans) or any("prep" in name for name in generators(root))
    )


def _without_b0_series(tasks: list["Task"]) -> tuple[list["Task"], list[str]]:
    """Raw data keep the b=0 volumes of opposite phase encoding beside the scan that they belong to."""
    from neurosphere.io.diffusion.subjects import is_b0_series
    from neurosphere.io.files import listing

    series = {task.name for task in tasks if "bval" in task.inputs and is_b0_series(task.inputs["bval"])}
    folders = {task.sidecar.parent for task in tasks if task.name not in series}
    skipped = [task.name for task in tasks if task.name in series and task.sidecar.parent in folders]
    warnings = [f"Skipped, having only b=0 volumes: {listing(skipped)}."] if skipped else []
    return [task for task in tasks if task.name not in skipped], warnings
