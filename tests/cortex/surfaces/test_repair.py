"""Any mesh of one hemisphere becomes a sphere on its own vertices; what is not one is refused by name."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import ndimage

from neurosphere.cortex import Hemisphere, register_to_fsaverage
from neurosphere.cortex.demo import fsaverage5
from neurosphere.cortex.surfaces.repair import repair_surface
from neurosphere.cortex.surfaces.standard import fsaverage5_file
from neurosphere.cortex.surfaces.topology import signed_volumes
from neurosphere.io.meshes.surfaces import Mesh, read_mesh
from validation.meshes import TETRAHEDRON, join, marching_cubes
from validation.registration import degrees_between

WHITE, RIGHT = (read_mesh(fsaverage5_file(hemi, "white")) for hemi in ("lh", "rh"))
POINTS, FACES = WHITE.vertices, WHITE.faces
SPHERE = fsaverage5("lh").sphere.vertices
WALL = SPHERE @ [0.815, 0.258, -0.519] > 0.87


def assert_is_a_sphere(mesh):
    """Each edge is run along once in each direction, all vertices are used, and Euler's number is 2."""
    edges = {(a, b) for face in mesh.faces.tolist() for a, b in zip(face, face[1:] + face[:1], strict=True)}
    assert len(edges) == mesh.faces.size
    assert edges == {(b, a) for a, b in edges}
    assert len(np.unique(mesh.faces)) == len(mesh.vertices) == 2 + len(mesh.faces) // 2


def part(kept):
    return Mesh(POINTS, FACES[kept[FACES].all(axis=1)])


def bridge(first, second, faces=FACES):
    """A tube in place of two triangles."""
    a, b = faces[first], faces[second, ::-1]
    tube = np.r_[np.c_[a, np.roll(a, -1), b], np.c_[np.roll(a, -1), np.roll(b, -1), b]]
    return np.r_[np.delete(faces, [first, second], axis=0), tube]


FAULTS = {
    "left out 1 unused vertex": Mesh(np.vstack([POINTS, [9e3, 0, 0]]), FACES),
    "left out 1 stray piece": join(WHITE, TETRAHEDRON),
    "filled 2 holes": Mesh(POINTS, FACES[1:-1]),
    "removed 3 duplicate or empty triangles": Mesh(POINTS, np.vstack([FACES, FACES[:2, ::-1], [0, 0, 1]])),
    "merged 51,198 duplicate vertices": Mesh(POINTS[FACES.ravel()], np.arange(FACES.size).reshape(-1, 3)),
    "mended 1 non-manifold edge": Mesh(
        np.vstack([POINTS, POINTS[0] + 1]), np.vstack([FACES, [*FACES[0, :2], len(POINTS)]])
    ),
    "cut 1 handle": Mesh(POINTS, bridge(0, 8997)),
}


@pytest.mark.parametrize("change", FAULTS)
def test_each_fault_is_mended_and_named(change):
    repair = repair_surface(FAULTS[change], "lh.white")
    assert repair.changes == (change,)
    assert_is_a_sphere(repair.closed)
    own = repair.origins >= 0
    assert_array_equal(repair.closed.vertices[own], FAULTS[change].vertices[repair.origins[own]].astype("f4"))
    assert repair.vertex_areas().sum() == pytest.approx(WHITE.vertex_areas().sum(), rel=0.003)


def test_a_sound_mesh_is_left_alone():
    repair = repair_surface(WHITE, "lh.white")
    assert (repair.changes, repair.closed.vertices is POINTS) == ((), True)
    assert_array_equal(repair.closed.faces, FACES)


