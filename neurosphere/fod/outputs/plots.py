"""The charts of the FOD report: confidence, motion, outliers, responses and shells."""

from collections.abc import Mapping

import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.patches import Circle
from matplotlib.ticker import MaxNLocator
from numpy.polynomial.legendre import legvander
from numpy.typing import NDArray

from neurosphere.fod.preprocess.findings import Fault, ScanFindings
from neurosphere.fod.preprocess.motion.record import Motion
from neurosphere.io.diffusion.gradients import Gradients

_Floats = NDArray[np.floating]

_INK = "#414c59"
_DIRECTIONS = {"x": "x, right", "y": "y, anterior", "z": "z, superior"}
_TISSUES = {"wm": ("white matter", "#2b6cb0"), "gm": ("grey matter", "#2f855a"), "csf": ("CSF", "#c05621")}


def colours(values: _Floats, name: str = "viridis") -> _Floats:
    """Colour values from 0 to 1."""
    return colormaps[name](values.astype(float))[..., :3]


def plot_outliers(findings: ScanFindings) -> Figure:
    """Plot each slice of each volume over its prediction, and mark the outliers."""
    assert findings.ratios is not None
    figure = Figure(figsize=(11, 3.2))
    axes = _axes(figure, (0.06, 0.16, 0.84, 0.8), "Volume", "Slice")
    # A dropout is numbered as it was measured, and may lie above the mask.
    count = max([len(findings.ratios), *((each.slice or 0) + 1 for each in findings.outliers)])
    ratios = np.full((count, findings.volumes.max() + 1), np.nan)
    ratios[: len(findings.ratios), findings.volumes] = findings.ratios
    for each in findings.outliers:  # what was repaired before the slices were judged
        if each.ratio is not None or each.fault == Fault.BLANK:
            ratios[slice(None) if each.slice is None else each.slice, each.volume] = each.ratio or 0
    scale = colormaps["RdBu_r"].with_extremes(bad="#d5dae0")
    image = axes.imshow(
        ratios, scale, vmin=0.5, vmax=1.5, origin="lower", aspect="auto", interpolation="none"
    )
    marks = [(each.volume, len(ratios) if each.slice is None else each.slice) for each in findings.outliers]
    axes.plot(
        *np.reshape(marks, (-1, 2)).T, "o", markersize=4, color="#ffd23f", mec="k", mew=0.6, clip_on=False
    )
    for axis in axes.xaxis, axes.yaxis:
        axis.set_major_locator(MaxNLocator(integer=True))
    bar = figure.colorbar(image, figure.add_axes((0.92, 0.16, 0.015, 0.8)))
    bar.set_label("Measured / predicted", color=_INK)
    bar.ax.tick_params(colors=_INK, labelsize=9)
    return figure


def plot_motion(motion: Motion) -> Figure:
    """Plot each volume's shifts, rotations and displacements."""
    figure, columns = Figure(figsize=(11, 3)), motion.columns()
    charts = {
        "Shift (mm)": {name: columns[f"trans_{axis}"] for axis, name in _DIRECTIONS.items()},
        "Rotation (°)": {f"about {axis}": np.degrees(columns[f"rot_{axis}"]) for axis in _DIRECTIONS},
        "Displacement (mm)": {
            "motion": motion.displacements,
            "framewise": motion.framewise_displacement,
            "eddy": motion.distortions,
        },
    }
    for place, (label, lines) in enumerate(charts.items()):
        axes = _axes(figure, (0.06 + 0.33 * place, 0.17, 0.27, 0.7), "Volume", label)
        palette = ("#c53030", "#2f855a", "#2b6cb0") if place < 2 else (_INK, "#c05621", "#805ad5")
        for (name, values), colour in zip(lines.items(), palette, strict=True):
            axes.plot(motion.volumes, values, color=colour, linewidth=1.2, label=name)
        low, high = axes.get_ylim()  # so that a still scan looks still
        axes.set_ylim(min(low, -1) if place < 2 else 0, max(high, 1))
        axes.xaxis.set_major_locator(MaxNLocator(6, integer=True))
        axes.legend(
            frameon=False,
            loc="lower center",
            bbox_to_anchor=(0.5, 1),
            ncols=3,
            fontsize=9,
            columnspacing=1,
            handlelength=1.2,
        )
    return figure


