"""Writing a result's files."""

import json
from collections.abc import Mapping
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from neurosphere import __version__
from neurosphere.fod.csd.responses import LMAX, RESPONSE_FILES, write_responses
from neurosphere.fod.pipeline import FodResult
from neurosphere.fod.preprocess.findings import ScanFindings
from neurosphere.fod.voxels import on_grid
from neurosphere.io.tsv import write_tsv
from neurosphere.io.volumes.images import write_image
from neurosphere.parallel import Workers

FORMAT_VERSION = 1
BASIS = {"name": "MRtrix3 (dipy's tournier07, legacy=False)", "lmax": LMAX, "frame": "scanner RAS+"}


def write_result(
    folder: Path, result: FodResult, names: Mapping[str, str], title: str, workers: Workers
) -> None:
    """Write the images, tables and report that ``names`` holds, as from `output_names`."""
    jobs = [partial(_write_images, folder, result, names)]
    if "report.html" in names:
        from neurosphere.fod.outputs.report import write_report  # matplotlib is slow to import
        from neurosphere.fod.outputs.summary import report_content

        jobs.append(partial(write_report, folder / names["report.html"], report_content(result, title)))
    workers.run("Writing", lambda part: jobs[part.start](), len(jobs), chunk=1)
    if fit := result.fit:
        _write_outliers(folder / names["outliers.tsv"], fit.source.findings)
        if RESPONSE_FILES[0] in names:
            write_responses(
                folder, fit.responses, fit.scan.gradients, [*map(names.__getitem__, RESPONSE_FILES)]
            )


def write_sidecar(path: Path, result: FodResult, source: str, inputs: Mapping[str, object]) -> None:
    """The record of how a result was made. ``inputs`` are the files that were given, by their flags."""
    fit, prediction = result.fit, result.prediction
    applied = {
        "normalise": result.bias is not None,
        "algorithm": fit and fit.algorithm,
        "bvec_rule": fit and fit.scan.bvec_rule,
    }
    error = fit and fit.source.findings.table_error
    record: dict[str, Any] = {
        "format_version": FORMAT_VERSION,
        "neurosphere_version": __version__,
        "input": source,
        "settings": {**inputs, **result.options.settings, "from_fod": fit is None, **applied},
        "gradient_correction": error.change if error and error.corrected else None,
        "basis": BASIS,
        "voxel_edges": np.linalg.norm(result.affine[:3, :3], axis=0).round(4).tolist(),
        "response_scale": fit and fit.response_scale,
        "algorithm": fit and fit.algorithm,
        "shells": fit and [round(shell.bval) for shell in fit.scan.gradients.shells[1:]],
        "quality": fit and fit.source.findings.counts,
        "mask_voxels": len(result.tissues),
        "warnings": result.warnings,
    }
    if prediction:
        record["model"] = {"name": prediction.model.name, "weights_sha256": prediction.model.checksum}
        record |= {"scan": prediction.scan, "mean_confidence": prediction.mean_confidence}
    path.write_text(json.dumps(record, indent=1, default=str, allow_nan=False), encoding="utf-8")


def _write_images(folder: Path, result: FodResult, names: Mapping[str, str]) -> None:
    """One after another, since each is as large as the scan."""
    images = {
        "wmfod": result.fod,
        "gm": result.tissues.gm,
        "csf": result.tissues.csf,
        "lar_wmfod": result.lar.wm,
        "confidence": result.prediction.confidence if result.prediction else None,
        "bias": result.bias,
        "peaks": result.peaks,
        "mask": np.ones(len(result.tissues), dtype=bool),
    }
    for kind, rows in images.items():
        if kind in names and rows is not None:
            write_image(folder / names[kind], on_grid(rows, result.mask), result.affine)


def _write_outliers(path: Path, findings: ScanFindings) -> None:
    rows = [
        (
            *(each.volume, round(each.bval), each.slice, None if each.slice is None else findings.axis),
            *(each.fault.value, each.voxels, each.ratio and round(each.ratio, 3), each.action.value),
        )
        for each in findings.outliers
    ]
    write_tsv(path, ["volume", "bval", "slice", "axis", "fault", "voxels", "signal_ratio", "action"], rows)
