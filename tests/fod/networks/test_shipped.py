"""What the shipped model must do on known truth and on the validation scans, by the benchmarks' methods."""

import numpy as np
import pytest

from models.real_scans import dwidenoise
from neurosphere.fod.networks.store import load_model
from neurosphere.fod.pipeline import run
from neurosphere.io import read_scan
from tests.commands import stored
from validation import accuracy, crossings, lesions, protocols, tractography, upsampling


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
    assert max(ours.fibrous.values()) < (0.02 if snr == 10 else 0.005)
    # Among unrelated voxels it falls a little short of SS3T-CSD at right angles: docs/accuracy.md.
    for angle in 50, 60, 70, 80, 90:
        shortfall = 0 if has_neighbours or angle < 80 else 0.06 if snr == 10 else 0.015
        assert ours.resolved[angle] >= ss3t.resolved[angle] - shortfall, angle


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
    case = accuracy.read_case(data / "dmri" / name)
    prediction = case.predict(load_model(None, signal=signal), signal=signal)
    assert case.scores(prediction.fod)[0] > case.scores(case.blurred())[0]
    rank, fifths = case.calibration(prediction)
    assert rank > 0.5
    assert (np.diff([found for _, found in fifths]) > 0).all()


@pytest.mark.parametrize("name", accuracy.CASES)
def test_denoising_earns_no_confidence_and_keeps_the_density(data, mrtrix, model, name):
    scan = read_scan(data / "dmri" / name / "single_shell")
    measured, denoised = (run(each, upsampling.OPTIONS, model) for each in (scan, dwidenoise(scan)))
    wm = stored(data / "dmri" / name / "reference/wm_mask.nii.gz")[measured.mask] > 0
    assert denoised.confidence[wm].mean() - measured.confidence[wm].mean() < 0.02 and not denoised.warnings
    ss3t, ours = (
        after.density[wm].mean() / before.density[wm].mean() - 1
        for before, after in ((measured.lar, denoised.lar), (measured.tissues, denoised.tissues))
    )
    assert abs(ours) < abs(ss3t) + 0.05


def test_it_uses_two_shells_together_and_takes_six_directions(model, data):
    def scores(name):
        return protocols.protocol_scores(data / "dmri/cube", protocols.PROTOCOLS[name], model)

    msmt, both = scores("15 × b=1200 and 15 × b=2800")
    assert both > max(msmt + 0.04, scores("15 × b=2800")[1] + 0.02)
    assert scores("6 × b=1200")[1] > 0.63


@pytest.fixture(scope="module", params=accuracy.CASES)
def lesioned(request, data, model):
    return lesions.lesion_scores(lesions.Site.read(data / "dmri" / request.param), model)


@pytest.mark.parametrize("lesion", list(lesions.LESIONS)[1:])
def test_lesions_have_the_density_that_msmt_csd_gives_them(lesioned, lesion):
    (msmt, _), (ss3t, _), (from_fod, _), (ours, _) = lesioned[lesion]
    true = 1 - lesions.LESIONS[lesion][1]
    assert min(abs(from_fod - msmt), abs(from_fod - true)) < max(0.07, abs(ss3t - msmt))
    assert ours == pytest.approx(msmt, abs=0.07)


def test_dead_tissue_has_hardly_any_density(lesioned):
    _, (ss3t, _), _, (ours, _) = lesioned["100% GM signal"]
    assert ours < min(0.1, 0.5 * ss3t)


@pytest.mark.parametrize("name", accuracy.CASES)
def test_its_tissue_fractions_err_a_third_less_than_ss3t_csd(data, model, name):
    before, after = protocols.fraction_errors(data / "dmri" / name, model)
    assert after.mean() < 2 / 3 * before.mean()


def test_the_checksum_that_finished_studies_name_stays(model):
    assert model.checksum[:12] == "0f196d6b5b84"
