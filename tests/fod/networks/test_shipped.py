"""What the shipped model must do on known truth and on the validation scans, by the benchmarks' methods."""

import numpy as np
import pytest

from neurosphere.fod.networks.store import load_model
from validation import accuracy, crossings, tractography


@pytest.fixture(scope="module")
def model():
    return load_model(None)


@pytest.fixture(scope="module", params=[4, 1], ids=["patches", "scattered"])
def phantom(request):
    gradients = crossings.gradients_of(1000, 30)
    return request.param > 1, gradients, *crossings.crossing_phantom(gradients, request.param)


@pytest.mark.parametrize("snr", [10, 20, 30])
def test_it_resolves_wide_crossings_and_leaves_isotropic_tissue_empty(model, phantom, snr):
    has_neighbours, gradients, signal, fibres = phantom
    ss3t, ours = crossings.outcomes(crossings.noisy_scan(signal, gradients, snr), fibres, model)
    # Among unrelated voxels it falls a little short of SS3T-CSD at right angles: docs/accuracy.md.
    for angle in 60, 70, 80, 90:
        shortfall = 0 if has_neighbours or angle < 80 else 0.06 if snr == 10 else 0.015
        assert ours.resolved[angle] >= ss3t.resolved[angle] - shortfall, angle
    assert max(ours.fibrous.values()) < (0.02 if snr == 10 else 0.005)


def test_tracking_finds_more_valid_connections(model, mrtrix, monkeypatch):
    monkeypatch.setattr(tractography, "SEEDS", 1000)
    phantom = tractography.Phantom()
    fods = phantom.fods(20, model)
    for track in tractography.tckgen, tractography.dipy_tracker:
        (before, _), (after, _) = (phantom.connections(fod, track) for fod in fods)
        assert after > before > 0


def test_two_scans_of_one_head_agree_better(model, data):
    scans = (accuracy.Placed.of(data / f"dmri/siemens-{name}", model) for name in ("axial", "oblique"))
    before, after, count = accuracy.agreement(*scans)
    assert count > 3000
    assert after["acc"] > before["acc"] + 0.03
    assert after["peak_error_deg"] < before["peak_error_deg"]


@pytest.mark.parametrize("name", accuracy.CASES)
@pytest.mark.parametrize("signal", [True, False], ids=["scan", "from_fod"])
def test_it_beats_blurring_and_its_confidence_foretells_its_error(data, name, signal):
    case = accuracy.Case(data / "dmri" / name)
    prediction = case.predict(load_model(None, signal=signal))
    assert case.scores(prediction.fod)[0] > case.scores(case.blurred())[0]
    rank, fifths = case.calibration(prediction)
    assert rank > 0.5
    assert (np.diff([found for _, found in fifths]) > 0).all()
