"""A small head: fsaverage5's surfaces, a segmentation of blobs, and FODs that all run from left to right."""

import nibabel as nib
import numpy as np
import pytest
from nibabel.affines import apply_affine, from_matvec

from neurosphere.cortex.analysis.volumes import inside
from neurosphere.cortex.surfaces.standard import fsaverage5_file
from neurosphere.io import write_image
from neurosphere.io.meshes.labels import Labels, write_labels
from neurosphere.io.meshes.surfaces import read_mesh
from neurosphere.sphere.harmonics import real_harmonics
from validation.heads import random_motion

DEEP = {"lh": (8, 10, 11, 12, 13, 17, 18, 26), "rh": (47, 49, 50, 51, 52, 53, 54, 58)}
# Two regions of one name, one that a lookup table cannot hold, one of a single vertex, and one of none.
NAMES = ("unknown", "front", "a b", "a b", "=back#1", "speck", "absent")


@pytest.fixture(scope="session")
def motion():
    return random_motion(np.random.default_rng(0), 14, 30)


@pytest.fixture(scope="session")
def head(tmp_path_factory, motion):
    folder, affine = tmp_path_factory.mktemp("head"), from_matvec(1.5 * np.eye(3), [-78, -111, -63])
    aseg, surf = np.zeros((104, 126, 100), dtype=np.int16), folder / "sub-1/surf"
    for each in surf, folder / "sub-1/mri", folder / "fods":
        each.mkdir(parents=True)
    for hemi, number, sign in ("lh", 2, -1), ("rh", 41, 1):
        for kind in "pial", "white":
            mesh = read_mesh(fsaverage5_file(hemi, kind))
            nib.freesurfer.write_geometry(surf / f"{hemi}.{kind}", mesh.vertices, mesh.faces, "a test")
        aseg[inside(apply_affine(np.linalg.inv(affine), mesh.vertices), mesh.faces, aseg.shape)] = number
        for step, label in enumerate(DEEP[hemi]):
            aseg[52 + 14 * sign - 2 :, 50 + 5 * step :, 46:][:4, :4, :4] = label
        rows = 4 - np.digitize(mesh.vertices[:, 1], [-60, -20, 20])
        rows[5000] = 5
        colours = tuple((10 + row, 20, 30) for row in range(len(NAMES)))
        write_labels(surf / f"{hemi}.odd.annot", Labels(rows, NAMES, colours))
        write_labels(surf / f"{hemi}.halves.annot", Labels.from_values(1 + (mesh.vertices[:, 2] > 20)))
    nib.MGHImage(aseg, affine).to_filename(folder / "sub-1/mri/aseg.mgz")
    density = np.isin(aseg, (2, 41)).reshape(52, 2, 63, 2, 50, 2).mean(axis=(1, 3, 5))
    degrees = np.repeat(np.arange(0, 9, 2), np.arange(1, 18, 4))
    lobe = real_harmonics(motion[:3, 0], 8, even=True) * np.exp(-0.02 * degrees * (degrees + 1))
    # Stored with the axes exchanged and one reversed, and with a header that has moved.
    stored = motion @ affine @ from_matvec([[0, 2.0, 0], [-2, 0, 0], [0, 0, 2]], [0.5, 124.5, 0.5])
    write_image(folder / "fods/wmfod.nii", density.swapaxes(0, 1)[::-1, ..., None] * lobe, stored)
    return folder
