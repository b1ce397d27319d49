"""The files of a prediction."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from nibabel.affines import apply_affine

from neurosphere import __version__
from neurosphere.fod.chunks import Workers
from neurosphere.fod.normalise import bias_field
from neurosphere.fod.pipeline import Prediction
from neurosphere.fod.report import ReportContent, write_report
from neurosphere.fod.responses import LMAX, N_COEFFS, write_responses
from neurosphere.fod.trained import TrainedModel
from neurosphere.fod.voxels import on_grid
from neurosphere.io.images import write_image

FORMAT_VERSION = 1


@dataclass(frozen=True, eq=False)
class Provenance:
    """What a prediction came from: the input's name and affine, the model, and the options given."""

    source: str
    affine: np.ndarray
    model: TrainedModel
    settings: dict[str, Any]


def write_prediction(folder: Path, prediction: Prediction, origin: Provenance, workers: Workers) -> None:
    voxels, mask, measured = prediction.voxels, prediction.mask, prediction.voxels.measurements
    before, after = voxels.lar[:, :N_COEFFS], prediction.fod
    if origin.settings.get("normalise"):
        field = bias_field(voxels.lar[:, [0, -2, -1]], apply_affine(origin.affine, voxels.positions))[:, None]
        before, after = before / field, after / field
    content = ReportContent(
        name=origin.source,
        affine=origin.affine,
        mask=mask,
        before=before,
        after=after,
        confidence=prediction.confidence,
        responses=measured.responses.by_tissue() if measured else None,
        gradients=measured.gradients if measured else None,
        warnings=prediction.warnings,
        facts=_facts(prediction, origin),
        methods=_methods(prediction, origin),
    )

    def write_images() -> None:
        for name, rows in ("wmfod", after), ("lar_wmfod", before), ("confidence", prediction.confidence):
            write_image(folder / f"{name}.nii.gz", on_grid(rows, mask), origin.affine)
        write_image(folder / "mask.nii.gz", mask, origin.affine)

    jobs = [write_images, lambda: write_report(folder / "report.html", content)]
    workers.run("Writing", lambda part: jobs[part.start](), len(jobs), chunk=1)
    if measured:
        write_responses(folder, measured.responses, measured.gradients)
    sidecar = {
        "format_version": FORMAT_VERSION,
        "neurosphere_version": __version__,
        "input": origin.source,
        "settings": origin.settings,
        "model": {"name": origin.model.name, "weights_sha256": origin.model.checksum},
        "basis": {"name": "MRtrix3 (dipy's tournier07, legacy=False)", "lmax": LMAX, "frame": "scanner RAS+"},
        "scan": prediction.scan,
        "mask_voxels": len(voxels),
        "mean_confidence": _mean_confidence(prediction),
        "warnings": prediction.warnings,
    }
    (folder / "wmfod.json").write_text(json.dumps(sidecar, indent=1, default=str), encoding="utf-8")


def _mean_confidence(prediction: Prediction) -> float:
    return float(np.average(prediction.confidence, weights=prediction.fod[:, 0] + 1e-12))


def _facts(prediction: Prediction, origin: Provenance) -> dict[str, str]:
    size = np.linalg.norm(origin.affine[:3, :3], axis=0)
    facts = {
        "Voxel size": " × ".join(f"{length:.3g}" for length in size) + " mm",
        "Voxels in the mask": f"{len(prediction.voxels):,}",
    }
    if "snr" in prediction.scan:
        facts["Estimated SNR of white matter at b=0"] = f"{prediction.scan['snr']:.0f}"
    return facts | {
        "Expected ACC, weighted by fibre density": f"{_mean_confidence(prediction):.2f}",
        "Model": f"{origin.model.name}, {origin.model.checksum[:12]}",
        "neurosphere": __version__,
    }


def _methods(prediction: Prediction, origin: Provenance) -> str:
    steps = []
    if measured := prediction.voxels.measurements:
        b0, shell = measured.gradients.shells
        steps.append(
            f"Three tissue responses were estimated from {len(shell.volumes)} volumes at "
            f"b={shell.bval:.0f} s/mm² and {len(b0.volumes)} at b=0 (Dhollander et al. 2019), and used for "
            "single-shell three-tissue constrained spherical deconvolution (Dhollander and Connelly 2016)."
        )
    steps.append(
        f"Multi-shell fibre orientation distributions (lmax {LMAX}) were predicted from the single-shell "
        f"ones with neurosphere {__version__} (network '{origin.model.architecture.kind}', weights "
        f"{origin.model.checksum[:12]})."
    )
    if origin.settings.get("normalise"):
        steps.append(
            "Their intensity was normalised in the log domain over three tissues (Raffelt et al. 2017)."
        )
    return " ".join(steps)
