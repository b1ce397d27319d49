"""The network's inputs, its ablations, and the shipped models on people whom they have not seen."""

import pickle
from copy import copy

import numpy as np
import pytest
import torch
from scipy.spatial.transform import Rotation

from neurosphere.cortex import Parcellator
from neurosphere.cortex.analysis.metrics import compare
from neurosphere.cortex.demo import fsaverage5
from neurosphere.cortex.networks.config import CortexGsnoSizes, UNetSizes
from neurosphere.cortex.networks.maps import N_FEATURES, SharedSphere, anterior, healpix, read_image
from neurosphere.cortex.networks.network import CortexNetwork
from neurosphere.cortex.networks.store import SHIPPED_ATLASES, choose_model
from neurosphere.io.meshes.surfaces import Mesh
from validation.cortex_data import HELD_OUT, MANUAL, Cache, packed
from validation.parcellation import calibration_error, measures

GRID = healpix(32)
POINTS = torch.tensor(GRID.points).float()


@pytest.fixture(scope="module")
def model():
    return choose_model(None, "aparc", "cpu")


def features(frame, hemisphere):
    maps = frame.maps(hemisphere, frame.resampler(hemisphere, hemisphere.sphere.vertices))
    return frame.features(read_image(maps.image, POINTS), maps.hemi, maps.has_white)


def test_the_inputs_depend_on_neither_units_nor_signs_nor_the_white_surfaces_pose(model):
    changed = copy(average := fsaverage5("lh", white=True))
    changed.sulc, changed.curv = -10 * average.sulc + 3, 7 * average.curv
    moved = Rotation.random(rng=0).apply(average.white.vertices) * [-0.001, 0.001, 0.001] + 0.04
    changed.white = Mesh(moved, average.white.faces)
    assert (features(model.network.frame, changed) - features(model.network.frame, average)).abs().mean(
        dim=0
    ).max() < 0.01


def test_the_right_hemisphere_is_laid_on_the_left(model):
    left, right = (features(model.network.frame, fsaverage5(hemi, white=True)) for hemi in ("lh", "rh"))
    assert torch.allclose(left[:, 0], left[:, 2], atol=0.02)  # fsaverage is the template
    assert np.corrcoef(left[:, 0], right[:, 0])[0, 1] > 0.9
    assert (left[:, 11:14] * right[:, 11:14]).sum(dim=1).mean() > 0.8 * 1.5**2  # the normals


def test_the_kernels_direction_field_is_tangent_and_singular_only_outside_the_cortex(model):
    field = anterior(GRID.points)
    assert np.allclose((field * GRID.points).sum(axis=1), 0, atol=1e-6)
    field /= np.linalg.norm(field, axis=1, keepdims=True)
    moved = anterior(Rotation.from_rotvec([0.01, 0.01, 0.01]).apply(GRID.points))
    abrupt = (field * moved).sum(axis=1) < 0.9 * np.linalg.norm(moved, axis=1)
    assert abrupt.any() and not model.network.frequencies("lh").argmax(dim=1)[abrupt].any()


def test_without_registration_no_input_tells_where_a_pixel_lies():
    """So an equivariant backbone makes an equivariant network, as the paper's comparison needs."""
    frame, average, turned = SharedSphere(32, registered=False), fsaverage5("lh"), fsaverage5("lh")
    turned.sphere = Mesh(average.sphere.vertices[:, [1, 0, 2]] * [-1, 1, 1], average.sphere.faces)
    sizes = CortexGsnoSizes(
        registration="none", prior=False, channels=4, degrees=(8,), branches=["equivariant"]
    )
    network = CortexNetwork([sizes], {"lh": ["a", "b"]})
    torch.nn.init.normal_(network.members[0].head.weight)
    before, after = (
        network.at_vertices(
            network(features(frame, each)[None], torch.tensor([0]))[0].detach(), "lh", each.sphere.vertices
        )
        for each in (average, turned)
    )
    assert abs(after - before).mean() < 0.01 * before.std(axis=0).min()


@pytest.mark.parametrize("prior", [True, False])
@pytest.mark.parametrize("sizes", [UNetSizes(widths=(4,)), CortexGsnoSizes(channels=4, degrees=(4,))])
def test_without_the_prior_nothing_of_it_reaches_the_output(sizes, prior):
    network = CortexNetwork([sizes.model_copy(update={"prior": prior})], {"lh": ["a", "b"]})
    torch.nn.init.normal_(network.members[0].head.weight)
    other, inputs = (
        pickle.loads(pickle.dumps(network)),
        (torch.randn(1, len(GRID), N_FEATURES), torch.tensor([0])),
    )
    other.prior.random_(256)
    assert torch.equal(network(*inputs)[0], other(*inputs)[0]) != prior


def test_hemispheres_may_have_different_regions():
    halves = [fsaverage5(hemi) for hemi in ("lh", "rh")]
    names = [np.char.add(each.hemi, each.sphere.vertices.argmax(axis=1).astype(str)) for each in halves]
    fitted = Parcellator("thirds", n_steps=2).fit(halves, names)
    assert set(fitted.names_["rh"]) - set(fitted.names_["lh"]) == {"rh0", "rh1", "rh2"}
    assert fitted.score(halves, names) > 0.95


def test_an_ensemble_averages_its_members_logits():
    sizes, regions = [UNetSizes(widths=(width,)) for width in (4, 6)], {"lh": ["a", "b"]}
    joined, members = CortexNetwork(sizes, regions), [CortexNetwork([each], regions) for each in sizes]
    for part, member in zip(joined.members, members, strict=True):
        torch.nn.init.normal_(part.head.weight)
        member.members[0] = part
    inputs = torch.randn(1, len(GRID), N_FEATURES), torch.tensor([0])
    assert torch.allclose(joined(*inputs)[0], sum(each(*inputs)[0] for each in members) / 2, atol=1e-4)


def test_only_the_dkt_model_descends_from_mindboggle():
    runs = {atlas: choose_model(None, atlas, "cpu").description.training for atlas in SHIPPED_ATLASES}
    people = {atlas: max(run["subjects"]["train"] for run in runs[atlas]) for atlas in runs}
    assert people == {"aparc": 48, "aparc.a2009s": 47, "aparc.DKTatlas": 71}
    assert runs["aparc.DKTatlas"][:2] == runs["aparc"][:2]


def test_on_held_out_manual_labels_dkt_beats_its_prior_is_calibrated_and_keeps_areas(data, tmp_path):
    model, cache = choose_model(None, "aparc.DKTatlas", "cpu"), Cache(tmp_path)
    people = [each for each in packed("mindboggle", MANUAL) if each.subject in HELD_OUT["aparc.DKTatlas"]][
        ::3
    ]
    dices, priors, confidences, rights, insulas = [], [], [], [], []
    for each in people:
        labels, confidence = cache.labelling(each, model)
        dices.append(compare(labels, each.labels).dice)
        priors.append(compare(cache.labelling(each, model, prior=True)[0], each.labels).dice)
        confidences.append(confidence[labels.indices > 0])
        rights.append((labels.indices == each.labels.indices)[labels.indices > 0])
        insulas.append([measures(each, one)["area", "insula"] for one in (labels, each.labels)])
    assert np.mean(dices) > max(0.88, np.mean(priors) + 0.02) and min(dices) > 0.83
    assert calibration_error(np.concatenate(confidences), np.concatenate(rights)) < 0.02
    assert np.divide(*np.sum(insulas, axis=0)) == pytest.approx(1, abs=0.05)
