import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.spatial.transform import Rotation

from neurosphere.fod.analysis.metrics import acc, compare
from neurosphere.fod.analysis.peaks import find_peaks
from neurosphere.sphere import rotate
from neurosphere.sphere.harmonics import degrees, real_harmonics

DEGREE = degrees(8, even=True)
X, Y, Z = real_harmonics(np.eye(3), 8, even=True) * np.exp(-0.02 * DEGREE * (DEGREE + 1))
TURNS = Rotation.random(40, rng=0).as_matrix()


def turned(fod):
    return np.stack([rotate(fod, turn, even=True) for turn in TURNS])


def test_peaks_are_found_off_the_grid_largest_first():
    axes, sizes = find_peaks(turned(0.6 * X + Y + 0.15 * Z))
    assert_allclose(abs((axes[:, :2] * TURNS.mT[:, [1, 0]]).sum(axis=-1)), 1, atol=1e-5)
    assert_allclose(sizes[:, 1] / sizes[:, 0], 0.6, atol=0.02)
    assert not sizes[:, 2].any()


def test_nothing_has_no_peaks_and_no_correlation():
    assert not find_peaks(np.zeros((1, 45)))[1].any()
    assert acc(np.zeros(45), X) == 0


def test_peak_error_is_the_angle_turned():
    tilted = rotate(X, Rotation.from_euler("z", 12, degrees=True).as_matrix(), even=True)
    scores = compare(turned(3 * tilted), turned(X))
    assert scores["peak_error_deg"] == pytest.approx(12, abs=0.05)
    assert [scores[name] for name in ("extra_peaks", "missed_peaks", "afd_error")] == pytest.approx([0, 0, 0])


def test_extra_and_missed_peaks():
    for found, true, expected in (X + Y + Z, X, [2, 0]), (X, X + Y, [0, 1]):
        scores = compare(turned(found), turned(true))
        assert [scores["extra_peaks"], scores["missed_peaks"]] == expected
