"""The network and its backbones, and what training minimises."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch
from scipy.spatial.transform import Rotation

from neurosphere.fod.csd.responses import tissue_matrix
from neurosphere.fod.csd.tissues import Tissues
from neurosphere.fod.networks.config import (
    EquivariantSizes,
    FodNetSizes,
    GsnoSizes,
    LossWeights,
    StackedSizes,
)
from neurosphere.fod.networks.features import FOD_UNIT
from neurosphere.fod.networks.inference import run_network, stack_inputs
from neurosphere.fod.networks.network import FodNetwork
from neurosphere.fod.networks.store import load_model
from neurosphere.fod.training.lesions import more_noise, random_lesion
from neurosphere.fod.training.loss import tissue_loss
from neurosphere.fod.training.pairs import read_pair
from neurosphere.nn.fused import ALL_BRANCHES
from neurosphere.sphere import rotate
from neurosphere.sphere.harmonics import degrees, real_harmonics
from tests.equivariance import relative_error


@pytest.fixture(scope="module")
def voxels():
    """Stored, since a sampled gate's error depends on its input, and the simulator changes."""
    return read_pair(Path(__file__).with_name("pair")).voxels


def build(architecture):
    torch.manual_seed(0)
    return FodNetwork(architecture).eval()


def equivariance_errors(network, voxels, rotation, *, offsets_too=True):
    """Of the FODs' degrees 2 to 8, and of the three amounts, which no rotation should change."""
    features = network.features(voxels)
    inputs, _ = features(features.around(np.arange(100, 200)))
    rotation = rotation.as_matrix()
    rotated = inputs._replace(
        **{
            name: rotate(getattr(inputs, name), rotation, even=True).astype(np.float32)
            for name in ("fods", "own")
        }
    )
    resolution = rotate(rotate(inputs.resolution, rotation, even=True).T, rotation, even=True).T
    rotated = rotated._replace(resolution=resolution.astype(np.float32))
    if offsets_too:
        rotated = rotated._replace(offsets=(inputs.offsets @ rotation.T).astype(np.float32))
    with torch.no_grad():
        before, after = (Tissues(network(stack_inputs([each]))[0].numpy()) for each in (inputs, rotated))
    expected = rotate(before.wm, rotation, even=True)
    return relative_error(after.wm[..., 1:], expected[..., 1:]), relative_error(after.amounts, before.amounts)


@pytest.fixture(scope="module", params=["shipped", "all branches, no signal"])
def network(request):
    sizes = GsnoSizes(
        signal=False, csd=True, channels=32, hidden=32, context=128, blocks=3, branches=ALL_BRANCHES
    )
    return load_model(None).network if request.param == "shipped" else build(sizes)


@pytest.mark.parametrize("seed", range(3))
def test_the_network_is_equivariant(network, voxels, seed):
    """The gate is sampled on a grid, so the network is not exact as its operators are."""
    shape, amounts = equivariance_errors(network, voxels, Rotation.random(rng=seed))
    assert shape < 0.03 and amounts < 0.005


def test_the_network_minds_where_neighbours_lie(network, voxels):
    """A quarter turn about z takes the gate's grid to itself, so nothing else differs."""
    turn = Rotation.from_euler("z", 90, degrees=True)
    assert max(equivariance_errors(network, voxels, turn)) < 1e-5
    assert min(equivariance_errors(network, voxels, turn, offsets_too=False)) > 1e-3


def test_a_3d_convolution_is_not_equivariant(voxels):
    assert equivariance_errors(build(FodNetSizes(channels=8)), voxels, Rotation.random(rng=1))[0] > 0.1


@pytest.mark.parametrize("signal", [True, False], ids=["scan", "from_fod"])
def test_a_voxels_result_does_not_depend_on_its_chunk(voxels, signal):
    voxels = voxels if signal else replace(voxels, measurements=None)
    model, rows = load_model(None, signal=signal), np.random.default_rng(0).permutation(len(voxels))[:50]
    assert relative_error(model.predict(voxels, rows)[0].wm, model.predict(voxels)[0].wm[rows]) < 1e-5


@pytest.mark.parametrize("signal", [True, False])
def test_with_the_signal_hidden_it_needs_nothing_but_the_fods(voxels, signal):
    network = build(GsnoSizes(signal=signal, blocks=1))
    bare = replace(voxels, lar=Tissues.of(voxels.lar.wm), measurements=None)
    found, from_fods = (run_network(network, network.features(each))[0] for each in (voxels, bare))
    assert np.array_equal(found.wm, from_fods.wm) != signal
    assert np.array_equal(found.gm, voxels.lar.gm) != signal


