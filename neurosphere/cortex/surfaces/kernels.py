"""Compiled loops over a mesh. Neighbours come as the ``starts`` and ``columns`` of a CSR matrix."""

import numpy as np

from neurosphere.compiling import kernel

_AREA_COST, _FOLD_COST, _LEAST_AREA = 0.5, 30.0, 0.3
_kernel = kernel()


@_kernel
def diffuse(
    points: np.ndarray, starts: np.ndarray, columns: np.ndarray, rates: np.ndarray, weights: np.ndarray
) -> np.ndarray:
    """Sum a Chebyshev series in the step that moves each point, at its rate, to its neighbours' mean."""
    older, old, total = points.copy(), points.copy(), weights[0] * points
    for order in range(1, len(weights)):
        gain, weight = np.float32(min(order, 2)), weights[order]
        for vertex in range(len(points)):
            x = y = z = np.float32(0)
            for entry in range(starts[vertex], starts[vertex + 1]):
                other = columns[entry]
                x, y, z = x + old[other, 0], y + old[other, 1], z + old[other, 2]
            moving = gain * rates[vertex] / np.float32(max(starts[vertex + 1] - starts[vertex], 1))
            staying, past = gain - gain * rates[vertex], gain - np.float32(1)
            x = moving * x + staying * old[vertex, 0] - past * older[vertex, 0]
            y = moving * y + staying * old[vertex, 1] - past * older[vertex, 1]
            z = moving * z + staying * old[vertex, 2] - past * older[vertex, 2]
            older[vertex, 0], older[vertex, 1], older[vertex, 2] = x, y, z
            total[vertex, 0] += weight * x
            total[vertex, 1] += weight * y
            total[vertex, 2] += weight * z
        older, old = old, older
    return total


@_kernel
def _normal(points: np.ndarray, a: int, b: int, c: int) -> tuple[float, float, float]:
    """Of the triangle with these corners, as long as twice its area."""
    ux, uy, uz = points[b, 0] - points[a, 0], points[b, 1] - points[a, 1], points[b, 2] - points[a, 2]
    vx, vy, vz = points[c, 0] - points[a, 0], points[c, 1] - points[a, 1], points[c, 2] - points[a, 2]
    return uy * vz - uz * vy, uz * vx - ux * vz, ux * vy - uy * vx


@_kernel
def add_normals(points: np.ndarray, faces: np.ndarray, out: np.ndarray) -> None:
    """Add each triangle's normal, as long as twice its area, to its corners."""
    for face in range(len(faces)):
        a, b, c = faces[face, 0], faces[face, 1], faces[face, 2]
        x, y, z = _normal(points, a, b, c)
        for corner in (a, b, c):
            out[corner, 0] += x
            out[corner, 1] += y
            out[corner, 2] += z


@_kernel
def fill_volumes(points: np.ndarray, faces: np.ndarray, out: np.ndarray) -> None:
    """The signed volume of the tetrahedron from the origin to each triangle."""
    for face in range(len(faces)):
        a, b, c = faces[face, 0], faces[face, 1], faces[face, 2]
        x, y, z = _normal(points, a, b, c)
        out[face] = (points[a, 0] * x + points[a, 1] * y + points[a, 2] * z) / 6


@_kernel
def add_distortion_gradient(
    points: np.ndarray, faces: np.ndarray, cotangents: np.ndarray, areas: np.ndarray, out: np.ndarray
) -> None:
    """Of Σ area · (|J - R|² + costs of det J), where J maps a resting triangle to its place on the sphere.

    R is the rotation nearest to J, so a folded triangle is pushed back. In two dimensions,
    |J - R|² = |J|² - 2 √(|J|² + 2 det J) + 2.
    """
    for face in range(len(faces)):
        a, b, c = faces[face, 0], faces[face, 1], faces[face, 2]
        ax, ay, az = points[a, 0], points[a, 1], points[a, 2]
        ux, uy, uz = points[b, 0] - ax, points[b, 1] - ay, points[b, 2] - az
        vx, vy, vz = points[c, 0] - ax, points[c, 1] - ay, points[c, 2] - az
        wx, wy, wz = vx - ux, vy - uy, vz - uz
        across_w, across_v, across_u = cotangents[face, 0], cotangents[face, 1], cotangents[face, 2]
        squares = across_u * (ux * ux + uy * uy + uz * uz) + across_v * (vx * vx + vy * vy + vz * vz)
        stretch = (squares + across_w * (wx * wx + wy * wy + wz * wz)) / (2 * areas[face])
        bx, by, bz = vy * az - vz * ay, vz * ax - vx * az, vx * ay - vy * ax
        cx, cy, cz = ay * uz - az * uy, az * ux - ax * uz, ax * uy - ay * ux
        ratio = (ux * bx + uy * by + uz * bz) / (2 * areas[face])
        inverse = 1 / max(stretch + 2 * ratio, 1e-4) ** 0.5
        pull = 1 - inverse
        push = _AREA_COST * (ratio - 1) + _FOLD_COST * min(ratio - _LEAST_AREA, 0.0) - inverse
        for axis, u, v, w, to_b, to_c in (
            (0, ux, vx, wx, bx, cx),
            (1, uy, vy, wy, by, cy),
            (2, uz, vz, wz, bz, cz),
        ):
            on_b = pull * (across_u * u - across_w * w) + push * to_b
            on_c = pull * (across_v * v + across_w * w) + push * to_c
            out[a, axis] -= on_b + on_c
            out[b, axis] += on_b
            out[c, axis] += on_c


@_kernel
def add_blur(points: np.ndarray, values: np.ndarray, grid: np.ndarray, out: np.ndarray) -> None:
    """Spread ``values`` trilinearly over an empty ``grid`` around the unit sphere, and read them back."""
    half = (len(grid) - 1.001) / 2
    for reading in range(2):
        for vertex in range(len(points)):
            x, y, z = (
                (points[vertex, 0] + 1) * half,
                (points[vertex, 1] + 1) * half,
                (points[vertex, 2] + 1) * half,
            )
            i, j, k = int(x), int(y), int(z)
            for corner in range(8):
                di, dj, dk = corner >> 2, corner >> 1 & 1, corner & 1
                weight = abs((1 - di - x + i) * (1 - dj - y + j) * (1 - dk - z + k))
                for axis in range(3):
                    if reading:
                        out[vertex, axis] += weight * grid[i + di, j + dj, k + dk, axis]
                    else:
                        grid[i + di, j + dj, k + dk, axis] += weight * values[vertex, axis]
