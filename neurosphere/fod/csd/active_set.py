"""The compiled kernels: Goldfarb and Idnani's dual active-set method, in whitened coordinates.

Each voxel asks for the point y nearest to a start y0 with B y >= 0. One square `basis` holds all the state.
Its first k rows are dual to the k active constraints; the others are an orthonormal basis of the directions
that are still free. Adding or dropping a constraint is then one rank-one update that stays in the L1 cache,
with no triangular solve, and rounding errors grow with the active set's condition number, not its square.
"""

from typing import Any, NamedTuple

import numpy as np

from neurosphere.compiling import bare_kernel, inline, subroutine
from neurosphere.simd import (
    DOUBLES,
    ROW,
    SINGLES,
    TAG_BITS,
    TILE,
    aligned_zeros,
    dot,
    dot_block,
    keep_most_negative,
    leading,
    least_ratio,
    load,
    store,
)

GROUPS = SINGLES  # each scan of the constraints nominates the worst of every group
MAX_CONSTRAINTS = GROUPS * TAG_BITS
_WORTH_ADDING = 0.3  # nominees are used until their violation falls below this fraction of the scan's worst
_MAX_SCANS = 1000  # real voxels need under 200


class Constraints(NamedTuple):
    """B as float64 `rows` (m, ROW), and transposed as float32 `tiles` (m / TILE * size, TILE) to screen."""

    rows: np.ndarray
    tiles: np.ndarray
    size: int


class Workspace(NamedTuple):
    """One thread's scratch arrays."""

    basis: np.ndarray
    point: np.ndarray
    components: np.ndarray
    multipliers: np.ndarray
    overlaps: np.ndarray
    point32: np.ndarray
    nominees: np.ndarray
    nominee_slacks: np.ndarray


def new_workspace() -> Workspace:
    nominees = aligned_zeros((GROUPS,), np.uint32)
    return Workspace(
        basis=aligned_zeros((ROW, ROW)),
        point=aligned_zeros((ROW,)),
        components=aligned_zeros((ROW,)),
        multipliers=aligned_zeros((ROW,)),
        overlaps=aligned_zeros((ROW,)),
        point32=aligned_zeros((ROW,), np.float32),
        nominees=nominees,
        nominee_slacks=nominees.view(np.float32),
    )