def test_with_the_signal_it_needs_no_fit(voxels):
    model, blank = load_model(None), replace(voxels, lar=Tissues(np.zeros_like(voxels.lar.coefficients)))
    assert not model.reads_csd
    assert np.array_equal(model.predict(blank)[0].coefficients, model.predict(voxels)[0].coefficients)


def test_a_lesion_takes_as_much_of_the_fibres_signal_as_of_their_density(voxels):
    """Noise aside, so the signals are those of the fit."""
    measured, rows = voxels.measurements, np.argsort(voxels.lar.fractions[:, 0])[-100:]
    design = tissue_matrix(measured.gradients, measured.responses)
    features = build(GsnoSizes(blocks=1)).features(voxels)
    around, features._noise = features.around(rows), 0.0
    for seed in range(6):
        change, left = random_lesion(features, voxels.lar, around, np.random.default_rng(seed))
        signals = change(voxels.lar[around].coefficients @ design.T)[:, 0]
        assert Tissues(left).density.sum() < voxels.lar[rows].density.sum()
        assert relative_error(signals, left @ design.T) < 0.1


def test_a_noisier_twin_is_told_the_noise_that_a_scan_of_it_would_show(voxels):
    network = build(GsnoSizes(blocks=1))
    features, measured = network.features(voxels), voxels.measurements
    for seed in range(3):
        noisier, change = more_noise(features, np.random.default_rng(seed))
        scanned = replace(voxels, measurements=replace(measured, signals=change(measured.signals)))
        assert noisier.sigma == pytest.approx(network.features(scanned).sigma, rel=0.1)
        assert noisier.sigma >= 1.2 * features.sigma


def test_the_default_network_is_the_shipped_one():
    assert load_model(None).network.architecture == GsnoSizes()


@pytest.mark.parametrize(
    ("architecture", "millions"), [(StackedSizes(), 1.11), (EquivariantSizes(), 1.47), (FodNetSizes(), 19.44)]
)
def test_the_papers_backbones_give_the_papers_sizes(architecture, millions):
    count = sum(weights.numel() for weights in FodNetwork(architecture).parameters())
    assert count / 1e6 == pytest.approx(millions, rel=0.02)


def fibres(*angles):
    axes = np.array([[np.cos(angle), np.sin(angle), 0] for angle in np.radians(angles)])
    degree = degrees(8, even=True)
    fod = real_harmonics(axes, 8, even=True).mean(axis=0) * np.exp(-0.015 * degree * (degree + 1)) / FOD_UNIT
    return torch.tensor(fod[None], dtype=torch.float32)


def test_the_loss_tells_a_merged_crossing_from_an_invented_fibre():
    def terms(found, true):
        found, true = (torch.nn.functional.pad(each, (0, 2)) for each in (found, true))
        return tissue_loss(found, torch.zeros(1), true, LossWeights(missed=1, extra=1))

    right, merged = terms(fibres(0, 70), fibres(0, 70)), terms(fibres(35), fibres(0, 70))
    invented = terms(fibres(0, 70), fibres(0))
    assert max(right[name] for name in ("acc", "squared", "density", "missed", "extra")) < 0.02
    assert merged["missed"] > 0.8
    assert invented["extra"] > 0.9 > 0.1 > invented["missed"]


def test_the_loss_minds_trackable_lobes_only_where_there_are_no_fibres():
    def term(found, true):
        found, true = (torch.nn.functional.pad(size * fibres(0), (0, 2), value=0.3) for size in (found, true))
        return tissue_loss(found, torch.zeros(1), true, LossWeights(trackable=1))["trackable"]

    assert term(0.2, 0.001) > 0.3 and term(0.01, 0.001) == term(1, 0.2) == 0


def test_the_network_cannot_run_away(voxels):
    network = build(GsnoSizes(blocks=6))
    features = network.features(voxels)
    inputs = stack_inputs([features(features.around(np.arange(20)))[0]])
    with torch.no_grad():
        for block in network.backbone.blocks:
            block.modulate.weight.mul_(30)
        assert network(inputs._replace(fods=100 * inputs.fods, own=100 * inputs.own))[0].abs().max() < 1e6
