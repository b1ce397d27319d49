"""``csd`` and ``responses`` as a user runs them."""

import os
import shutil
import subprocess
import sys

import nibabel as nib
import numpy as np
import pytest
from dipy.core.gradients import gradient_table
from dipy.sims.voxel import single_tensor
from numpy.testing import assert_allclose, assert_array_equal
from scipy.spatial.transform import Rotation

from neurosphere.fod.csd.directions import spread_axes
from neurosphere.io.records import RECORD
from neurosphere.sphere.harmonics import real_harmonics
from tests.commands import assert_refused, invoke, names, run, stored

TISSUES = ("wm", "gm", "csf")
IMAGES = {"wmfod.nii.gz", "gm.nii.gz", "csf.nii.gz", "mask.nii.gz"}
RESPONSES = {f"response_{tissue}.txt" for tissue in TISSUES}
AFFINE = np.diag([-2.0, 2, 2, 1])
SHAPE = (8, 8, 9)
WM, GM, CSF = np.s_[:, :, :5], np.s_[:, :, 5:7], np.s_[:, :, 7:]
FIBRES = Rotation.random(8 * 8 * 5, rng=0).apply([0, 0, 1]).reshape(8, 8, 5, 3)
COMMANDS = pytest.mark.parametrize("command", ["csd", "responses"])


def values(path):
    return nib.as_closest_canonical(nib.load(path)).get_fdata()


def save_subject(folder, data, bvals, bvecs):
    folder.mkdir(exist_ok=True)
    nib.save(nib.Nifti1Image(data.astype(np.float32), AFFINE), folder / "dwi.nii.gz")
    nib.save(nib.Nifti1Image(np.ones(SHAPE, np.uint8), AFFINE), folder / "mask.nii.gz")
    np.savetxt(folder / "dwi.bval", bvals[None])
    np.savetxt(folder / "dwi.bvec", bvecs.T)


def keep_volumes(folder, volumes):
    bvals, bvecs = np.loadtxt(folder / "dwi.bval"), np.loadtxt(folder / "dwi.bvec").T
    save_subject(folder, stored(folder / "dwi.nii.gz")[..., volumes], bvals[volumes], bvecs[volumes])


@pytest.fixture(scope="module")
def phantom(tmp_path_factory):
    """Layers of single fibres, grey matter and fluid from dipy's simulator, at b=0, 1000 and 2500."""
    rng = np.random.default_rng(0)
    bvals = np.repeat([0.0, 1000, 2500], [2, 30, 30])
    directions = np.vstack([np.zeros((2, 3)), spread_axes(30), spread_axes(30)])
    table, data = gradient_table(bvals, bvecs=directions), np.empty((*SHAPE, len(bvals)))
    for voxel in np.ndindex(FIBRES.shape[:3]):
        frame = np.linalg.svd(FIBRES[voxel][:, None])[0]
        data[voxel] = single_tensor(table, 1000, evals=[1.7e-3, 2e-4, 2e-4], evecs=frame)
    data[GM], data[CSF] = 1400 * np.exp(-9e-4 * bvals), 3000 * np.exp(-3e-3 * bvals)
    folder = tmp_path_factory.mktemp("phantom")
    save_subject(folder, np.abs(data + rng.normal(0, 3, data.shape)), bvals, directions * [-1, 1, 1])
    return folder


@pytest.fixture
def subject(phantom, tmp_path):
    return shutil.copytree(phantom, tmp_path / "sujet é 01")


@pytest.mark.parametrize("options", [[], ["--shell", 2500]], ids=["msmt", "ss3t"])
def test_csd_finds_known_fibres_and_tissues(phantom, tmp_path, options):
    run("csd", phantom, "-o", tmp_path, *options)
    assert names(tmp_path) - {RECORD} == IMAGES | RESPONSES | {"wmfod.json", "outliers.tsv", "motion.tsv"}
    image, axes = nib.load(tmp_path / "wmfod.nii.gz"), spread_axes(1000)
    assert (image.shape, image.get_data_dtype()) == ((*SHAPE, 45), np.float32)
    assert_allclose(image.affine, AFFINE)
    peaks = axes[(image.get_fdata()[WM] @ real_harmonics(axes, 8, even=True).T).argmax(axis=-1)]
    assert np.abs((peaks * FIBRES).sum(axis=-1)).min() > np.cos(np.radians(5))
    for name, layer in ("gm", GM), ("csf", CSF):
        assert_allclose(stored(tmp_path / f"{name}.nii.gz")[layer].mean(), 0.282, atol=0.02)
        assert image.get_fdata()[layer][..., 0].mean() < 0.01


