"""The networks before training, and what training minimises."""

from pathlib import Path

import numpy as np
import pytest
import torch
from scipy.spatial.transform import Rotation

from neurosphere.fod.networks.config import Equivariant, FodNet, Gsno, LossWeights, Multitissue, Stacked
from neurosphere.fod.networks.features import FOD_UNIT, Features
from neurosphere.fod.networks.inference import features_for, run_network, stack_inputs
from neurosphere.fod.networks.store import build_network
from neurosphere.fod.training.loss import fod_loss
from neurosphere.fod.training.pairs import read_pair
from neurosphere.sphere import rotate
from neurosphere.sphere.harmonics import degrees, real_harmonics
from tests.equivariance import relative_error


@pytest.fixture(scope="module")
def voxels():
    """Stored, since a sampled gate's error depends on its input, and the simulator changes."""
    return read_pair(Path(__file__).with_name("pair")).voxels


def built(architecture):
    torch.manual_seed(0)
    return build_network(architecture).eval()


def equivariance_error(network, voxels, *, offsets_too):
    features = Features(voxels, signal=False, steps=network.steps)
    inputs, _ = features(features.around(np.arange(100, 200)))
    rotation = Rotation.random(rng=1).as_matrix()
    rotated = inputs._replace(fods=rotate(inputs.fods, rotation, even=True).astype(np.float32))
    if offsets_too:
        rotated = rotated._replace(offsets=(inputs.offsets @ rotation.T).astype(np.float32))
    with torch.no_grad():
        before, after = (network(*stack_inputs([each]))[0] for each in (inputs, rotated))
    return relative_error(after, rotate(before, rotation, even=True))


def test_the_network_is_equivariant_and_minds_where_neighbours_lie(voxels):
    """The gate is sampled on a grid, so the network is not exact as its operators are."""
    network = built(Gsno(signal=False))
    assert equivariance_error(network, voxels, offsets_too=True) < 0.07
    assert equivariance_error(network, voxels, offsets_too=False) > 0.2


def test_a_3d_convolution_is_not_equivariant(voxels):
    assert (
        equivariance_error(built(FodNet(kind="fodnet", channels=8, patch=9)), voxels, offsets_too=True) > 0.1
    )


@pytest.mark.parametrize("architecture", [Gsno(), Multitissue(kind="multitissue")])
def test_a_voxels_result_does_not_depend_on_its_chunk(voxels, architecture):
    features = features_for(network := built(architecture), voxels)
    rows = np.random.default_rng(0).permutation(len(voxels))[:50]
    assert (
        relative_error(run_network(network, features, rows)[0].wm, run_network(network, features)[0].wm[rows])
        < 1e-5
    )


@pytest.mark.parametrize(
    ("architecture", "millions"),
    [
        (Stacked(kind="stacked"), 1.11),
        (Equivariant(kind="equivariant"), 1.47),
        (FodNet(kind="fodnet"), 19.44),
    ],
)
def test_the_papers_networks_have_the_papers_sizes(architecture, millions):
    count = sum(weights.numel() for weights in build_network(architecture).parameters())
    assert count / 1e6 == pytest.approx(millions, rel=0.02)


def fibres(*angles):
    axes = np.array([[np.cos(angle), np.sin(angle), 0] for angle in np.radians(angles)])
    degree = degrees(8, even=True)
    fod = real_harmonics(axes, 8, even=True).mean(axis=0) * np.exp(-0.015 * degree * (degree + 1)) / FOD_UNIT
    return torch.tensor(fod[None], dtype=torch.float32)


def test_the_loss_tells_a_merged_crossing_from_an_invented_fibre():
    def terms(found, true):
        answer = torch.nn.functional.pad(true, (0, 2))
        return fod_loss(found, torch.zeros(1), answer, LossWeights(missed=1, extra=1))

    right, merged = terms(fibres(0, 70), fibres(0, 70)), terms(fibres(35), fibres(0, 70))
    invented = terms(fibres(0, 70), fibres(0))
    assert max(right[name] for name in ("acc", "squared", "density", "missed", "extra")) < 0.02
    assert merged["missed"] > 0.8
    assert invented["extra"] > 0.9 > 0.1 > invented["missed"]


def test_the_three_tissue_network_cannot_run_away(voxels):
    network = built(Multitissue(kind="multitissue", blocks=6))
    features = features_for(network, voxels)
    fods, *others = stack_inputs([features(features.around(np.arange(20)))[0]])
    with torch.no_grad():
        for block in network.blocks:
            block.steer.weight.mul_(30)
        assert network(100 * fods, *others)[0].abs().max() < 1e6
