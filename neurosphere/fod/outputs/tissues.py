"""The files that a deconvolution and a prediction have in common."""

from pathlib import Path

import numpy as np

from neurosphere.fod.analysis.peaks import find_peaks
from neurosphere.fod.csd.responses import write_responses
from neurosphere.fod.csd.tissues import Tissues
from neurosphere.fod.deconvolution import Deconvolution
from neurosphere.fod.outputs.names import Names
from neurosphere.fod.preprocess.findings import Findings
from neurosphere.fod.voxels import on_grid
from neurosphere.io.tsv import write_tsv
from neurosphere.io.volumes.images import write_image


def tissue_images(tissues: Tissues, bias: np.ndarray | None, names: Names) -> dict[str | None, np.ndarray]:
    """The rows of each image by its name, normalised if there is a ``bias``."""
    tissues = tissues if bias is None else tissues / bias
    images = {names.fod: tissues.wm, names.gm: tissues.gm, names.csf: tissues.csf}
    if bias is not None:
        images[names.bias] = bias
    if names.peaks:
        axes, amplitudes = find_peaks(tissues.wm, threshold=0)
        images[names.peaks] = (axes * amplitudes[..., None]).reshape(len(axes), -1).astype(np.float32)
    return images | {names.mask: np.ones(len(tissues), dtype=bool)}


def write_rows(
    folder: Path, name: str | None, rows: np.ndarray, mask: np.ndarray, affine: np.ndarray
) -> None:
    if name:
        write_image(folder / name, on_grid(rows, mask), affine)


def write_tables(folder: Path, fit: Deconvolution, names: Names) -> None:
    """The responses and the outliers."""
    if names.responses:
        write_responses(folder, fit.responses, fit.scan.gradients, names.responses)
    if names.outliers:
        _write_outliers(folder / names.outliers, fit.findings)


def _write_outliers(path: Path, findings: Findings) -> None:
    rows = [
        (
            *(each.volume, round(each.bval), each.slice, None if each.slice is None else findings.axis),
            *(each.fault.value, each.voxels, each.ratio and round(each.ratio, 3), each.action.value),
        )
        for each in findings.outliers
    ]
    write_tsv(path, ["volume", "bval", "slice", "axis", "fault", "voxels", "signal_ratio", "action"], rows)