@inline
def _dot_rows(basis: np.ndarray, count: int, vector: Any, out: np.ndarray) -> None:
    for block in range((count + DOUBLES - 1) // DOUBLES):
        dot_block(basis, block, vector, out)


@inline
def _drop(work: Workspace, active: int, out: int) -> int:
    """Free the active constraint `out`, keeping `components` (a vector in this basis) up to date."""
    basis, components, overlaps = work.basis, work.components, work.overlaps
    leaving, component = load(basis, out), components[out]
    inverse = 1.0 / dot(leaving, leaving)
    active -= 1
    store(basis, out, load(basis, active))
    components[out], work.multipliers[out] = components[active], work.multipliers[active]
    components[active] = component * np.sqrt(inverse)
    _dot_rows(basis, active, leaving, overlaps)
    store(basis, active, np.sqrt(inverse) * leaving)
    fractions = leading(load(overlaps, 0), active)
    store(components, 0, load(components, 0) - inverse * component * fractions)
    leaving = -inverse * leaving
    for j in range(active):
        store(basis, j, load(basis, j) + overlaps[j] * leaving)
    return active


@inline
def _add(work: Workspace, size: int, active: int, normal: Any, slack: float) -> int:
    """Move to the violated constraint `normal`, dropping those whose multipliers reach zero on the way."""
    basis, components, multipliers = work.basis, work.components, work.multipliers
    _dot_rows(basis, size, normal, components)
    step, step_squared, multiplier = leading(normal, 0), 0.0, 0.0
    for j in range(active, size):
        step += components[j] * load(basis, j)
        step_squared += components[j] ** 2
    while True:
        rates = leading(load(components, 0), active)
        out = least_ratio(load(multipliers, 0), rates)
        blocked = out < active and multipliers[out] * step_squared < -slack * components[out]
        if not blocked and step_squared <= 0.0:
            return active
        length = max(multipliers[out], 0.0) / components[out] if blocked else -slack / step_squared
        store(work.point, 0, load(work.point, 0) + length * step)
        store(multipliers, 0, load(multipliers, 0) - length * rates)
        slack += length * step_squared
        multiplier += length
        if not blocked:
            break
        active = _drop(work, active, out)
        step += components[active] * load(basis, active)
        step_squared += components[active] ** 2

    # A Householder reflection turns the first free row onto the step, which then becomes the new dual row.
    norm = np.copysign(np.sqrt(step_squared), components[active])
    reflect = -1.0 / (step_squared + norm * components[active])
    mirror = reflect * (step + norm * load(basis, active))
    for j in range(active + 1, size):
        store(basis, j, load(basis, j) + components[j] * mirror)
    dual = 1.0 / step_squared * step
    for j in range(active):
        store(basis, j, load(basis, j) - components[j] * dual)
    store(basis, active, dual)
    multipliers[active] = multiplier
    return active + 1


@inline
def _nominate(constraints: Constraints, work: Workspace) -> float:
    """Screen all constraints in float32, note the worst of each group, and return the worst slack."""
    size, point, nominees = constraints.size, work.point32, work.nominees
    for i in range(ROW):
        point[i] = work.point[i]
    for group in range(GROUPS):
        nominees[group] = 0
    for tile in range(len(constraints.rows) // TILE):
        slack = point[0] * load(constraints.tiles, tile * size)
        for i in range(1, size):
            slack += point[i] * load(constraints.tiles, tile * size + i)
        keep_most_negative(nominees, slack, tile)
    worst = 0.0
    for group in range(GROUPS):
        worst = min(worst, work.nominee_slacks[group])
        nominees[group] = (nominees[group] & TAG_BITS) * GROUPS + group
    return worst


@inline
def _resume(work: Workspace, size: int, active: int) -> int:
    """Project `work.point` onto the active constraints, less those whose multipliers would be negative."""
    components, start = work.components, load(work.point, 0)
    _dot_rows(work.basis, size, start, components)
    while active > 0:
        out = 0
        for j in range(active):
            if components[j] > components[out]:
                out = j
        if components[out] <= 0.0:
            break
        active = _drop(work, active, out)
    store(work.multipliers, 0, -1.0 * load(components, 0))
    point = leading(start, 0)
    for j in range(active, size):
        point += components[j] * load(work.basis, j)
    store(work.point, 0, point)
    return active


@subroutine
def _project(constraints: Constraints, work: Workspace, active: int, tolerance: float) -> int:
    """Replace `work.point` by its projection, starting from the `active` constraints of the last call."""
    rows, nominees, size = constraints.rows, work.nominees, constraints.size
    if active > 0:
        active = _resume(work, size, active)
    else:
        for j in range(size):
            store(work.basis, j, leading(load(work.basis, j), 0))
            work.basis[j, j] = 1.0

    for _ in range(_MAX_SCANS):
        limit = min(-tolerance, _WORTH_ADDING * _nominate(constraints, work))
        left = GROUPS
        while left > 0:
            point, slack, chosen = load(work.point, 0), limit, -1
            for j in range(left):
                exact = dot(load(rows, nominees[j]), point)
                if exact < slack:
                    slack, chosen = exact, j
            if chosen < 0:
                break
            active = _add(work, size, active, load(rows, nominees[chosen]), slack)
            left -= 1
            nominees[chosen] = nominees[left]
        if left == GROUPS:
            break
    return active


@bare_kernel
def project_rows(
    constraints: Constraints, work: Workspace, points: np.ndarray, tolerances: np.ndarray
) -> None:
    """Project each row of `points` (voxels, ROW) in place."""
    for voxel in range(len(points)):
        store(work.point, 0, load(points, voxel))
        _project(constraints, work, np.intp(0), tolerances[voxel])
        store(points, voxel, load(work.point, 0))


@subroutine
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


@bare_kernel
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
        active = np.intp(0)
        for _ in range(iterations):
            store(work.point, 0, load(points, voxel) - csf * load(coupling, 2))
            active = _project(constraints, work, active, tolerances[voxel])
            point = load(work.point, 0)
            gm, csf = _nonnegative_pair(
                gram, on_gm - dot(load(coupling, 0), point), on_csf - dot(load(coupling, 1), point)
            )
        store(points, voxel, load(work.point, 0))
        isotropic[voxel, 0], isotropic[voxel, 1] = gm, csf
