"""Whether a hemisphere's surfaces and maps can be what their names say, and belong together."""

from pathlib import Path

import numpy as np

from neurosphere.cortex.surfaces.geometry import vertex_normals
from neurosphere.io.meshes.surfaces import Mesh

#: Thinner than this, in mm, is the medial wall, where the two surfaces meet.
LEAST_THICKNESS = 0.1
# From a fetus to beyond any adult.
_LENGTHS, _AREAS, _VOLUMES = (45, 240), (3e3, 2e5), (3e3, 6e5)  # mm, mm² and mm³
_MEDIAN_THICKNESS, _GREATEST_THICKNESS = (0.8, 4.5), 7.5  # mm
_MOST_DISPLACEMENT = 0.6  # mm; sound pairs of surfaces have under 0.3
_LEAST_CORRELATION = 0.3  # of curv with its surface's; sound ones have over 0.8, and another person's 0.2
_MOST_INSIDE = 0.1  # of the pial's vertices; sound ones have under 0.02


def check_units(white: Mesh, source: Path) -> None:
    areas = white.vertex_areas()
    points = white.vertices[areas > 0]
    length = np.ptp(points @ np.linalg.eigh(np.cov(points.T))[1][:, -1])
    if not (_LENGTHS[0] < length < _LENGTHS[1] and _AREAS[0] < areas.sum() < _AREAS[1]):
        raise ValueError(
            f"{source} is {length:.3g} long and has an area of {areas.sum():.3g}, so it is not one human "
            "hemisphere in mm; convert its coordinates to mm."
        )


def check_pial(white: Mesh, pial: np.ndarray, sources: tuple[Path, Path]) -> float:
    """Refuse a pial surface that does not wrap the white one, which is wound outwards. Give their gap."""
    sample = slice(None, None, 1 + len(pial) // 20_000)
    normals, points = vertex_normals(white)[sample], white.vertices[sample]
    depths = np.einsum("ij,ij->i", pial[sample] - points, normals)
    # A rigid motion would add this to the depths, which otherwise bear no relation to the normals.
    points = points - points.mean(axis=0)
    design = np.column_stack([normals, np.cross(points, normals), np.ones(len(points))])
    motion = np.linalg.lstsq(design, depths)[0]
    moved = np.linalg.norm(motion[:3] + np.cross(motion[3:6], points), axis=1).mean()
    if moved > _MOST_DISPLACEMENT and motion[-1] > -moved:
        fault = f"is displaced by about {moved:.1f} mm from"
    elif np.median(depths) < -_MEDIAN_THICKNESS[0] / 2:
        fault = "may have been exchanged with, for it lies inside,"
    elif (inside := np.mean(depths < -0.5)) > _MOST_INSIDE:
        fault = f"has {inside:.0%} of its vertices inside"
    elif not _MEDIAN_THICKNESS[0] / 2 < np.median(depths) < _MEDIAN_THICKNESS[1]:
        fault = f"is typically {np.median(depths):.1f} mm from"
    else:
        return float(np.median(depths))
    raise ValueError(
        f"{sources[1]} {fault} {sources[0]}; give one reconstruction's white and pial surfaces, in one space."
    )


def measure_fault(kind: str, values: np.ndarray, gap: float | None = None) -> str | None:
    """What a map has that thickness, area or volume cannot have. ``gap`` is that between the surfaces."""
    if np.mean(values < -0.01) > 0.001:
        return "negative values"
    if kind != "thickness":
        least, most = _AREAS if kind == "area" else _VOLUMES
        return None if least < values.sum() < most else f"a sum of {values.sum():.3g}"
    if np.mean(values >= LEAST_THICKNESS) < 0.5:
        return "mostly values near zero"
    median, top = np.quantile(values[values >= LEAST_THICKNESS], [0.5, 0.999])
    if gap and not 0.6 < median / gap < 1.6:
        return f"a median of {median:.3g} where the surfaces are {gap:.3g} mm apart"
    usual = _MEDIAN_THICKNESS[0] < median < _MEDIAN_THICKNESS[1] and top < _GREATEST_THICKNESS
    return None if usual else f"a median of {median:.3g} and values up to {values.max():.3g}"


def check_folding(curv: np.ndarray, sulc: np.ndarray, faces: np.ndarray, sources: tuple[Path, Path]) -> None:
    """Curvature changes faster along the surface than sulcal depth does."""
    start, end = faces[:: 1 + len(faces) // 20_000, :2].T
    likeness = [np.corrcoef(each[start] > 0, each[end] > 0)[0, 1] for each in _centre(curv, sulc)]
    if 1 - likeness[1] > 1.1 * (1 - likeness[0]):
        raise ValueError(f"{sources[1]} is rougher than {sources[0]}; check that they are not exchanged.")


def check_curvature(curv: np.ndarray, measured: np.ndarray, sources: tuple[Path, Path]) -> None:
    """Of a map against the white surface's own. A standard mesh has as many vertices for everyone."""
    pair = [each.clip(*np.quantile(each, [0.05, 0.95])) for each in (curv, measured)]
    if abs(correlation := np.corrcoef(pair)[0, 1]) < _LEAST_CORRELATION:
        raise ValueError(
            f"{sources[0]} correlates at only {correlation:.2f} with the curvature of {sources[1]}; "
            "check that they are one hemisphere's."
        )


def _centre(*maps: np.ndarray) -> list[np.ndarray]:
    return [each - np.median(each) for each in maps]
