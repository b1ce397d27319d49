"""The shipped models on any form of one hemisphere, and the parts after the network."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.spatial.transform import Rotation

from neurosphere.cortex import Hemisphere, read_hemisphere
from neurosphere.cortex.analysis.metrics import compare
from neurosphere.cortex.demo import fsaverage5
from neurosphere.cortex.networks.labelling import parcellate
from neurosphere.cortex.networks.store import choose_model
from neurosphere.cortex.outputs.views import View
from neurosphere.cortex.surfaces.islands import remove_islands
from neurosphere.io.meshes.labels import Labels
from neurosphere.io.meshes.surfaces import Mesh
from neurosphere.sphere import Grid
from tests.sphere.devices import needs_cuda
from validation.parcellation import dice, rotated

AVERAGE, GRID = fsaverage5("lh"), Grid.icosahedral(4)
VERTICES, FACES, CURV, SULC = AVERAGE.sphere.vertices, AVERAGE.sphere.faces, AVERAGE.curv, AVERAGE.sulc


@pytest.fixture(scope="module")
def model():
    return choose_model(None, "aparc", "cpu")


@pytest.fixture(scope="module")
def plain(model):
    return parcellate(AVERAGE, model)


def changed(hemi="lh", vertices=VERTICES, faces=FACES, curv=CURV, sulc=SULC):
    return Hemisphere(hemi, vertices, faces, curv=curv, sulc=sulc)


@pytest.mark.parametrize(
    "change",
    [
        {"vertices": 0.01 * VERTICES + [3, -2, 1]},
        {"vertices": Rotation.random(rng=1).apply(100 * VERTICES)},
        {"faces": np.where(np.arange(len(FACES))[:, None] % 2, FACES, FACES[:, ::-1])},
        {"sulc": 10 * SULC, "curv": CURV.astype(">f4")},
        {"sulc": -SULC, "curv": -CURV},
        {"sulc": -SULC},
        {"curv": np.where(np.arange(len(CURV)) % 2000, CURV, 1e4)},
    ],
    ids=["radius and centre", "rotated", "winding", "scale", "HCP's signs", "one sign", "outliers"],
)
def test_the_form_of_the_input_changes_nothing(model, plain, change):
    found = parcellate(changed(**change), model)
    assert (found.labels.indices == plain.labels.indices).mean() > 0.99
    assert found.warnings == ()


def test_probabilities_sum_to_one(plain):
    assert_allclose(plain.probabilities.sum(axis=1), 1, atol=1e-5)


@pytest.mark.parametrize("change", [{"hemi": "rh"}, {"vertices": VERTICES * [-1, 1, 1]}])
def test_the_other_hemisphere_is_flagged(model, change):
    (warning,) = parcellate(changed(**change), model).warnings
    assert "looks like a" in warning


def test_folding_from_elsewhere_is_flagged(model):
    (warning,) = parcellate(changed(sulc=np.random.default_rng(0).permutation(SULC)), model).warnings
    assert "poor registration" in warning


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"vertices": VERTICES * [1, 1.3, 1]}, "sphere is not a sphere"),
        ({"vertices": 0 * VERTICES}, "sphere is not a sphere"),
        ({"faces": FACES[1:]}, "not a closed sphere"),
        ({"vertices": VERTICES[::-1]}, "not a closed sphere"),
        ({"faces": FACES + 1}, "vertices that it does not have"),
        ({"curv": CURV[:-1]}, "curv has 10,241 values, but sphere has 10,242"),
        ({"sulc": np.where(SULC > 1, np.inf, SULC)}, "sulc has .* not finite"),
        ({"sulc": 0 * SULC}, "one value nearly everywhere"),
        ({"hemi": "left"}, "'lh' or 'rh'"),
    ],
)
def test_a_bad_hemisphere_is_refused(change, cause):
    with pytest.raises(ValueError, match=cause):
        changed(**change)


def test_rotating_a_real_sphere_leaves_its_dice(data, model):
    native = read_hemisphere(data / "cortex/native", "rh", atlas="aparc")
    assert np.ptp([dice(rotated(native, rotation), model) for rotation in Rotation.random(6, rng=5)]) < 0.005


def test_confidence_is_higher_where_the_label_is_right(data, model):
    native = read_hemisphere(data / "cortex/native", "lh", atlas="aparc")
    found = parcellate(native, model)
    right, sure = found.labels.indices == native.labels.indices, found.confidence > 0.95
    assert right[sure].mean() > right[~sure].mean() + 0.1
    for part in sure, ~sure:
        assert right[part].mean() == pytest.approx(found.confidence[part].mean(), abs=0.05)


@needs_cuda
def test_cuda_gives_the_cpus_labels(plain):
    found = parcellate(AVERAGE, choose_model(None, "aparc", "cuda"))
    assert (found.labels.indices == plain.labels.indices).mean() > 0.995


def test_a_stray_island_goes_and_a_large_second_part_stays():
    x, _, z = GRID.points.T
    clean = np.select([z > 0.7, z < -0.8], [1, 1], 2)
    assert_array_equal(remove_islands(np.where(x > 0.99, 1, clean), Mesh(GRID.points, GRID.faces)), clean)


def test_dice_by_hand():
    true = Labels.from_values(["a", "a", "a", "b", "Medial_wall", "unknown"])
    scores = compare(Labels.from_values(["L_a", "L_a", "L_b", "L_b", "L_a", "c"]), true)
    assert scores.regions == pytest.approx({"a": 2 / 3, "b": 2 / 3})
    assert (scores.accuracy, scores.confusion["unknown", "a"]) == (0.75, 1)


@pytest.mark.parametrize("towards", [-1, 1])
def test_a_view_shows_the_near_side_upright_and_without_holes(towards):
    picture = View(Mesh(GRID.points, GRID.faces), "rh" if towards > 0 else "lh", GRID.points).paint(
        (GRID.points > 0).astype(float)
    )
    upper_right, lower_left = picture[90, 260] > 0, picture[190, 160] > 0
    assert upper_right.tolist() == [towards > 0, towards > 0, True]
    assert lower_left.tolist() == [towards > 0, towards < 0, False]
    assert not (picture[70:210, 140:280] == 1).all(axis=-1).any()
