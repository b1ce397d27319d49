"""Gaussian smoothing along a surface, as the flow of heat."""

import numpy as np
from scipy.sparse import csc_array, diags_array
from scipy.sparse.linalg import splu

from neurosphere.io.meshes.surfaces import Mesh

_STEPS = 8


def smooth(values: np.ndarray, surface: Mesh, fwhm: float, parts: np.ndarray) -> np.ndarray:
    """Smooth (vertices,) or (vertices, maps) by ``fwhm`` mm. Nothing passes between the ``parts``."""
    time = fwhm**2 / (16 * np.log(2))  # heat spreads with a variance of twice the time
    areas = surface.vertex_areas()
    masses = diags_array(areas.clip(1e-6 * areas.mean()))
    solver = splu(
        csc_array(masses + time / (2 * _STEPS) * _stiffness(surface, parts)),
        permc_spec="MMD_AT_PLUS_A",
        diag_pivot_thresh=0,
        options={"SymmetricMode": True},
    )
    values = values.astype(float)
    # Crank-Nicolson steps are more exact, but leave fine detail ringing; implicit half steps damp it.
    for _ in range(6):
        values = solver.solve(masses @ values)
    for _ in range(_STEPS - 3):
        values = 2 * solver.solve(masses @ values) - values
    return values


def _stiffness(surface: Mesh, parts: np.ndarray) -> csc_array:
    """The cotangent Laplacian, without the edges between parts, such as the cortex and the medial wall."""
    faces, corners = surface.faces, surface.vertices[surface.faces].astype(float)
    start, end = np.roll(faces, -1, axis=1), np.roll(faces, 1, axis=1)
    first, second = np.roll(corners, -1, axis=1) - corners, np.roll(corners, 1, axis=1) - corners
    doubled = np.linalg.norm(np.cross(first[:, 0], second[:, 0]), axis=1, keepdims=True)
    weights = np.einsum("fci,fci->fc", first, second) / (2 * doubled.clip(1e-3 * doubled.mean()))
    within = parts[start] == parts[end]
    # An obtuse corner's negative weight is stable only beside its triangle's other two.
    weights = np.where(within.all(axis=1, keepdims=True), weights, within * weights.clip(0))
    links = csc_array((weights.ravel(), (start.ravel(), end.ravel())), shape=(len(parts),) * 2)
    links += links.T
    return diags_array(links.sum(axis=1)) - links
