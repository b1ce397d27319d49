"""The monitor, on histories whose order of learning is known."""

import json

import numpy as np
import pytest
import torch
from matplotlib.image import imread

from neurosphere.diagnostics import FrequencyMonitor
from neurosphere.sphere import degrees


def decaying(half_lives, *, even=False, scales=1.0):
    """A monitor whose degrees halve after these many steps, recorded every 5 steps up to 100."""
    step_size = 2 if even else 1
    monitor = FrequencyMonitor((len(half_lives) - 1) * step_size, even=even)
    for step in range(0, 101, 5):
        errors = np.multiply(scales, 0.5 ** (step / np.array(half_lives)))
        monitor.record(step, errors[degrees(monitor.lmax, even=even) // step_size])
    return monitor


@pytest.mark.parametrize(
    ("half_lives", "order", "agreement", "verdict"),
    [
        ([2, 7, 21, 44], [0, 1, 2, 3], 1, "follows"),
        ([2, 21, 7, 44], [0, 2, 1, 3], 5 / 6, "partly follows"),
        ([44, 21, 7, 2], [3, 2, 1, 0], 0, "violates"),
        ([2, 7, 900, 300], [0, 1, 3, 2], 5 / 6, "partly follows"),
        ([7, 7, 7, 7], [0, 1, 2, 3], 0, "violates"),
        ([np.inf] * 4, [0, 1, 2, 3], None, "undetermined"),
    ],
)
def test_verdicts(half_lives, order, agreement, verdict):
    monitor = decaying(half_lives)
    assert (monitor.learning_order(), monitor.agreement(), monitor.verdict()) == (order, agreement, verdict)


def test_halving_steps_are_recovered_whatever_the_size_of_each_error():
    random = np.random.default_rng(0)
    for _ in range(20):
        half_lives = random.uniform(1, 99, 5)
        monitor = decaying(half_lives, even=True, scales=random.uniform(0.1, 10, 5))
        assert monitor.learned_at() == pytest.approx(dict(zip(range(0, 9, 2), half_lives, strict=True)))
        assert monitor.learning_order() == list(2 * np.argsort(half_lives))


def test_a_degree_with_nothing_to_learn_is_left_out():
    assert decaying([7, 2, 21], scales=[1, 1e-6, 1]).learning_order() == [0, 2]


def test_an_error_that_comes_back_was_not_yet_learned():
    monitor = FrequencyMonitor(0)
    for step, error in enumerate([1, 0.1, 1, 0.25]):
        monitor.record(step, [error])
    assert monitor.learned_at() == {0: pytest.approx(2.5)}


def test_a_batch_of_tensors_is_reduced_to_its_root_mean_square():
    monitor = FrequencyMonitor(1)
    monitor.record(0, torch.tensor([[1.0, 3, 0, 4], [-7, -3, 0, 4]], requires_grad=True).bfloat16())
    np.testing.assert_allclose(monitor.errors, [[5, 3, 0, 4]])
    np.testing.assert_allclose(monitor.degree_errors, [[5, 5]])


def test_a_resumed_run_replaces_what_followed_its_checkpoint():
    monitor = decaying([2, 7])
    monitor.record(10, np.full(4, 9))
    assert (monitor.steps, monitor.errors[-1, 0]) == ([0, 5, 10], 9)


@pytest.mark.parametrize("diverged", [False, True])
def test_what_is_saved_can_be_read_and_loaded(tmp_path, diverged):
    monitor, folder = decaying([2, 7, 21], even=True), tmp_path / "new"
    if diverged:
        monitor.record(200, np.full(15, np.nan))
    monitor.save(folder)
    assert sorted(file.name for file in folder.iterdir()) == ["frequency.json", "frequency.png"]
    assert imread(folder / "frequency.png")[..., :3].std() > 0.1
    report = json.loads((folder / "frequency.json").read_text())
    assert report["verdict"] == ("undetermined" if diverged else "follows")

    restored = FrequencyMonitor(4, even=True)
    restored.load_state_dict(report)
    assert restored.steps == monitor.steps
    np.testing.assert_array_equal(restored.errors, monitor.errors)


def test_the_heat_map_shows_the_history():
    monitor = decaying([20, 50])
    figure = monitor.figure()
    np.testing.assert_allclose(figure.axes[0].collections[0].get_array()[:, -1], [1 / 32, 1 / 4])
    assert "follows" in figure.get_suptitle()


def test_the_heat_map_tells_a_grown_error_from_an_unchanged_one():
    mesh = decaying([20, np.inf, -50]).figure().axes[0].collections[0]
    assert len(np.unique(mesh.to_rgba(mesh.get_array()[:, -1]), axis=0)) == 3


def test_a_long_run_gets_a_logarithmic_axis():
    monitor = decaying([20, 50])
    assert monitor.figure().axes[0].get_xscale() == "linear"
    monitor.record(10_000, np.zeros(4))
    assert monitor.figure().axes[0].get_xscale() == "symlog"


def test_mistakes_are_refused():
    monitor = FrequencyMonitor(2)
    assert monitor.verdict() == "undetermined"
    with pytest.raises(ValueError, match=r"\(\.\.\., 9\).*received \(6,\)"):
        monitor.record(0, np.zeros(6))
    with pytest.raises(ValueError, match="call record first"):
        monitor.figure()
    with pytest.raises(ValueError, match=r"'lmax': 2.*received.*'lmax': 1"):
        monitor.load_state_dict(decaying([1, 2]).state_dict())
