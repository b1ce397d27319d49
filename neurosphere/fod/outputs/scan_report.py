"""What the reports show of the scan itself: its slices, motion, outliers, mask and residuals."""

from collections.abc import Iterable
from dataclasses import replace

import numpy as np
from matplotlib import style
from nibabel.orientations import aff2axcodes

from neurosphere.fod.outputs import plots
from neurosphere.fod.outputs.panels import (
    ColourBar,
    Panel,
    central_views,
    outline_panels,
    paint_slice,
    scalar_maps,
    slice_size,
)
from neurosphere.fod.preprocess.stage import PreprocessedScan
from neurosphere.fod.preprocess.tensor import tensor_maps
from neurosphere.reporting.pages import embed_figure
from neurosphere.reporting.planes import anatomical_stacks

_MOSAIC_SLICES = 24
_FULL_FA = 0.8
_ORDINALS = "first", "second", "third"
_SIDES = (("left", "right"), ("posterior", "anterior"), ("inferior", "superior"))
_LEAST_CUT, _LEAST_CUT_BELOW = 600, 1500  # mm² of brain at the image's edge; the brainstem always leaves it


def scan_sections(source: PreprocessedScan) -> dict[str, object]:
    """The values that the template scan.html reads."""
    findings, scan, mask, motion = source.findings, source.scan, source.masked.mask, source.motion
    views = central_views(mask, scan.affine)
    planes, farthest = (
        [stack.name for stack, _ in views],
        np.hypot(motion.displacements, motion.distortions).argmax(),
    )
    with style.context("default"):  # a user's matplotlibrc may ask for LaTeX or a dark background
        charts = {
            "outliers": None if findings.ratios is None else embed_figure(plots.plot_outliers(findings)),
            "motion": embed_figure(plots.plot_motion(motion)) if motion.estimated else None,
        }
    before, after = (
        outline_panels(each.data[..., farthest], mask, scan.affine, planes) if source.resampled else []
        for each in (source.raw, scan)
    )
    return charts | {
        "mosaic": _mosaic(source),
        "mosaic_bar": ColourBar("gray", "FA", ("0", f"{_FULL_FA / 2}", f"{_FULL_FA}")),
        "reference": motion.volumes[motion.reference],
        "farthest": motion.volumes[farthest],
        "before": before,
        "after": after,
        "mask": outline_panels(source.mean_b0(), mask, scan.affine, planes),
        "cut_off": _cut_off(source),
        "misfit": [] if findings.misfit is None else scalar_maps(findings.misfit / 4, views, "magma"),
        "misfit_bar": ColourBar("magma", "Residual / noise", ("0", "1", "2", "3", "4")),
    }


def scan_facts(source: PreprocessedScan) -> dict[str, str]:
    """Rows for the table of figures."""
    facts, motion = {}, source.motion
    if edges := source.acquired_edges:
        facts["Upsampled from, and processed at"] = voxel_size(edges)
    if motion.estimated:
        for label, values in (
            ("Displacement", motion.displacements),
            ("Framewise displacement", motion.framewise_displacement[1:]),
        ):
            facts[f"{label}, mean and largest"] = f"{values.mean():.2f} and {values.max():.2f} mm"
    if motion.phase_axis is not None:
        facts["Eddy-current distortion"] = (
            f"up to {motion.distortions.max():.2f} mm, along the {_ORDINALS[motion.phase_axis]} axis"
        )
    if sides := _cut_off(source):
        facts["The field of view cuts off the brain"] = sides
    return facts


def voxel_size(edges: Iterable[float]) -> str:
    return " × ".join(f"{length:.3g}" for length in edges) + " mm"


def cut_off_sides(brain: np.ndarray, affine: np.ndarray) -> list[str]:
    """The anatomical sides on which much of ``brain`` (X, Y, Z) meets the edge of the image."""
    size, found = np.linalg.norm(affine[:3, :3], axis=0), []
    for axis, ends in enumerate(zip(aff2axcodes(-affine, _SIDES), aff2axcodes(affine, _SIDES), strict=True)):
        for end, side in zip((0, -1), ends, strict=True):
            area = brain.take(end, axis).sum() * size.prod() / size[axis]
            if area > (_LEAST_CUT_BELOW if side == "inferior" else _LEAST_CUT):
                found.append(side)
    return found


def _cut_off(source: PreprocessedScan) -> str:
    brain = source.brain if source.motion.brain is None else source.motion.brain
    return ", ".join(cut_off_sides(brain, source.scan.affine))


def _mosaic(source: PreprocessedScan) -> list[Panel]:
    """Colour FA in evenly spaced slices as they were measured, each named by its number."""
    scan, axis = source.masked, source.findings.axis
    maps = source.tensors or tensor_maps(scan.signals, scan.gradients)
    colours = np.abs(maps.axes) * (maps.fa[:, None] / _FULL_FA).clip(max=1)
    normal, numbers = scan.affine[:3, axis], np.argwhere(scan.mask)[:, axis]
    stack = max(anatomical_stacks(scan.mask, scan.affine), key=lambda each: abs(each.frame[2] @ normal))
    filled = stack.rows[(stack.rows >= 0).any(axis=(1, 2))]
    panels = []
    for rows in filled[np.unique(np.linspace(0, len(filled) - 1, _MOSAIC_SLICES).round().astype(int))]:
        panel = paint_slice(stack, rows, colours[rows[rows >= 0]], slice_size(stack, rows).max())
        panels.append(replace(panel, plane=f"Slice {numbers[rows.max()]}"))
    return panels
