import numpy as np
import pytest
from dipy.core.gradients import gradient_table
from dipy.sims.voxel import single_tensor
from numpy.testing import assert_allclose
from scipy.stats import kstest, rice

from neurosphere.fod.csd.microstructure import zeppelin
from neurosphere.fod.csd.responses import convolution_matrix
from neurosphere.fod.simulation.acquisition import shell_scheme, with_rician_noise
from neurosphere.fod.simulation.subjects import random_subject
from neurosphere.sphere.harmonics import real_harmonics


def test_a_fibres_signal_is_dipys():
    gradients = shell_scheme({1000: 30, 2000: 30}, 1, np.random.default_rng(0))
    fibre = real_harmonics(np.array([1.0, 0, 0]), 8, even=True)
    ours = convolution_matrix(gradients, zeppelin(np.array([0, 1000, 2000]), 1.7, 0.3)) @ fibre
    gtab = gradient_table(gradients.bvals, bvecs=gradients.directions)
    assert_allclose(ours, single_tensor(gtab, 1, evals=[1.7e-3, 3e-4, 3e-4], evecs=np.eye(3)), atol=1e-3)


def test_noise_is_rician():
    samples = with_rician_noise(np.full(5000, 3.0), 2.0, np.random.default_rng(0))
    assert kstest(samples, rice(1.5, scale=2).cdf).pvalue > 0.01


@pytest.mark.parametrize("seed", range(12))
def test_any_subject_is_physical_and_within_the_stated_ranges(seed):
    subject = random_subject(np.random.default_rng(seed), 8)
    tissues = np.stack([subject.anatomy.wm, subject.anatomy.gm, subject.anatomy.csf])
    assert tissues.min() >= 0
    assert_allclose(tissues.sum(axis=0), 1, atol=0.1)
    assert np.isfinite(subject.scan.data).all()
    shell = subject.scan.single_shell(subject.bval).gradients.shells[1]
    assert 700 <= shell.bval <= 3000
    assert 12 <= len(shell.volumes) <= 90