def test_responses_are_those_of_the_phantom(phantom, tmp_path):
    run("responses", phantom, "-o", tmp_path)
    assert names(tmp_path) - {RECORD} == RESPONSES
    wm, gm, csf = (np.loadtxt(tmp_path / f"response_{tissue}.txt") / np.sqrt(4 * np.pi) for tissue in TISSUES)
    bvals, cosines = np.array([0, 1000, 2500]), np.linspace(0, 1, 1001)
    fibre = 1000 * np.exp(-bvals[:, None] * (2e-4 + 1.5e-3 * cosines**2)).mean(axis=1)
    assert wm.shape == (3, 6)
    assert_allclose(wm[:, 0], fibre, atol=5)
    assert_allclose(gm, 1400 * np.exp(-9e-4 * bvals), atol=5)
    assert_allclose(csf, 3000 * np.exp(-3e-3 * bvals), atol=5)


def test_csd_takes_what_responses_wrote(phantom, tmp_path):
    run("responses", phantom, "--shell", 1000, "-o", tmp_path)
    files = [tmp_path / f"response_{tissue}.txt" for tissue in TISSUES]
    run("csd", phantom, "--shell", 1000, "--responses", *files, "-o", tmp_path / "given")
    run("csd", phantom, "--shell", 1000, "-o", tmp_path / "own")
    assert names(tmp_path / "given") - {RECORD} == IMAGES | {"wmfod.json", "outliers.tsv", "motion.tsv"}
    assert_allclose(stored(tmp_path / "given/wmfod.nii.gz"), stored(tmp_path / "own/wmfod.nii.gz"), atol=1e-4)


def test_normalising_undoes_a_change_of_gain(subject, tmp_path):
    run("responses", subject, "-o", tmp_path)
    options = ["--responses", *(tmp_path / f"response_{tissue}.txt" for tissue in TISSUES)]
    run("csd", subject, *options, "-o", tmp_path / "plain")
    nib.save(nib.Nifti1Image(3 * stored(subject / "dwi.nii.gz"), AFFINE), subject / "dwi.nii.gz")
    run("csd", subject, *options, "--normalise", "-o", tmp_path / "bright")
    for name in IMAGES:
        assert_allclose(stored(tmp_path / "bright" / name), stored(tmp_path / "plain" / name), atol=0.01)


def test_msmt_agrees_with_dwi2fod(data, mrtrix, tmp_path):
    scan, axes = data / "dmri/cube/multi_shell", tmp_path / "axes.txt"
    files = [data / f"dmri/cube/reference/multi_shell_{tissue}.txt" for tissue in TISSUES]
    outputs = [tmp_path / f"{name}.nii" for name in ("wmfod", "gm", "csf")]
    mrtrix("dirgen", 300, axes, "-niter", 20, "-restarts", 1, "-nthreads", 0)
    options = ["-fslgrad", scan / "dwi.bvec", scan / "dwi.bval", "-mask", scan / "mask.nii.gz"]
    options += ["-directions", axes, "-nthreads", 0]
    mrtrix("dwi2fod", "msmt_csd", scan / "dwi.nii.gz", *np.column_stack([files, outputs]).ravel(), *options)
    run("csd", scan, "--algorithm", "msmt", "--responses", *files, "--directions", axes, "-o", tmp_path)
    for path in outputs:
        assert_allclose(values(f"{path}.gz"), values(path).squeeze(), rtol=0, atol=2e-3)


@pytest.mark.parametrize("case", ["cube", "column", "slices"])
def test_ss3t_with_its_own_responses_agrees_with_mrtrix(data, tmp_path, case):
    run("csd", data / "dmri" / case / "single_shell", "--algorithm", "ss3t", "-o", tmp_path)
    reference = data / "dmri" / case / "reference"
    wm = values(reference / "wm_mask.nii.gz") > 0
    found, expected = (
        values(path)[wm, 1:] for path in (tmp_path / "wmfod.nii.gz", reference / "ss3t_wmfod.nii.gz")
    )
    lengths = np.linalg.norm(found, axis=1) * np.linalg.norm(expected, axis=1)
    assert ((found * expected).sum(axis=1) / np.maximum(lengths, 1e-30)).mean() >= 0.98


def test_a_scan_without_a_mask_gives_fods_that_tckgen_tracks(data, mrtrix, tmp_path):
    run("csd", data / "dmri/siemens-oblique", "-o", tmp_path)
    options = ["-seed_image", tmp_path / "mask.nii.gz", "-select", 50, "-seeds", 2000, "-nthreads", 0]
    mrtrix("tckgen", tmp_path / "wmfod.nii.gz", tmp_path / "tracks.tck", *options)
    assert len(nib.streamlines.load(tmp_path / "tracks.tck").streamlines) == 50


