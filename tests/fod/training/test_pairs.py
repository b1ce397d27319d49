"""Targets without a reference scan, and the loss of the three-tissue network."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose

from neurosphere.fod.csd.linear import shape_design
from neurosphere.fod.csd.responses import SQRT_4PI
from neurosphere.fod.csd.tissues import Tissues
from neurosphere.fod.deconvolution import deconvolve_scan
from neurosphere.fod.networks.config import LossWeights
from neurosphere.fod.simulation.phantom import demo_phantom
from neurosphere.fod.training.loss import Targets, batch_loss, tissue_loss
from neurosphere.fod.training.pairs import Pair, read_pair, write_pair
from neurosphere.fod.training.preparation import AS_GIVEN, Protocol, input_volumes
from neurosphere.fod.training.simulated import simulated_pair


def one_scan(tissues, hidden, distilled):
    no_twins = torch.zeros(0, tissues.shape[1])
    return Targets(tissues, [hidden], [distilled], torch.tensor([False]), torch.tensor([True]), no_twins)


def hidden_direction_pair(subject, scan, shown, start):
    """With no reference, the fit ``start`` of the volumes ``shown`` must predict the signal of the others."""
    b0, shell = scan.gradients.shells
    hidden = scan.select(np.append(np.setdiff1d(shell.volumes, shown), b0.volumes[0]))
    design, lar = shape_design(hidden.gradients, start.responses.wm)[:-1], start.tissues
    shapes = hidden.data[start.mask][:, :-1] @ np.linalg.pinv(design, rtol=1e-3).T
    target = Tissues.of(np.column_stack([lar.density, shapes]).astype(np.float32), lar.gm, lar.csf)
    return Pair(subject, start.voxels(), target, design / np.linalg.norm(design, 2))


def test_hidden_directions_favour_the_true_fibres(tmp_path):
    scan, truth = demo_phantom()
    shown = input_volumes(scan, Protocol((1000,), 20))
    start = deconvolve_scan(scan.select(shown), AS_GIVEN)
    write_pair(tmp_path, hidden_direction_pair("phantom", scan, shown, start))
    pair, wm = read_pair(tmp_path), truth.wm[scan.mask] > 0.7
    assert (pair.hidden.shape, pair.voxels.measurements.signals.shape[1]) == ((10, 44), 21)
    targets = one_scan(
        torch.tensor(pair.har[wm].coefficients)[None], torch.tensor(pair.hidden).float(), False
    )

    def loss(fods):
        tissues = torch.tensor(Tissues.of(fods).coefficients).float()
        return batch_loss(tissues[None], torch.zeros(1, len(fods)), targets, LossWeights())

    true = truth.fod[scan.mask][wm]
    assert loss(true) < loss(pair.voxels.lar.wm[wm]) < 0.3 * loss(np.random.default_rng(0).permutation(true))


@pytest.mark.parametrize("distilled", [False, True])
def test_only_a_measured_reference_teaches_confidence(tmp_path, distilled):
    write_pair(tmp_path, replace(simulated_pair(7, 0, 8), distilled=distilled))
    pair = read_pair(tmp_path)
    true, found = (torch.tensor(each.coefficients)[None] * SQRT_4PI for each in (pair.har, pair.voxels.lar))
    confidence = torch.zeros(found.shape[:2], requires_grad=True)
    batch_loss(found, confidence, one_scan(true, None, pair.distilled), LossWeights()).backward()
    assert bool(confidence.grad.any()) != distilled


def test_a_wrong_density_costs_nothing_in_the_terms_of_shape():
    true = torch.tensor(simulated_pair(7, 0, 8).har.coefficients) * SQRT_4PI
    thinned = true.clone()
    Tissues(thinned).wm.mul_(0.5)
    right, wrong = (
        tissue_loss(each, torch.zeros(len(true)), true, LossWeights()) for each in (true, thinned)
    )
    assert right.pop("density") == 0
    assert wrong.pop("density") > 0.1
    assert_allclose(list(wrong.values()), list(right.values()), atol=1e-5)


@pytest.mark.parametrize(("csf", "ratio"), [(0.0, 1), (0.6, 6)])
def test_too_little_density_costs_more_than_too_much_only_in_oedema(csf, ratio):
    def tissues(density):
        rows = torch.zeros(1, 47)
        rows[0, 0], rows[0, 1], rows[0, -1] = density, 0.3, csf
        return rows

    under, over = (
        tissue_loss(tissues(found), torch.zeros(1), tissues(0.4), LossWeights(oedema=5))["density"]
        for found in (0.2, 0.6)
    )
    assert float(under / over) == pytest.approx(ratio, rel=1e-4)


@pytest.mark.parametrize("number", range(4))
def test_simulated_targets_are_finite_and_about_as_large_as_the_inputs_fit(number):
    pair = simulated_pair(11, number, 8)
    assert np.isfinite(pair.har.coefficients).all()
    assert pair.har.amounts.min() >= 0
    assert np.median(pair.har.total / pair.voxels.lar.total) == pytest.approx(1, abs=0.25)


def test_the_lesion_term_sees_only_the_ratio_of_twins():
    true = torch.rand(2, 30, 47)
    true[1] = 0.6 * true[0]
    targets = Targets(true, [None] * 2, [True] * 2, *torch.ones(2, 2, dtype=torch.bool), torch.ones(2, 30))

    def term(healthy, lesioned):
        found = true * torch.tensor([healthy, lesioned])[:, None, None]
        with_it, without = (
            batch_loss(found, torch.zeros(2, 30), targets, LossWeights(lesion=w)) for w in (2, 0)
        )
        return float(with_it - without)

    assert term(1.3, 1.3) == pytest.approx(0, abs=1e-5)
    assert term(1.0, 1.5) == pytest.approx(0.3, abs=0.03)