def plot_confidence(confidence: _Floats) -> Figure:
    """Plot a histogram that doubles as the key to the confidence maps."""
    figure = Figure(figsize=(11, 1.7))
    axes = _axes(figure, (0.06, 0.28, 0.92, 0.66), "Expected ACC", "Voxels (%)")
    counts, edges = np.histogram(confidence, bins=50, range=(0, 1))
    percentages, centres = 100 * counts / counts.sum(), edges[:-1] + 0.01
    key, top = colours(centres), percentages.max()
    axes.vlines(centres, 0, percentages, colors=key.tolist(), linewidth=13)
    axes.imshow(key[None], extent=(0, 1, -0.16 * top, -0.04 * top), aspect="auto")
    axes.set(xlim=(0, 1), ylim=(-0.16 * top, 1.05 * top))
    return figure


def plot_responses(responses: Mapping[str, _Floats], gradients: Gradients | None) -> Figure:
    """Plot the white-matter profile in each shell and every tissue's decay, relative to b=0."""
    n_rows = len(responses["wm"])
    known = gradients is not None and len(gradients.shells) == n_rows
    places = [shell.bval for shell in gradients.shells] if gradients and known else list(range(n_rows))
    figure = Figure(figsize=(11, 3.2))

    profile = _axes(figure, (0.06, 0.16, 0.41, 0.8), "Angle from the fibre (°)", "White-matter signal / b=0")
    angles = np.linspace(0, 90, 46)
    degrees = 2 * np.arange(responses["wm"].shape[1])
    zonal = legvander(np.cos(np.radians(angles)), degrees[-1])[:, degrees] * np.sqrt(2 * degrees + 1)
    for place, row in zip(places[1:], _relative(responses["wm"])[1:], strict=True):
        profile.plot(angles, zonal @ row, label=f"b={place:.0f}" if known else f"shell {place}")
    profile.set(xlim=(0, 90), xticks=range(0, 91, 15))
    profile.set_ylim(bottom=min(0.0, profile.get_ylim()[0]))
    if n_rows > 1:
        profile.legend(frameon=False, loc="upper left")

    decay = _axes(figure, (0.57, 0.16, 0.41, 0.8), "b (s/mm²)" if known else "Shell", "Mean signal / b=0")
    for tissue, response in responses.items():
        label, colour = _TISSUES[tissue]
        decay.plot(places, _relative(response)[:, 0], "o-", color=colour, label=label)
    decay.set_ylim(bottom=0)
    decay.legend(frameon=False, loc="upper right")
    return figure


def plot_shells(gradients: Gradients) -> Figure:
    """Plot each volume's b-value, and the directions in Lambert's equal-area projection about +z."""
    figure = Figure(figsize=(11, 3.2))
    series = _axes(figure, (0.07, 0.16, 0.58, 0.7), "Volume", "b (s/mm²)")
    series.xaxis.set_major_locator(MaxNLocator(integer=True))
    disc = figure.add_axes((0.68, 0.02, 0.3, 0.96), aspect="equal", xlim=(-1.2, 1.2), ylim=(-1.2, 1.2))
    disc.set_axis_off()
    disc.add_artist(Circle((0, 0), 1, facecolor="#f5f7f9", edgecolor="#c3cad3"))
    for label, place in {"L": (-1.12, 0), "R": (1.12, 0), "A": (0, 1.12), "P": (0, -1.12)}.items():
        disc.text(*place, label, color=_INK, ha="center", va="center")
    for number, shell in enumerate(gradients.shells):
        colour = f"C{max(number - 1, 0)}" if shell.bval else _INK
        label = f"{len(shell.volumes)} × b={shell.bval:.0f}"
        series.plot(
            shell.volumes, gradients.bvals[shell.volumes], "o", color=colour, markersize=5, label=label
        )
        if shell.bval:
            directions = gradients.directions[shell.volumes]
            x, y, z = (directions * np.where(directions[:, 2:] < 0, -1, 1)).T
            disc.plot(x / np.sqrt(1 + z), y / np.sqrt(1 + z), "o", color=colour, markersize=5)
    series.legend(frameon=False, loc="lower left", bbox_to_anchor=(0, 1), ncols=4)
    return figure


def _axes(figure: Figure, box: tuple[float, float, float, float], xlabel: str, ylabel: str) -> Axes:
    axes = figure.add_axes(box)
    axes.set_xlabel(xlabel, color=_INK)
    axes.set_ylabel(ylabel, color=_INK)
    axes.spines[["top", "right"]].set_visible(False)
    axes.spines[["left", "bottom"]].set_color("#9aa5b1")
    axes.tick_params(colors=_INK, labelsize=9)
    return axes


def _relative(response: _Floats) -> _Floats:
    return response / (response[0, 0] or 1.0)
