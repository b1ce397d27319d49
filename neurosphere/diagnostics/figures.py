"""The heat maps of a frequency monitor."""

import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.collections import QuadMesh
from matplotlib.colors import Colormap, LogNorm
from matplotlib.ticker import MaxNLocator

from neurosphere.sphere.harmonics import degrees, orders

# Low degrees are learned early. Past this many first intervals, a linear axis would hide that.
_MAX_LINEAR_INTERVALS = 50


def draw_ends(panels: list[Axes], kept: range, steps: list[int], errors: np.ndarray) -> None:
    """The first and last of ``errors``, (n_steps, n_coeffs), by degree and order on one colour scale."""
    ends, lmax, even = errors[[0, -1]], kept[-1], kept.step == 2
    top = ends[np.isfinite(ends)].max(initial=0) or 1.0
    scale = LogNorm(max(ends[ends > 0].min(initial=top), top * 1e-4) / 2, top)
    rows, columns = degrees(lmax, even=even) // kept.step, orders(lmax, even=even) + lmax
    for panel, step, values in zip(panels, (steps[0], steps[-1]), ends, strict=True):
        triangle = np.full((len(kept), 2 * lmax + 1), np.nan)
        triangle[rows, columns] = values.clip(min=scale.vmin)
        mesh = _heat_map(panel, np.arange(-lmax - 0.5, lmax + 1), kept, triangle, scale, colormaps["magma"])
        panel.set(title=f"Step {step}", xlabel="order m")
    panel.figure.colorbar(mesh, ax=panels, label="RMS error")


def draw_history(
    panel: Axes, kept: range, steps: list[int], curves: dict[int, np.ndarray], halved: dict[int, float | None]
) -> None:
    """Each degree's error over its first error, with a dot at the step where it ``halved``."""
    remaining = np.array([curves.get(degree, np.full(len(steps), np.nan)) for degree in kept]).clip(1e-3, 2)
    step_edges = np.r_[steps[0] - 0.5, np.add(steps[1:], steps[:-1]) / 2, steps[-1] + 0.5]
    scale = LogNorm(np.nanmin(remaining, initial=0.5), 1.1)
    colours = colormaps["viridis"].with_extremes(over="salmon")
    mesh = _heat_map(panel, step_edges, kept, remaining, scale, colours)
    panel.figure.colorbar(mesh, ax=panel, label="error / first error", extend="max")
    if len(steps) > 1 and steps[-1] - steps[0] > _MAX_LINEAR_INTERVALS * (steps[1] - steps[0]):
        panel.set_xscale("symlog", linthresh=max(10, steps[1] - steps[0]))
        panel.set_xlim(step_edges[0], step_edges[-1])
        panel.xaxis.set_major_formatter("{x:,.0f}")
    learned = {degree: step for degree, step in halved.items() if step is not None}
    panel.scatter(list(learned.values()), list(learned), color="white", edgecolor="black", clip_on=False)
    panel.set_title("Dot: the error has halved. Pink: it has grown by over 10%. Blank: nothing to learn.")
    panel.set_xlabel("step")


def _heat_map(
    panel: Axes, edges: np.ndarray, kept: range, values: np.ndarray, scale: LogNorm, colours: Colormap
) -> QuadMesh:
    rows = (np.arange(len(kept) + 1) - 0.5) * kept.step
    panel.set(ylabel="degree l", yticks=kept[:: 1 + len(kept) // 12])
    panel.xaxis.set_major_locator(MaxNLocator(integer=True))
    return panel.pcolormesh(edges, rows, values, norm=scale, cmap=colours)
