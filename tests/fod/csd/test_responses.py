"""Response functions: the signals that they predict, and their files."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

from neurosphere.fod.csd.directions import spread_axes
from neurosphere.fod.csd.microstructure import typical_responses, zeppelin
from neurosphere.fod.csd.responses import (
    RESPONSE_FILES,
    convolution_matrix,
    read_responses,
    signal_decay,
    tissue_matrix,
    write_responses,
)
from neurosphere.io import Gradients, read_image, write_image
from neurosphere.sphere.harmonics import real_harmonics

BVALS = np.array([0.0, 1000, 2000])
GRADIENTS = Gradients.from_table(spread_axes(30), np.tile(BVALS[[2, 0, 1]], 10))
RESPONSES = typical_responses(BVALS, 800.0)


@pytest.fixture
def files(tmp_path):
    write_responses(tmp_path, RESPONSES, GRADIENTS)
    return [tmp_path / name for name in RESPONSE_FILES]


def test_a_spike_convolved_with_a_tensors_response_is_that_tensors_signal():
    fibre = np.array([2.0, -1, 2]) / 3
    spike = real_harmonics(fibre, 10, even=True)
    signal = convolution_matrix(GRADIENTS, zeppelin(BVALS, 1.7, 0.3), lmax=10) @ spike
    diffusivity = 0.3e-3 + 1.4e-3 * (GRADIENTS.directions @ fibre) ** 2
    assert_allclose(signal, np.exp(-GRADIENTS.bvals * diffusivity), atol=2e-4)


def test_a_pure_tissue_has_an_amount_of_one_over_root_four_pi():
    pure_fluid = np.eye(47)[-1] / np.sqrt(4 * np.pi)
    expected = 3.5 * 800 * np.exp(-3e-3 * GRADIENTS.bvals)
    assert_allclose(tissue_matrix(GRADIENTS, RESPONSES) @ pure_fluid, expected)


@pytest.mark.parametrize("bval", [500, 1000, 3000, 5000])
def test_typical_responses_decay_in_order(bval):
    responses = typical_responses(np.array([0.0, bval]), 1.0)
    assert signal_decay(responses.wm) < signal_decay(responses.gm) < signal_decay(responses.csf)


def test_files_keep_their_values(files):
    for tissue, found in read_responses(files, GRADIENTS).by_tissue().items():
        assert_allclose(found, RESPONSES.by_tissue()[tissue], rtol=1e-10)


def test_mrtrix_predicts_the_same_signal_from_the_files(files, tmp_path, mrtrix):
    fod = np.random.default_rng(0).normal(size=45)
    write_image(tmp_path / "fod.nii", fod.reshape(1, 1, 1, -1), np.eye(4))
    mrtrix("shconv", tmp_path / "fod.nii", files[0], tmp_path / "signal.nii")
    np.savetxt(tmp_path / "grad.b", np.column_stack([spread_axes(30), GRADIENTS.bvals]))
    mrtrix("sh2amp", tmp_path / "signal.nii", tmp_path / "grad.b", tmp_path / "dwi.nii")
    expected = read_image(tmp_path / "dwi.nii")[0].ravel()
    assert_allclose(convolution_matrix(GRADIENTS, RESPONSES.wm) @ fod, expected, atol=0.01)


@pytest.mark.parametrize("order", [(0, 2, 1), (1, 0, 2), (2, 1, 0), (0, 0, 2), (0, 1, 1)], ids=str)
def test_files_out_of_order_are_refused(files, order):
    with pytest.raises(ValueError, match=r"response_\w+\.txt.*in the order WM GM CSF"):
        read_responses([files[number] for number in order], GRADIENTS)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("900\n400\n", "has 2 rows, but the scan needs 3 rows, one for each of b = 0, 1000, 2000"),
        ("900\n400\n-3\n", "must be positive"),
        ("200\n400\n900\n", "rising b"),
        ("4 900,5\n2 400,5\n1 200,5\n", "thousands mark"),
        ("# Shells: 0,1000,3000\n900\n400\n200\n", "made for b = 0, 1000, 3000"),
    ],
)
def test_a_file_that_does_not_fit_is_refused(files, text, cause):
    files[1].write_text(text)
    with pytest.raises(ValueError, match=rf"response_gm\.txt.*{cause}"):
        read_responses(files, GRADIENTS)


@pytest.mark.parametrize(
    "text", ["# Shells: 5,999,2010\n900\n400\n200", "900 400 200", "900 0\n400 0\n200 0"]
)
def test_an_isotropic_response_may_be_written_loosely(files, text):
    files[1].write_text(text)
    assert_allclose(read_responses(files, GRADIENTS).gm, [[900], [400], [200]])


def test_responses_for_other_shells_predict_nothing():
    with pytest.raises(ValueError, match="expected a wm response with 3 rows"):
        tissue_matrix(GRADIENTS, typical_responses(BVALS[:2], 1.0))
