"""The registration to fsaverage: whatever the sphere, and around tissue that does not fit."""

import numpy as np
import pytest
import torch

from neurosphere.cortex import (
    Hemisphere,
    Parcellator,
    RegisteredSphere,
    dice,
    read_hemisphere,
    register_to_fsaverage,
)
from neurosphere.cortex.demo import fsaverage5
from neurosphere.cortex.networks.labelling import parcellate
from neurosphere.cortex.networks.store import choose_model
from neurosphere.cortex.registration.alignment import Registration
from neurosphere.cortex.registration.fields import Field, healpix_points
from neurosphere.cortex.registration.misfit import find_strain
from neurosphere.cortex.surfaces.resample import vote
from neurosphere.cortex.surfaces.standard import fsaverage5_file
from neurosphere.io.meshes.surfaces import read_mesh
from validation.cortex_data import MANUAL, atlas_on_fsaverage, icosphere, in_lobes, packed
from validation.registration import add_lesion, degrees_between, dice_over

AVERAGE, WHITE = fsaverage5("lh"), read_mesh(fsaverage5_file("lh", "white"))


@pytest.mark.parametrize(("zoom", "remade"), [(1.15, False), (4, True)])
def test_a_conformally_distorted_sphere_still_finds_fsaverage(zoom, remade):
    x, y, z = AVERAGE.sphere.vertices.T.astype(float)
    points = np.column_stack([2 * zoom * x, 2 * zoom * y, (1 + z) * zoom**2 - (1 - z)])
    points /= np.linalg.norm(points, axis=1, keepdims=True)
    found = register_to_fsaverage(
        Hemisphere("lh", points, WHITE.faces, curv=AVERAGE.curv, sulc=AVERAGE.sulc, white=WHITE.vertices)
    )
    assert degrees_between(found.sphere.vertices, AVERAGE.sphere.vertices) < 2.5
    assert (found.quality["sphere_remade"], found.warnings) == (remade, ())


def test_a_lesion_is_found_named_and_kept_from_the_rest(data):
    healthy, model = (
        read_hemisphere(data / "cortex/native", "lh", atlas="aparc"),
        choose_model(None, "aparc", "cpu"),
    )
    inside = in_lobes(healthy.labels)[1]
    found = parcellate(changed := add_lesion(healthy, inside), model)
    assert "left cortex, in the parietal lobe," in found.warnings[0]
    assert dice_over(~inside, found.labels, healthy.labels) > 0.86
    assert found.confidence[inside].mean() < found.confidence[~inside].mean() - 0.2
    changed.lesion = inside
    assert register_to_fsaverage(changed).warnings == ()


def test_a_sulcus_is_not_matched_with_the_next_that_fits_as_well(data):
    """By the folding alone, this person's pars opercularis lands a gyrus away, at a Dice under 0.3."""
    person, atlas = packed("mindboggle", MANUAL, "MMRR-21-21")[0], atlas_on_fsaverage("lh", MANUAL)
    found = vote(atlas.indices, icosphere(), register_to_fsaverage(person).sphere.vertices)
    ours, manual = (each == atlas.names.index("parsopercularis") for each in (found, person.labels.indices))
    assert 2 * (ours & manual).sum() / (ours.sum() + manual.sum()) > 0.5


@pytest.mark.parametrize(("size", "warned"), [(0.2, False), (0.8, True)])
def test_a_warp_that_squeezes_a_fold_hard_is_named(size, warned):
    points, centre = healpix_points(32), torch.tensor([-0.6, 0.64, 0.48])
    moves = size * (centre - points) * ((points @ centre - 1) / 0.05).exp()[:, None]
    warp = Registration(Field(torch.zeros(2, 1)), torch.eye(3), Field.from_healpix(moves.T))
    warnings = find_strain(warp, "lh")[1]
    assert ("left frontal lobe is uncertain" in "".join(warnings)) == bool(warnings) == warned


def test_noise_gets_a_warning_and_no_confidence():
    curv, sulc = np.random.default_rng(0).normal(size=(2, len(AVERAGE)))
    noise = Hemisphere("lh", AVERAGE.sphere.vertices, WHITE.faces, curv=curv, sulc=sulc)
    found = parcellate(noise, choose_model(None, "aparc", "cpu"))
    assert "poor registration" in found.warnings[0]
    assert found.confidence.max() < 0.2


def test_freesurfers_registration_is_loaded_and_other_spheres_are_refused(data):
    surf = data / "cortex/native/surf"
    hemisphere = read_hemisphere(surf.parent, "lh", atlas="aparc")
    found = RegisteredSphere.load(hemisphere, surf / "lh.sphere.reg")
    assert degrees_between(found.sphere.vertices, read_mesh(surf / "lh.sphere.reg").vertices / 100) < 1e-3
    assert (found.warnings, found.quality["registered_correlation"] > 0.6) == ((), True)
    assert (found.cortex == (hemisphere.labels.indices > 0)).mean() > 0.98
    for name, cause in ("lh.sphere", "in register with fsaverage"), ("rh.sphere.reg", "109,380"):
        with pytest.raises(ValueError, match=cause):
            RegisteredSphere.load(hemisphere, surf / name)


def test_inference_mode_changes_nothing():
    with torch.inference_mode():
        (found,) = Parcellator.pretrained().predict(AVERAGE)
    assert dice(found, Parcellator.pretrained().predict(AVERAGE)[0]) == 1
