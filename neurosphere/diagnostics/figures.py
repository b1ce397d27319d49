"""The heat maps of a frequency monitor."""

from typing import TYPE_CHECKING

import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.colors import LogNorm
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from neurosphere.sphere.harmonics import degrees, orders

if TYPE_CHECKING:
    from .monitor import FrequencyMonitor

# Low degrees are learned early. Past this many first intervals, a linear axis would hide that.
_MAX_LINEAR_INTERVALS = 50


def draw_monitor(monitor: "FrequencyMonitor") -> Figure:
    """Draw the history above, and the first and last errors below on one colour scale."""
    figure = Figure(figsize=(9, 6.5), layout="constrained")
    panels = figure.subplot_mosaic([["history", "history"], ["first", "last"]])
    title = f"Frequency principle: {monitor.verdict()}"
    if (agreement := monitor.agreement()) is not None:
        title += f" (the lower degree came first in {agreement:.0%} of pairs)"
    figure.suptitle(title)
    _draw_history(figure, panels["history"], monitor)

    ends = monitor.errors[[0, -1]]
    top = ends[np.isfinite(ends)].max(initial=0) or 1.0
    scale = LogNorm(max(ends[ends > 0].min(initial=top), top * 1e-4) / 2, top)
    rows = degrees(monitor.lmax, even=monitor.even) // monitor.degrees.step
    columns = orders(monitor.lmax, even=monitor.even) + monitor.lmax
    for name, step, errors in zip(("first", "last"), np.take(monitor.steps, [0, -1]), ends, strict=True):
        triangle = np.full((len(monitor.degrees), 2 * monitor.lmax + 1), np.nan)
        triangle[rows, columns] = errors.clip(min=scale.vmin)
        order_edges = np.arange(-monitor.lmax - 0.5, monitor.lmax + 1)
        mesh = panels[name].pcolormesh(
            order_edges, _degree_edges(monitor), triangle, norm=scale, cmap="magma"
        )
        panels[name].set(title=f"Step {step}", xlabel="order m")
        panels[name].xaxis.set_major_locator(MaxNLocator(integer=True))
    figure.colorbar(mesh, ax=[panels["first"], panels["last"]], label="RMS error")
    for panel in panels.values():
        panel.set(ylabel="degree l", yticks=monitor.degrees[:: 1 + len(monitor.degrees) // 12])
    return figure


def _draw_history(figure: Figure, panel: Axes, monitor: "FrequencyMonitor") -> None:
    remaining = np.full((len(monitor.degrees), len(monitor.steps)), np.nan)
    for degree, curve in monitor.remaining().items():
        remaining[monitor.degrees.index(degree)] = curve.clip(1e-3, 2)
    steps = np.array(monitor.steps, dtype=float)
    step_edges = np.r_[steps[0] - 0.5, (steps[1:] + steps[:-1]) / 2, steps[-1] + 0.5]
    scale = LogNorm(np.nanmin(remaining, initial=0.5), 1.1)
    colours = colormaps["viridis"].with_extremes(over="salmon")
    mesh = panel.pcolormesh(step_edges, _degree_edges(monitor), remaining, norm=scale, cmap=colours)
    figure.colorbar(mesh, ax=panel, label="error / first error", extend="max")
    if len(steps) > 1 and steps[-1] - steps[0] > _MAX_LINEAR_INTERVALS * (steps[1] - steps[0]):
        panel.set_xscale("symlog", linthresh=max(10, steps[1] - steps[0]))
        panel.set_xlim(step_edges[0], step_edges[-1])
        panel.xaxis.set_major_formatter("{x:,.0f}")
    else:
        panel.xaxis.set_major_locator(MaxNLocator(integer=True))
    learned = {degree: step for degree, step in monitor.learned_at().items() if step is not None}
    panel.scatter(list(learned.values()), list(learned), color="white", edgecolor="black", clip_on=False)
    panel.set(
        title="Dot: the error has halved. Pink: it has grown by over 10%. Blank: nothing to learn.",
        xlabel="step",
    )


def _degree_edges(monitor: "FrequencyMonitor") -> np.ndarray:
    return (np.arange(len(monitor.degrees) + 1) - 0.5) * monitor.degrees.step
