"""The compiled inner loop of the warp: a `Field` read at displaced points, with its derivatives."""

import math

import numpy as np

from neurosphere.compiling import kernel


@kernel()
def sample_displaced(
    image: np.ndarray, points: np.ndarray, displacement: np.ndarray, rotation: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Read `Field.image` at ``displace(points, displacement.T) @ rotation``.

    Gives the values (channels, n), and their derivatives (channels, 3, n) by the displacement (3, n).
    """
    channels, rows, columns = image.shape
    values, slopes = np.empty((channels, len(points))), np.empty((channels, 3, len(points)))
    scale, r = (rows - 2) / math.pi, rotation
    for n in range(len(points)):
        px, py, pz = points[n, 0], points[n, 1], points[n, 2]
        radial = 1 - (displacement[0, n] * px + displacement[1, n] * py + displacement[2, n] * pz)
        qx, qy, qz = (
            displacement[0, n] + radial * px,
            displacement[1, n] + radial * py,
            displacement[2, n] + radial * pz,
        )
        x = qx * r[0, 0] + qy * r[1, 0] + qz * r[2, 0]
        y = qx * r[0, 1] + qy * r[1, 1] + qz * r[2, 1]
        z = qx * r[0, 2] + qy * r[1, 2] + qz * r[2, 2]
        axial = math.sqrt(x * x + y * y + 1e-12)
        row, column = scale * math.atan2(axial, z) + 0.5, scale * (math.atan2(-y, -x) + math.pi) + 1
        i, j = min(max(int(row), 0), rows - 2), min(max(int(column), 0), columns - 2)
        for channel in range(channels):
            corner, right = image[channel, i, j], image[channel, i, j + 1] - image[channel, i, j]
            down = image[channel, i + 1, j] - corner
            twist = image[channel, i + 1, j + 1] - image[channel, i + 1, j] - right
            values[channel, n] = corner + (row - i) * down + (column - j) * (right + (row - i) * twist)
            south = scale * (down + (column - j) * twist) / (axial * (axial * axial + z * z))
            east = scale * (right + (row - i) * twist) / (axial * axial)
            sx, sy, sz = south * x * z - east * y, south * y * z + east * x, -south * axial * axial
            gx = r[0, 0] * sx + r[0, 1] * sy + r[0, 2] * sz
            gy = r[1, 0] * sx + r[1, 1] * sy + r[1, 2] * sz
            gz = r[2, 0] * sx + r[2, 1] * sy + r[2, 2] * sz
            radial = gx * px + gy * py + gz * pz
            slopes[channel, 0, n] = gx - radial * px
            slopes[channel, 1, n] = gy - radial * py
            slopes[channel, 2, n] = gz - radial * pz
    return values, slopes
