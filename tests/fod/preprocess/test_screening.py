"""Damage that is in the majority, or that no other volume contradicts."""

from dataclasses import replace

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from neurosphere.fod.csd.directions import choose_spread
from neurosphere.fod.deconvolution import deconvolve_scan
from neurosphere.fod.options import FodOptions
from neurosphere.fod.preprocess.findings import Action, Fault
from neurosphere.fod.preprocess.stage import preprocess
from neurosphere.io import Gradients, read_scan, write_scan

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")


@pytest.fixture(scope="module")
def whole(data):
    return read_scan(data / "dmri/cube/multi_shell")


@pytest.fixture
def scan(whole):
    """b=0 in volumes 0, 16 and 32, and b=1200 between them."""
    b0, _, shell, _ = (each.volumes for each in whole.gradients.shells)
    return replace(whole.select(np.r_[b0[0], shell[:15], b0[1], shell[15:], b0[2]]), origins=None)


@pytest.mark.parametrize("damage", [0.1, 0.5, "noise"])
@pytest.mark.parametrize("volumes", [[0, 16], [16, 32], [n for n in range(1, 32) if n % 3 and n != 16]])
def test_the_sound_minority_is_kept(scan, volumes, damage):
    clean, part = scan.data.copy(), scan.data[..., volumes]
    noise = np.random.default_rng(0).rayleigh(part.mean(), part.shape)
    scan.data[..., volumes] = noise if damage == "noise" else damage * part
    found = preprocess(scan)
    assert [each.volume for each in found.findings.outliers] == volumes
    assert_array_equal(found.masked.signals, np.delete(clean, volumes, -1)[scan.mask])
    assert_array_equal(found.to_scan().data, np.delete(clean, volumes, -1))
    kept = preprocess(scan, FodOptions(keep_outliers=True))
    assert [(each.volume, each.action) for each in kept.findings.outliers] == [
        (n, Action.KEPT) for n in volumes
    ]
    assert_array_equal(kept.masked.signals, scan.data[scan.mask])


@pytest.mark.parametrize("volume", [5, 16])
def test_one_bright_volume_does_not_outvote_the_rest(scan, volume):
    scan.data[..., volume] *= 1.6
    assert [each.volume for each in preprocess(scan).findings.outliers] == [volume]


def test_the_one_sound_b0_of_a_slice_replaces_the_others(scan):
    clean = scan.data[scan.mask]
    scan.data[:, :, 5, [0, 32]] *= 0.3
    found = preprocess(scan)
    assert [(each.volume, each.slice) for each in found.findings.outliers] == [(0, 5), (32, 5)]
    assert found.masked.signals[:, 0].mean() == pytest.approx(clean[:, 0].mean(), rel=0.01)


@pytest.mark.parametrize("places", [[4, 5], [2, 8]])
def test_shuffled_slices_are_masked_out(scan, places):
    weighted = scan.gradients.shells[1].volumes
    for place in places:
        scan.data[:, :, place, weighted] = scan.data[
            :, :, place, np.random.default_rng(0).permutation(weighted)
        ]
    found = preprocess(scan)
    assert {each.slice for each in found.findings.outliers if each.fault == Fault.SHUFFLED} == set(places)
    assert_array_equal(found.masked.mask, scan.mask & ~np.isin(np.arange(11), places))


@pytest.mark.parametrize("count", [12, 15])
def test_crossings_seen_from_few_directions_are_not_shuffled(whole, count):
    for shell in whole.gradients.shells[1:]:
        chosen = shell.volumes[choose_spread(whole.gradients.directions[shell.volumes], count)]
        assert not preprocess(whole.select(np.r_[0, chosen])).warnings


def test_a_table_in_another_order_is_refused(scan):
    directions, weighted = scan.gradients.directions.copy(), scan.gradients.shells[1].volumes
    directions[weighted] = directions[np.roll(weighted, 1)]
    with pytest.raises(ValueError, match="in the order of its volumes"):
        preprocess(replace(scan, gradients=Gradients(directions, scan.gradients.bvals)))


@pytest.mark.parametrize("fault", ["dark", "exchanged"])
def test_a_scan_without_a_sound_b0_is_refused(scan, fault):
    scan = scan.select(np.arange(16))
    data = scan.data * np.float32([0.15, *15 * [1]]) if fault == "dark" else np.roll(scan.data, 1, axis=-1)
    with pytest.raises(ValueError, match=r"b=0 volume\(s\) 0 .* no brighter"):
        preprocess(replace(scan, data=data))


@pytest.mark.parametrize("fraction", [0.02, 0.06])
def test_the_csf_response_survives_a_clipped_b0(scan, fraction):
    clipped = replace(scan, data=scan.data.clip(max=np.quantile(scan.data[scan.mask][:, 0], 1 - fraction)))
    true, as_it_is, found = (
        deconvolve_scan(each, FodOptions(preprocess=repair))
        for each, repair in [(scan, True), (clipped, False), (clipped, True)]
    )
    before, after = (abs(fit.responses.csf[0, 0] / true.responses.csf[0, 0] - 1) for fit in (as_it_is, found))
    assert after < 0.5 * before
    assert "Saturation" in found.warnings[0]


@pytest.mark.parametrize("name", ["cube/multi_shell", "column/multi_shell", "slices/single_shell"])
@pytest.mark.parametrize("repeat", [np.tile, np.repeat])
def test_copies_raise_no_other_alarm(data, name, repeat):
    scan = read_scan(data / "dmri" / name)
    found = preprocess(replace(scan.select(repeat(np.arange(scan.data.shape[-1]), 2)), origins=None))
    assert [text[:12] for text in found.warnings] == ["Exact copies"]
    weighted = [each.gradients.directions.any(axis=1) for each in (scan, found.masked)]
    assert_array_equal(found.masked.signals[:, weighted[1]], scan.data[scan.mask][:, weighted[0]])


@pytest.mark.parametrize("value", [np.inf, -np.inf, np.nan])
def test_a_voxel_without_a_finite_value_leaves_the_mask(scan, tmp_path, value):
    scan.data[7, 7, 5] = value
    write_scan(scan, tmp_path)
    found = preprocess(read_scan(tmp_path))
    assert np.argwhere(found.masked.mask != scan.mask).tolist() == [[7, 7, 5]]
