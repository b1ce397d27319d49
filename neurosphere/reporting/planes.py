"""Axial, coronal and sagittal views of a masked image, whatever its storage order."""

from dataclasses import dataclass

import numpy as np
from nibabel.orientations import apply_orientation, io_orientation
from numpy.typing import NDArray

# For each view: the RAS axes that point to the right and up, and the labels left, right, top, bottom.
_VIEWS = {"Axial": (0, 1, "LRAP"), "Coronal": (0, 2, "LRSI"), "Sagittal": (1, 2, "PASI")}


@dataclass(frozen=True, eq=False)
class Stack:
    """The stored slices that lie nearest to one anatomical plane, cut to the mask and rotated for display.

    Attributes
    ----------
    labels : str
        The anatomical directions at the left, right, top and bottom.
    rows : array, shape (slices, height, width)
        Each voxel's place in ``array[mask]``, or -1 outside the mask. The top row comes first.
    spacing : tuple of float
        A voxel's height and width, in mm.
    frame : array, shape (3, 3)
        Orthonormal rows in scanner axes: to the right, up, and towards the viewer.
    """

    name: str
    labels: str
    rows: NDArray[np.int32]
    spacing: tuple[float, float]
    frame: NDArray[np.float64]

    def central_slice(self) -> NDArray[np.int32]:
        """Give the slice nearest to the mask's centre, among those that are well filled."""
        areas = (self.rows >= 0).sum(axis=(1, 2))
        centre = np.average(np.arange(len(areas)), weights=areas)
        filled = np.flatnonzero(areas >= 0.5 * areas.max())
        return self.rows[filled[np.abs(filled - centre).argmin()]]


def anatomical_stacks(mask: NDArray[np.bool_], affine: NDArray[np.float64]) -> list[Stack]:
    """Give the axial, coronal and sagittal stacks of a mask (X, Y, Z) that is not empty."""
    box = tuple(slice(index.min(), index.max() + 1) for index in np.nonzero(mask))
    inside = mask[box]
    rows = np.full(inside.shape, -1, dtype=np.int32)
    rows[inside] = np.arange(inside.sum())
    orientation = io_orientation(affine)
    rows = apply_orientation(rows, orientation)
    steps = (affine[:3, :3] * orientation[:, 1]).T[np.argsort(orientation[:, 0])]
    spacing = np.linalg.norm(steps, axis=1)

    stacks = []
    for name, (across, upward, labels) in _VIEWS.items():
        right = steps[across] / spacing[across]
        up = steps[upward] - (steps[upward] @ right) * right
        up /= np.linalg.norm(up)
        upright = rows.transpose(3 - across - upward, upward, across)[:, ::-1]
        frame = np.array([right, up, np.cross(right, up)])
        stacks.append(Stack(name, labels, upright, (float(spacing[upward]), float(spacing[across])), frame))
    return stacks
