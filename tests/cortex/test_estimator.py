"""`Parcellator` under scikit-learn's contract. Its standard checks that need a 2D array X do not apply."""

import pickle

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from scipy.spatial.transform import Rotation
from sklearn.base import clone
from sklearn.exceptions import NotFittedError
from sklearn.model_selection import KFold, cross_val_score
from sklearn.utils import estimator_checks

from neurosphere.cortex import Parcellator
from neurosphere.cortex.demo import fsaverage5, write_rotated_subject
from validation.parcellation import rotated

SMALL = {
    "augmentation": {"warp": 0, "maps": 0},
    "network": {"backbone": "gsno", "nside": 16, "channels": 8, "degrees": [8]},
}
AVERAGE = fsaverage5("lh")
X = [rotated(AVERAGE, rotation) for rotation in Rotation.random(3, rng=0)]
Y = [np.array(["side", "front", "top"])[AVERAGE.sphere.vertices.argmax(axis=1)]] * 3


@pytest.fixture(scope="module")
def fitted():
    return Parcellator("thirds", recipe=SMALL, n_steps=5, random_state=0).fit(X[:2], Y[:2])


@pytest.mark.parametrize(
    "check",
    ["no_attributes_set_in_init", "parameters_default_constructible", "get_params_invariance", "set_params"],
)
def test_scikit_learns_own_checks(check):
    getattr(estimator_checks, f"check_{check}")("Parcellator", Parcellator())


def test_it_learns_a_new_atlas_from_rotated_spheres(fitted):
    (found,) = fitted.predict(X[2:])
    assert (np.array(fitted.names_["lh"])[found] == Y[2]).mean() > 0.97
    assert fitted.score(X[2:], Y[2:]) > 0.97
    assert X[0].labels is None
    with pytest.raises(ValueError, match="trained for lh, not for rh"):
        fitted.predict(fsaverage5("rh"))


def test_a_clone_is_unfitted_and_the_seed_decides_its_fit(fitted):
    again = clone(fitted)
    with pytest.raises(NotFittedError):
        again.predict(X)
    expected = fitted.predict_proba(X[2])
    assert_array_equal(again.fit(X[:2], Y[:2]).predict_proba(X[2]), expected)
    assert not np.array_equal(
        again.set_params(random_state=1).fit(X[:2], Y[:2]).predict_proba(X[2]), expected
    )


def test_pickling_and_saving_lose_nothing(fitted, tmp_path):
    fitted.save(tmp_path / "model.safetensors")
    for copy in pickle.loads(pickle.dumps(fitted)), Parcellator.load(tmp_path):
        assert_array_equal(copy.predict_proba(X[2]), fitted.predict_proba(X[2]))


def test_cross_val_score_takes_it(fitted):
    assert cross_val_score(fitted, X[:2], Y[:2], cv=KFold(2), error_score="raise").min() > 0.95


def test_folders_and_spheres_are_samples(tmp_path):
    write_rotated_subject(tmp_path, 0)
    parcellator = Parcellator.pretrained("aparc.a2009s")
    left, right = parcellator.predict(tmp_path)
    assert_array_equal(parcellator.predict([tmp_path / "surf/rh.sphere"])[0], right)
    assert len(np.unique(left)) > 70


def test_mistakes_are_refused():
    with pytest.raises(ValueError, match=r"choose aparc, aparc\.a2009s, aparc\.DKTatlas"):
        Parcellator.pretrained("brodmann")
    with pytest.raises(ValueError, match="got 3 and 2 labellings"):
        Parcellator().fit(X, Y[:2])
    with pytest.raises(ValueError, match=r"y\[0\] has 5 values"):
        Parcellator().fit(X[:1], [np.arange(5)])
    with pytest.raises(TypeError, match="Hemisphere or a path"):
        Parcellator.pretrained().predict(np.zeros((3, 2)))


def test_a_pretrained_one_is_fitted_from_its_own_weights():
    recipe = Parcellator.pretrained("aparc.a2009s")._settle_recipe()
    assert (recipe.training.init, recipe.split.validation) == ("aparc.a2009s", 0)
