"""The short loops along which a closed mesh's handles can be cut."""

import numpy as np
from scipy.sparse import csr_array
from scipy.sparse.csgraph import breadth_first_order

from neurosphere.compiling import kernel
from neurosphere.cortex.surfaces.topology import edge_keys

_LEAST_REACH = 8  # edges; loops up to twice as long are found in one pass


def find_handle_loops(faces: np.ndarray, count: int) -> np.ndarray:
    """Mark the vertices of the shortest loops that can all be cut without splitting the mesh.

    The mesh is closed, connected and manifold, and has a handle. Longer loops may remain.
    """
    graph, classes = _edge_classes(faces, count)
    # Every such loop has an edge of a class other than 0.
    sources = np.random.default_rng(0).permutation(np.unique(graph.indices[classes != 0]))
    loops = _shortest_loops(sources, graph.indptr, graph.indices, classes)
    marked, basis = np.zeros(count, dtype=bool), list[int]()
    loops.sort(key=lambda each: len(each[1]))
    for homology, loop in loops:
        for known in basis:  # Gaussian elimination over bits
            homology = min(homology, homology ^ known)
        if homology and len(loop) <= 2 * max(len(loops[0][1]), _LEAST_REACH) and not marked[loop].any():
            marked[loop] = True
            basis.append(homology)
    return marked


def _edge_classes(faces: np.ndarray, count: int) -> tuple[csr_array, np.ndarray]:
    """The mesh's graph, and bits for each entry whose XOR along a loop is 0 only if it splits the mesh.

    Edges in neither a spanning tree of the vertices nor one of the triangles each close one such loop.
    They get random bits, and the rest follow, since the XOR around each triangle is 0.
    """
    sides = np.argsort(edge_keys(faces)).reshape(-1, 2)
    start, end = faces.ravel()[sides[:, 0]], np.roll(faces, -1, axis=1).ravel()[sides[:, 0]]
    numbers = np.tile(np.arange(1, len(sides) + 1), 2)
    graph = csr_array((numbers, (np.r_[start, end], np.r_[end, start])), shape=(count, count))
    parents = breadth_first_order(graph, 0)[1]
    free = np.flatnonzero((parents[start] != end) & (parents[end] != start))
    left, right = sides[free].T // 3
    dual = csr_array((np.ones(len(free)), (left, right)), shape=(len(faces),) * 2)
    order, parents = breadth_first_order(dual, 0, directed=False)
    closing = (parents[left] != right) & (parents[right] != left)
    bits, sums = np.random.default_rng(0).integers(1, 2**63, closing.sum()), np.zeros(len(faces), np.int64)
    np.bitwise_xor.at(sums, np.r_[left[closing], right[closing]], np.tile(bits, 2))
    _xor_subtrees(sums, order, parents)
    classes = np.zeros(len(sides), dtype=np.int64)
    classes[free] = sums[np.where(parents[left] == right, left, right)]
    classes[free[closing]] = bits
    return graph, classes[graph.data - 1]


@kernel()
def _xor_subtrees(values: np.ndarray, order: np.ndarray, parents: np.ndarray) -> None:
    for node in order[:0:-1]:
        values[parents[node]] ^= values[node]


@kernel()
def _shortest_loops(
    sources: np.ndarray, starts: np.ndarray, columns: np.ndarray, classes: np.ndarray
) -> list[tuple[int, np.ndarray]]:
    """From each source, search until two paths of different classes meet. Gives class and vertices."""
    loops, reach = [], len(starts)
    seen, parent, depth, path, queue = np.full((5, len(starts)), -1)
    for source in sources:
        seen[source], depth[source], path[source], queue[0] = source, 0, 0, source
        head, tail, met, homology = 0, 1, -1, 0
        while met < 0 and head < tail and depth[queue[head]] <= reach:
            vertex, head = queue[head], head + 1
            for entry in range(starts[vertex], starts[vertex + 1]):
                other, arriving = columns[entry], path[vertex] ^ classes[entry]
                if seen[other] != source:
                    seen[other], parent[other], depth[other] = source, vertex, depth[vertex] + 1
                    path[other], queue[tail], tail = arriving, other, tail + 1
                elif path[other] != arriving:
                    met, homology = other, path[other] ^ arriving
        size = 0
        while met >= 0 and vertex != met:  # back to where the two paths parted
            if depth[vertex] < depth[met]:
                vertex, met = met, vertex
            queue[size], size, vertex = vertex, size + 1, parent[vertex]
        if size:
            queue[size], reach = met, min(reach, max(size, _LEAST_REACH))
            loops.append((homology, queue[: size + 1].copy()))
    return loops
