"""Writing a result's files."""

import json
from collections.abc import Mapping
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from neurosphere import __version__
from neurosphere.fod.csd.responses import LMAX, RESPONSE_FILES, write_responses
from neurosphere.fod.csd.tissues import Tissues
from neurosphere.fod.options import FodOptions
from neurosphere.fod.outputs.names import subject_name
from neurosphere.fod.pipeline import FodResult
from neurosphere.fod.preprocess.findings import ScanFindings
from neurosphere.fod.preprocess.stage import PreprocessedScan
from neurosphere.fod.voxels import on_grid
from neurosphere.io.diffusion.scans import write_scan
from neurosphere.io.tsv import write_tsv
from neurosphere.io.volumes.images import write_image
from neurosphere.parallel import Workers

FORMAT_VERSION = 1
BASIS = {"name": "MRtrix3 (dipy's tournier07, legacy=False)", "lmax": LMAX, "frame": "scanner RAS+"}


def write_result(
    folder: Path, result: FodResult, names: Mapping[str, str], title: str, workers: Workers
) -> None:
    """Write the images, tables and report that ``names`` holds, as from `output_names`."""
    lar = result.lar if "lar_wmfod" in names else None  # here, since it may take all threads
    jobs = [partial(_write_images, folder, result, lar, names)]
    if "report.html" in names:
        from neurosphere.fod.outputs.report import write_report  # matplotlib is slow to import
        from neurosphere.fod.outputs.summary import report_content

        jobs.append(partial(write_report, folder / names["report.html"], report_content(result, lar, title)))
    workers.run("Writing", lambda part: jobs[part.start](), len(jobs), chunk=1)
    if fit := result.fit:
        _write_outliers(folder / names["outliers.tsv"], fit.source.findings)
        _write_motion(folder / names["motion.tsv"], fit.source)
        if RESPONSE_FILES[0] in names:
            write_responses(
                folder, fit.responses, fit.scan.gradients, [*map(names.__getitem__, RESPONSE_FILES)]
            )


def write_preprocessed(
    folder: Path, source: PreprocessedScan, options: FodOptions, origin: Path, inputs: Mapping[str, object]
) -> None:
    """Write `PREPROCESSED_FILES`. ``origin`` and ``inputs`` are the files that were given."""
    from neurosphere.fod.outputs.report import write_preprocess_report
    from neurosphere.fod.outputs.summary import preprocessing_methods

    write_scan(source.to_scan(), folder)
    methods = " ".join(
        [
            f"The scan was preprocessed with neurosphere {__version__}.",
            *preprocessing_methods(source, options),
        ]
    )
    write_preprocess_report(folder / "report.html", source, subject_name(origin), methods)
    _write_outliers(folder / "outliers.tsv", source.findings)
    _write_motion(folder / "motion.tsv", source)
    settings = {
        name: options.settings[name]
        for name in ("shell", "b0_threshold", "motion_correction", "keep_outliers")
    }
    record = {"input": str(origin), "settings": {**inputs, **settings, "bvec_rule": source.scan.bvec_rule}}
    volumes = source.scan.file_volumes[source.findings.is_kept(source.scan.file_volumes)].tolist()
    _write_json(
        folder / "dwi.json",
        record | _preprocessing(source) | {"volumes": volumes, "warnings": source.warnings},
    )


def write_sidecar(path: Path, result: FodResult, source: str, inputs: Mapping[str, object]) -> None:
    """The record of how a result was made. ``inputs`` are the files that were given, by their flags."""
    fit, prediction = result.fit, result.prediction
    applied = {
        "normalise": result.bias is not None,
        "algorithm": fit and fit.algorithm,
        "bvec_rule": fit and fit.scan.bvec_rule,
    }
    record: dict[str, Any] = {
        "input": source,
        "settings": {**inputs, **result.options.settings, "from_fod": fit is None, **applied},
        "basis": BASIS,
        "voxel_edges": np.linalg.norm(result.affine[:3, :3], axis=0).round(4).tolist(),
        "response_scale": fit and fit.response_scale,
        "algorithm": fit and fit.algorithm,
        "shells": fit and [round(shell.bval) for shell in fit.scan.gradients.shells[1:]],
        **(_preprocessing(fit.source) if fit else {"quality": None}),
        "mask_voxels": len(result.tissues),
        "warnings": result.warnings,
    }
    if prediction:
        record["model"] = {"name": prediction.model.name, "weights_sha256": prediction.model.checksum}
        record |= {"scan": prediction.scan, "mean_confidence": prediction.mean_confidence}
    _write_json(path, record)


def _preprocessing(source: PreprocessedScan) -> dict[str, Any]:
    error, axis = source.findings.table_error, source.motion.phase_axis
    return {
        "gradient_correction": error.change if error and error.corrected else None,
        "acquired_voxel_edges": source.acquired_edges,
        "resampled": source.resampled,
        "eddy_axis": None if axis is None else "ijk"[axis],
        "quality": source.findings.counts,
    }


def _write_json(path: Path, record: Mapping[str, object]) -> None:
    record = {"format_version": FORMAT_VERSION, "neurosphere_version": __version__, **record}
    path.write_text(json.dumps(record, indent=1, default=str, allow_nan=False), encoding="utf-8")


def _write_images(folder: Path, result: FodResult, lar: Tissues | None, names: Mapping[str, str]) -> None:
    """One after another, since each is as large as the scan."""
    images = {
        "wmfod": result.fod,
        "gm": result.tissues.gm,
        "csf": result.tissues.csf,
        "lar_wmfod": None if lar is None else lar.wm,
        "confidence": result.confidence,
        "bias": result.bias,
        "peaks": result.peaks if "peaks" in names else None,
        "mask": np.ones(len(result.tissues), dtype=bool),
    }
    if result.fit and (tensors := result.fit.source.tensors):
        images |= {"fa": tensors.fa, "md": tensors.md}
        write_image(folder / names["b0"], result.fit.source.mean_b0(), result.affine)
    for kind, rows in images.items():
        if kind in names and rows is not None:
            write_image(folder / names[kind], on_grid(rows, result.mask), result.affine)


def _write_motion(path: Path, source: PreprocessedScan) -> None:
    """A volume that was left out before motion was estimated has only its number."""
    columns = source.motion.columns()
    rows = {each.volume: {"volume": each.volume} for each in source.findings.outliers}
    for values in zip(*(column.tolist() for column in columns.values()), strict=True):
        row = dict(zip(columns, values, strict=True))
        rows[row["volume"]] = {name: round(value, 6) + 0 for name, value in row.items()}
    write_tsv(path, list(columns), [[*map(rows[volume].get, columns)] for volume in sorted(rows)])


def _write_outliers(path: Path, findings: ScanFindings) -> None:
    rows = [
        (
            *(each.volume, round(each.bval), each.slice, None if each.slice is None else findings.axis),
            *(each.fault.value, each.voxels, each.ratio and round(each.ratio, 3), each.action.value),
        )
        for each in sorted(findings.outliers, key=lambda each: each.volume)
    ]
    write_tsv(path, ["volume", "bval", "slice", "axis", "fault", "voxels", "signal_ratio", "action"], rows)
