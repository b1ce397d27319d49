"""The wrapper of MRtrix3, ``--engine mrtrix`` and ``convert``."""

import os
import sys

import nibabel as nib
import numpy as np
import pytest
from dipy.core.gradients import gradient_table
from dipy.core.sphere import Sphere
from dipy.reconst.shm import sf_to_sh
from numpy.testing import assert_allclose, assert_array_equal
from scipy.spatial.transform import Rotation

from neurosphere.fod import FodModel, Mrtrix, MrtrixError
from neurosphere.fod.analysis.metrics import acc
from neurosphere.fod.csd.directions import spread_axes
from neurosphere.io import read_image, read_scan, write_image
from neurosphere.sphere import real_harmonics
from tests.commands import assert_refused, run, stored


@pytest.mark.parametrize(
    ("command", "shells", "least"), [("predict", "single_shell", 0.99), ("csd", "multi_shell", 0.995)]
)
def test_both_engines_give_the_same(data, mrtrix, tmp_path, command, shells, least):
    cube, found = data / "dmri/cube", []
    for engine in "builtin", "mrtrix":
        run(command, cube / shells, "--engine", engine, "--normalise", "-o", tmp_path / engine)
        found.append(
            stored(tmp_path / engine / "wmfod.nii.gz")[stored(cube / "reference/wm_mask.nii.gz") > 0]
        )
    assert 1 > acc(*found).mean() > least
    assert np.median(found[0][:, 0] / found[1][:, 0]) == pytest.approx(1, abs=0.1)


def pretend(folder, monkeypatch, name, body):
    folder.mkdir(exist_ok=True)
    (folder / name).write_text(f"#!{sys.executable}\nimport subprocess, sys\n{body}\n")
    (folder / name).chmod(0o755)
    monkeypatch.setenv("PATH", str(folder), prepend=os.pathsep)


def test_the_fork_is_called_where_it_is_installed(data, mrtrix, tmp_path, monkeypatch):
    """The stand-in takes the fork's arguments, and fills each tissue with its number."""
    body = """scan, *tissues = sys.argv[1:8]
assert subprocess.check_output(["mrinfo", scan, "-shell_bvalues"]).split() == [b"0", b"1200"]
for number, image in enumerate(tissues[1::2], 1):
    masks = [sys.argv[sys.argv.index("-mask") + 1]] * (45 if number == 1 else 1)
    words = ["mrcat", *masks, "-axis", "3"] if masks[1:] else ["mrcalc", *masks, str(number), "-mult"]
    subprocess.run([*words, image])"""
    pretend(tmp_path / "bin", monkeypatch, "ss3t_csd_beta1", body)
    run("csd", data / "dmri/cube/single_shell", "--engine", "mrtrix", "-o", tmp_path)
    assert [stored(tmp_path / f"{name}.nii.gz").max() for name in ("wmfod", "gm", "csf")] == [1, 2, 3]


def test_a_missing_or_failing_program_is_reported(data, mrtrix, tmp_path, monkeypatch):
    with pytest.raises(MrtrixError, match=r"sh2peaks failed.*absent\.mif"):
        Mrtrix().sh2peaks(tmp_path / "absent.mif", tmp_path / "peaks.mif")
    command = ["predict", data / "dmri/cube/single_shell", "--engine", "mrtrix"]
    pretend(
        tmp_path / "bin",
        monkeypatch,
        "dwi2response",
        r"sys.exit('x: \x1b[01;31m[ERROR] its own words\x1b[0m')",
    )
    assert_refused(command, tmp_path / "out", "dwi2response failed with status 1: its own words")
    monkeypatch.setenv("PATH", str(tmp_path))
    assert_refused(command, tmp_path / "out", "dwi2fod is not on the PATH")


