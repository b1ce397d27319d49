"""The white surface over slices of an image, and the words that go with the picture."""

import numpy as np
from matplotlib.collections import LineCollection
from matplotlib.figure import Figure
from nibabel.affines import apply_affine, voxel_sizes
from nibabel.orientations import apply_orientation, inv_ornt_aff, io_orientation

from neurosphere.cortex.analysis.placement import Placement
from neurosphere.reporting.pages import embed_figure

_PLANES = {2: "LR", 1: "LR", 0: "PA"}  # the axis that is cut, and what lies to the left and right
_QUANTILES = (0.15, 0.4, 0.65, 0.88)


def placement_figure(placed: Placement) -> dict[str, str]:
    """The ``picture`` and the ``sentence`` that the template ``reporting/placement.html`` takes."""
    found = placed.describe()
    motion = f"{found['displacement_mm']:.1f} mm on average, with a rotation of {found['rotation_deg']:.1f}°"
    sentences = {
        "in register": "The image was found to be in register with the surfaces, and was not moved.",
        "registered": "The image was registered rigidly by the contrast across the white surface "
        f"(Greve and Fischl 2009), which moved it by {motion}.",
        "given": f"The image was placed by a given transform, which moved it by {motion}.",
        "unchecked": "The image was taken to be in register with the surfaces; it shows too little to check.",
    }
    return {"picture": _draw_slices(placed), "sentence": sentences[placed.method]}


def _draw_slices(placed: Placement) -> str:
    """Axial, coronal and sagittal slices through the part of the brain that the image covers."""
    orientation = io_orientation(placed.volume.affine)
    values = apply_orientation(placed.values, orientation)
    affine = placed.volume.affine @ inv_ornt_aff(orientation, placed.volume.shape)
    to_voxels, sizes = np.linalg.inv(affine) @ placed.pose, voxel_sizes(affine)
    triangles = np.vstack(
        [apply_affine(to_voxels, white.vertices)[white.faces] for white in placed.surfaces.whites.values()]
    )
    points = apply_affine(to_voxels, placed.surfaces.boundary.points)
    within = np.rint(points).clip(0, np.array(values.shape) - 1).astype(int)
    levels = values[tuple(within.T)]
    seen = within[levels != 0] if levels.any() else within
    figure = Figure(figsize=(8, 5.7), facecolor="black")
    panels = figure.subplots(3, 4, height_ratios=(1.25, 1, 1))
    figure.subplots_adjust(0, 0, 1, 1, 0, 0)
    for row, (axis, letters) in zip(panels, _PLANES.items(), strict=True):
        across, up = plane = np.delete(range(3), axis)
        low, high = (points.min(axis=0) - 12 / sizes), (points.max(axis=0) + 12 / sizes)
        for panel, index in zip(row, np.quantile(seen[:, axis], _QUANTILES).astype(int), strict=True):
            top = 1.3 * np.quantile(levels, 0.98) or 1
            panel.imshow(values.take(index, axis).T, "gray", vmin=0, vmax=top, origin="lower")
            cut = _cut(triangles, axis, index + 1e-4)[..., plane]
            panel.add_collection(LineCollection(list(cut), colors="#ff4d3d", linewidths=0.5))
            panel.set(
                xlim=(low[across], high[across]), ylim=(low[up], high[up]), aspect=sizes[up] / sizes[across]
            )
            panel.set_axis_off()
        for place, letter in zip((0.01, 0.93), letters, strict=True):
            row[0].text(place, 0.9, letter, color="white", transform=row[0].transAxes)
    return embed_figure(figure)


def _cut(triangles: np.ndarray, axis: int, level: float) -> np.ndarray:
    """The segments (n, 2, 3) in which triangles meet a plane."""
    starts, ends = triangles, np.roll(triangles, 1, axis=1)
    crossing = (starts[..., axis] > level) != (ends[..., axis] > level)
    starts, ends = starts[crossing], ends[crossing]
    fractions = (level - starts[:, axis]) / (ends[:, axis] - starts[:, axis])
    return (starts + fractions[:, None] * (ends - starts)).reshape(-1, 2, 3)
