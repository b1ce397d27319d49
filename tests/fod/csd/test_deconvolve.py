"""MSMT-CSD and SS3T-CSD: on known fibres, against scipy, and against MRtrix3 on real scans."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.optimize import nnls
from scipy.spatial.transform import Rotation

from neurosphere.fod.analysis.metrics import acc
from neurosphere.fod.csd.deconvolve import msmt_csd, ss3t_csd
from neurosphere.fod.csd.dhollander import estimate_responses
from neurosphere.fod.csd.directions import spread_axes
from neurosphere.fod.csd.microstructure import typical_responses
from neurosphere.fod.csd.responses import TISSUES, read_responses, tissue_matrix
from neurosphere.io import Gradients, read_directions, read_mask, read_on_grid, read_scan, write_image
from neurosphere.parallel import Workers
from neurosphere.sphere.harmonics import degrees, real_harmonics

PURE = 1 / np.sqrt(4 * np.pi)
BOTH = pytest.mark.parametrize(
    ("deconvolve", "shells"), [(msmt_csd, (1000, 3000)), (ss3t_csd, (2000,))], ids=["msmt", "ss3t"]
)


def protocol(shells, directions=60, b0_volumes=3):
    vectors = np.vstack([np.zeros((b0_volumes, 3)), *[spread_axes(directions)] * len(shells)])
    gradients = Gradients.from_table(vectors, np.r_[np.zeros(b0_volumes), np.repeat(shells, directions)])
    return gradients, typical_responses(np.array([0.0, *shells]), 1000.0)


def crossings(count):
    """Rows (count, 47) of two dispersed fibres at a right angle, with some grey matter and fluid."""
    rng, degree = np.random.default_rng(0), degrees(8, even=True)
    axes = Rotation.random(count, rng=rng).as_matrix()[:, :2]
    lobes = real_harmonics(axes, 8, even=True) * np.exp(-0.07 * degree * (degree + 1))
    return np.hstack([0.45 * lobes[:, 0] + 0.3 * lobes[:, 1], PURE * rng.uniform(0, 0.2, (count, 2))])


def noisy_signals(count, gradients, responses):
    clean = crossings(count) @ tissue_matrix(gradients, responses).T
    return clean + np.random.default_rng(1).normal(0, 40, clean.shape)


def test_msmt_recovers_known_tissues():
    gradients, responses = protocol((1000, 3000))
    truth = crossings(20)
    fit = msmt_csd(truth @ tissue_matrix(gradients, responses).T, gradients, responses)
    assert_allclose(fit.coefficients, truth, atol=1e-3)
    assert_array_equal(fit.amounts, np.column_stack([fit.wm[:, 0], fit.gm, fit.csf]))


def test_ss3t_recovers_known_fibres():
    gradients, responses = protocol((2000,))
    truth = crossings(20)
    fit = ss3t_csd(truth @ tissue_matrix(gradients, responses).T, gradients, responses)
    # One shell cannot tell grey matter from an FOD's broad base, so the lobes come out a little sharp.
    assert acc(fit.wm, truth[:, :45]).min() > 0.95
    assert_allclose(fit.wm[:, 0] + fit.gm, truth[:, 0] + truth[:, -2], atol=0.03 * PURE)
    assert_allclose(fit.csf, truth[:, -1], atol=0.03 * PURE)


@BOTH
def test_grey_matter_and_fluid_get_no_fibres(deconvolve, shells):
    gradients, responses = protocol(shells)
    truth = PURE * np.pad([[1, 0], [0, 1], [0.5, 0.5]], ((0, 0), (45, 0)))
    fit = deconvolve(truth @ tissue_matrix(gradients, responses).T, gradients, responses)
    assert_array_equal(fit.wm, 0)
    assert_allclose(fit.coefficients, truth, atol=1e-4)


def least_squares_by_scipy(design, constraints, signal):
    """Solve the dual problem, which is non-negative least squares."""
    ridge = 1e-10 * (design**2).sum(axis=0).max() * np.eye(design.shape[1])
    unwhiten = np.linalg.inv(np.linalg.cholesky(design.T @ design + ridge))
    start, normals = unwhiten @ design.T @ signal, unwhiten @ constraints.T
    return unwhiten.T @ (start + normals @ nnls(normals, -start, maxiter=10**5)[0])


@pytest.mark.parametrize(("directions", "b0_volumes"), [(12, 1), (30, 5), (90, 2)])
def test_ss3t_agrees_with_its_steps_taken_one_by_one(directions, b0_volumes):
    gradients, responses = protocol((1000,), directions, b0_volumes)
    signals = noisy_signals(8, gradients, responses)
    weights = np.where(gradients.bvals == 0, np.sqrt(0.1 * directions / b0_volumes), 1)
    design = tissue_matrix(gradients, responses) * weights[:, None]
    constraints = np.vstack(
        [np.pad(real_harmonics(spread_axes(300), 8, even=True), ((0, 0), (0, 1))), np.eye(46)[-1]]
    )
    fit = ss3t_csd(signals, gradients, responses)
    for signal, found in zip(signals * weights, fit.coefficients, strict=True):
        isotropic = nnls(design[:, 45:], signal)[0]
        for _ in range(3):
            wm = least_squares_by_scipy(design[:, :46], constraints, signal - isotropic[1] * design[:, 46])[
                :45
            ]
            isotropic = nnls(design[:, 45:], signal - design[:, :45] @ wm)[0]
        assert_allclose(found, np.r_[wm, isotropic], atol=1e-3)


@BOTH
def test_turning_the_gradients_turns_the_fods(deconvolve, shells):
    gradients, responses = protocol(shells, 30)
    signals, turn = noisy_signals(30, gradients, responses), Rotation.random(rng=2).as_matrix()
    turned = deconvolve(signals, Gradients(gradients.directions @ turn.T, gradients.bvals), responses)
    here, there = (real_harmonics(axes, 8, even=True) for axes in (spread_axes(90), spread_axes(90) @ turn.T))
    back = np.linalg.lstsq(here, there @ turned.wm.T)[0].T
    assert acc(back, deconvolve(signals, gradients, responses).wm).mean() > 0.99


@BOTH
def test_neither_threads_nor_the_order_of_voxels_or_volumes_matter(deconvolve, shells):
    gradients, responses = protocol(shells, 20)
    signals = noisy_signals(600, gradients, responses)
    expected = deconvolve(signals, gradients, responses, workers=Workers(1)).coefficients
    assert_array_equal(deconvolve(signals, gradients, responses, workers=Workers(2)).coefficients, expected)
    volumes = np.random.default_rng(0).permutation(signals.shape[1])
    shuffled = deconvolve(signals[::-1, volumes], gradients.select(volumes), responses)
    assert_allclose(shuffled.coefficients[::-1], expected, atol=1e-3)


@BOTH
@pytest.mark.parametrize("directions", [6, 60])
def test_signals_that_no_tissue_gives_have_finite_non_negative_fits(deconvolve, shells, directions):
    gradients, responses = protocol(shells, directions)
    ones, rng = np.ones(len(gradients.bvals)), np.random.default_rng(0)
    signals = 1000 * np.vstack([0 * ones, -ones, ones, np.diag(ones)[:8], rng.normal(size=(50, len(ones)))])
    fit = deconvolve(signals, gradients, responses)
    assert_array_equal(fit.coefficients[:2], 0)
    assert fit.amounts.min() >= 0
    assert (fit.wm @ real_harmonics(spread_axes(300), 8, even=True).T).min() > -1e-4
    assert deconvolve(signals[:0], gradients, responses).coefficients.shape == (0, 47)


def test_the_wrong_number_of_shells_is_refused():
    with pytest.raises(ValueError, match="at least two shells, got 1"):
        msmt_csd(np.ones((1, 63)), *protocol((1000,)))
    with pytest.raises(ValueError, match="one shell, got 2"):
        ss3t_csd(np.ones((1, 123)), *protocol((1000, 2000)))


@pytest.mark.parametrize(
    ("image", "responses"),
    [
        (f"{case}/multi_shell/dwi.nii.gz", f"{case}/reference/multi_shell_")
        for case in ("cube", "column", "slices")
    ]
    + [("mrtrix-msmt/dwi.mif", "mrtrix-msmt/")],
    ids=["cube", "column", "slices", "mif"],
)
def test_msmt_agrees_with_dwi2fod(data, mrtrix, tmp_path, image, responses):
    image, files = data / "dmri" / image, [data / f"dmri/{responses}{tissue}.txt" for tissue in TISSUES]
    scan = read_scan(image)
    sample = np.zeros_like(scan.mask)
    sample.flat[np.random.default_rng(0).choice(np.flatnonzero(scan.mask), 300, replace=False)] = True
    write_image(tmp_path / "mask.nii", sample, scan.affine)
    mrtrix("dirgen", 300, tmp_path / "axes.txt", "-niter", 20, "-restarts", 1, "-nthreads", 0)
    options = ["-mask", tmp_path / "mask.nii", "-directions", tmp_path / "axes.txt", "-nthreads", 0]
    if image.suffix != ".mif":
        options += ["-fslgrad", image.with_name("dwi.bvec"), image.with_name("dwi.bval")]
    outputs = [tmp_path / f"{tissue}.nii" for tissue in TISSUES]
    mrtrix("dwi2fod", "msmt_csd", image, *np.column_stack([files, outputs]).ravel(), *options)
    expected = np.column_stack([read_on_grid(path, sample.shape, scan.affine)[sample] for path in outputs])

    responses, axes = read_responses(files, scan.gradients), read_directions(tmp_path / "axes.txt")
    fit = msmt_csd(scan.data[sample], scan.gradients, responses, directions=axes)
    assert_allclose(fit.coefficients, expected, rtol=0, atol=2e-3)


@pytest.mark.parametrize("case", ["cube", "column", "slices"])
def test_ss3t_with_its_own_responses_agrees_with_mrtrix(data, case):
    scan, reference = read_scan(data / "dmri" / case / "single_shell"), data / "dmri" / case / "reference"
    grid = scan.mask.shape, scan.affine
    wm = read_mask(reference / "wm_mask.nii.gz", *grid)
    expected = read_on_grid(reference / "ss3t_wmfod.nii.gz", *grid)[wm]
    fit = ss3t_csd(scan.data[wm], scan.gradients, estimate_responses(scan, scan.mask)[0])
    assert acc(fit.wm, expected).mean() > 0.99
    assert_allclose(fit.wm[:, 0].mean(), expected[:, 0].mean(), rtol=0.02)