def test_peaks_and_tracks_under_names_that_a_shell_would_misread(mrtrix, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    fod, axis = "-a $(b); é.mif", np.array([0.6, 0.8, 0])
    write_image(fod, np.tile(real_harmonics(axis[None], 8, even=True), (9, 9, 9, 1)), np.eye(4))
    write_image("seeds.nii", np.ones((9, 9, 9), dtype=bool), np.eye(4))
    programs = Mrtrix(threads=1)
    programs.sh2peaks(fod, "peaks.nii", count=1)
    peak = stored("peaks.nii")[4, 4, 4]
    assert_allclose(abs(peak) / np.linalg.norm(peak), axis, atol=1e-3)
    programs.tckgen(fod, "a b.tck", seed_image="seeds.nii", select=7, algorithm="SD_STREAM")
    assert len(nib.streamlines.load("a b.tck").streamlines) == 7
    with pytest.raises(MrtrixError, match="already exists"):
        programs.sh2peaks(fod, "peaks.nii")


@pytest.mark.filterwarnings("ignore::PendingDeprecationWarning")
@pytest.mark.parametrize("x_sign", [1, -1])
@pytest.mark.parametrize(
    ("name", "basis", "legacy"),
    [
        ("dipy", "descoteaux07", True),
        ("descoteaux07", "descoteaux07", False),
        ("tournier07-legacy", "tournier07", True),
    ],
)
def test_convert_gives_dipys_fit_in_voxel_axes_and_back(tmp_path, name, basis, legacy, x_sign):
    axes, affine = Rotation.random(rng=0).as_matrix() * [x_sign, 1, 1], np.eye(4)
    affine[:3, :3] = axes * [1, 2, 3]
    fods, points = np.random.default_rng(0).normal(size=(2, 3, 4, 28)), spread_axes(100)
    write_image(tmp_path / "a.mif", fods, affine)
    run("convert", tmp_path / "a.mif", "--to", name, "-o", tmp_path / "b.nii")
    amplitudes = fods @ real_harmonics(points @ axes.T, 6, even=True).T
    expected = sf_to_sh(amplitudes, Sphere(xyz=points), sh_order_max=6, basis_type=basis, legacy=legacy)
    assert_allclose(stored(tmp_path / "b.nii"), expected, atol=1e-4)
    printed = run("convert", tmp_path / "b.nii", "--from", name, "-o", tmp_path / "c.mif.gz")
    assert ("its frame is bvec" in printed and "--from-frame" in printed) == (x_sign > 0)
    assert_allclose(read_image(tmp_path / "c.mif.gz")[0], fods, atol=1e-4)


def test_a_fit_to_the_bvec_as_written_converts_to_the_commands_result(data, tmp_path):
    subject = data / "dmri/cube/single_shell"  # right-handed and oblique
    scan = read_scan(subject)
    gtab = gradient_table(np.loadtxt(subject / "dwi.bval"), bvecs=np.loadtxt(subject / "dwi.bvec"))
    with pytest.warns(UserWarning, match="may be wrong"):
        fit = FodModel(gtab, voxel_size=2.5).fit(scan.data, mask=scan.mask)
    write_image(tmp_path / "a.nii", fit.shm_coeff, scan.affine)
    run("convert", tmp_path / "a.nii", "--from", "dipy", "--from-frame", "bvec", "-o", tmp_path / "b.nii")
    assert "read in the frame bvec" in run(
        "convert", tmp_path / "a.nii", "--from", "dipy", "-o", tmp_path / "c.nii"
    )
    assert_array_equal(stored(tmp_path / "c.nii"), stored(tmp_path / "b.nii"))
    run("predict", subject, "--format", "mif.gz", "-o", tmp_path)
    wm = stored(subject.with_name("reference") / "wm_mask.nii.gz") > 0
    assert acc(stored(tmp_path / "b.nii")[wm], read_image(tmp_path / "wmfod.mif.gz")[0][wm]).mean() > 0.98
    assert_array_equal(read_image(tmp_path / "mask.mif.gz")[0], scan.mask)
    assert_refused(["convert", subject / "dwi.nii.gz"], tmp_path / "x.nii", "31 volume(s)")
