"""Coordinates that no hemisphere has get one line, and never reach a compiled loop."""

from copy import copy

import numpy as np
import pytest

from neurosphere.cortex import Hemisphere, register_to_fsaverage
from neurosphere.cortex.demo import fsaverage5
from neurosphere.cortex.surfaces.inflation import inflate, spherical_map
from neurosphere.cortex.surfaces.standard import fsaverage5_file
from neurosphere.cortex.surfaces.topology import signed_volumes
from neurosphere.io.meshes.surfaces import Mesh, read_mesh

AVERAGE, WHITE = fsaverage5("lh"), read_mesh(fsaverage5_file("lh", "white"))
POINTS = WHITE.vertices.astype(float)
TILT = np.array([1, 2, 2]) / 3


def replace(rows, value):
    points = POINTS.copy()
    points[rows] = value
    return points


FAULTS = {
    "zeros": (0 * POINTS, "all of its vertices at one point"),
    "tiny": (1e-30 * POINTS, "all of its vertices at one point"),
    "mostly zeros": (replace(slice(7000), 0), "most of its vertices at one point"),
    "plane": (POINTS * [1, 1, 0], "is flat"),
    "tilted plane": (POINTS - np.outer(POINTS @ TILT, TILT), "is flat"),
    "line": (np.outer(POINTS[:, 1], TILT), "is flat"),
    "huge": (1e30 * POINTS, "as large as"),
    "far away": (POINTS + 1e9, "as large as"),
    "spike": (replace(5, 1e5), "times as far"),
    "NaN": (replace(5, np.nan), "not finite"),
    "infinity": (replace(5, np.inf), "not finite"),
}


@pytest.mark.parametrize("name", FAULTS)
def test_every_entry_refuses_it(name):
    points, cause = FAULTS[name]
    with_sphere = copy(AVERAGE)
    with_sphere.white = Mesh(points, WHITE.faces)
    for entry in (
        lambda: Hemisphere.from_white("lh", points, WHITE.faces),
        lambda: inflate(with_sphere.white),
        lambda: register_to_fsaverage(with_sphere),
    ):
        with pytest.raises(ValueError, match=cause):
            entry()


@pytest.mark.parametrize("index", [-1, len(POINTS)])
def test_a_triangle_of_missing_vertices_is_refused(index):
    with pytest.raises(ValueError, match="vertices that it does not have"):
        inflate(Mesh(POINTS, np.vstack([WHITE.faces, [0, 1, index]])))


def test_a_collapsed_patch_still_maps_to_a_sphere():
    near = np.linalg.norm(AVERAGE.sphere.vertices - AVERAGE.sphere.vertices[0], axis=1) < 0.2
    white = Mesh(replace(near, POINTS[0]), WHITE.faces)
    inflated, depth = inflate(white)
    assert np.isfinite(depth).all()
    assert (signed_volumes(spherical_map(white, inflated), white.faces) > 0).all()
