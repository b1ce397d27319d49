"""What the report says of a prediction: its figures, and the methods text."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np

from neurosphere import __version__
from neurosphere.fod.csd.engines import Builtin
from neurosphere.fod.csd.responses import LMAX
from neurosphere.fod.csd.tissues import Tissues
from neurosphere.fod.deconvolution import Deconvolution
from neurosphere.fod.options import FodOptions
from neurosphere.fod.outputs.report import ReportContent
from neurosphere.fod.outputs.scan_report import voxel_size
from neurosphere.fod.pipeline import FodResult
from neurosphere.fod.preprocess.stage import PreprocessedScan
from neurosphere.parallel import Workers

_ALGORITHMS = {
    "ss3t": "single-shell three-tissue constrained spherical deconvolution (Dhollander and Connelly 2016)",
    "msmt": "multi-shell multi-tissue constrained spherical deconvolution (Jeurissen et al. 2014)",
}


def report_content(result: FodResult, lar: Tissues | None, title: str) -> ReportContent:
    """Without ``lar``, the maps show the rough fit, and only the voxels of the glyphs are solved in full."""
    fit, prediction = result.fit, result.prediction
    assert prediction is not None and result.confidence is not None
    model, size = prediction.model, np.linalg.norm(result.affine[:3, :3], axis=0)
    facts = {
        "Voxel size": voxel_size(size),
        "Voxels in the mask": f"{len(result.tissues):,}",
    }
    if "snr" in prediction.scan:
        facts["Estimated SNR of white matter at b=0"] = f"{prediction.scan['snr']:.0f}"
    facts["Expected ACC, weighted by fibre density"] = f"{prediction.mean_confidence:.2f}"
    if fit:
        reason = "too small a region to find it" if result.options.normalise is None else "as asked"
        facts["Bias field"] = f"Not divided out: {reason}" if result.bias is None else "Divided out"
    products = ", with grey matter and CSF," if fit and model.predicts_tissues else ""
    origin = "single-shell ones" if not fit else "that fit" if model.reads_csd else "the signal"
    methods = [
        *(_classical_methods(fit, result.options, fitted=model.reads_csd) if fit else ()),
        f"Fibre orientation distributions (lmax {LMAX}) of a long multi-shell scan{products} were predicted "
        f"from {origin} with neurosphere {__version__} "
        f"(model '{Path(model.name).name}', weights {model.checksum[:12]}).",
    ]
    if result.bias is not None:
        methods.append("Their intensity was normalised over three tissues (Raffelt et al. 2017).")
    if fit and fit.source.acquired:
        methods.append("They were then interpolated cubically onto the given grid.")
    return ReportContent(
        name=title,
        affine=result.affine,
        mask=result.mask,
        before=_unbiased(result, result.start, slice(None)) if lar is None else lar.wm,
        solve=partial(_solve_rows, result) if lar is None else None,
        after=result.fod,
        confidence=result.confidence,
        responses=fit.responses.by_tissue() if fit else None,
        gradients=fit.source.masked.gradients if fit else None,
        warnings=result.warnings,
        facts=facts | {"Model": f"{model.name}, {model.checksum[:12]}", "neurosphere": __version__},
        methods=" ".join(methods),
        source=fit.source if fit else None,
        bias=result.bias,
    )


def _solve_rows(result: FodResult, rows: np.ndarray) -> np.ndarray:
    assert result.fit is not None
    scan = replace(result.fit.source.masked, signals=result.fit.source.masked.signals[rows])
    return _unbiased(result, Builtin().deconvolve(scan, result.fit.responses, Workers(1)), rows)


def _unbiased(result: FodResult, tissues: Tissues, rows: np.ndarray | slice) -> np.ndarray:
    return tissues.wm if result.bias is None else tissues.wm / result.bias[rows, None]


def preprocessing_methods(source: PreprocessedScan, options: FodOptions) -> Iterator[str]:
    findings = source.findings
    if edges := source.acquired_edges:
        yield f"The scan had been upsampled from {voxel_size(edges)}, and was processed at that size."
    if source.resampled:
        eddy = "" if source.motion.phase_axis is None else " and eddy-current distortion"
        yield (
            f"Each volume's motion{eddy} came from its alignment with a Gaussian process prediction (after "
            "Andersson and Sotiropoulos 2016). The volumes were resampled once with cubic splines, and the "
            "gradients rotated."
        )
    elif source.motion.estimated and options.motion_correction:
        yield "No motion was found beyond the error of its estimate, so the scan was not resampled."
    if findings.table_error and findings.table_error.corrected:
        yield f"The gradient table was corrected to fit the image: {findings.table_error.change}."
    if findings.outliers and not options.keep_outliers:
        yield (
            "Outliers were found against a Gaussian process prediction (after Andersson et al. 2016); "
            f"{findings.replaced_fraction:.1%} of the data were replaced by it or left out."
        )
    if findings.gains and not options.keep_outliers:
        yield "Changes of gain between volumes were divided out."


def _classical_methods(fit: Deconvolution, options: FodOptions, *, fitted: bool) -> Iterator[str]:
    yield from preprocessing_methods(fit.source, options)
    b0, *shells = fit.source.masked.gradients.shells
    volumes = ", ".join(f"{len(shell.volumes)} volumes at b={shell.bval:.0f} s/mm²" for shell in shells)
    use = f"fitted by {_ALGORITHMS[fit.algorithm]}" if fitted else "used"
    yield f"{volumes} and {len(b0.volumes)} at b=0 were {use}."
    given = (
        "given ones, scaled to the scan's intensity" if options.response_scaling == "auto" else "given ones"
    )
    own = "estimated from the scan (Dhollander et al. 2019)"
    yield f"The tissue responses were {given if options.responses else own}."
    if options.engine == "mrtrix":
        yield "The classical steps ran in MRtrix3 (Tournier et al. 2019)."
