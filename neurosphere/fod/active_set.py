"""The compiled kernels: Goldfarb and Idnani's dual active-set method, in whitened coordinates.

Each voxel asks for the point y nearest to a start y0 with B y >= 0. One square `basis` holds all the state.
Its first k rows are dual to the k active constraints; the others are an orthonormal basis of the directions
that are still free. Adding or dropping a constraint is then one rank-one update that stays in the L1 cache,
with no triangular solve, and rounding errors grow with the active set's condition number, not its square.
"""

from typing import Any, NamedTuple

import numpy as np
from numba import njit

from neurosphere.fod.simd import ROW, TILE, add_scaled, aligned_zeros, dot, load, scaled, store

GROUPS = 16  # each scan of the constraints nominates the worst of every group
_WORTH_ADDING = 0.3  # nominees are used until their violation falls below this share of the scan's worst
_MAX_SCANS = 1000  # real voxels need under 200
_BLOCK_BITS = 0xFFF
MAX_CONSTRAINTS = GROUPS * _BLOCK_BITS

# Without reference counting, since nothing is allocated and counting would cost as much as the arithmetic.
_OPTIONS: dict[str, Any] = {"fastmath": True, "nogil": True, "error_model": "numpy", "cache": True, "_nrt": False}


class Constraints(NamedTuple):
    """B as float64 `rows` (m, ROW), and transposed as float32 `tiles` (m / TILE * size, TILE) for screening."""

    rows: np.ndarray
    tiles: np.ndarray
    size: int


class Workspace(NamedTuple):
    """One thread's scratch arrays."""

    basis: np.ndarray
    point: np.ndarray
    components: np.ndarray
    multipliers: np.ndarray
    slack: np.ndarray
    slack_bits: np.ndarray
    nominees: np.ndarray
    point32: np.ndarray


