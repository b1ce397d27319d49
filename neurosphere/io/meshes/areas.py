"""The compiled loop behind `Mesh.vertex_areas`."""

import numpy as np

from neurosphere.compiling import kernel


@kernel(boundscheck=True, fastmath=False)
def add_areas(points: np.ndarray, faces: np.ndarray, out: np.ndarray) -> None:
    """Add a third of each triangle's area to its corners."""
    for face in range(len(faces)):
        a, b, c = faces[face, 0], faces[face, 1], faces[face, 2]
        ux, uy, uz = points[b, 0] - points[a, 0], points[b, 1] - points[a, 1], points[b, 2] - points[a, 2]
        vx, vy, vz = points[c, 0] - points[a, 0], points[c, 1] - points[a, 1], points[c, 2] - points[a, 2]
        third = ((uy * vz - uz * vy) ** 2 + (uz * vx - ux * vz) ** 2 + (ux * vy - uy * vx) ** 2) ** 0.5 / 6
        for corner in (a, b, c):
            out[corner] += third
