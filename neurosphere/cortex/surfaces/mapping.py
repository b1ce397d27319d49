"""The folding and the sphere of any white surface, on its own vertices."""

from collections.abc import Collection
from dataclasses import dataclass

import numpy as np
from scipy.sparse import csr_array
from scipy.sparse.csgraph import connected_components
from scipy.spatial import KDTree

from neurosphere.cortex.surfaces.geometry import mean_curvature
from neurosphere.cortex.surfaces.inflation import inflate, relax_onto_sphere
from neurosphere.cortex.surfaces.repair import Repair, cut_out
from neurosphere.cortex.surfaces.topology import edge_keys, remove_folds, signed_volumes
from neurosphere.io.meshes.surfaces import Mesh
from neurosphere.sphere.meshes import triangulate

# Edge lengths over the root of the area. For an adult, a mesh with many over 4 mm is divided to 2.5 mm.
_COARSE_EDGE, _FINE_EDGE = 0.0135, 0.0085
_MOST_FOLDED, _LEAST_ROOM, _MOST_EXCISIONS = 0.002, 0.3, 2
_SCATTER = 0.15  # of an edge: keeps apart the vertices that share a place on the sphere


@dataclass(frozen=True, eq=False)
class WhiteMaps:
    """Outward ``faces`` that join all given vertices into a sphere, ``maps`` on those, and all repairs."""

    faces: np.ndarray
    maps: dict[str, np.ndarray]
    repairs: tuple[str, ...]


def map_white(repair: Repair, wanted: Collection[str]) -> WhiteMaps:
    """Make those ``wanted`` of ``"sphere"``, ``"curv"`` and ``"sulc"``, and perhaps ``"inflated"``."""
    mesh, origins = _divide(repair.closed, repair.origins)
    maps, repairs, faces = {}, repair.changes, repair.closed.faces
    if {"sphere", "sulc"} & set(wanted):
        maps["inflated"], maps["sulc"] = inflate(mesh)
    if "sphere" in wanted:
        maps["sphere"] = relax_onto_sphere(mesh, maps["inflated"])
        for _ in range(_MOST_EXCISIONS):
            if not (pockets := _find_pockets(mesh, maps["sphere"], maps["sulc"])).any():
                break
            mesh, origins = _divide(*cut_out(mesh, origins, pockets))
            maps["inflated"], maps["sulc"] = inflate(mesh)
            maps["sphere"] = relax_onto_sphere(mesh, maps["inflated"])
            repairs = (*repair.changes, "closed off pockets behind narrow necks")
    if "curv" in wanted:
        maps["curv"] = mean_curvature(mesh)
    rows = np.full(len(repair.given.vertices), -1)
    rows[origins[origins >= 0]] = np.flatnonzero(origins >= 0)
    if (lost := rows < 0).any():
        rows[lost] = KDTree(mesh.vertices, balanced_tree=False).query(repair.given.vertices[lost])[1]
    maps = {name: each[rows] for name, each in maps.items()}
    if repairs:
        points, spacing = maps["sphere"], np.sqrt(4 * np.pi / len(mesh.vertices))
        points[lost] += _SCATTER * spacing * np.random.default_rng(0).normal(size=(lost.sum(), 3))
        points /= np.linalg.norm(points, axis=1, keepdims=True)
        # Of the copies of a pinched vertex, any may have given its place.
        single = (np.bincount(repair.origins + 1, minlength=len(rows) + 1)[1:] == 1) & ~lost
        faces = (faces := repair.origins[faces])[((faces >= 0) & single[faces]).all(axis=1)]
        faces = _complete_faces(points, faces[signed_volumes(points, faces) > 0])
    if "sphere" in maps:
        maps["sphere"] = remove_folds(maps["sphere"], faces)
    return WhiteMaps(faces, maps, repairs)