def new_workspace(constraints: Constraints) -> Workspace:
    slack = aligned_zeros((len(constraints.rows) // TILE, TILE), np.float32)
    return Workspace(
        basis=aligned_zeros((ROW, ROW)),
        point=aligned_zeros((1, ROW)),
        components=aligned_zeros((ROW,)),
        multipliers=aligned_zeros((ROW,)),
        slack=slack,
        slack_bits=slack.view(np.uint32).reshape(-1),
        nominees=aligned_zeros((GROUPS,), np.uint32),
        point32=aligned_zeros((ROW,), np.float32),
    )


@njit(**_OPTIONS)
def _drop(basis: np.ndarray, components: np.ndarray, multipliers: np.ndarray, active: int, out: int) -> int:
    """Free the active constraint `out`, keeping `components` (a vector in this basis) up to date."""
    leaving, component = load(basis, out), components[out]
    inverse = 1.0 / dot(leaving, leaving)
    active -= 1
    store(basis, out, load(basis, active))
    components[out], multipliers[out] = components[active], multipliers[active]
    for j in range(active):
        row = load(basis, j)
        overlap = dot(row, leaving) * inverse
        store(basis, j, add_scaled(row, -overlap, leaving))
        components[j] -= overlap * component
    store(basis, active, scaled(np.sqrt(inverse), leaving))
    components[active] = component * np.sqrt(inverse)
    return active


@njit(inline="always", **_OPTIONS)
def _add(work: Workspace, size: int, active: int, normal: Any, slack: float) -> int:
    """Move to the violated constraint `normal`, dropping those whose multipliers reach zero on the way."""
    basis, components, multipliers = work.basis, work.components, work.multipliers
    for j in range(size):
        components[j] = dot(load(basis, j), normal)
    step, step_squared, multiplier = scaled(0.0, normal), 0.0, 0.0
    for j in range(active, size):
        step = add_scaled(step, components[j], load(basis, j))
        step_squared += components[j] ** 2
    while True:
        top, bottom, out = -slack, step_squared, -1
        for j in range(active):
            if multipliers[j] * bottom < top * components[j]:
                top, bottom, out = multipliers[j], components[j], j
        if bottom <= 0.0:
            return active
        length = top / bottom
        store(work.point, 0, add_scaled(load(work.point, 0), length, step))
        slack += length * step_squared
        multiplier += length
        for j in range(active):
            multipliers[j] = max(multipliers[j] - length * components[j], 0.0)
        if out < 0:
            break
        active = _drop(basis, components, multipliers, active, out)
        step = add_scaled(step, components[active], load(basis, active))
        step_squared += components[active] ** 2

    # A Householder reflection turns the first free row onto the step, which then becomes the new dual row.
    norm = np.copysign(np.sqrt(step_squared), components[active])
    mirror = add_scaled(step, norm, load(basis, active))
    reflect = -1.0 / (step_squared + norm * components[active])
    for j in range(active + 1, size):
        store(basis, j, add_scaled(load(basis, j), reflect * components[j], mirror))
    dual = scaled(1.0 / step_squared, step)
    for j in range(active):
        store(basis, j, add_scaled(load(basis, j), -components[j], dual))
    store(basis, active, dual)
    multipliers[active] = multiplier
    return active + 1


@njit(inline="always", **_OPTIONS)
def _nominate(constraints: Constraints, work: Workspace) -> float:
    """Screen all constraints in float32, note the worst of each group, and return the worst slack."""
    size, point, nominees = constraints.size, work.point32, work.nominees
    for i in range(ROW):
        point[i] = work.point[0, i]
    for tile in range(len(work.slack)):
        slack = scaled(point[0], load(constraints.tiles, tile * size))
        for i in range(1, size):
            slack = add_scaled(slack, point[i], load(constraints.tiles, tile * size + i))
        store(work.slack, tile, slack)
    # The most negative float has the largest bits; its lowest bits can carry its position through a maximum.
    worst = 0.0
    for group in range(GROUPS):
        key = 0
        for block in range(len(work.slack_bits) // GROUPS):
            key = max(key, (np.int64(work.slack_bits[block * GROUPS + group]) & ~_BLOCK_BITS) | block)
        index = (key & _BLOCK_BITS) * GROUPS + group
        nominees[group] = index
        worst = min(worst, work.slack[index // TILE, index % TILE])
    return worst


@njit(**_OPTIONS)
def _project(constraints: Constraints, work: Workspace, active: int, tolerance: float) -> int:
    """Replace `work.point` by its projection, starting from the `active` constraints of the last call."""
    basis, components, nominees, size = work.basis, work.components, work.nominees, constraints.size
    if active == 0:
        for j in range(size):
            for i in range(ROW):
                basis[j, i] = i == j
    else:
        start = load(work.point, 0)
        for j in range(size):
            components[j] = dot(load(basis, j), start)
        while active > 0:
            out = 0
            for j in range(active):
                if components[j] > components[out]:
                    out = j
            if components[out] <= 0.0:
                break
            active = _drop(basis, components, work.multipliers, active, out)
        for j in range(active):
            work.multipliers[j] = -components[j]
        point = scaled(0.0, start)
        for j in range(active, size):
            point = add_scaled(point, components[j], load(basis, j))
        store(work.point, 0, point)

    for _ in range(_MAX_SCANS):
        limit = min(-tolerance, _WORTH_ADDING * _nominate(constraints, work))
        left = GROUPS
        while left > 0:
            point, slack, chosen = load(work.point, 0), limit, -1
            for j in range(left):
                exact = dot(load(constraints.rows, np.intp(nominees[j])), point)
                if exact < slack:
                    slack, chosen = exact, j
            if chosen < 0:
                break
            active = _add(work, size, active, load(constraints.rows, np.intp(nominees[chosen])), slack)
            left -= 1
            nominees[chosen] = nominees[left]
        if left == GROUPS:
            break
    return active


@njit(**_OPTIONS)
def project_rows(constraints: Constraints, work: Workspace, points: np.ndarray, tolerances: np.ndarray) -> None:
    """Project each row of `points` (voxels, ROW) in place."""
    for voxel in range(len(points)):
        store(work.point, 0, load(points, voxel))
        _project(constraints, work, 0, tolerances[voxel])
        store(points, voxel, load(work.point, 0))


@njit(**_OPTIONS)
def _nonnegative_pair(gram: np.ndarray, first: float, second: float) -> tuple[float, float]:
    """Non-negative least squares in two unknowns, from their Gram matrix and inner products with the data."""
    determinant = gram[0, 0] * gram[1, 1] - gram[0, 1] ** 2
    a = (gram[1, 1] * first - gram[0, 1] * second) / determinant
    b = (gram[0, 0] * second - gram[0, 1] * first) / determinant
    if a < 0.0:
        return 0.0, max(second / gram[1, 1], 0.0)
    if b < 0.0:
        return max(first / gram[0, 0], 0.0), 0.0
    return a, b


@njit(**_OPTIONS)
def alternate_rows(
    constraints: Constraints,
    work: Workspace,
    points: np.ndarray,
    tolerances: np.ndarray,
    isotropic: np.ndarray,
    coupling: np.ndarray,
    gram: np.ndarray,
    iterations: int,
) -> None:
    """Run SS3T's alternation in place, each WM and GM fit starting from the active set of the one before.

    `isotropic` (voxels, 2) enters as the data's inner products with the GM and CSF signals, and leaves as
    their amounts. The rows of `coupling` give a point's WM signal's inner products with those two, and the
    start that one unit of CSF signal would have.
    """
    for voxel in range(len(points)):
        on_gm, on_csf = isotropic[voxel, 0], isotropic[voxel, 1]
        gm, csf = _nonnegative_pair(gram, on_gm, on_csf)
        active = 0
        for _ in range(iterations):
            store(work.point, 0, add_scaled(load(points, voxel), -csf, load(coupling, 2)))
            active = _project(constraints, work, active, tolerances[voxel])
            point = load(work.point, 0)
            gm, csf = _nonnegative_pair(
                gram, on_gm - dot(load(coupling, 0), point), on_csf - dot(load(coupling, 1), point)
            )
        store(points, voxel, load(work.point, 0))
        isotropic[voxel, 0], isotropic[voxel, 1] = gm, csf
