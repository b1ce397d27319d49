"""Predicting FODs for one scan of a BIDS study."""

import json
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from neurosphere.fod.analysis.metrics import white_matter
from neurosphere.fod.csd.engines import choose_engine
from neurosphere.fod.csd.group_responses import group_responses_for
from neurosphere.fod.csd.responses import TISSUES, Responses, read_responses
from neurosphere.fod.networks.store import TrainedFodModel, load_model
from neurosphere.fod.options import FodOptions
from neurosphere.fod.outputs.files import BASIS, write_result
from neurosphere.fod.outputs.names import output_names
from neurosphere.fod.pipeline import Prediction, run, shells_for
from neurosphere.io.diffusion.scans import read_listed_scan
from neurosphere.parallel import Workers
from neurosphere.studies.state import requested_settings
from neurosphere.studies.tasks import Task
from neurosphere.studies.trained import TrainedPipeline

#: Each image's parameter in its name, and its description.
_IMAGES = {
    "wmfod": (
        "fod_label-WM",
        "The white-matter FOD that MSMT-CSD is predicted to give on a multi-shell scan",
    ),
    "gm": ("fod_label-GM", "The l=0 term of grey matter"),
    "csf": ("fod_label-CSF", "The l=0 term of CSF"),
    "confidence": ("confidence", "The ACC that each voxel is expected to have with MSMT-CSD"),
    "bias": ("bias", "The field that the tissues were divided by"),
    "peaks": ("peaks", "The three largest peaks: x, y, z in scanner axes, times the amplitude"),
}
_TENSOR_IMAGES = {
    "fa": "Fractional anisotropy",
    "md": "Mean diffusivity in mm²/s",
    "b0": "The mean b=0 image",
}


@dataclass(frozen=True)
class FodPipeline(TrainedPipeline):
    """``options.shell`` counts only in scans that have several."""

    options: FodOptions
    group_responses: bool

    @property
    def settings(self) -> dict[str, Any]:
        """A flag that is None outdates no result from before it existed."""
        options = self.options
        return options.settings | {
            "group_responses": self.group_responses,
            "response_scaling": "none"
            if self.group_responses and options.response_scaling == "none"
            else None,
            "normalise": "auto" if options.normalise is None else options.normalise,
            "motion_correction": None if options.motion_correction else False,
            "keep_outliers": options.keep_outliers or None,
            "peaks": options.peaks or None,
            "lar": options.lar or None,
            "model_sha256": self.checksum,
        }

    def check(self) -> None:
        super().check()
        choose_engine(self.options.engine)

    def load(self, device: str) -> TrainedFodModel:
        return load_model(self.model, device=device)

    def process(self, model: TrainedFodModel, threads: int, task: Task, folder: Path) -> dict[str, Any]:
        options, workers = replace(self.options, lar=self.options.lar or model.reads_csd), Workers(threads)
        scan = read_listed_scan(task.inputs, options.bvec_rule, options.b0_threshold)
        scan = shells_for(scan, options.shell if len(scan.gradients.shells) > 2 else None, model)
        if shared := group_responses_for(task.inputs, scan.gradients):
            options = replace(options, responses=read_responses(shared, scan.gradients))
        result = run(scan, options, model, workers)
        fit, prediction = result.fit, result.prediction
        assert fit is not None and prediction is not None
        names = _names(task.name, fit.algorithm, replace(options, normalise=result.bias is not None))
        write_result(folder, result, names, task.name, workers)
        _write_sidecars(folder, names, fit.algorithm, options.format)
        own = fit.responses
        if shared:  # the group level averages each scan's own, however often it runs
            source = fit.source.acquired or fit.source
            own, _ = choose_engine(options.engine).responses(source.masked, source.brain, workers)
        return {
            "Description": _IMAGES["wmfod"][1],
            "Basis": BASIS,
            "Applied": {
                "bvec_rule": scan.bvec_rule,
                "normalise": result.bias is not None,
                "motion_correction": options.motion_correction,
            },
            "AcquiredVoxelSize": fit.source.acquired_edges,
            "Resampled": fit.source.resampled,
            "Shells": [shell.bval for shell in scan.gradients.shells[1:]],
            "ResponseScale": fit.response_scale,
            "Quality": _quality(prediction, own) | fit.source.findings.counts,
            "Warnings": result.warnings,
            "EstimatedResponses": {name: rows.tolist() for name, rows in own.by_tissue().items()},
        }


def _names(stem: str, algorithm: str, options: FodOptions) -> dict[str, str]:
    """As QSIRecon names FODs and their responses."""
    fit = f"model-{'msmtcsd' if algorithm == 'msmt' else algorithm}_param-fod_label"
    images = {kind: f"model-neurosphere_param-{name}_dwimap" for kind, (name, _) in _IMAGES.items()}
    images |= {kind: f"model-tensor_param-{kind}_dwimap" for kind in _TENSOR_IMAGES}
    images |= {"mask": "desc-brain_mask", "lar_wmfod": f"{fit}-WM_dwimap"}
    names = {kind: f"{name}.{options.format}" for kind, name in images.items()}
    names |= {f"response_{tissue}.txt": f"{fit}-{tissue.upper()}_dwimap.txt" for tissue in TISSUES}
    names |= {
        "outliers.tsv": "outliers.tsv",
        "motion.tsv": "motion.tsv",
        "report.html": "desc-fod_report.html",
    }
    return {kind: f"{stem}_{names[kind]}" for kind in output_names(options) if kind in names}


def inherited_normalisation(sidecars: Iterable[Path]) -> bool | None:
    """The setting of a study that was begun before there was a default, so that resuming redoes nothing."""
    settings, predates = set(), False
    for path in sidecars:
        with suppress(OSError, ValueError, KeyError, TypeError):  # its scan will be redone
            record = json.loads(path.read_bytes())
            settings.add(requested_settings(record)["normalise"])
            predates |= "normalise" not in record.get("Requested", {})
    return settings.pop() if predates and len(settings) == 1 else None


def _write_sidecars(folder: Path, names: dict[str, str], algorithm: str, extension: str) -> None:
    """Of all images but the FOD, whose sidecar is the study's record of the scan."""
    fit = f"The {algorithm.upper()}-CSD fit of the scan"
    contents: dict[str, Any] = {kind: {"Description": text} for kind, (_, text) in _IMAGES.items()}
    contents |= {kind: {"Description": text} for kind, text in _TENSOR_IMAGES.items()}
    contents |= {"lar_wmfod": {"Description": fit, "Basis": BASIS}, "mask": {"Type": "Brain"}}
    for kind in contents.keys() & names.keys() - {"wmfod"}:
        sidecar = folder / f"{names[kind].removesuffix(extension)}json"
        sidecar.write_text(json.dumps(contents[kind], indent=1), encoding="utf-8")


def _quality(prediction: Prediction, responses: Responses) -> dict[str, float]:
    voxels = prediction.voxels
    assert voxels.measurements is not None
    gradients = voxels.measurements.gradients
    return prediction.scan | {
        "bval": gradients.shells[-1].bval,
        "directions": sum(map(gradients.count_directions, gradients.shells[1:])),
        "longest_edge": float(np.linalg.norm(voxels.axes, axis=0).max()),
        "mask_ml": float(len(voxels) * abs(np.linalg.det(voxels.axes)) / 1000),
        "wm_share": float(white_matter(voxels.lar).mean()),
        "response_sharpness": float(-responses.wm[-1, 1] / responses.wm[-1, 0]),
        "mean_confidence": prediction.mean_confidence,
    }
