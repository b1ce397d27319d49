"""The dipy-style API."""

import pickle
import warnings

import numpy as np
import pytest
import torch
from dipy.core.gradients import gradient_table
from dipy.data import default_sphere
from dipy.direction import peaks_from_model
from dipy.reconst.odf import gfa
from dipy.reconst.shm import sh_to_sf
from dipy.sims.voxel import multi_tensor
from numpy.testing import assert_allclose, assert_array_equal

from neurosphere.fod import CsdModel, FodModel
from neurosphere.fod.analysis.metrics import acc
from neurosphere.fod.analysis.peaks import find_peaks
from neurosphere.fod.simulation.phantom import demo_phantom
from neurosphere.io import read_image, read_scan
from neurosphere.sphere import from_dipy, rotate
from neurosphere.sphere.conversion import to_dipy
from tests.release.stored import ONE_SHELL_MODEL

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
    residual = fit[WM].predict(S0=measured[:, 0]) - measured
    assert 0.045 < residual.std() / measured[:, 0].mean() < 0.065  # the noise is 0.05, also in S0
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


def test_one_of_several_shells_can_be_chosen(model):
    both = gradient_table(
        np.append(GTAB.bvals, 3 * GTAB.bvals[1:]), bvecs=np.vstack([GTAB.bvecs, GTAB.bvecs[1:]])
    )
    with pytest.raises(ValueError, match="several shells"):
        FodModel(both, weights=ONE_SHELL_MODEL)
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


def test_arguments_by_position_npeaks_and_gfa(model, fit):
    one = model.fit(CROSSING[None], [True])
    assert_array_equal(one.predict(GTAB, 100), one.predict(S0=100))
    assert one.peaks(npeaks=5).peak_dirs.shape == (1, 5, 3)
    assert_allclose(one.peaks(npeaks=1).peak_values[:, 0], one.peaks().peak_values[:, 0])
    assert_allclose(fit.gfa[WM], gfa(fit[WM].odf(default_sphere)), atol=0.01)
    assert not fit.gfa[~SCAN.mask].any()


@pytest.mark.parametrize("kind", [CsdModel, FodModel])
def test_a_dropout_is_named_and_repaired_in_a_copy(kind):
    part = np.s_[8:22, 8:22, 1:3]
    data = SCAN.data[part].copy()
    clean = kind(GTAB).fit(data, SCAN.mask[part])
    data[..., 5] *= 0.3
    with pytest.warns(UserWarning, match="dropout in volume 5"):
        found = kind(GTAB).fit(data, SCAN.mask[part])
    assert acc(found.shm_coeff, clean.shm_coeff)[WM[part]].mean() > 0.97
    assert_allclose(data[..., 5], 0.3 * SCAN.data[part][..., 5])


@pytest.mark.parametrize("frame", ["bvec", "voxel", "scanner"])
def test_a_saved_fit_is_in_mrtrix_basis_and_scanner_axes(data, tmp_path, frame):
    folder = data / "dmri/cube"
    scan, bvecs = read_scan(folder / "single_shell"), np.loadtxt(folder / "single_shell/dwi.bvec").T
    vectors = {"bvec": bvecs, "voxel": bvecs * [-1, 1, 1], "scanner": scan.gradients.directions}[frame]
    model = CsdModel(gradient_table(scan.gradients.bvals, bvecs=vectors), affine=scan.affine, frame=frame)
    fit = model.fit(scan.data, scan.mask)
    fit.save(tmp_path / "wm.mif", gm=tmp_path / "gm.nii")
    saved, affine = read_image(tmp_path / "wm.mif")
    reference, wm = (read_image(folder / f"reference/{name}.nii.gz")[0] for name in ("ss3t_wmfod", "wm_mask"))
    assert acc(saved, reference)[wm > 0].mean() > 0.98
    assert_allclose(affine, scan.affine, atol=1e-4)
    assert_array_equal(read_image(tmp_path / "gm.nii")[0], fit.gm)
    # dipy's tracking steps along the array's axes, whichever frame the table came in.
    axes = scan.affine[:3, :3] / np.linalg.norm(scan.affine[:3, :3], axis=0)
    expected, found = find_peaks(reference[wm > 0])[0][:, 0] @ axes, fit.peaks().peak_dirs[wm > 0, 0]
    sampled = default_sphere.vertices[fit.odf(default_sphere)[wm > 0].argmax(axis=1)]
    for directions in found, sampled:
        assert np.median(np.abs((directions * expected).sum(axis=1))) > 0.99
    assert acc(from_dipy(fit.shm_coeff), rotate(saved, axes.T, even=True))[wm > 0].min() > 0.999
    with pytest.raises(ValueError, match="whole fit"):
        fit[2:5].save(tmp_path / "part.nii")


def test_a_correct_bvec_file_is_not_blamed(data, tmp_path):
    folder = data / "dmri/cube/single_shell"
    scan = read_scan(folder)
    gtab = gradient_table(scan.gradients.bvals, bvecs=np.loadtxt(folder / "dwi.bvec").T)
    with pytest.warns(UserWarning, match="leave the file as it is, and give the model that affine"):
        fit = FodModel(gtab, voxel_size=2.5).fit(scan.data, scan.mask)
    with pytest.raises(ValueError, match="affine"):
        fit.save(tmp_path / "wm.nii")
    with warnings.catch_warnings(action="error", category=UserWarning):
        FodModel(gtab, affine=scan.affine).fit(scan.data, scan.mask)


def test_with_an_affine_a_flipped_table_is_corrected_unless_its_frame_is_stated(data):
    folder = data / "dmri/column/single_shell"
    scan, bvecs = read_scan(folder), np.loadtxt(folder / "dwi.bvec").T
    right, flipped = (gradient_table(scan.gradients.bvals, bvecs=bvecs * [1, y, 1]) for y in (1, -1))
    expected = CsdModel(right, affine=scan.affine).fit(scan.data, scan.mask)
    with pytest.warns(UserWarning, match=r"corrected: \(x, y, z\) becomes \(x, -y, z\) in gtab"):
        found = CsdModel(flipped, affine=scan.affine).fit(scan.data, scan.mask)
    assert_allclose(found.shm_coeff, expected.shm_coeff, atol=1e-2)
    assert_allclose(found.predict(), expected.predict(), atol=1e-2)
    with pytest.warns(UserWarning, match="used as given"):
        CsdModel(flipped, affine=scan.affine, frame="bvec").fit(scan.data, scan.mask)


@pytest.mark.parametrize("size", [1.25, 3])
def test_assuming_voxels_of_2_mm_costs_next_to_nothing(fit, size):
    found = FodModel(GTAB, voxel_size=size, normalise=True).fit(SCAN.data, SCAN.mask)
    assert acc(found.shm_coeff, fit.shm_coeff)[WM].min() > 0.999
