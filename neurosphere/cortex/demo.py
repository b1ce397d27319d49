"""FreeSurfer's average brain, as nilearn bundles it."""

from pathlib import Path

import numpy as np
from nibabel.freesurfer import write_geometry
from nilearn.datasets import fetch_surf_fsaverage
from scipy.spatial.transform import Rotation

from neurosphere.cortex.surfaces.hemisphere import SIDES, Hemisphere
from neurosphere.io.meshes.surfaces import read_mesh, read_vertex_map, write_vertex_map


def _file(side: str, kind: str) -> Path:
    return Path(fetch_surf_fsaverage("fsaverage5")[f"{kind}_{SIDES[side]}"])


def fsaverage5(side: str) -> Hemisphere:
    sphere = read_mesh(_file(side, "sphere"))
    curv, sulc = (read_vertex_map(_file(side, kind)) for kind in ("curv", "sulc"))
    return Hemisphere(side, sphere.vertices, sphere.faces, curv=curv, sulc=sulc, subject="fsaverage5")


def write_turned_subject(folder: Path, seed: int) -> dict[str, float]:
    """Write it as a FreeSurfer subject with each sphere turned at random; give the angles in degrees."""
    (folder / "surf").mkdir(parents=True)
    turns = dict(zip(SIDES, Rotation.random(2, rng=seed), strict=True))
    for side, turn in turns.items():
        for kind in "sphere", "white":
            mesh = read_mesh(_file(side, kind))
            vertices = turn.apply(mesh.vertices) if kind == "sphere" else mesh.vertices
            write_geometry(folder / f"surf/{side}.{kind}", vertices, mesh.faces, "created by neurosphere")
        for kind, name in ("curv", "curv"), ("sulc", "sulc"), ("thick", "thickness"):
            write_vertex_map(folder / f"surf/{side}.{name}", read_vertex_map(_file(side, kind)))
    return {side: float(np.degrees(turn.magnitude())) for side, turn in turns.items()}
