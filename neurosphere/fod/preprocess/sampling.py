"""What a protocol can resolve: its shells, the spread of its directions, and the shape of its voxels."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from neurosphere.errors import suggest
from neurosphere.io.diffusion.gradients import Gradients
from neurosphere.io.diffusion.scans import Scan
from neurosphere.io.files import listing
from neurosphere.sphere.harmonics import real_harmonics

LEAST_EFFICIENCY = 0.35
_MOST_ASPECT = 2.05  # of a voxel's longest edge to its shortest
_MOST_SHELLS = 10


def choose_shells(scan: Scan, bvals: Sequence[float] | None, *, several: bool = True) -> Scan:
    """Keep b=0 and the shells at ``bvals``, by default all. That must be one, unless ``several``."""
    if not bvals:
        return scan if several and len(scan.gradients.shells) > 2 else scan.single_shell()
    numbered = replace(scan, data=np.arange(scan.data.shape[-1], dtype=np.float32))
    chosen = scan.select(
        np.unique(np.hstack([numbered.single_shell(bval).data for bval in bvals])).astype(int)
    )
    if len(chosen.gradients.shells) > 2 and not several:
        asked = listing(f"{bval:g}" for bval in bvals)
        raise suggest(
            ValueError(f"expected one shell, which is all that this method reads; got {asked}."), "shell"
        )
    return chosen


def check_shells(gradients: Gradients, name: str) -> None:
    """Refuse a scheme that samples q-space on a grid, or at scattered b-values."""
    shells = gradients.shells[1:]
    weighted = np.concatenate([shell.volumes for shell in shells])
    points = gradients.directions[weighted] * np.sqrt(gradients.bvals[weighted] / shells[0].bval)[:, None]
    products = points @ points.T  # whole numbers on a cubic lattice, however it is rotated
    on_grid = len(shells) > 3 and np.abs(products - products.round()).mean() < 0.1
    if on_grid or len(shells) > _MOST_SHELLS:
        kind = "on a Cartesian grid, as in DSI" if on_grid else f"at {len(shells)} different b-values"
        raise suggest(
            ValueError(f"{name} samples q-space {kind}, and not in shells; give a scan with shells."), "shell"
        )


def efficiency(gradients: Gradients) -> float:
    """How well the directions determine a tensor's worst combination, from 0 to 1 for evenly spread ones."""
    directions = gradients.directions[gradients.directions.any(axis=1)]
    basis = real_harmonics(directions, 2, even=True)
    return float(np.sqrt(np.linalg.eigvalsh(4 * np.pi * basis.T @ basis / len(basis))[0].clip(0)))


def sampling_warnings(gradients: Gradients, affine: np.ndarray) -> list[str]:
    """Name directions that are bunched, and voxels that are far from cubes."""
    warnings = []
    if efficiency(gradients) < LEAST_EFFICIENCY:
        directions = gradients.directions[gradients.directions.any(axis=1)]
        least, middle, _ = np.linalg.eigvalsh(directions.T @ directions / len(directions))
        shape = (
            "lie in a narrow belt"
            if least < 0.12 and middle > 0.3
            else "are bunched, and leave part of the sphere bare"
        )
        warnings.append(
            f"The gradient directions {shape}, so their coverage is too uneven to find fibres in all "
            "orientations; check that the scan is complete, and that its gradient table has kept its signs."
        )
    return warnings + voxel_warnings(affine[:3, :3])


def voxel_warnings(axes: np.ndarray) -> list[str]:
    """Name voxels that are far from cubes; the columns of ``axes`` are their edges, in mm."""
    edges = np.linalg.norm(axes, axis=0)
    if edges.max() <= _MOST_ASPECT * edges.min():
        return []
    return [
        f"The voxel size, {' × '.join(f'{edge:.3g}' for edge in edges)} mm, is strongly anisotropic: "
        "fibres that bend or cross along the longest edge are mixed, and tracking favours some axes."
    ]
