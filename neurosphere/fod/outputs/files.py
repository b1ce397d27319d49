"""The files of a prediction."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from neurosphere import __version__
from neurosphere.fod.csd.responses import LMAX, write_responses
from neurosphere.fod.deconvolution import Method
from neurosphere.fod.networks.store import TrainedModel
from neurosphere.fod.outputs.names import Names
from neurosphere.fod.outputs.report import ReportContent, write_report
from neurosphere.fod.outputs.sidecar import write_sidecar
from neurosphere.fod.pipeline import Prediction
from neurosphere.fod.voxels import on_grid
from neurosphere.io.volumes.images import write_image
from neurosphere.parallel import Workers


@dataclass(frozen=True, eq=False)
class Provenance:
    """What a prediction came from: the input's name and affine, the model, and the options given."""

    source: str
    affine: np.ndarray
    model: TrainedModel
    method: Method
    settings: dict[str, Any]


def write_prediction(
    folder: Path, prediction: Prediction, origin: Provenance, workers: Workers, names: Names
) -> None:
    voxels, mask, measured = prediction.voxels, prediction.mask, prediction.voxels.measurements
    before, after = voxels.lar.wm, prediction.fod
    if (start := prediction.deconvolution) and start.bias is not None:
        before, after = before / start.bias[:, None], after / start.bias[:, None]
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
        for name, rows in (names.fod, after), (names.lar, before), (names.confidence, prediction.confidence):
            write_image(folder / name, on_grid(rows, mask), origin.affine)
        write_image(folder / names.mask, mask, origin.affine)

    jobs = [write_images, lambda: write_report(folder / names.report, content)]
    workers.run("Writing", lambda part: jobs[part.start](), len(jobs), chunk=1)
    if measured:
        write_responses(folder, measured.responses, measured.gradients, names.responses)
    if names.sidecar:
        _write_sidecar(folder / names.sidecar, prediction, origin)


def _write_sidecar(path: Path, prediction: Prediction, origin: Provenance) -> None:
    details = {
        "model": {"name": origin.model.name, "weights_sha256": origin.model.checksum},
        "scan": prediction.scan,
        "response_scale": prediction.deconvolution.response_scale if prediction.deconvolution else None,
        "mask_voxels": len(prediction.voxels),
        "mean_confidence": mean_confidence(prediction),
    }
    write_sidecar(path, origin.source, origin.settings, details, prediction.warnings)


def mean_confidence(prediction: Prediction) -> float:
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
        "Expected ACC, weighted by fibre density": f"{mean_confidence(prediction):.2f}",
        "Model": f"{origin.model.name}, {origin.model.checksum[:12]}",
        "neurosphere": __version__,
    }


def _methods(prediction: Prediction, origin: Provenance) -> str:
    steps = []
    if measured := prediction.voxels.measurements:
        b0, shell = measured.gradients.shells
        source = (
            "given ones" + ", scaled to the scan's intensity" * (origin.method.response_scaling == "auto")
            if origin.method.responses
            else "estimated from the scan (Dhollander et al. 2019)"
        )
        steps.append(
            f"{len(shell.volumes)} volumes at b={shell.bval:.0f} s/mm² and {len(b0.volumes)} at b=0 were "
            "fitted "
            "by single-shell three-tissue constrained spherical deconvolution (Dhollander and Connelly "
            "2016). "
            f"The tissue responses were {source}. {origin.method.engine.credit}".strip()
        )
    steps.append(
        f"Multi-shell fibre orientation distributions (lmax {LMAX}) were predicted from the single-shell "
        f"ones with neurosphere {__version__} (model '{Path(origin.model.name).name}', weights "
        f"{origin.model.checksum[:12]})."
    )
    if origin.method.normalise:
        steps.append(
            "Their intensity was normalised in the log domain over three tissues (Raffelt et al. 2017)."
        )
    return " ".join(steps)
