"""Preprocessing, without a network: what it finds, what it leaves alone, and how well it repairs."""

import tracemalloc
from dataclasses import replace

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.ndimage import binary_dilation

from neurosphere.fod.csd.responses import Responses
from neurosphere.fod.deconvolution import deconvolve_scan
from neurosphere.fod.options import FodOptions
from neurosphere.fod.pipeline import run
from neurosphere.fod.preprocess.findings import Action, Fault
from neurosphere.fod.preprocess.masking import scan_mask
from neurosphere.fod.preprocess.motion.estimation import estimate_motion
from neurosphere.fod.preprocess.sampling import check_shells, choose_shells
from neurosphere.fod.preprocess.stage import preprocess
from neurosphere.fod.simulation.acquisition import shell_scheme, with_rician_noise
from neurosphere.fod.voxels import on_grid
from neurosphere.io import Gradients, read_scan, write_scan
from validation.damage import DAMAGE, REAL, damaged, simulated_scan, simulated_tissue

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")


@pytest.fixture(scope="module")
def tissue():
    return simulated_tissue(0)


@pytest.fixture(scope="module")
def scan(tissue):
    return simulated_scan(tissue, 30, np.random.default_rng(1), plain=True)


@pytest.fixture(scope="module")
def cube(data):
    return read_scan(data / "dmri/cube/multi_shell")


@pytest.fixture(scope="module")
def head(data):
    scan = read_scan(data / "dmri/siemens-axial")
    return replace(scan, mask=scan_mask(scan))


def changed(scan, index, factor):
    data = scan.data.copy()
    data[index] *= factor
    return replace(scan, data=data)


def said(scan):
    return " ".join(preprocess(scan).warnings)


@pytest.mark.parametrize("directions", [6, 12, 30, 90])
def test_a_sound_scan_is_left_as_it_is(tissue, directions):
    for seed in range(4):
        scan = simulated_scan(tissue, directions, np.random.default_rng([directions, seed]))
        found = preprocess(scan)
        assert not found.warnings
        assert_array_equal(found.masked.signals, scan.data[scan.mask])


@pytest.mark.parametrize("name", [name for name in REAL if name not in ("philips-32", "dsi-slab")])
def test_a_sound_real_scan_is_left_as_it_is(data, name):
    scan = read_scan(data / "dmri" / name)
    moves = name.startswith(("philips", "xa30"))  # raw, with slight motion and eddy currents
    found = preprocess(scan, FodOptions(motion_correction=not moves))
    assert all(moves and text.startswith("The volumes are not aligned") for text in found.warnings)
    assert_array_equal(found.masked.signals, scan.data[scan_mask(scan)])
    assert (found.findings.reliability == 1).mean() > 0.99


@pytest.mark.parametrize("name", DAMAGE)
def test_damage_is_named_and_repaired_and_the_scan_stays_as_it_was(scan, name):
    spoilt, named = damaged(scan, DAMAGE[name], np.random.default_rng(0))
    before, found = spoilt.data.copy(), preprocess(spoilt)
    assert named(found.findings)
    assert_array_equal(spoilt.data, before)
    gone = {each.volume for each in found.findings.outliers if each.action == Action.LEFT_OUT}
    kept = [volume for volume in range(before.shape[-1]) if volume not in gone]
    clean = scan.data[found.masked.mask][:, kept]
    # A prediction cannot have the noise of the value that it replaces.
    assert np.abs(found.masked.signals - clean).mean() <= 0.45 * np.abs(before - scan.data).mean()
    touched = (before != scan.data).any(axis=(0, 1, 2))
    assert all(touched[each.volume] for each in found.findings.outliers)


@pytest.mark.parametrize("name", ["A volume × 0.5", "A slice set to 0", "The second half × 1.2"])
def test_reporting_names_the_same_and_repairs_nothing(scan, name):
    spoilt, named = damaged(scan, DAMAGE[name], np.random.default_rng(0))
    found = preprocess(spoilt, FodOptions(keep_outliers=True))
    assert named(found.findings)
    assert "kept" in found.warnings[0]
    assert_array_equal(found.masked.signals, spoilt.data[scan.mask])
    assert not preprocess(spoilt, FodOptions(preprocess=False)).warnings


@pytest.mark.parametrize("axis", [0, 1, 2])
@pytest.mark.parametrize("unit", [1e-6, 1e6])
def test_slices_are_found_along_any_axis_in_any_unit(scan, axis, unit):
    spoilt = changed(scan, np.s_[:, :, 3, 7], 0.3)
    data, mask = (np.moveaxis(each, 2, axis) for each in (spoilt.data * np.float32(unit), scan.mask))
    findings = preprocess(replace(scan, data=data, mask=mask)).findings
    (outlier,) = findings.outliers
    assert (findings.axis, outlier.slice, outlier.volume) == (axis, 3, 7)
    assert outlier.ratio == pytest.approx(0.3, rel=0.15)
    assert_array_equal(on_grid(findings.reliability, mask).take(3, axis) < 1, True)


