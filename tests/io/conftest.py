"""A small subject folder, written with nibabel and NumPy rather than with the package's writers."""

from dataclasses import dataclass
from pathlib import Path

import nibabel as nib
import numpy as np
import pytest
from scipy.spatial.transform import Rotation

from neurosphere.errors import settings_of


@dataclass
class Subject:
    """Change the fields, then `save`. ``bvecs`` (N, 3) are as FSL's file holds them."""

    folder: Path
    data: np.ndarray
    affine: np.ndarray
    bvals: np.ndarray
    bvecs: np.ndarray

    def save(self, stem="dwi"):
        self.folder.mkdir(parents=True, exist_ok=True)
        self.save_image(f"{stem}.nii.gz", self.data)
        np.savetxt(self.folder / f"{stem}.bval", self.bvals[None])
        np.savetxt(self.folder / f"{stem}.bvec", self.bvecs.T)
        return self.folder

    def save_image(self, name, array):
        nib.save(nib.Nifti1Image(array, self.affine), self.folder / name)
        return self.folder / name

    def keep(self, volumes):
        self.data, self.bvals, self.bvecs = self.data[..., volumes], self.bvals[volumes], self.bvecs[volumes]

    def append(self, volume, bval, bvec):
        self.data = np.concatenate([self.data, volume[..., None]], axis=-1)
        self.bvals, self.bvecs = np.append(self.bvals, bval), np.vstack([self.bvecs, bvec])


@pytest.fixture
def subject(tmp_path):
    """One b=0 volume and 12 directions at b=1000, on an oblique grid of anisotropic voxels."""
    rng = np.random.default_rng(0)
    affine = np.eye(4)
    affine[:3, :3] = Rotation.from_euler("xyz", [20, -12, 25], degrees=True).as_matrix() * [1.5, 2.0, 3.0]
    affine[:3, 3] = [-10, 7, 3]
    bvecs = np.vstack([np.zeros(3), Rotation.random(12, rng=rng).apply([0, 0, 1])])
    bvals = np.r_[0.0, np.full(12, 1000.0)]
    data = (rng.uniform(900, 1100, (5, 6, 7, 13)) * np.exp(-bvals / 1000)).astype(np.float32)
    made = Subject(tmp_path / "sujet é 01", data, affine, bvals, bvecs)
    made.save()
    return made


@pytest.fixture
def refused():
    """Check that a call fails with one line that holds the given phrases, and names no flag."""

    def check(call, *phrases, kind=ValueError, setting=None):
        with pytest.raises(kind) as caught:
            call()
        message = str(caught.value)
        assert "\n" not in message
        assert " --" not in message
        assert setting is None or setting in settings_of(caught.value)
        for phrase in phrases:
            assert str(phrase) in message

    return check
