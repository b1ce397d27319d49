"""FreeSurfer's average brain, as nilearn bundles it."""

from pathlib import Path

import numpy as np
from nibabel.freesurfer import write_geometry
from scipy.spatial.transform import Rotation

from neurosphere.cortex.surfaces.hemisphere import HEMIS
from neurosphere.cortex.surfaces.standard import fsaverage5, fsaverage5_file
from neurosphere.io.meshes.maps import read_vertex_map, write_vertex_map
from neurosphere.io.meshes.surfaces import read_mesh

__all__ = ["fsaverage5", "write_rotated_subject"]


def write_rotated_subject(folder: Path, seed: int) -> dict[str, float]:
    """Write it as a FreeSurfer subject with each sphere rotated at random; give the angles in degrees."""
    (folder / "surf").mkdir(parents=True)
    rotations = dict(zip(HEMIS, Rotation.random(2, rng=seed), strict=True))
    for hemi, rotation in rotations.items():
        for kind in "sphere", "white":
            mesh = read_mesh(fsaverage5_file(hemi, kind))
            vertices = rotation.apply(mesh.vertices) if kind == "sphere" else mesh.vertices
            write_geometry(folder / f"surf/{hemi}.{kind}", vertices, mesh.faces, "created by neurosphere")
        for kind, name in ("curv", "curv"), ("sulc", "sulc"), ("thick", "thickness"):
            write_vertex_map(folder / f"surf/{hemi}.{name}", read_vertex_map(fsaverage5_file(hemi, kind)))
    return {hemi: float(np.degrees(rotation.magnitude())) for hemi, rotation in rotations.items()}
