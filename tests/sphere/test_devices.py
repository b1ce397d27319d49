"""What works on coefficients and meshes follows the device of its input."""

import pytest
import torch
from scipy.spatial.transform import Rotation

from neurosphere import sphere
from neurosphere.sphere import Grid, MeshResampler
from tests.sphere.devices import assert_same_on, on_other_devices

GRID = Grid.gauss(3, 27)
FUNCTIONS = {
    "rotate": lambda c: sphere.rotate(c, Rotation.random(2, rng=0)),
    "power_spectrum": sphere.power_spectrum,
    "laplacian": sphere.laplacian,
    "dipy": lambda c: sphere.from_dipy(2 * sphere.to_dipy(c, even=False), even=False),
    "healpy": lambda c: sphere.from_healpy(1j * sphere.to_healpy(c)),
    "torch-harmonics": lambda c: sphere.from_torch_harmonics(1j * sphere.to_torch_harmonics(c)),
    "resample to rings": lambda values: sphere.resample(values, GRID, Grid.healpix(2)),
    "resample to a mesh": lambda values: sphere.resample(values, GRID, Grid.icosahedral(1)),
    "barycentric": lambda values: MeshResampler(GRID, Grid.healpix(2)).values(values),
}


@on_other_devices
@pytest.mark.parametrize("function", FUNCTIONS.values(), ids=FUNCTIONS)
def test_follows_the_device(function, device):
    assert_same_on(device, function, torch.randn(2, 81))
