"""The report of one prediction: a self-contained HTML page for checking it by eye."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np
from matplotlib import style
from numpy.typing import NDArray

from neurosphere.fod.outputs import glyphs, plots
from neurosphere.io.diffusion.gradients import Gradients
from neurosphere.io.files import PathLike
from neurosphere.reporting.pages import embed_figure, embed_pixels, write_page
from neurosphere.reporting.planes import Stack, anatomical_stacks

__all__ = ["ReportContent", "write_report"]

_Floats = NDArray[np.floating]

_SLIVER = 0.15  # a view is left out if its shorter side is below this fraction of the best view's


@dataclass(frozen=True, eq=False)
class ReportContent:
    """What a report shows. The V rows are the mask's voxels, in the order of ``array[mask]``.

    Attributes
    ----------
    name : str
        The page's heading.
    affine : array, shape (4, 4)
    mask : array of bool, shape (X, Y, Z)
    before, after : array, shape (V, 45)
        The model's input and output FODs, in scanner axes and on one intensity scale.
    confidence : array, shape (V,)
        The expected ACC, from 0 to 1.
    responses : mapping or None
        ``"wm"`` (shells, zonal degrees 0, 2, ...), ``"gm"`` and ``"csf"`` (shells, 1), b=0 first.
    gradients : Gradients or None
        Like ``responses``, None when the input was a FOD image.
    warnings : sequence of str
    facts : mapping
        A table of settings and quality figures.
    methods : str
        The closing paragraph.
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
    _check_shapes(content)
    before, after, confidence = map(_finite, (content.before, content.after, content.confidence))
    confidence = confidence.clip(0, 1)
    slices = _views(content.mask, content.affine)
    room = max(_size(stack, rows).max() for stack, rows in slices)
    density = np.maximum(before[:, 0], after[:, 0])
    full_density = float(np.quantile(density[density > 0], 0.9)) if (density > 0).any() else 1.0

    def direction_map(fods: _Floats, stack: Stack, rows: NDArray[np.int32], room: float) -> _Panel:
        return _map(stack, rows, glyphs.direction_colours(fods[rows[rows >= 0]], full_density), room)

    patch = glyphs.find_crossings(
        [stack for stack, _ in slices], after, _trust(after, confidence, full_density)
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
            _map(stack, rows, plots.confidence_colours(confidence[rows[rows >= 0]]), room)
            for stack, rows in slices
        ],
        "locator": replace(locator, outline=_inset(patch.window, whole.shape)),
        "glyphs_before": panels[0],
        "glyphs_after": panels[1],
        **_plots(confidence, content.responses, content.gradients),
    }
    write_page(path, "fod.outputs/report.html", context)


def _views(mask: NDArray[np.bool_], affine: NDArray[np.float64]) -> list[tuple[Stack, NDArray[np.int32]]]:
    """Give each plane's stack and central slice, without the edge-on views of a thin slab."""
    views = [(stack, stack.central_slice()) for stack in anatomical_stacks(mask, affine)]
    sides = [min((rows >= 0).any(axis=axis).sum() for axis in (0, 1)) for _, rows in views]
    return [
        view for view, side in zip(views, sides, strict=True) if side > max(_SLIVER * max(sides), 1)
    ] or views


def _trust(fods: _Floats, confidence: _Floats, full_density: float) -> _Floats:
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


def _check_shapes(content: ReportContent) -> None:
    count = int(content.mask.sum())
    if content.mask.ndim != 3 or not count:
        raise ValueError(f"The report on {content.name} needs a 3-D mask that is not empty.")
    for field, shape in {"before": (count, 45), "after": (count, 45), "confidence": (count,)}.items():
        if (found := getattr(content, field).shape) != shape:
            raise ValueError(f"The report on {content.name} needs `{field}` of shape {shape}, not {found}.")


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