def test_volumes_are_numbered_as_in_the_file(cube):
    volume = cube.gradients.shells[3].volumes[20]
    (outlier,) = preprocess(changed(cube, np.s_[..., volume], 0.5).single_shell(2800)).findings.outliers
    assert (outlier.volume, outlier.slice, outlier.bval) == (volume, None, pytest.approx(2800, abs=5))


@pytest.mark.parametrize("factor", [0.7, 1.2, 1.5])
def test_joined_shells_are_evened_out_by_their_b0_volumes(cube, factor):
    b0, _, low, high = (shell.volumes for shell in cube.gradients.shells)
    clean = replace(cube.select(np.r_[b0[:2], low, b0[2:4], high]), origins=None)
    found = preprocess(changed(clean, np.s_[..., 32:], factor))
    assert_allclose(found.masked.signals, clean.data[clean.mask], rtol=0.03)
    assert "joined series" in found.warnings[0]


def test_a_dropout_in_the_only_b0_volume_is_rescaled(scan):
    single = scan.select(np.r_[0, scan.gradients.shells[1].volumes])
    found = preprocess(changed(single, np.s_[:, :, 4, 0], 0.4))
    assert [(each.slice, each.action) for each in found.findings.outliers] == [(4, Action.RESCALED)]
    assert_allclose(found.masked.signals, single.data[scan.mask], rtol=0.15)


def test_voxels_with_too_little_left_are_masked_out(scan):
    found = preprocess(changed(scan, np.s_[:, :, -1, 5:28], 0))
    assert found.findings.unusable_voxels == pytest.approx(18 * 18, abs=10)
    assert found.masked.mask[:, :, :-1].all()
    assert found.masked.mask.sum() == scan.mask.sum() - found.findings.unusable_voxels


@pytest.mark.parametrize("value", [-30000, 1e9, 3e38])
@pytest.mark.parametrize("volume", [0, 9])
def test_impossible_values_are_replaced(scan, value, volume):
    data = scan.data.copy()
    data[4:6, 4:6, 2, volume] = value
    found = preprocess(replace(scan, data=data))
    assert [(each.fault, each.voxels) for each in found.findings.outliers] == [(Fault.IMPOSSIBLE, 4)]
    assert_allclose(found.masked.signals, scan.data[scan.mask], atol=300)


def test_a_slice_of_nan_is_predicted(scan, tmp_path):
    write_scan(changed(scan, np.s_[:, :, 3, 7], np.nan), tmp_path)
    filled = read_scan(tmp_path).select(np.arange(1, 33))
    found = preprocess(replace(filled, warnings=()))
    assert [(each.volume, each.slice, each.fault) for each in found.findings.outliers] == [
        (7, 3, Fault.NOT_A_NUMBER)
    ]
    truth, predicted = scan.data[:, :, 3, 7], on_grid(found.masked.signals, scan.mask)[:, :, 3, 6]
    assert np.std(predicted - truth) < 0.9 * np.std(filled.data[:, :, 3, 6] - truth)


def test_a_scan_that_is_mostly_damage_is_refused_by_its_volumes(scan):
    with pytest.raises(ValueError, match=r"too little sound data.*volume\(s\) 1, 2, 3"):
        preprocess(changed(scan, np.s_[..., 1:25], 0))


def test_copies_are_left_out_and_true_repeats_are_not(scan):
    copied = scan.select(np.r_[0, np.tile(np.arange(1, 9), 4)])
    assert len(preprocess(copied).masked.gradients.bvals) == 9
    noisy = with_rician_noise(copied.data, 20, np.random.default_rng(0))
    assert not preprocess(replace(copied, data=noisy)).findings.outliers


def test_uneven_directions_and_voxels_are_named(scan, cube):
    octant = Gradients(np.abs(scan.gradients.directions), scan.gradients.bvals)
    assert "bunched" in said(replace(scan, gradients=octant))
    assert "narrow belt" in said(cube.select(np.abs(cube.gradients.directions[:, 2]) < 0.3))
    assert "1 × 1 × 7 mm" in said(replace(scan, affine=np.diag([1.0, 1, 7, 1])))