@pytest.mark.parametrize("seed", range(5))
def test_random_damage_leaves_a_sphere(seed):
    rng = np.random.default_rng(seed)
    faces, merged = FACES[rng.random(len(FACES)) > 0.01], np.arange(len(POINTS))
    merged[rng.choice(len(POINTS), 20)] = rng.choice(len(POINTS), 20)
    faces = np.vstack([merged[faces], np.c_[faces[:20, :2], rng.choice(len(POINTS), 20)]])
    faces = np.where(rng.random((len(faces), 1)) < 0.5, faces, faces[:, ::-1])
    repair = repair_surface(Mesh(POINTS, faces), "lh.white")
    assert_is_a_sphere(repair.closed)
    assert len(np.unique(repair.origins)) > 0.99 * len(POINTS)


@pytest.mark.parametrize("seed", range(3))
def test_the_handles_of_a_ragged_mask_are_cut(seed):
    offsets = (np.indices((70, 50, 30)).T - [35, 25, 15]).T
    noise = ndimage.gaussian_filter(np.random.default_rng(seed).normal(size=(70, 50, 30)), 0.8)
    mask = np.linalg.norm(offsets.T / [30, 20, 10], axis=-1).T + noise < 1
    repair = repair_surface(marching_cubes(np.pad(mask, 1), np.eye(4)), "lh.white")
    assert "handles" in repair.changes[-1]
    assert_is_a_sphere(repair.closed)
    assert repair.closed.vertex_areas().sum() > 0.8 * repair.vertex_areas().sum()


@pytest.mark.parametrize("name", ["small faults", "no medial wall", "loose triangles"])
def test_the_registration_comes_back_on_the_given_vertices(name):
    order = np.random.default_rng(0).permutation(len(POINTS))
    mesh, rows = {
        "small faults": (
            join(Mesh(POINTS[order], np.argsort(order)[bridge(0, 8997)[1:]]), TETRAHEDRON),
            order,
        ),
        "no medial wall": (part(~WALL), np.arange(len(POINTS))),
        "loose triangles": (FAULTS["merged 51,198 duplicate vertices"], FACES.ravel()),
    }[name]
    hemisphere = Hemisphere.from_white("lh", mesh.vertices, mesh.faces)
    sphere = register_to_fsaverage(hemisphere).sphere
    assert (len(sphere.vertices), bool(hemisphere.repairs)) == (len(mesh.vertices), True)
    assert_is_a_sphere(sphere)
    assert (signed_volumes(sphere.vertices, sphere.faces) > 0).all()
    assert degrees_between(sphere.vertices[: len(rows)], SPHERE[rows]) < 2.5
    cortex = np.flatnonzero(~WALL[rows])
    assert_allclose(hemisphere.white.vertices[cortex], POINTS[rows[cortex]])


def test_a_small_hole_gets_its_own_triangle_back():
    faces = Hemisphere.from_white("lh", POINTS, FACES[1:]).sphere.faces
    assert len({*map(frozenset, FACES.tolist())} - {*map(frozenset, faces.tolist())}) < 5


BOTH = join(WHITE, RIGHT)


@pytest.mark.parametrize(
    ("mesh", "cause"),
    [
        (BOTH, "both hemispheres"),
        (Mesh(BOTH.vertices, np.vstack([BOTH.faces, [0, 1, len(POINTS)]])), "both hemispheres"),
        (Mesh(BOTH.vertices, bridge(0, len(FACES), BOTH.faces)), "holds both hemispheres"),
        (join(WHITE, Mesh(1.05 * POINTS, FACES)), "holds two surfaces"),
        (part(POINTS[:, 1] < -10), "open patch"),
        (part(POINTS[:, 2] > 20), "open patch"),
        (part(SPHERE[:, 0] < 0), "open patch"),
        (part(SPHERE[:, 0] > 0), "open patch"),
        (part(SPHERE[:, 0] < -0.8), "open patch"),
        (Mesh(POINTS, FACES[::9]), "pieces"),
    ],
)
def test_what_is_not_one_hemisphere_is_refused(mesh, cause):
    with pytest.raises(ValueError, match=f"lh.white .*{cause}"):
        repair_surface(mesh, "lh.white")
