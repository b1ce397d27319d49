"""Predicting FODs for one scan of a BIDS study."""

import json
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any, Literal

import numpy as np

from neurosphere.fod.analysis.metrics import white_matter
from neurosphere.fod.csd.engines import choose_engine
from neurosphere.fod.csd.group_responses import group_responses_for
from neurosphere.fod.csd.responses import TISSUES, Responses, read_responses
from neurosphere.fod.deconvolution import Method
from neurosphere.fod.networks.store import VERSION_1_SCAN_MODEL, TrainedModel, load_model
from neurosphere.fod.outputs.files import Provenance, mean_confidence, write_prediction
from neurosphere.fod.outputs.names import Names
from neurosphere.fod.outputs.sidecar import BASIS
from neurosphere.fod.pipeline import Prediction, predict_scan, shells_for
from neurosphere.io.diffusion.qsiprep import BvecRule
from neurosphere.io.diffusion.scans import read_listed_scan
from neurosphere.parallel import Workers
from neurosphere.studies.tasks import Task
from neurosphere.studies.trained import TrainedPipeline


@dataclass(frozen=True)
class Choices:
    """``shell`` counts only in scans that have several.

    The last ones are None unless they were given, so that results from before they existed stay finished.
    """

    shell: float | list[float] | None
    engine: str
    normalise: bool
    format: str
    bvec_rule: BvecRule
    group_responses: bool
    b0_threshold: float | None = None
    response_scaling: Literal["none"] | None = None
    keep_outliers: bool | None = None
    peaks: bool | None = None


@dataclass(frozen=True)
class FodPipeline(TrainedPipeline):
    choices: Choices

    @property
    def settings(self) -> dict[str, Any]:
        return asdict(self.choices) | {"model_sha256": self.checksum}

    def check(self) -> None:
        super().check()
        choose_engine(self.choices.engine)

    def load(self, device: str) -> TrainedModel:
        return load_model(self.model, device=device)

    def process(self, model: TrainedModel, threads: int, task: Task, folder: Path) -> dict[str, Any]:
        files, choices, workers = task.inputs, self.choices, Workers(threads)
        scan = read_listed_scan(files, choices.bvec_rule, choices.b0_threshold)
        several = choices.shell is not None and len(scan.gradients.shells) > 2
        scan = shells_for(scan, model, np.ravel(choices.shell or []).tolist() if several else None)
        shared = group_responses_for(files, scan.gradients)
        method = Method(
            choose_engine(choices.engine),
            read_responses(shared, scan.gradients) if shared else None,
            choices.normalise,
            choices.response_scaling or "auto",
            quality="report" if choices.keep_outliers else "repair",
        )
        found = predict_scan(scan, model, workers, method)
        start = found.deconvolution
        assert start is not None
        names = _names(task.name, start.algorithm, choices)
        write_prediction(folder, found, Provenance(task.name, scan.affine, model, method, {}), workers, names)
        _write_sidecars(folder, names, start.algorithm, choices.format)
        own = start.responses
        if shared:  # the group level averages each scan's own, however often it runs
            own, _ = method.engine.responses(start.inspection.scan, start.inspection.brain, workers)
        return {
            "Description": "The white-matter FOD that MSMT-CSD is predicted to give on a multi-shell scan",
            "Basis": BASIS,
            "Applied": {"bvec_rule": scan.bvec_rule},
            "Shells": [shell.bval for shell in scan.gradients.shells[1:]],
            "ResponseScale": start.response_scale,
            "Quality": _quality(found, own) | start.findings.counts,
            "Warnings": found.warnings,
            "EstimatedResponses": {name: rows.tolist() for name, rows in own.by_tissue().items()},
        }


def begun_with_version_1(sidecars: Iterable[Path]) -> bool:
    """Whether all are of the model that 0.1.0 shipped, so that a new default would redo or mix a study."""
    checksums = set()
    for path in sidecars:
        with suppress(OSError, ValueError, KeyError, TypeError):  # its scan will be redone
            checksums.add(json.loads(path.read_bytes())["Settings"]["model_sha256"])
    return len(checksums) == 1 and checksums == {load_model(VERSION_1_SCAN_MODEL).checksum}


def _names(stem: str, algorithm: str, choices: Choices) -> Names:
    """As QSIRecon names FODs and their responses."""
    model = "msmtcsd" if algorithm == "msmt" else algorithm
    fits = [f"{stem}_model-{model}_param-fod_label-{tissue.upper()}_dwimap" for tissue in TISSUES]

    def image(parameter: str) -> str:
        return f"{stem}_model-neurosphere_param-{parameter}_dwimap.{choices.format}"

    return Names(
        fod=image("fod_label-WM"),
        mask=f"{stem}_desc-brain_mask.{choices.format}",
        gm=image("fod_label-GM"),
        csf=image("fod_label-CSF"),
        lar=f"{fits[0]}.{choices.format}",
        confidence=image("confidence"),
        bias=image("bias") if choices.normalise else None,
        peaks=image("peaks") if choices.peaks else None,
        outliers=f"{stem}_outliers.tsv",
        report=f"{stem}_desc-fod_report.html",
        responses=tuple(f"{fit}.txt" for fit in fits),
    )


def _write_sidecars(folder: Path, names: Names, algorithm: str, extension: str) -> None:
    fit = f"The {algorithm.upper()}-CSD fit that the prediction started from"
    for image, content in (
        (names.lar, {"Description": fit, "Basis": BASIS}),
        (names.gm, {"Description": "The l=0 term of grey matter"}),
        (names.csf, {"Description": "The l=0 term of CSF"}),
        (names.confidence, {"Description": "The ACC that each voxel is expected to have with MSMT-CSD"}),
        (names.bias, {"Description": "The field that the tissues were divided by"}),
        (
            names.peaks,
            {"Description": "The three largest peaks: x, y, z in scanner axes, times the amplitude"},
        ),
        (names.mask, {"Type": "Brain"}),
    ):
        if image:
            sidecar = folder / f"{image.removesuffix(extension)}json"
            sidecar.write_text(json.dumps(content, indent=1), encoding="utf-8")


def _quality(found: Prediction, responses: Responses) -> dict[str, float]:
    voxels = found.voxels
    assert voxels.measurements is not None
    gradients = voxels.measurements.gradients
    return found.scan | {
        "bval": gradients.shells[-1].bval,
        "directions": sum(map(gradients.count_directions, gradients.shells[1:])),
        "longest_edge": float(np.linalg.norm(voxels.axes, axis=0).max()),
        "mask_ml": float(len(voxels) * abs(np.linalg.det(voxels.axes)) / 1000),
        "wm_share": float(white_matter(voxels.lar).mean()),
        "response_sharpness": float(-responses.wm[-1, 1] / responses.wm[-1, 0]),
        "mean_confidence": mean_confidence(found),
    }
