"""FreeSurfer's average brain, as nilearn bundles it."""

from dataclasses import replace
from pathlib import Path

import numpy as np
from nibabel.freesurfer import write_geometry
from scipy.spatial.transform import Rotation

from neurosphere.cortex.analysis.metrics import compare
from neurosphere.cortex.inputs import read_subject
from neurosphere.cortex.networks.store import choose_model
from neurosphere.cortex.outputs.folder import write_results
from neurosphere.cortex.outputs.names import REGIONS, REPORT, SIDECAR
from neurosphere.cortex.pipeline import Options, run
from neurosphere.cortex.surfaces.anatomy import Anatomy
from neurosphere.cortex.surfaces.hemisphere import HEMIS
from neurosphere.cortex.surfaces.standard import fsaverage5, fsaverage5_file
from neurosphere.io.meshes.maps import read_vertex_map, write_vertex_map
from neurosphere.io.meshes.surfaces import read_mesh
from neurosphere.io.outputs import staged_output
from neurosphere.parallel import Progress

__all__ = ["fsaverage5", "run_demo", "write_rotated_subject"]


def run_demo(
    output: Path, atlas: str | None, seed: int, device: str, *, force: bool, progress: Progress
) -> tuple[list[str], list[str]]:
    """Give the lines that compare its labels with those of the unrotated sphere, and the warnings."""
    model = choose_model(None, atlas, device)
    options, lines = Options({model.atlas: model}), []
    with staged_output(output, "cortex-demo", force=force, names=[REGIONS, SIDECAR, REPORT]) as staging:
        angles = write_rotated_subject(staging / "subject", seed)
        results = run(read_subject(staging / "subject"), options, progress)
        for each in results:
            each.anatomy.files = replace(each.anatomy.files, subject="fsaverage5, rotated at random")
            sources = each.registered.hemisphere.sources
            sources |= {kind: str(output / Path(path).relative_to(staging)) for kind, path in sources.items()}
        warnings = write_results(staging, results, options, None, output)
    unrotated = run([Anatomy.of(fsaverage5(hemi, white=True)) for hemi in HEMIS], options)
    for hemi, *pair in zip(HEMIS, results, unrotated, strict=True):
        scores = compare(*(found.labels for each in pair for found in each.parcellations.values()))
        lines.append(
            f"{hemi}, rotated by {angles[hemi]:.0f}°: {len(scores.regions)} regions, "
            f"Dice {scores.dice:.3f} with the labels of the unrotated sphere"
        )
    return lines, warnings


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
