"""``bids``."""

from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from neurosphere.cli.fod.options import (
    B0Threshold,
    BvecRule,
    Engine,
    EngineName,
    Format,
    FormatName,
    KeepOutliers,
    Model,
    Normalise,
    Peaks,
    ResponseScaling,
    RuleName,
    ScalingName,
    Shell,
    recorded_shell,
)
from neurosphere.cli.studies import Level, Study, bids_app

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
    "outlier_volumes": "Outlying volumes",
    "outlier_slices": "Outlying slices",
    "displaced_volumes": "Displaced volumes",
    "replaced_fraction": "Fraction replaced",
    "gain_range": "Range of gain",
    "air_voxels": "Voxels of air",
    "unusable_voxels": "Unusable voxels",
}


@bids_app("QSIPrep's output, or a BIDS data set.")
def bids(
    study: Study,
    shell: Shell = None,
    group_responses: Annotated[
        bool,
        typer.Option("--group-responses", help="Deconvolve with the averages that the group level wrote."),
    ] = False,
    response_scaling: ResponseScaling = ScalingName.AUTO,
    normalise: Normalise = False,
    keep_outliers: KeepOutliers = False,
    peaks: Peaks = False,
    model: Model = None,
    engine: Engine = EngineName.BUILTIN,
    image_format: Format = FormatName.NII_GZ,
    bvec_rule: BvecRule = RuleName.AUTO,
    b0_threshold: B0Threshold = None,
) -> None:
    """Predict the FODs of every scan of a BIDS study, or summarise their quality.

    A bad scan is listed at the end and stops no other. Running the command again does only what failed, was
    killed or is outdated. The group level writes quality.{tsv,html} and average responses to OUT/group.

    \b
    Examples:
      neurosphere-fod bids derivatives/qsiprep derivatives/neurosphere participant --jobs 4
      neurosphere-fod bids qsiprep out participant --slurm --partition gpu --gpus 1 --memory 8G
      neurosphere-fod bids qsiprep out group
    """
    from neurosphere.fod.csd.group_responses import find_group_responses, write_group_responses
    from neurosphere.studies.scans import find_scans

    tasks, warnings = find_scans(study.root, study.selection("dwi"), _SIDECAR_ENDING)
    terminal, group = study.terminal, study.output / "group"
    terminal.warn(warnings)
    if study.level is Level.GROUP:
        records = study.run_group(tasks, "quality", "FODs of a study", _MEASURES)
        for bval, count in ({} if study.dry_run else write_group_responses(group, records)).items():
            terminal.note(f"Averaged the responses of {count} scan(s) at b={bval}")
        return
    terminal.warn(_warn_if_raw(study.root, tasks))
    if group_responses:
        if not (shared := find_group_responses(group)):
            raise ValueError(f"{group} holds no responses; run the group level first.")
        tasks = [replace(task, inputs=task.inputs | shared) for task in tasks]

    from neurosphere.fod.bids import Choices, FodPipeline, begun_with_version_1
    from neurosphere.fod.networks.store import VERSION_1_SCAN_MODEL, load_model, model_path

    if model is None and begun_with_version_1(study.output.glob(f"sub-*/**/*{_SIDECAR_ENDING}")):
        model = VERSION_1_SCAN_MODEL
        kept = f"{study.output} was begun with the model of release 0.1.0, and keeps it."
        terminal.warn([f"{kept} Its density is too low in oedema; --model multitissue redoes the scans."])
    choices = Choices(
        recorded_shell(shell),
        engine.value,
        normalise,
        image_format.value,
        bvec_rule.value,
        group_responses=group_responses,
        b0_threshold=b0_threshold,
        response_scaling="none" if group_responses and response_scaling == "none" else None,
        keep_outliers=keep_outliers or None,
        peaks=peaks or None,
    )
    model = model_path(model)
    pipeline = FodPipeline(model and model.absolute(), load_model(model).checksum, study.device, choices)
    study.run_participants(pipeline, tasks)


def _warn_if_raw(root: Path, tasks: list["Task"]) -> list[str]:
    from neurosphere.io.bids import generators

    scans = [task.inputs["scan"] for task in tasks if task.inputs]
    if all("_desc-" in scan.name for scan in scans) or any("prep" in name for name in generators(root)):
        return []
    better = root / "derivatives" / "qsiprep"
    return [
        f"{root} holds raw scans, which have not been preprocessed. Noise, motion and distortion will spoil "
        f"their FODs; {f'give {better} instead' if better.is_dir() else 'run QSIPrep or the like first'}."
    ]