def halve(path):
    os.truncate(path, path.stat().st_size // 2)


def save_mask(folder, mask):
    nib.save(nib.Nifti1Image(mask.astype(np.uint8), AFFINE), folder / "mask.nii.gz")


FAULTS = {
    "no folder": (shutil.rmtree, "", "does not exist"),
    "no scan": (lambda folder: (folder / "dwi.nii.gz").unlink(), "", "no diffusion scan"),
    "no bvec": (lambda folder: (folder / "dwi.bvec").unlink(), "dwi.nii.gz", "no .bvec file"),
    "cut scan": (lambda folder: halve(folder / "dwi.nii.gz"), "dwi.nii.gz", "truncated"),
    "cut mask": (lambda folder: halve(folder / "mask.nii.gz"), "mask.nii.gz", "truncated"),
    "cut bvec": (lambda folder: halve(folder / "dwi.bvec"), "dwi.bvec", "line 2"),
    "other bval": (lambda folder: (folder / "dwi.bval").write_text("0 1000"), "dwi.bval", "has 2 values"),
    "other scan": (
        lambda folder: nib.save(nib.Nifti1Image(np.ones((*SHAPE, 9)), AFFINE), folder / "dwi.nii.gz"),
        "dwi.nii.gz",
        "has 9 volumes",
    ),
    "other mask": (lambda folder: save_mask(folder, np.ones((4, 4, 4))), "mask.nii.gz", "another grid"),
    "empty mask": (lambda folder: save_mask(folder, np.zeros(SHAPE)), "mask.nii.gz", "empty mask"),
    "no b=0": (lambda folder: keep_volumes(folder, np.s_[2:]), "dwi.bval", "no b=0"),
    "few directions": (lambda folder: keep_volumes(folder, np.s_[:7]), "dwi.nii.gz", "too few directions"),
}


@COMMANDS
@pytest.mark.parametrize(("damage", "name", "cause"), FAULTS.values(), ids=FAULTS)
def test_a_faulty_subject_is_refused_in_one_line(subject, tmp_path, command, damage, name, cause):
    damage(subject)
    assert_refused([command, subject], tmp_path / "out", subject / name, cause)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        (["--algorithm", "ss3t"], "choose one. See --shell."),
        (["--algorithm", "msmt", "--shell", 1000], "MSMT-CSD needs two"),
        (["--shell", 700], "no shell at b=700"),
    ],
)
def test_shells_that_do_not_suit_the_options_are_refused(phantom, tmp_path, options, cause):
    assert_refused(["csd", phantom, *options], tmp_path / "out", phantom / "dwi.nii.gz", cause)


def test_faulty_responses_and_directions_are_refused(phantom, tmp_path):
    run("responses", phantom, "-o", tmp_path)
    wm, gm, csf = (tmp_path / f"response_{tissue}.txt" for tissue in TISSUES)
    gone, few, bunched = (tmp_path / f"{name}.txt" for name in ("gone", "few", "bunched"))
    np.savetxt(few, spread_axes(44))
    np.savetxt(bunched, spread_axes(300) * [1, 1, 0.05])
    for options, *phrases in [
        (["--responses", wm, gm, gone], gone, "does not exist"),
        (["--responses", wm, csf, gm], csf, "order WM GM CSF"),
        (["--responses", wm, gm, csf, "--shell", 1000], wm, "has 3 rows"),
        (["--directions", gone], gone, "does not exist"),
        (["--directions", few], few, "too few (44)"),
        (["--directions", bunched], bunched, "bunched"),
    ]:
        assert_refused(["csd", phantom, *options], tmp_path / "out", *phrases)


@COMMANDS
def test_outputs_are_replaced_only_with_force(phantom, tmp_path, command):
    old = tmp_path / "response_gm.txt"
    old.write_text("old")
    result = invoke(command, phantom, "-o", tmp_path)
    assert result.exit_code == 1
    assert f"{old} already exists" in result.output
    assert (names(tmp_path), old.read_text()) == ({old.name}, "old")
    assert run(command, phantom, "-o", tmp_path, "--force", "--quiet") == ""
    assert np.loadtxt(old).shape == (3,)


def run_alone(*arguments):
    """Run the command in a new process, and give what it printed and the packages that it imported."""
    command = [sys.executable, "-X", "importtime", "-c", "from neurosphere.cli.fod import app; app()"]
    result = subprocess.run([*command, *map(str, arguments)], capture_output=True, text=True, check=True)
    return result.stdout, {line.split("|")[-1].strip() for line in result.stderr.splitlines()}


def test_csd_does_not_import_torch_and_threads_change_nothing(subject, tmp_path):
    (subject / "mask.nii.gz").unlink()
    for threads in (1, 2):
        _, imported = run_alone(
            "csd", subject, "--normalise", "--threads", threads, "-o", tmp_path / str(threads)
        )
        assert imported & {"numba", "torch"} == {"numba"}
    for name in IMAGES:
        assert_array_equal(stored(tmp_path / "1" / name), stored(tmp_path / "2" / name))
