"""The report's pictures of slices, and their colour bars."""

from dataclasses import dataclass, replace

import numpy as np
from matplotlib.colors import to_hex
from numpy.typing import NDArray
from scipy.ndimage import binary_erosion

from neurosphere.fod.outputs import plots
from neurosphere.reporting.pages import embed_pixels
from neurosphere.reporting.planes import Stack, anatomical_stacks

_Floats = NDArray[np.floating]
View = tuple[Stack, NDArray[np.int32]]

_SLIVER = 0.15  # a view is left out if its shorter side is below this fraction of the best view's
_OUTLINE_ZOOM = 5


@dataclass(frozen=True)
class Panel:
    """A picture; ``width`` is its fraction of the room, and ``outline`` a box's CSS inset, from 0 to 1."""

    source: str
    plane: str
    labels: str
    aspect: float
    width: float
    outline: tuple[float, ...] = ()


@dataclass(frozen=True)
class ColourBar:
    """The key to the colour map ``name``, whose ``ticks`` are spread evenly from one end to the other."""

    name: str
    label: str
    ticks: tuple[str, ...]

    @property
    def stops(self) -> str:
        return ", ".join(to_hex(tuple(colour)) for colour in plots.colours(np.linspace(0, 1, 17), self.name))


def central_views(mask: NDArray[np.bool_], affine: NDArray[np.float64]) -> list[View]:
    """Give each plane's stack and central slice, without the edge-on views of a thin slab."""
    views = [(stack, stack.central_slice()) for stack in anatomical_stacks(mask, affine)]
    sides = [min((rows >= 0).any(axis=axis).sum() for axis in (0, 1)) for _, rows in views]
    return [
        view for view, side in zip(views, sides, strict=True) if side > max(_SLIVER * max(sides), 1)
    ] or views


def slice_size(stack: Stack, rows: NDArray[np.int32]) -> NDArray[np.float64]:
    """Give a slice's height and width in mm."""
    return np.multiply(rows.shape, stack.spacing)


def paint_slice(stack: Stack, rows: NDArray[np.int32], colours: _Floats, room: float) -> Panel:
    """Paint the masked voxels of a slice; ``room`` is the length in mm that fills a panel."""
    image = np.zeros((*rows.shape, 3))
    image[rows >= 0] = colours
    height, width = slice_size(stack, rows)
    return Panel(embed_pixels(image), stack.name, stack.labels, width / height, width / room)


def scalar_maps(values: _Floats, views: list[View], colours: str = "viridis") -> list[Panel]:
    """Paint the mask's ``values``, from 0 to 1, in each of the ``views``."""
    room = max(slice_size(stack, rows).max() for stack, rows in views)
    return [
        paint_slice(stack, rows, plots.colours(values[rows[rows >= 0]], colours), room)
        for stack, rows in views
    ]


def outline_panels(
    volume: _Floats, mask: NDArray[np.bool_], affine: NDArray[np.float64], planes: list[str]
) -> list[Panel]:
    """A volume around the mask, with the mask's edge drawn on it."""
    box = np.zeros_like(mask)
    box[tuple(slice(max(index.min() - 6, 0), index.max() + 7) for index in np.nonzero(mask))] = True
    grey, inside = (
        np.sqrt(volume[box].clip(0) / max(float(np.quantile(volume[mask], 0.98)), 1e-30)),
        mask[box],
    )
    stacks, panels = [stack for stack in anatomical_stacks(box, affine) if stack.name in planes], []
    room = max(slice_size(stack, stack.rows[0]).max() for stack in stacks)
    for stack in stacks:
        rows = replace(stack, rows=np.where(inside[stack.rows], stack.rows, -1)).central_slice()
        rows = stack.rows[(stack.rows == rows.max()).any(axis=(1, 2)).argmax()]
        zoomed = rows.repeat(_OUTLINE_ZOOM, axis=0).repeat(_OUTLINE_ZOOM, axis=1)
        image = np.repeat(grey[zoomed][..., None], 3, axis=2)
        image[inside[zoomed] & ~binary_erosion(inside[zoomed])] = 1, 0.25, 0.2
        height, width = slice_size(stack, rows)
        panels.append(Panel(embed_pixels(image), stack.name, stack.labels, width / height, width / room))
    return panels
