"""Subjects made of fsaverage5, whose registration is known, so that commands take a fraction of a second."""

import numpy as np
import pytest
from nibabel import freesurfer

from neurosphere.cortex import RegisteredSphere
from neurosphere.cortex.surfaces.spaces import fsaverage5_file
from neurosphere.io.meshes.labels import Labels, write_labels
from neurosphere.io.meshes.maps import read_vertex_map, write_vertex_map
from neurosphere.io.meshes.surfaces import Mesh, read_mesh


@pytest.fixture
def make_subject(tmp_path):
    def make(name, kinds=("white", "pial", "sphere", "curv", "sulc")):
        (surf := tmp_path / name / "surf").mkdir(parents=True)
        for hemi in "lh", "rh":
            for kind in kinds:
                if kind in ("curv", "sulc", "thickness"):
                    write_vertex_map(
                        surf / f"{hemi}.{kind}", read_vertex_map(fsaverage5_file(hemi, kind[:5]))
                    )
                else:
                    mesh = read_mesh(fsaverage5_file(hemi, kind))
                    freesurfer.write_geometry(surf / f"{hemi}.{kind}", mesh.vertices, mesh.faces, "a test")
        return surf.parent

    return make


@pytest.fixture
def quick(tmp_path, monkeypatch):
    """Look the registration up, run studies in this process, and give the options of a small atlas."""
    sphere = read_mesh(fsaverage5_file("lh", "sphere"))
    quality = {"template_correlation": 0.6, "registered_correlation": 0.9, "rotation_deg": 0.0}
    quality |= {"sulc_negated": False, "sphere_remade": False, "misfit_fraction": 0.0}

    def register(hemisphere):
        unit = Mesh(sphere.vertices / 100, sphere.faces)
        return RegisteredSphere(hemisphere, unit, np.zeros(len(hemisphere), dtype=np.float32), quality)

    def in_this_process(batch, tasks, jobs):
        for task in tasks:
            yield batch.state.finish(task, batch.pipeline.start(0, 1), wait=True)

    monkeypatch.setattr("neurosphere.cortex.pipeline.register_to_fsaverage", register)
    monkeypatch.setattr("neurosphere.studies.local.run_locally", in_this_process)
    for hemi in "lh", "rh":
        write_labels(
            tmp_path / f"{hemi}.thirds.annot", Labels.from_values(1 + 2 * sphere.vertices.argmax(axis=1))
        )
    return "--atlas", tmp_path / "lh.thirds.annot"
