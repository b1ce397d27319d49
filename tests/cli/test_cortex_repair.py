"""``predict`` and ``resample`` on a white surface whose mesh needs repair."""

import json

import numpy as np
import pytest
from nibabel import freesurfer
from numpy.testing import assert_array_equal

from neurosphere.cortex.surfaces.geometry import vertex_normals
from neurosphere.cortex.surfaces.standard import fsaverage5_file
from neurosphere.io.meshes.maps import read_vertex_map
from neurosphere.io.meshes.surfaces import Mesh, read_mesh
from tests.commands import cortex
from validation.meshes import TETRAHEDRON, join

WHITE = read_mesh(fsaverage5_file("lh", "white"))


def test_results_come_back_on_the_given_vertices(tmp_path):
    subject, out = tmp_path / "subject", tmp_path / "out"
    subject.mkdir()
    island = Mesh(TETRAHEDRON.vertices + 90, TETRAHEDRON.faces)
    for kind, depth in ("white", 0), ("pial", 2):
        mesh = join(island, Mesh(WHITE.vertices + depth * vertex_normals(WHITE), WHITE.faces[1:]))
        freesurfer.write_geometry(subject / f"lh.{kind}", mesh.vertices, mesh.faces)
    assert "left out 1 stray piece" in cortex.run("predict", subject, "--hemi", "lh", "-o", out)
    repairs = json.loads((out / "parcellation.json").read_bytes())["hemispheres"]["lh"]["repairs"]
    assert repairs == ["left out 1 stray piece", "filled 1 hole"]
    assert len(freesurfer.read_annot(out / "lh.aparc.annot")[0]) == len(mesh.vertices)
    area, volume = (freesurfer.read_morph_data(out / f"lh.{kind}") for kind in ("area", "volume"))
    assert not area[:4].any()
    assert area.sum() == pytest.approx(Mesh(WHITE.vertices, WHITE.faces[1:]).vertex_areas().sum(), rel=1e-4)
    assert volume.max() < 5 * area.max()
    repaired, sphere = (read_mesh(out / f"lh.{kind}") for kind in ("white.repaired", "sphere.reg"))
    assert_array_equal(repaired.vertices[4:], WHITE.vertices)
    assert_array_equal(repaired.faces, sphere.faces)
    target = tmp_path / "lh.y.mgz"
    freesurfer.write_morph_data(tmp_path / "lh.y", mesh.vertices[:, 1])
    cortex.run(
        "resample",
        tmp_path / "lh.y",
        "--sphere",
        out / "lh.sphere.reg",
        "--target",
        "fsaverage5",
        "-o",
        target,
    )
    assert np.corrcoef(read_vertex_map(target), WHITE.vertices[:, 1])[0, 1] > 0.98