@pytest.mark.parametrize("order", ["as scanned", "shell by shell"])
def test_shells_under_one_label_are_refused(cube, order):
    volumes = np.flatnonzero(cube.gradients.bvals < 2000)
    scan = cube.select(
        volumes if order == "as scanned" else volumes[np.argsort(cube.gradients.bvals[volumes])]
    )
    table = Gradients(scan.gradients.directions, np.where(scan.gradients.bvals > 80, 1200.0, 0))
    with pytest.raises(ValueError, match="several shells"):
        preprocess(replace(scan, gradients=table))
    (warning,) = preprocess(replace(scan, gradients=table), FodOptions(keep_outliers=True)).warnings
    assert "several shells" in warning


def test_opposite_phase_encodings_are_refused(data):
    first, second = (read_scan(data / "dmri/xa30" / name) for name in ("AP", "PA"))
    tables = [
        np.concatenate([vars(each.gradients)[key] for each in (first, second)])
        for key in ("directions", "bvals")
    ]
    both = replace(
        first, data=np.concatenate([first.data, second.data], axis=3), gradients=Gradients(*tables)
    )
    with pytest.raises(ValueError, match="opposite phase encoding"):
        preprocess(both)
    assert "not aligned" in " ".join(preprocess(both, FodOptions(motion_correction=False)).warnings)


def test_air_stays_out_of_the_responses_and_the_bias_field(head):
    slab = replace(head, data=head.data[:, :, 16:20], mask=head.mask[:, :, 16:20])
    options = FodOptions(normalise=True)
    tight = run(replace(slab, mask=None), options)
    for mask in np.ones_like(slab.mask), binary_dilation(slab.mask, iterations=3):
        fit = run(replace(slab, mask=mask), options)
        assert ("air" in " ".join(fit.warnings)) >= mask.all()
        assert_allclose(fit.fit.responses.wm, tight.fit.responses.wm, rtol=0.1, atol=1)
        both = fit.mask & tight.mask
        assert_allclose(fit.bias[both[fit.mask]], tight.bias[both[tight.mask]], rtol=0.04)
        assert fit.tissues.density.max() < 2


def test_responses_out_of_order_or_scale_are_named(scan):
    own = deconvolve_scan(scan).responses
    slow = own.gm * [[1], [0]] + own.gm[0] * own.wm[1, 0] / own.wm[0, 0] * [[0], [1.3]]
    warnings = deconvolve_scan(scan, FodOptions(responses=Responses(own.wm, slow, own.csf))).warnings
    assert f"{np.log(slow[0, 0] / slow[1, 0]):.2f} and" in warnings[0]
    (warning,) = deconvolve_scan(scan, FodOptions(responses=own.scaled(30), response_scaling="none")).warnings
    assert "another intensity scale" in warning


def test_the_scaling_of_responses_is_steady_under_noise(data):
    scan = read_scan(data / "dmri/column/multi_shell").single_shell(2000)
    options = FodOptions(responses=deconvolve_scan(scan).responses)
    sigma = options.responses.wm[0, 0] / np.sqrt(4 * np.pi) / 20
    noisy = replace(scan, data=with_rician_noise(scan.data, np.float32(sigma), np.random.default_rng(0)))
    assert deconvolve_scan(noisy, options).response_scale == pytest.approx(
        deconvolve_scan(scan, options).response_scale, rel=0.03
    )


def test_no_second_copy_of_the_scan_is_made(data, monkeypatch):
    head = read_scan(data / "dmri/philips-32")
    head = changed(replace(head, mask=scan_mask(head)), np.s_[..., 5], 0.5)
    tracemalloc.start()
    motion = estimate_motion(head)
    to_estimate = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    monkeypatch.setattr("neurosphere.fod.preprocess.stage.estimate_motion", lambda *_, **__: motion)
    tracemalloc.start()
    preprocess(head, FodOptions(motion_correction=False))  # a resampled scan is a new one
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < head.data[head.mask].nbytes + 0.5 * head.data.nbytes  # the fit needs the masked rows anyway
    assert to_estimate < 2 * head.data.nbytes  # blurred copies of every volume, freed before the repair


def test_shells_are_chosen_and_a_grid_is_refused(data, cube):
    assert [round(shell.bval, -2) for shell in choose_shells(cube, [2800, 700]).gradients.shells] == [
        0,
        700,
        2800,
    ]
    with pytest.raises(ValueError, match=r"expected one shell.*700, 2800"):
        choose_shells(cube, [700, 2800], several=False)
    check_shells(read_scan(data / "dmri/slices/high_b").gradients, "high_b")
    check_shells(
        shell_scheme(dict.fromkeys([500, 1000, 2000, 4000], 20), 1, np.random.default_rng(0)), "four"
    )
    with pytest.raises(ValueError, match="DSI"):
        check_shells(read_scan(data / "dmri/dsi-slab").gradients, "dsi-slab")
