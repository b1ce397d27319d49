"""Predicting FODs for one scan of a BIDS study."""

import json
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from neurosphere.fod.analysis.metrics import white_matter
from neurosphere.fod.csd.engines import choose_engine
from neurosphere.fod.csd.group_responses import group_responses_for
from neurosphere.fod.csd.responses import TISSUES, Responses, read_responses
from neurosphere.fod.deconvolution import Method
from neurosphere.fod.networks.store import TrainedModel, load_model
from neurosphere.fod.outputs.files import Provenance, mean_confidence, write_prediction
from neurosphere.fod.outputs.names import Names
from neurosphere.fod.outputs.sidecar import BASIS
from neurosphere.fod.pipeline import Prediction, predict_scan
from neurosphere.io.diffusion.qsiprep import BvecRule
from neurosphere.io.diffusion.scans import read_listed_scan
from neurosphere.parallel import Workers
from neurosphere.studies.tasks import Task
from neurosphere.studies.trained import TrainedPipeline


@dataclass(frozen=True)
class Choices:
    """``shell`` counts only in scans that have several."""

    shell: float | None
    engine: str
    normalise: bool
    format: str
    bvec_rule: BvecRule
    group_responses: bool
    b0_threshold: float | None = None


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
        method = Method(choose_engine(self.choices.engine), normalise=self.choices.normalise)
        files, choices, workers = task.inputs, self.choices, Workers(threads)
        scan = read_listed_scan(files, choices.bvec_rule, choices.b0_threshold)
        scan = scan.single_shell(choices.shell if len(scan.gradients.shells) > 2 else None)
        if shared := group_responses_for(files, scan.gradients):
            method = replace(method, responses=read_responses(shared, scan.gradients))
        found, names = predict_scan(scan, model, workers, method), _names(task.name, choices.format)
        write_prediction(folder, found, Provenance(task.name, scan.affine, model, method, {}), workers, names)
        for image, content in (
            (names.lar, {"Description": "The SS3T-CSD fit that the prediction started from", "Basis": BASIS}),
            (names.confidence, {"Description": "The ACC that each voxel is expected to have with MSMT-CSD"}),
            (names.mask, {"Type": "Brain"}),
        ):
            sidecar = folder / f"{image.removesuffix(choices.format)}json"
            sidecar.write_text(json.dumps(content, indent=1), encoding="utf-8")
        assert found.deconvolution is not None
        own = found.deconvolution.own_responses
        assert own is not None
        return {
            "Description": "The white-matter FOD that MSMT-CSD is predicted to give on a multi-shell scan",
            "Basis": BASIS,
            "Applied": {"bvec_rule": scan.bvec_rule},
            "Quality": _quality(found, own),
            "Warnings": found.warnings,
            "EstimatedResponses": {name: rows.tolist() for name, rows in own.by_tissue().items()},
        }


def _names(stem: str, extension: str) -> Names:
    """As QSIRecon names FODs and their responses."""
    fits = [f"{stem}_model-ss3t_param-fod_label-{tissue.upper()}_dwimap" for tissue in TISSUES]
    return Names(
        fod=f"{stem}_model-neurosphere_param-fod_label-WM_dwimap.{extension}",
        lar=f"{fits[0]}.{extension}",
        confidence=f"{stem}_model-neurosphere_param-confidence_dwimap.{extension}",
        mask=f"{stem}_desc-brain_mask.{extension}",
        report=f"{stem}_desc-fod_report.html",
        responses=tuple(f"{fit}.txt" for fit in fits),
        sidecar=None,
    )


def _quality(found: Prediction, responses: Responses) -> dict[str, float]:
    voxels = found.voxels
    assert voxels.measurements is not None
    shell = voxels.measurements.gradients.shells[1]
    return found.scan | {
        "bval": shell.bval,
        "directions": len(shell.volumes),
        "mask_ml": float(len(voxels) * abs(np.linalg.det(voxels.axes)) / 1000),
        "wm_share": float(white_matter(voxels.lar).mean()),
        "response_sharpness": float(-responses.wm[1, 1] / responses.wm[1, 0]),
        "mean_confidence": mean_confidence(found),
    }
