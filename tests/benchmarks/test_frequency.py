"""Why the frequency experiments train the directions that the paper says are fixed."""

import numpy as np
import pytest
import torch

from neurosphere.benchmarks import frequency
from neurosphere.benchmarks.runs import Bench
from neurosphere.diagnostics import ShallowReluNetwork
from validation.frequency_readings import READINGS, flow, loss, points_for, stepped

PUBLISHED = {
    case: frequency.EXPERIMENTS[number - 1].published_loss
    for number, case in enumerate(["zero, fitted", "trigonometric, ordinary", "trigonometric, fitted"], 3)
}


def test_the_closed_form_is_what_descent_reaches():
    torch.manual_seed(0)
    network, points = ShallowReluNetwork().double(), points_for("random", 0)
    targets = frequency.target_at(points, True)
    predicted = flow(network, points, targets, 3000)
    assert predicted < 0.9 * flow(network, points, targets, 1000)
    assert stepped(network, points, targets, 3000) == pytest.approx(predicted, rel=0.01)


@pytest.mark.parametrize("case", PUBLISHED)
def test_fixed_directions_stay_far_above_the_papers_loss(case):
    stated = next(iter(READINGS.values()))
    assert min(loss(stated, case, seed) for seed in range(10)) > 10 * PUBLISHED[case]


def test_they_lack_time_and_not_capacity():
    torch.manual_seed(0)
    network, points = ShallowReluNetwork().double(), points_for("random", 0)
    targets, features = (
        frequency.target_at(points, True),
        np.maximum(points @ network.directions.numpy().T, 0),
    )
    network.amplitudes.data[:] = torch.from_numpy(np.linalg.lstsq(features, targets)[0])
    assert frequency.training_loss(network, points, targets) < 1e-12


def test_trained_directions_come_near_it():
    trained = READINGS["Directions trained after all"]
    found = np.median([loss(trained, "zero, fitted", seed) or np.inf for seed in range(5)])
    assert 0.1 < found / PUBLISHED["zero, fitted"] < 10


@pytest.mark.parametrize(("changes", "first"), [({}, 400), ({"fixed_directions": True}, 100)])
def test_the_stated_protocol_is_a_setting(tmp_path, monkeypatch, changes, first):
    monkeypatch.setattr(frequency, "EXPERIMENTS", frequency.EXPERIMENTS[::5])
    monkeypatch.setattr(frequency, "_histories", lambda *_: None)
    bench = Bench(tmp_path, None, 0, "cpu", lambda *_: None)
    metrics = frequency.run(frequency.FrequencySetup(epochs=1, seeds=1, **changes), bench, None).metrics
    assert [entry["without_biases"][0]["parameters"] for entry in metrics.values()] == [first, 400]