def _find_pockets(mesh: Mesh, sphere: np.ndarray, sulc: np.ndarray) -> np.ndarray:
    """Mark what the sphere has no room for, such as a ventricle that a thin channel joins to a sulcus."""
    volumes = signed_volumes(sphere, mesh.faces)
    # Thin gyri fold too, but they are cortex.
    if np.mean((volumes < 0) & (sulc[mesh.faces[:, 0]] > 0)) < _MOST_FOLDED:
        return np.zeros(len(sphere), dtype=bool)
    areas, white = np.bincount(mesh.faces.ravel(), np.repeat(volumes, 3)), mesh.vertex_areas()
    return areas / areas.sum() < _LEAST_ROOM * white / white.sum()


def _divide(mesh: Mesh, origins: np.ndarray) -> tuple[Mesh, np.ndarray]:
    """Halve the long edges of a coarse mesh until none is left. New vertices get the origin -1."""
    points, faces, size = mesh.vertices, mesh.faces, np.sqrt(mesh.vertex_areas().sum())

    def lengths() -> np.ndarray:
        return np.linalg.norm(points[faces] - points[np.roll(faces, -1, axis=1)], axis=2)

    if (long := lengths()).max() < 4 * _COARSE_EDGE * size and (long > _COARSE_EDGE * size).mean() < 0.03:
        return mesh, origins
    while (long := lengths()).max() > _FINE_EDGE * size:
        keys = edge_keys(faces).reshape(-1, 3)
        _, first, edge = np.unique(
            keys[split := long > _FINE_EDGE * size], return_index=True, return_inverse=True
        )
        middles = np.full(faces.shape, -1)
        middles[split] = len(points) + edge
        ends = faces[split][first], np.roll(faces, -1, axis=1)[split][first]
        points = np.vstack([points, (points[ends[0]] + points[ends[1]]) / 2])
        for _ in range(3):  # a triangle is halved across its longest side first
            todo = (middles >= 0).any(axis=1)
            turn = (np.where(middles >= 0, long, 0)[todo].argmax(axis=1)[:, None] + np.arange(3)) % 3
            (a, b, c), (new, bc, ca), (_, second, third) = (
                np.take_along_axis(each[todo], turn, axis=1).T for each in (faces, middles, long)
            )
            none = np.full(len(a), -1)
            faces = np.vstack([faces[~todo], np.c_[a, new, c], np.c_[new, b, c]])
            middles = np.vstack([middles[~todo], np.c_[none, none, ca], np.c_[none, bc, none]])
            long = np.vstack([long[~todo], np.c_[none, none, third], np.c_[none, second, none]])
    return Mesh(points, faces.astype(np.int32)), np.r_[origins, np.full(len(points) - len(origins), -1)]


def _complete_faces(points: np.ndarray, known: np.ndarray) -> np.ndarray:
    """Triangulate unit ``points``, with the ``known`` triangles wherever they leave no gap.

    The edges that those share with Delaunay's divide the sphere into small cells. A cell that both fill,
    within the same edges and with as many triangles, can take either's.
    """
    faces = np.vstack([known, triangulate(points)])
    is_known = np.arange(len(faces)) < len(known)
    edge = np.unique(edge_keys(faces), return_inverse=True)[1].reshape(-1, 3)
    count = edge.max() + 1
    shared = np.all(
        [np.bincount(edge[each].ravel(), minlength=count) for each in (is_known, ~is_known)], axis=0
    )[edge]
    # A graph of triangles and the edges that they cross.
    links = np.nonzero(~shared)[0], len(faces) + edge[~shared]
    graph = csr_array((np.ones(len(links[0])), links), shape=(len(faces) + count,) * 2)
    cell = connected_components(graph, directed=False)[1][: len(faces)]
    codes = np.random.default_rng(0).integers(2**63, size=(count, 2))
    outlines = np.zeros(cell.max() + 1, dtype=np.int64)
    np.add.at(
        outlines, cell, 1 + (shared * codes[edge, 1 * (faces < np.roll(faces, -1, axis=1))]).sum(axis=1)
    )
    matched = np.isin(outlines[cell], np.intersect1d(outlines[cell[is_known]], outlines[cell[~is_known]]))
    return faces[matched == is_known].astype(np.int32)
