"""The report of one prediction: a self-contained HTML page for checking it by eye."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np
from matplotlib import style
from numpy.typing import NDArray

from neurosphere.fod.outputs import glyphs, plots
from neurosphere.fod.outputs.panels import (
    ColourBar,
    Panel,
    View,
    central_views,
    paint_slice,
    scalar_maps,
    slice_size,
)
from neurosphere.fod.outputs.scan_report import scan_facts, scan_sections, voxel_size
from neurosphere.fod.preprocess.stage import PreprocessedScan
from neurosphere.io.diffusion.gradients import Gradients
from neurosphere.io.files import PathLike
from neurosphere.reporting.pages import embed_figure, embed_pixels, write_page
from neurosphere.reporting.planes import Stack

_Floats = NDArray[np.floating]

_STRONG_BIAS = 2.0


@dataclass(frozen=True, eq=False)
class ReportContent:
    """The FODs ``before`` and ``after`` (V, 45), ``confidence`` and ``bias`` (V,) are rows of ``mask``.

    ``responses``, ``gradients`` and ``source`` are None if the input was a FOD image. If ``before`` is only a
    rough fit, ``solve`` gives the constrained one of some rows.
    """

    name: str
    affine: NDArray[np.float64]
    mask: NDArray[np.bool_]
    before: _Floats
    after: _Floats
    confidence: _Floats
    responses: Mapping[str, _Floats] | None
    gradients: Gradients | None
    warnings: Sequence[str]
    facts: Mapping[str, str]
    methods: str
    source: PreprocessedScan | None = None
    bias: _Floats | None = None
    solve: Callable[[NDArray[np.int32]], _Floats] | None = None


def write_report(path: PathLike, content: ReportContent) -> None:
    """Write the page to ``path``."""
    before, after, confidence = map(_finite, (content.before, content.after, content.confidence))
    confidence = confidence.clip(0, 1)
    slices = central_views(content.mask, content.affine)
    room = max(slice_size(stack, rows).max() for stack, rows in slices)
    density = np.maximum(before[:, 0], after[:, 0])
    full_density = float(np.quantile(density[density > 0], 0.9)) if (density > 0).any() else 1.0

    def direction_map(fods: _Floats, stack: Stack, rows: NDArray[np.int32], room: float) -> Panel:
        return paint_slice(stack, rows, glyphs.direction_colours(fods[rows[rows >= 0]], full_density), room)

    patch = glyphs.find_crossings(
        [stack for stack, _ in slices], after, _crossing_weights(after, confidence, full_density)
    )
    whole = patch.stack.rows[patch.index]
    locator = direction_map(after, patch.stack, whole, slice_size(patch.stack, whole).max())
    drawn = patch.rows[patch.rows >= 0]
    versions = [_finite(content.solve(drawn)) if content.solve else before[drawn], after[drawn]]
    panels = [_glyph_panel(patch.stack, image) for image in glyphs.draw_glyphs(patch, versions)]
    context = {
        "title": "FOD prediction",
        "name": content.name,
        "warnings": content.warnings,
        "facts": {**content.facts, **(scan_facts(content.source) if content.source else {})},
        "methods": content.methods,
        "rough": content.solve is not None,
        "maps_before": [direction_map(before, stack, rows, room) for stack, rows in slices],
        "maps_after": [direction_map(after, stack, rows, room) for stack, rows in slices],
        "maps_confidence": scalar_maps(confidence, slices),
        "locator": replace(locator, outline=_inset(patch.window, whole.shape)),
        "glyphs_before": panels[0],
        "glyphs_after": panels[1],
        **_plots(confidence, content.responses, content.gradients),
        "scan": content.source and scan_sections(content.source),
        "bias": None if content.bias is None else _bias(content.bias, slices),
    }
    write_page(path, "fod.outputs/report.html", context)


def write_preprocess_report(path: PathLike, source: PreprocessedScan, title: str, methods: str) -> None:
    """Write the page of a scan that was only preprocessed."""
    size = np.linalg.norm(source.scan.affine[:3, :3], axis=0)
    facts = {
        "Voxel size": voxel_size(size),
        "Voxels in the mask": f"{source.masked.mask.sum():,}",
    }
    with style.context("default"):
        shells = embed_figure(plots.plot_shells(source.masked.gradients))
    context = {
        "title": "Preprocessed diffusion scan",
        "name": title,
        "warnings": source.warnings,
        "facts": facts | scan_facts(source),
        "methods": methods,
        "scan": scan_sections(source),
        "shells": shells,
    }
    write_page(path, "fod.outputs/scan.html", context)


def _bias(bias: _Floats, views: list[View]) -> dict[str, object]:
    low, high = np.quantile(bias, [0.01, 0.99])
    span = max(high / low, _STRONG_BIAS)
    ticks = tuple(f"{span**power:.2f}" for power in (-0.5, 0, 0.5))
    return {
        "maps": scalar_maps(np.log(bias / np.sqrt(low * high)) / np.log(span) + 0.5, views, "coolwarm"),
        "bar": ColourBar("coolwarm", "Relative brightness", ticks),
        "fold": float(high / low),
    }


def _crossing_weights(fods: _Floats, confidence: _Floats, full_density: float) -> _Floats:
    """Weigh voxels so that neither grey matter's noisy lobes nor a few bright voxels pass for crossings."""
    return (0.01 + confidence**3) / np.maximum(fods[:, 0], full_density)


def _plots(
    confidence: _Floats, responses: Mapping[str, _Floats] | None, gradients: Gradients | None
) -> dict[str, str | None]:
    with style.context("default"):  # a user's matplotlibrc may ask for LaTeX or a dark background
        return {
            "histogram": embed_figure(plots.plot_confidence(confidence)),
            "responses": embed_figure(plots.plot_responses(responses, gradients)) if responses else None,
            "shells": embed_figure(plots.plot_shells(gradients)) if gradients else None,
        }


def _finite(values: _Floats) -> _Floats:
    return values if np.isfinite(values).all() else np.nan_to_num(values, posinf=0.0, neginf=0.0)


def _glyph_panel(stack: Stack, image: _Floats) -> Panel:
    height, width, _ = image.shape
    return Panel(
        embed_pixels(image), stack.name, stack.labels, width / height, width / max(height, width, 400)
    )


def _inset(window: tuple[slice, slice], shape: tuple[int, ...]) -> tuple[float, ...]:
    (down, across), (height, width) = window, shape
    return down.start / height, 1 - across.stop / width, 1 - down.stop / height, across.start / width
