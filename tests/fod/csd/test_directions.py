"""Evenly spread axes, and choices among them."""

from itertools import combinations

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from neurosphere.fod.csd.directions import by_locality, choose_spread, spread_axes


def closest_pair(axes):
    """The least angle between two axes, in radians."""
    return np.arccos(np.abs(np.triu(axes @ axes.T, 1)).max().clip(max=1))


def random_axes(count, seed=0):
    axes = np.random.default_rng(seed).normal(size=(count, 3))
    return axes / np.linalg.norm(axes, axis=1, keepdims=True)


@pytest.mark.parametrize("count", [6, 12, 30, 90, 300])
def test_axes_are_nearly_as_far_apart_as_in_a_honeycomb(count):
    axes = spread_axes(count)
    assert_allclose(np.linalg.norm(axes, axis=1), np.ones(count))
    honeycomb = np.sqrt(4 * np.pi / (np.sqrt(3) * count))
    assert closest_pair(axes) > 0.8 * honeycomb
    assert_allclose(axes.T @ axes / count, np.eye(3) / 3, atol=0.01)


def test_the_cached_axes_cannot_be_changed():
    with pytest.raises(ValueError, match="read-only"):
        spread_axes(30)[0] = 0


def test_a_choice_is_near_the_best_of_all():
    axes = random_axes(14)
    best = max(closest_pair(axes[list(subset)]) for subset in combinations(range(14), 5))
    assert closest_pair(axes[choose_spread(axes, 5)]) > 0.8 * best


def test_a_choice_takes_no_axis_twice_even_reversed():
    axes = np.vstack([spread_axes(20), -spread_axes(20)])
    assert_array_equal(np.sort(choose_spread(axes, 20) % 20), np.arange(20))
    assert_array_equal(choose_spread(axes, 40), np.arange(40))


def test_another_start_gives_another_choice():
    axes = spread_axes(90)
    assert len({tuple(choose_spread(axes, 30, first=first)) for first in range(4)}) > 1
    assert_array_equal(choose_spread(axes, 1, first=7), [7])


@pytest.mark.parametrize("count", [0, 13])
def test_an_impossible_choice_is_refused(count):
    with pytest.raises(ValueError, match=f"from 1 to 12, got {count}"):
        choose_spread(spread_axes(12), count)


def test_ordering_by_locality_keeps_the_axes_and_brings_neighbours_together():
    axes = random_axes(300)
    ordered = by_locality(axes)
    assert_array_equal(np.sort(np.abs(ordered @ axes.T).argmax(axis=1)), np.arange(300))
    assert np.abs((ordered[1:] * ordered[:-1]).sum(axis=1)).mean() > 0.8
