"""The report of one prediction: a self-contained HTML page for checking it by eye."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np
from matplotlib import style
from numpy.typing import NDArray
from scipy.ndimage import binary_erosion

from neurosphere.fod.outputs import glyphs, plots
from neurosphere.fod.preprocess.masking import mean_image
from neurosphere.fod.preprocess.stage import PreprocessedScan
from neurosphere.io.diffusion.gradients import Gradients
from neurosphere.io.files import PathLike
from neurosphere.reporting.pages import embed_figure, embed_pixels, write_page
from neurosphere.reporting.planes import Stack, anatomical_stacks

_Floats = NDArray[np.floating]

_SLIVER = 0.15  # a view is left out if its shorter side is below this fraction of the best view's
_STRONG_BIAS = 2.0
_OUTLINE_ZOOM = 5


@dataclass(frozen=True, eq=False)
class ReportContent:
    """The FODs ``before`` and ``after`` (V, 45), ``confidence`` and ``bias`` (V,) are rows of ``mask``.

    ``responses``, ``gradients`` and ``source`` are None if the input was a FOD image.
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


@dataclass(frozen=True)
class _Panel:
    """A picture; ``width`` is its fraction of the room, and ``outline`` a box's CSS inset, from 0 to 1."""

    source: str
    plane: str
    labels: str
    aspect: float
    width: float
    outline: tuple[float, ...] = ()


def write_report(path: PathLike, content: ReportContent) -> None:
    """Write the page to ``path``."""
    before, after, confidence = map(_finite, (content.before, content.after, content.confidence))
    confidence = confidence.clip(0, 1)
    slices = _views(content.mask, content.affine)
    room = max(_size(stack, rows).max() for stack, rows in slices)
    density = np.maximum(before[:, 0], after[:, 0])
    full_density = float(np.quantile(density[density > 0], 0.9)) if (density > 0).any() else 1.0

    def direction_map(fods: _Floats, stack: Stack, rows: NDArray[np.int32], room: float) -> _Panel:
        return _map(stack, rows, glyphs.direction_colours(fods[rows[rows >= 0]], full_density), room)

    patch = glyphs.find_crossings(
        [stack for stack, _ in slices], after, _crossing_weights(after, confidence, full_density)
    )
    whole = patch.stack.rows[patch.index]
    locator = direction_map(after, patch.stack, whole, _size(patch.stack, whole).max())
    panels = [_glyph_panel(patch.stack, image) for image in glyphs.draw_glyphs(patch, [before, after])]
    context = {
        "title": "FOD prediction",
        "name": content.name,
        "warnings": content.warnings,
        "facts": content.facts,
        "methods": content.methods,
        "maps_before": [direction_map(before, stack, rows, room) for stack, rows in slices],
        "maps_after": [direction_map(after, stack, rows, room) for stack, rows in slices],
        "maps_confidence": [
            _map(stack, rows, plots.colours(confidence[rows[rows >= 0]]), room) for stack, rows in slices
        ],
        "locator": replace(locator, outline=_inset(patch.window, whole.shape)),
        "glyphs_before": panels[0],
        "glyphs_after": panels[1],
        **_plots(confidence, content.responses, content.gradients),
        "quality": content.source and _quality(content.source, content.bias, slices, room),
    }
    write_page(path, "fod.outputs/report.html", context)


def _quality(
    source: PreprocessedScan, bias: _Floats | None, slices: list[tuple[Stack, NDArray[np.int32]]], room: float
) -> dict[str, object]:
    findings, scan = source.findings, source.scan
    b0 = mean_image(scan, scan.gradients.shells[0].volumes)
    low, high = (1, 1) if bias is None else np.quantile(bias, [0.01, 0.99])
    scale = np.log(max(high / low, _STRONG_BIAS))
    with style.context("default"):
        outliers = None if findings.ratios is None else embed_figure(plots.plot_outliers(findings))

    def maps(values: _Floats, colours: str) -> list[_Panel]:
        return [
            _map(stack, rows, plots.colours(values[rows[rows >= 0]], colours), room) for stack, rows in slices
        ]

    return {
        "outliers": outliers,
        "mask": _outlines(b0, source.masked.mask, scan.affine, [stack.name for stack, _ in slices]),
        "misfit": [] if findings.misfit is None else maps(findings.misfit / 4, "magma"),
        "bias": [] if bias is None else maps(np.log(bias / np.sqrt(low * high)) / scale + 0.5, "coolwarm"),
        "fold": float(high / low),
    }


def _outlines(
    b0: _Floats, mask: NDArray[np.bool_], affine: NDArray[np.float64], planes: list[str]
) -> list[_Panel]:
    """The b=0 image around the mask, with the mask's edge drawn on it."""
    box = np.zeros_like(mask)
    box[tuple(slice(max(index.min() - 6, 0), index.max() + 7) for index in np.nonzero(mask))] = True
    grey, inside = np.sqrt(b0[box] / max(float(np.quantile(b0[mask], 0.98)), 1e-30)), mask[box]
    stacks, panels = [stack for stack in anatomical_stacks(box, affine) if stack.name in planes], []
    room = max(_size(stack, stack.rows[0]).max() for stack in stacks)
    for stack in stacks:
        rows = replace(stack, rows=np.where(inside[stack.rows], stack.rows, -1)).central_slice()
        rows = stack.rows[(stack.rows == rows.max()).any(axis=(1, 2)).argmax()]
        zoomed = rows.repeat(_OUTLINE_ZOOM, axis=0).repeat(_OUTLINE_ZOOM, axis=1)
        image = np.repeat(grey[zoomed][..., None], 3, axis=2)
        image[inside[zoomed] & ~binary_erosion(inside[zoomed])] = 1, 0.25, 0.2
        height, width = _size(stack, rows)
        panels.append(_Panel(embed_pixels(image), stack.name, stack.labels, width / height, width / room))
    return panels


def _views(mask: NDArray[np.bool_], affine: NDArray[np.float64]) -> list[tuple[Stack, NDArray[np.int32]]]:
    """Give each plane's stack and central slice, without the edge-on views of a thin slab."""
    views = [(stack, stack.central_slice()) for stack in anatomical_stacks(mask, affine)]
    sides = [min((rows >= 0).any(axis=axis).sum() for axis in (0, 1)) for _, rows in views]
    return [
        view for view, side in zip(views, sides, strict=True) if side > max(_SLIVER * max(sides), 1)
    ] or views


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


def _size(stack: Stack, rows: NDArray[np.int32]) -> NDArray[np.float64]:
    """Give a slice's height and width in mm."""
    return np.multiply(rows.shape, stack.spacing)


def _map(stack: Stack, rows: NDArray[np.int32], colours: _Floats, room: float) -> _Panel:
    """Paint the masked voxels of a slice; ``room`` is the length in mm that fills a panel."""
    image = np.zeros((*rows.shape, 3))
    image[rows >= 0] = colours
    height, width = _size(stack, rows)
    return _Panel(embed_pixels(image), stack.name, stack.labels, width / height, width / room)


def _glyph_panel(stack: Stack, image: _Floats) -> _Panel:
    height, width, _ = image.shape
    return _Panel(
        embed_pixels(image), stack.name, stack.labels, width / height, width / max(height, width, 400)
    )


def _inset(window: tuple[slice, slice], shape: tuple[int, ...]) -> tuple[float, ...]:
    (down, across), (height, width) = window, shape
    return down.start / height, 1 - across.stop / width, 1 - down.stop / height, across.start / width
