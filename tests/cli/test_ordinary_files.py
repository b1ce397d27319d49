"""A real scan, saved in the ways that labs have it, gives the clean scan's prediction."""

import os
import shutil
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

import nibabel as nib
import numpy as np
import pytest
from nibabel.orientations import apply_orientation, inv_ornt_aff

import neurosphere
from neurosphere.fod import pipeline
from neurosphere.fod.analysis.metrics import acc
from neurosphere.fod.networks.store import load_model
from neurosphere.fod.voxels import on_grid
from neurosphere.io import read_scan
from tests.commands import stored

TURNED = np.array([[2, -1], [0, 1], [1, 1]])


@dataclass
class Files:
    data: np.ndarray
    affine: np.ndarray
    bvals: np.ndarray
    bvecs: np.ndarray
    mask: nib.Nifti1Image
    order: np.ndarray | None = None
    dtype: str = "f4"
    sform: np.ndarray | None = None
    qform: np.ndarray | None = None

    def append(self, volume, bval, bvec):
        self.data = np.concatenate([self.data, volume[..., None]], axis=-1)
        self.bvals, self.bvecs = np.append(self.bvals, bval), np.vstack([self.bvecs, bvec])

    def save(self, folder):
        folder.mkdir()
        image = nib.Nifti1Image(self.data, None, dtype=self.dtype)
        image.set_qform(self.affine if self.qform is None else self.qform, code=1)
        image.set_sform(self.sform, code=int(self.sform is not None))
        nib.save(image, folder / "scan é.nii")
        nib.save(self.mask, folder / "mask.nii")
        for name, table in ("bvals", self.bvals), ("bvecs", self.bvecs):
            np.savetxt(folder / name, table, delimiter=",", newline="\r\n", encoding="utf-8-sig")
        return folder


def loose_b0(files, bval, vector):
    files.bvals[0], files.bvecs[0] = bval, vector
    files.data, files.bvals, files.bvecs = (
        np.roll(files.data, 7, axis=-1),
        np.roll(files.bvals, 7),
        np.roll(files.bvecs, 7, axis=0),
    )


def jitter(files):
    files.bvals[1:] += np.random.default_rng(0).integers(-20, 21, 30)
    files.bvecs *= 0.9


def extra_volumes(files):
    files.append(files.data[..., 1:].mean(axis=-1), 1200, [0, 0, 0])
    files.append(0.8 * files.data[..., 0], 300, [1, 0, 0])


def reordered(files):
    files.affine = files.affine @ inv_ornt_aff(TURNED, files.data.shape)
    files.data, files.order = apply_orientation(files.data, TURNED), TURNED
    files.bvecs = (files.bvecs * [-1, 1, 1] * TURNED[:, 1])[:, np.argsort(TURNED[:, 0])]


def integers(files):
    files.data, files.dtype = files.data * 1e-5, "i2"


def two_forms(files):
    files.sform, files.qform = files.affine, np.eye(4)


def bad_voxels(files):
    outside = files.mask.get_fdata() == 0
    files.data[outside] = np.nan
    files.data[7, 7, 5, 3], files.data[3, 9, 4], files.data[9, 3, 6, 5] = np.nan, np.nan, -20


def odd_mask(files):
    image = files.mask.as_reoriented(TURNED)
    files.mask = nib.Nifti1Image(255 * np.asarray(image.dataobj)[..., None], image.affine)


def predicted(folder):
    found = pipeline.run(read_scan(folder).single_shell(), model=load_model(None))
    return on_grid(found.fod, found.mask)


@pytest.fixture(scope="module")
def clean(data):
    return predicted(data / "dmri/cube/single_shell"), stored(data / "dmri/cube/reference/wm_mask.nii.gz") > 0


@pytest.mark.parametrize(
    "change",
    [
        pytest.param(lambda files: loose_b0(files, 5, np.nan), id="b=5"),
        pytest.param(lambda files: loose_b0(files, 60, [0, 1, 0]), id="b=60"),
        *(jitter, extra_volumes, reordered, integers, two_forms, bad_voxels, odd_mask),
    ],
)
def test_it_gives_the_clean_result(data, clean, tmp_path, change):
    source = data / "dmri/cube/single_shell"
    image, tables = (
        nib.load(source / "dwi.nii.gz"),
        (np.loadtxt(source / f"dwi.{end}").T for end in ("bval", "bvec")),
    )
    files = Files(image.get_fdata(), image.affine, *tables, nib.load(source / "mask.nii.gz"))
    change(files)
    expected, wm = clean if files.order is None else (apply_orientation(each, files.order) for each in clean)
    assert acc(predicted(files.save(tmp_path / "sujet 01"))[wm], expected[wm]).mean() >= 0.998


def test_it_runs_where_no_cache_can_be_written(data, clean, tmp_path):
    """Files stand in the place of the cache folders, since root may write anywhere."""
    source, ignored = Path(neurosphere.__file__).parent, shutil.ignore_patterns("__pycache__")
    package = shutil.copytree(source, tmp_path / "neurosphere", ignore=ignored)
    for path in tmp_path / "home", *(each.with_name("__pycache__") for each in package.rglob("__init__.py")):
        path.touch()
    kept = {
        name: value for name, value in os.environ.items() if not name.startswith(("XDG_", "NUMBA_", "MPL"))
    }
    command = [sys.executable, "-c", "from neurosphere.cli.fod import app; app()", "predict"]
    environment = kept | {"HOME": str(tmp_path / "home"), "PYTHONPATH": str(tmp_path)}
    subprocess.run(
        [*command, data / "dmri/cube/single_shell", "-o", "out"], cwd=tmp_path, env=environment, check=True
    )
    assert np.allclose(stored(tmp_path / "out/wmfod.nii.gz"), clean[0], atol=1e-4)
