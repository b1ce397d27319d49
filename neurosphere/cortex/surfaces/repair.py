"""From any mesh of one hemisphere to a closed one without handles, which can become a sphere.

Each fault is mended in one way: its triangles are removed, and the holes that this leaves are capped.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.sparse import csr_array
from scipy.sparse.csgraph import connected_components
from scipy.spatial import KDTree

from neurosphere.cortex.surfaces.topology import check_shape, edge_keys, outward_faces
from neurosphere.io.meshes.surfaces import Mesh

_WELD_DISTANCE = 1e-5  # of the surface's extent
# Fractions of the area. The medial wall has under a tenth.
_LARGEST_STRAYS, _LARGEST_HOLE, _LARGEST_WALL = 0.25, 0.02, 0.15
# A hemisphere is up to 0.45 as thick as it is long. A whole brain has 0.56 or more, and a waist.
_ROUNDEST, _NARROWEST_WAIST = 0.5, 0.6


@dataclass(frozen=True, eq=False)
class Repair:
    """A ``given`` mesh, the ``closed`` one made from it, wound outwards, and the ``changes`` in words.

    ``origins`` has the given vertex for each closed one, and -1 for the middle of a cap. ``faces`` are the
    given triangles but for duplicates and stray pieces.
    """

    given: Mesh
    closed: Mesh
    origins: np.ndarray
    faces: np.ndarray
    changes: tuple[str, ...] = ()

    def vertex_areas(self) -> np.ndarray:
        """Of the given surface: caps add nothing, and stray vertices have none."""
        return Mesh(self.given.vertices, self.faces).vertex_areas()

    @cached_property
    def stand_ins(self) -> np.ndarray:
        """For each given vertex, itself; or for a stray one, the nearest that is not."""
        points, rows = self.given.vertices, np.arange(len(self.given.vertices))
        if (stray := np.bincount(self.faces.ravel(), minlength=len(rows)) == 0).any():
            rows[stray] = rows[~stray][KDTree(points[~stray], balanced_tree=False).query(points[stray])[1]]
        return rows


def repair_surface(mesh: Mesh, source: object) -> Repair:
    """Mend strays, duplicates, holes, non-manifold edges and handles; refuse a patch, or two hemispheres."""
    check_shape(mesh, source)
    if _is_sound(mesh):
        closed = _orient(mesh, source)
        return Repair(mesh, closed, np.arange(len(mesh.vertices)), closed.faces)
    from neurosphere.cortex.surfaces.handles import find_handle_loops

    welded = _weld(mesh)[mesh.faces]
    distinct = _distinct_faces(welded)
    main, n_strays = _main_piece(Mesh(mesh.vertices, welded[distinct]), source)
    faces, own = welded[distinct[main]], mesh.faces[distinct[main]]
    uses = np.unique(edge_keys(faces), return_counts=True)[1]
    closed, origins = _close(Mesh(mesh.vertices, faces), np.arange(len(mesh.vertices)))
    _check_holes(closed, origins < 0, source)
    counts = {
        ("left out {} unused vertex", "left out {} unused vertices"): len(mesh.vertices) - _count(mesh.faces),
        ("merged {} duplicate vertex", "merged {} duplicate vertices"): _count(mesh.faces) - _count(welded),
        ("removed {} duplicate or empty triangle", "removed {} duplicate or empty triangles"): (
            len(welded) - len(distinct)
        ),
        ("left out {} stray piece", "left out {} stray pieces"): n_strays,
        ("filled {} hole", "filled {} holes"): _count_holes(faces),
        ("mended {} non-manifold edge", "mended {} non-manifold edges"): (uses > 2).sum(),
        ("split {} pinched vertex", "split {} pinched vertices"): (np.bincount(origins + 1)[1:] > 1).sum(),
        ("cut {} handle", "cut {} handles"): _count_handles(closed),
    }
    while _count_handles(closed):
        closed, origins = cut_out(closed, origins, find_handle_loops(closed.faces, len(closed.vertices)))
    if closed.vertex_areas().sum() < (1 - _LARGEST_STRAYS) * Mesh(mesh.vertices, own).vertex_areas().sum():
        raise ValueError(
            f"{source} falls apart at its handles or non-manifold edges, as both hemispheres would."
        )
    changes = tuple((one if n == 1 else many).format(f"{n:,}") for (one, many), n in counts.items() if n)
    return Repair(mesh, _orient(closed, source), origins, own, changes)


def cut_out(closed: Mesh, origins: np.ndarray, marked: np.ndarray) -> tuple[Mesh, np.ndarray]:
    """Remove the ``marked`` vertices, and close the mesh again."""
    return _close(Mesh(closed.vertices, closed.faces[~marked[closed.faces].any(axis=1)]), origins)


def _is_sound(mesh: Mesh) -> bool:
    first, second = _paired_sides(mesh.faces)
    return (
        2 * len(first) == mesh.faces.size
        and len(mesh.faces) == 2 * len(mesh.vertices) - 4
        and _count(mesh.faces) == len(mesh.vertices)
        and (mesh.faces != np.roll(mesh.faces, 1, axis=1)).all()
        and not _groups(first // 3, second // 3, len(mesh.faces)).any()
    )


def _weld(mesh: Mesh) -> np.ndarray:
    """For each vertex, the first used one at its place."""
    used, first = np.unique(mesh.faces), np.arange(len(mesh.vertices))
    points = mesh.vertices[used] - mesh.vertices[used].min(axis=0)
    cells = np.rint(points / (_WELD_DISTANCE * points.max())).astype(np.int64)
    _, leaders, group = np.unique(cells @ [1, 2**20, 2**40], return_index=True, return_inverse=True)
    first[used] = used[leaders[group]]
    return first


def _distinct_faces(faces: np.ndarray) -> np.ndarray:
    """The rows that have three vertices, and are the first to have those."""
    order = np.lexsort((corners := np.sort(faces, axis=1)).T)
    corners = corners[order]
    return np.sort(order[np.diff(corners, axis=0, prepend=-1).any(axis=1) & np.diff(corners).all(axis=1)])


def _main_piece(mesh: Mesh, source: object) -> tuple[np.ndarray, int]:
    """Which triangles belong to the largest piece, and how many other pieces there are."""
    faces = mesh.faces
    piece = _groups(faces[:, :2].ravel(), faces[:, 1:].ravel(), len(mesh.vertices))
    areas, n_pieces = np.bincount(piece, mesh.vertex_areas()), _count(piece[faces])
    if not areas.max() > (1 - _LARGEST_STRAYS) * areas.sum():
        if areas.sum() and np.sort(areas)[-2] > _LARGEST_STRAYS * areas.sum():
            raise ValueError(
                f"{source} holds two surfaces, such as both hemispheres; give each its own file."
            )
        raise ValueError(f"{source} is in {n_pieces:,} pieces, none of which is most of a hemisphere.")
    return piece[faces[:, 0]] == areas.argmax(), n_pieces - 1


def _close(mesh: Mesh, origins: np.ndarray) -> tuple[Mesh, np.ndarray]:
    """Make a closed manifold of the largest sheet of triangles, and carry the vertices' ``origins`` to it."""
    faces = mesh.faces[(_edge_uses(mesh.faces) <= 2).all(axis=1)]
    if not len(faces):
        raise ValueError("the white surface is too tangled to repair: all its edges are non-manifold.")
    first, second = _paired_sides(faces)
    sheet = _groups(first // 3, second // 3, len(faces))
    kept = sheet == np.bincount(sheet).argmax()
    # Each fan of triangles around a vertex gets its own copy of it.
    starts, ends = np.array([first, second]), np.array([_next_side(first), _next_side(second)])
    rising = faces.ravel()[starts] < faces.ravel()[ends]
    one, other = np.hstack([np.where(rising, starts, ends), np.where(rising, ends, starts)])
    fan = _groups(one, other, faces.size)
    _, corners, renumbered = np.unique(fan.reshape(-1, 3)[kept], return_index=True, return_inverse=True)
    copied, faces = faces[kept].ravel()[corners], renumbered.reshape(-1, 3)
    start, end, hole = _open_edges(faces)
    points, middles = mesh.vertices[copied], np.zeros((_count(hole), 3))
    np.add.at(middles, hole, (points[start] + points[end]) / 2 / np.bincount(hole)[hole, None])
    faces = np.vstack([faces, np.column_stack([end, start, len(points) + hole])]).astype(np.int32)
    return Mesh(np.vstack([points, middles], dtype=np.float32), faces), np.r_[
        origins[copied], [-1] * len(middles)
    ].astype(int)


def _check_holes(closed: Mesh, middles: np.ndarray, source: object) -> None:
    """Only the medial wall may be a wide hole. It faces across the hemisphere's thinnest axis."""
    a, b, c = closed.vertices[closed.faces.T].astype(float)
    normals, areas = np.cross(b - a, c - a) / 2, closed.vertex_areas()
    caps = 3 * areas * middles / areas.sum()
    across = np.linalg.eigh(np.cov(closed.vertices.T, aweights=areas))[1][:, 0]
    widest = normals[closed.faces[:, 2] == caps.argmax()]
    medial = np.abs(widest @ across).sum() > 0.6 * np.linalg.norm(widest, axis=1).sum()
    if caps.max() > _LARGEST_HOLE and (not medial or caps[caps > _LARGEST_HOLE].sum() > _LARGEST_WALL):
        raise ValueError(
            f"{source} is an open patch, not a whole hemisphere; only the medial wall may be missing."
        )


def _orient(closed: Mesh, source: object) -> Mesh:
    """Wind the mesh outwards, and refuse it if it is both hemispheres joined at the midline."""
    closed, areas = Mesh(closed.vertices, outward_faces(closed)), closed.vertex_areas()
    variances, axes = np.linalg.eigh(np.cov(closed.vertices.T, aweights=areas))
    if variances[0] > _ROUNDEST**2 * variances[2]:
        points = (
            (closed.vertices - np.average(closed.vertices, axis=0, weights=areas)) @ axes / variances**0.5
        )
        a, b, c = points[closed.faces.T]
        for places, flux in zip(a.T, np.cross(b - a, c - a).T, strict=True):
            # The flux through all that lies beyond a plane is the area of its cross-section.
            sections = np.abs([flux[places > plane].sum() for plane in np.linspace(-0.8, 0.8, 17)])
            if sections[5:12].min() < _NARROWEST_WAIST * min(sections[:5].max(), sections[12:].max()):
                raise ValueError(f"{source} holds both hemispheres; give each its own file.")
    return closed


def _paired_sides(faces: np.ndarray) -> np.ndarray:
    """The sides (2, edges) of each edge that has just two. Side 3i + j starts at corner j of triangle i."""
    order = np.argsort(keys := edge_keys(faces))
    starts = np.flatnonzero(np.diff(keys[order], prepend=-1, append=-1))
    return order[starts[:-1][np.diff(starts) == 2] + np.array([[0], [1]])]


def _next_side(sides: np.ndarray) -> np.ndarray:
    return sides - sides % 3 + (sides + 1) % 3


def _edge_uses(faces: np.ndarray) -> np.ndarray:
    """How many triangles share each side of each triangle."""
    _, edge, uses = np.unique(edge_keys(faces), return_inverse=True, return_counts=True)
    return uses[edge].reshape(-1, 3)


def _open_edges(faces: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The start and end of each, and the number of its hole."""
    rim = _edge_uses(faces) == 1
    start, end = faces[rim], np.roll(faces, -1, axis=1)[rim]
    return start, end, np.unique(_groups(start, end, faces.max() + 1)[start], return_inverse=True)[1]


def _count_holes(faces: np.ndarray) -> int:
    """The free edges of a fin do not close a loop, so they are no hole."""
    start, end, hole = _open_edges(faces)
    vertices, first = np.unique(np.r_[start, end], return_index=True)
    return int((np.bincount(hole) >= np.bincount(np.tile(hole, 2)[first])).sum()) if len(vertices) else 0


def _count_handles(closed: Mesh) -> int:
    return (len(closed.faces) // 2 - len(closed.vertices) + 3) // 2


def _count(indices: np.ndarray) -> int:
    """Of distinct ones."""
    return int(np.count_nonzero(np.bincount(indices.ravel())))


def _groups(first: np.ndarray, second: np.ndarray, count: int) -> np.ndarray:
    """Number the groups of ``count`` items that these pairs link."""
    links = csr_array((np.ones(len(first), dtype=bool), (first, second)), shape=(count, count))
    return connected_components(links, directed=False)[1]
