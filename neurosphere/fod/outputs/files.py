"""The files of a prediction."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from neurosphere import __version__
from neurosphere.fod.csd.engines import BUILTIN
from neurosphere.fod.csd.responses import LMAX
from neurosphere.fod.deconvolution import Deconvolution, Method
from neurosphere.fod.networks.store import TrainedModel
from neurosphere.fod.outputs.names import Names, subject_name
from neurosphere.fod.outputs.report import ReportContent, ScanQuality, write_report
from neurosphere.fod.outputs.sidecar import write_sidecar
from neurosphere.fod.outputs.tissues import tissue_images, write_rows, write_tables
from neurosphere.fod.pipeline import Prediction, tissues_to_normalise
from neurosphere.fod.preprocess.masking import mean_image
from neurosphere.parallel import Workers

_ALGORITHMS = {
    "ss3t": "single-shell three-tissue constrained spherical deconvolution (Dhollander and Connelly 2016)",
    "msmt": "multi-shell multi-tissue constrained spherical deconvolution (Jeurissen et al. 2014)",
}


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
    bias, mask = prediction.bias, prediction.mask
    before = prediction.voxels.lar.wm if bias is None else prediction.voxels.lar.wm / bias[:, None]
    images = tissue_images(prediction.tissues, bias, names)
    images |= {names.lar: before, names.confidence: prediction.confidence}

    def report() -> None:
        assert names.report is not None
        write_report(folder / names.report, _content(prediction, origin, before, images[names.fod], workers))

    def write_images() -> None:  # one after another, since each is as large as the scan
        for name, rows in images.items():
            write_rows(folder, name, rows, mask, origin.affine)

    jobs = [write_images, report]
    workers.run("Writing", lambda part: jobs[part.start](), len(jobs), chunk=1)
    if prediction.deconvolution:
        write_tables(folder, prediction.deconvolution, names)
    if names.sidecar:
        _write_sidecar(folder / names.sidecar, prediction, origin)


def _content(
    prediction: Prediction, origin: Provenance, before: np.ndarray, after: np.ndarray, workers: Workers
) -> ReportContent:
    measured, quality = prediction.voxels.measurements, None
    if start := prediction.deconvolution:
        if (bias := prediction.bias) is None:
            tissues = tissues_to_normalise(prediction, origin.model)
            bias = BUILTIN.bias(tissues, start.inspection.scan, start.inspection.bias_region, workers)
        b0 = mean_image(start.scan, start.scan.gradients.shells[0].volumes)
        quality = ScanQuality(start.findings, b0, bias, normalised=prediction.bias is not None)
    return ReportContent(
        name=subject_name(Path(origin.source)),
        affine=origin.affine,
        mask=prediction.mask,
        before=before,
        after=after,
        confidence=prediction.confidence,
        responses=measured.responses.by_tissue() if measured else None,
        gradients=measured.gradients if measured else None,
        warnings=prediction.warnings,
        facts=_facts(prediction, origin),
        methods=_methods(prediction, origin),
        quality=quality,
    )


def _write_sidecar(path: Path, prediction: Prediction, origin: Provenance) -> None:
    start = prediction.deconvolution
    details = {
        "model": {"name": origin.model.name, "weights_sha256": origin.model.checksum},
        "scan": prediction.scan,
        "voxel_edges": np.linalg.norm(origin.affine[:3, :3], axis=0).round(4).tolist(),
        "response_scale": start and start.response_scale,
        "algorithm": start and start.algorithm,
        "shells": start and start.shells,
        "quality": start and start.findings.counts,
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
    start = prediction.deconvolution
    steps = [] if start is None else _classical_methods(start, origin.method)
    source = "that fit" if start else "single-shell ones"
    products = ", with grey matter and CSF," * origin.model.any_protocol
    steps.append(
        f"Fibre orientation distributions (lmax {LMAX}) of a long multi-shell scan{products} were "
        f"predicted from {source} with neurosphere {__version__} (model '{Path(origin.model.name).name}', "
        f"weights {origin.model.checksum[:12]})."
    )
    if origin.method.normalise:
        steps.append(
            "Their intensity was normalised in the log domain over three tissues (Raffelt et al. 2017)."
        )
    return " ".join(filter(None, steps))


def _classical_methods(start: Deconvolution, method: Method) -> list[str]:
    counts, steps = start.findings.counts, []
    if method.quality == "repair" and (start.findings.outliers or start.findings.gains):
        steps.append(
            f"Outliers were found against a Gaussian process prediction (after Andersson et al. 2016); "
            f"{counts['replaced_fraction']:.1%} of the data were replaced by it or left out"
            f"{', and changes of gain between volumes were divided out' * bool(start.findings.gains)}."
        )
    b0, *shells = start.inspection.scan.gradients.shells
    volumes = ", ".join(f"{len(shell.volumes)} volumes at b={shell.bval:.0f} s/mm²" for shell in shells)
    source = (
        "given ones" + ", scaled to the scan's intensity" * (method.response_scaling == "auto")
        if method.responses
        else "estimated from the scan (Dhollander et al. 2019)"
    )
    return [
        *steps,
        f"{volumes} and {len(b0.volumes)} at b=0 were fitted by {_ALGORITHMS[start.algorithm]}.",
        f"The tissue responses were {source}.",
        method.engine.credit,
    ]
