"""Registration of an image to the surfaces: on one person's real maps, and on synthesised ones.

    python -m validation.placement

Each image's header is moved by 30° and 50 mm, in three directions. The error is the mean over the white
surface, from a synthesised image's true pose or from a real one's unmoved fit. A slab is 25 mm thick.
"""

import tempfile
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from nibabel.affines import from_matvec

from neurosphere.cortex.analysis.frames import WhiteSurfaces
from neurosphere.cortex.analysis.placement import Placement, place_image
from neurosphere.cortex.atlases import choose_atlases
from neurosphere.cortex.inputs import read_images, read_subject
from neurosphere.cortex.pipeline import Options, run
from neurosphere.cortex.registration.atlases import AtlasReader
from neurosphere.io import read_image, write_image
from neurosphere.io.meshes.scanner import open_volume
from neurosphere.io.meshes.surfaces import read_mesh
from validation.common import print_table, real_data
from validation.heads import Head, random_motion


def place(surfaces: WhiteSurfaces, values: np.ndarray, affine: np.ndarray) -> Placement | None:
    with tempfile.TemporaryDirectory() as folder:
        write_image(path := Path(folder, "image.nii"), values, affine)
        try:
            return place_image(surfaces, open_volume(path))
        except ValueError:
            return None


def worst_errors(
    surfaces: WhiteSurfaces, values: np.ndarray, affine: np.ndarray, pose: np.ndarray
) -> Iterator[str]:
    """Of the whole image, and of a slab above its middle."""
    rng, start = np.random.default_rng(7), int(0.55 * values.shape[2])
    slab = values[..., start : start + round(25 / np.linalg.norm(affine[:3, 2]))]
    for part, grid in (values, affine), (slab, affine @ from_matvec(np.eye(3), [0, 0, start])):
        motions = [random_motion(rng, 30, 50) for _ in range(3)]
        found = [(place(surfaces, part, motion @ grid), motion) for motion in motions]
        errors = [surfaces.boundary.distance(each.pose, motion @ pose) for each, motion in found if each]
        yield f"{max(errors):.1f}" if len(errors) == 3 else f"{3 - len(errors)} refused"


def main() -> None:
    paired, rows = real_data("paired"), []
    subject = read_subject(paired / "subject")
    results = run(subject, Options(choose_atlases([], None, "cpu", AtlasReader(["lh", "rh"]))))
    labels = {each.hemi: each.parcellations["aparc"].labels for each in results}
    theirs = read_image(paired / "diffusion/parcellation.nii.gz")[0]
    for name in "FA", "b0", "MD":
        reference = read_images(subject, paired / "subject", volume=paired / f"diffusion/{name}.nii.gz")
        ours, placed = reference.label("aparc", labels)[0], reference.placement
        same = (ours == theirs)[(ours > 1000) & (theirs > 1000) & (theirs < 3000)].mean()
        errors = worst_errors(placed.surfaces, placed.values, placed.volume.affine, placed.pose)
        rows.append([f"`paired`, {name}", f"{placed.agreement:.2f}", *errors, f"{same:.0%}"])
    mirrored = place(placed.surfaces, placed.values, np.diag([-1, 1, 1, 1]) @ placed.volume.affine)
    other = place(placed.surfaces, *read_image(real_data() / "fibre-map/FA.nii.gz"))
    folder = real_data("cortex") / "native"
    paths = [folder / f"surf/{hemi}.white" for hemi in ("lh", "rh")]
    surfaces = WhiteSurfaces({path: read_mesh(path) for path in paths}, folder)
    head = Head([*surfaces.whites.values()], [read_mesh(path.with_suffix(".pial")) for path in paths])
    for kind, voxel, distortion in ("FA", 2.5, 1), ("b=0", 3, 1), ("T1", 1.25, 0):
        values, affine = head.image(kind, voxel, surfaces.frames[0], distortion=distortion)
        score, errors = (
            place(surfaces, values, affine).agreement,
            worst_errors(surfaces, values, affine, surfaces.frames[0]),
        )
        rows.append([f"Synthesised {kind}, {voxel:g} mm", f"{score:.2f}", *errors, ""])
    print_table(["Image", "Agreement", "Worst error, mm", "Of a slab", "Same region"], rows)
    print(f"Refused: `paired` mirrored, {not mirrored}; another person's FA, {not other}.")


if __name__ == "__main__":
    main()
