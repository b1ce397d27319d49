"""The maps of FA and MD, against known tensors and dipy."""

import numpy as np
from dipy.core.gradients import gradient_table
from dipy.reconst.dti import TensorModel

from neurosphere.fod.preprocess.tensor import tensor_maps
from neurosphere.io import read_scan
from tests.fod.heads import table


def test_a_known_tensor_is_found_from_the_low_shells_alone():
    gradients, axis = table({1000: 12, 3000: 20}, b0_volumes=2), np.array([0.6, 0, 0.8])
    signal = 800 * np.exp(-gradients.bvals * (0.3e-3 + 1.4e-3 * (gradients.directions @ axis) ** 2))
    signal[gradients.bvals > 2000] += 100
    maps = tensor_maps(np.stack([signal, 0 * signal]), gradients)
    np.testing.assert_allclose(maps.fa, [1.4 / np.sqrt(1.7**2 + 2 * 0.3**2), 0], atol=1e-4)
    np.testing.assert_allclose(maps.md, [2.3e-3 / 3, 0], rtol=1e-4)
    np.testing.assert_allclose(maps.b0, [800, 0])
    np.testing.assert_allclose(np.abs(maps.axes @ axis), [1, 0], atol=1e-4)


def test_real_maps_are_dipys(data):
    scan = read_scan(data / "dmri/cube/single_shell")
    signals = scan.data[scan.mask][::5]
    maps = tensor_maps(signals, scan.gradients)
    fit = TensorModel(gradient_table(scan.gradients.bvals, bvecs=scan.gradients.directions)).fit(signals)
    assert np.quantile(np.abs(maps.fa - fit.fa), 0.9) < 0.01
    assert np.quantile(np.abs(maps.md / fit.md - 1), 0.9) < 0.01
