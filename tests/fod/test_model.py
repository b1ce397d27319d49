"""The dipy-style API."""

import pickle

import numpy as np
import pytest
import torch
from dipy.core.gradients import gradient_table
from dipy.data import default_sphere
from dipy.direction import peaks_from_model
from dipy.reconst.shm import sh_to_sf
from dipy.sims.voxel import multi_tensor
from numpy.testing import assert_allclose, assert_array_equal

from neurosphere.fod import FodModel
from neurosphere.fod.analysis.metrics import acc
from neurosphere.fod.simulation.phantom import demo_phantom
from neurosphere.sphere.conversion import to_dipy

SCAN, TRUTH = demo_phantom()
GTAB = gradient_table(SCAN.gradients.bvals, bvecs=SCAN.gradients.directions)
WM = TRUTH.wm > 0.7
FIBRES = np.array([[0.6, 0.8, 0], [-0.48, 0.36, 0.8]])
CROSSING = multi_tensor(
    GTAB, [[1.7e-3, 3e-4, 3e-4]] * 2, S0=100, angles=FIBRES, fractions=[50, 50], snr=None
)[0]

pytestmark = pytest.mark.filterwarnings("ignore::PendingDeprecationWarning")  # dipy's, of its default basis


@pytest.fixture(scope="module")
def model():
    return FodModel(GTAB, device="cpu")


@pytest.fixture(scope="module")
def fit(model):
    return model.fit(SCAN.data, mask=SCAN.mask)


def degrees_to(axes, peaks):
    return np.degrees(np.arccos(abs(axes @ peaks.T).max(axis=1).clip(max=1)))


def test_the_fit_is_near_the_truth_in_dipys_basis(fit, model):
    assert (fit.model, fit.shape) == (model, SCAN.mask.shape)
    assert not fit.shm_coeff[~SCAN.mask].any()
    assert acc(fit.shm_coeff, to_dipy(TRUTH.fod, even=True))[WM].mean() > 0.97
    assert_allclose(
        fit.odf(default_sphere), sh_to_sf(fit.shm_coeff, default_sphere, sh_order_max=8), atol=1e-5
    )


def test_volume_fractions_are_csf_gm_wm(fit):
    for number, share in enumerate([TRUTH.csf, TRUTH.gm, TRUTH.wm]):
        assert (fit.volume_fractions[share > 0.95].argmax(axis=1) == number).mean() > 0.95
    assert_allclose(fit.volume_fractions[SCAN.mask].sum(axis=1), 1, atol=1e-5)


@pytest.mark.parametrize("index", [np.s_[3], np.s_[4:9, :, 2], np.s_[18, 18, 2], np.s_[..., 1], WM])
def test_indexing(fit, index):
    part = fit[index]
    assert part.shape == SCAN.mask[index].shape
    assert_array_equal(part.confidence, fit.confidence[index])
    assert part.peaks().peak_dirs.shape == (*part.shape, 3, 3)


def test_the_predicted_signal_is_the_scan_less_its_noise(fit):
    measured = SCAN.data[WM]
    residual = fit[WM].predict(S0=measured[:, 0].mean()) - measured
    assert 0.03 < residual.std() / measured[:, 0].mean() < 0.075  # the noise is 0.05
    with pytest.raises(ValueError, match="b=1000 only, got b=2000"):
        fit.predict(gtab=gradient_table(2 * GTAB.bvals, bvecs=GTAB.bvecs))


def test_one_voxel_and_dipys_peaks_from_model(model):
    assert degrees_to(FIBRES, model.fit(CROSSING).peaks().peak_dirs).max() < 4
    peaks = peaks_from_model(model, np.tile(CROSSING, (2, 1)), default_sphere, 0.5, 25)
    assert degrees_to(FIBRES, peaks.peak_dirs[1]).max() < 8


def test_a_list_of_voxels_has_no_neighbours(fit):
    model, voxels = FodModel(GTAB, responses=fit.responses), SCAN.data[SCAN.mask][::9]
    order = np.random.default_rng(0).permutation(len(voxels))
    assert_allclose(model.fit(voxels[order]).shm_coeff, model.fit(voxels).shm_coeff[order], atol=1e-4)


def test_voxels_without_signal_are_zero_and_the_data_stay_as_they_were(model):
    data = np.stack([CROSSING, 0 * CROSSING, CROSSING]).astype(np.float32)
    data[2, 5] = np.nan
    before = data.copy()
    assert model.fit(data).shm_coeff.any(axis=1).tolist() == [True, False, False]
    assert_array_equal(data, before)
    assert not model.fit(data, mask=np.zeros(3)).shm_coeff.any()


def test_a_fit_survives_pickling(fit):
    assert_array_equal(pickle.loads(pickle.dumps(fit)).odf(default_sphere), fit.odf(default_sphere))


def test_several_shells_need_a_choice(model):
    both = gradient_table(
        np.append(GTAB.bvals, 3 * GTAB.bvals[1:]), bvecs=np.vstack([GTAB.bvecs, GTAB.bvecs[1:]])
    )
    with pytest.raises(ValueError, match="several shells"):
        FodModel(both)
    found = FodModel(both, shell=1000).fit(np.append(CROSSING, np.ones(30)))
    assert_allclose(found.shm_coeff, model.fit(CROSSING).shm_coeff, atol=1e-4)


def test_wrong_shapes_are_refused(model):
    with pytest.raises(ValueError, match=r"\(\.\.\., 31\).*got \(4, 30\)"):
        model.fit(np.ones((4, 30)))
    with pytest.raises(ValueError, match=r"shape \(4,\), got \(5,\)"):
        model.fit(np.ones((4, 31)), mask=np.ones(5))
    with pytest.raises(ValueError, match="voxel_size"):
        FodModel(GTAB, voxel_size=(2, 2))


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs CUDA")
def test_cuda_agrees_with_the_cpu(fit):
    assert_allclose(
        FodModel(GTAB, device="cuda").fit(SCAN.data, mask=SCAN.mask).shm_coeff, fit.shm_coeff, atol=2e-3
    )
