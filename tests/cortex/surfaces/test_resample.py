"""Resampling by area, against Workbench."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.spatial.transform import Rotation

from neurosphere.cortex.surfaces.resample import Resampler
from neurosphere.io.meshes.maps import read_vertex_map, write_vertex_map
from neurosphere.io.meshes.surfaces import Mesh, write_mesh
from neurosphere.sphere import Grid


@pytest.mark.parametrize("orders", [(4, 2), (3, 3), (2, 4)])
def test_adaptive_is_workbenchs_and_area_keeps_the_sum(workbench, tmp_path, orders):
    meshes = [
        Mesh(Rotation.random(rng=seed).apply(grid.points.copy()), grid.faces)
        for seed, grid in enumerate(map(Grid.icosahedral, orders))
    ]
    values, spheres = np.random.default_rng(0).random(len(meshes[0].vertices)), []
    for name, mesh in zip("ab", meshes, strict=True):
        spheres.append(tmp_path / f"{name}.surf.gii")
        write_mesh(spheres[-1], Mesh(100 * mesh.vertices, mesh.faces), "lh")
    write_vertex_map(tmp_path / "a.shape.gii", values, "lh")
    out = tmp_path / "b.shape.gii"
    workbench(
        "-metric-resample", tmp_path / "a.shape.gii", *spheres, "ADAP_BARY_AREA", out, "-area-surfs", *spheres
    )
    assert_allclose(Resampler(*meshes).apply(values, "adaptive"), read_vertex_map(out), atol=0.01)
    assert Resampler(*meshes).apply(values, "area").sum() == pytest.approx(values.sum())
