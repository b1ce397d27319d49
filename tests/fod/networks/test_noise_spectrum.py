import numpy as np
import pytest
from numpy.testing import assert_allclose

from neurosphere.fod.csd.tissues import Tissues
from neurosphere.fod.networks.noise_spectrum import noise_spectrum
from neurosphere.fod.voxels import Measurements, Voxels

SIGMA = 7.0


def spectrum(data):
    mask = np.ones(data.shape[:3], bool)
    lar = Tissues(np.zeros((mask.size, 47), np.float32))
    voxels = Voxels.in_mask(mask, np.eye(3), lar, Measurements(data[mask], None, None))
    return noise_spectrum(voxels, np.arange(mask.size), SIGMA)


def noise(*shape):
    return SIGMA * np.random.default_rng(0).standard_normal(shape)


@pytest.mark.parametrize("shape", [(10, 10, 10, 13), (10, 10, 10, 91), (30, 30, 1, 31)])
def test_white_noise_gives_zero_even_if_its_size_is_misjudged(shape):
    assert_allclose(spectrum(noise(*shape)), 0, atol=0.15)
    assert_allclose(spectrum(2 * noise(*shape)), spectrum(noise(*shape)), atol=1e-5)


def test_removing_weak_components_steepens_it():
    data = noise(10, 10, 10, 20)
    data[..., 10:] *= 0.2
    first, *_, last = spectrum(data)
    assert first - last > 1.5


def test_the_storage_order_does_not_matter():
    data = noise(12, 11, 10, 20)
    assert_allclose(spectrum(data.transpose(2, 0, 1, 3)[::-1]), spectrum(data), atol=1e-6)


def test_a_list_of_voxels_tells_nothing():
    assert not spectrum(noise(50, 1, 1, 20)).any()
