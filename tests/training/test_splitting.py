import json

import numpy as np
import pytest

from neurosphere.errors import Notice
from neurosphere.fod.training.datasets import find_subjects
from neurosphere.training.runs import warn_of_seen_subjects
from neurosphere.training.settings import Split
from neurosphere.training.splitting import split_subjects

NAMES = [f"sub-{number:02d}" for number in range(10)]


@pytest.mark.parametrize("seed", range(5))
def test_each_subject_is_on_one_side_whatever_the_order(seed):
    split = Split(validation=0.3, test=("sub-04",), seed=seed)
    parts = split_subjects(NAMES, split)
    assert sorted(name for part in parts.values() for name in part) == NAMES
    assert (len(parts["validation"]), parts["test"]) == (3, ["sub-04"])
    assert split_subjects(map(str, np.random.default_rng(seed).permutation(NAMES * 2)), split) == parts


@pytest.mark.parametrize(
    ("split", "cause"),
    [
        (Split(test=("sub-99",)), "sub-99"),
        (Split(validation=("sub-01",), test=("sub-01",)), "both"),
        (Split(validation=5, test=5), "all 10"),
    ],
)
def test_an_impossible_split_is_refused(split, cause):
    with pytest.raises(ValueError, match=cause):
        split_subjects(NAMES, split)


def test_scoring_a_models_own_subjects_is_named(tmp_path, recwarn):
    split = {"train": ["siteA/sub-01"], "validation": ["sub-02"], "test": ["sub-03"]}
    (tmp_path / "training.json").write_text(json.dumps({"split": split}))
    for model in tmp_path, tmp_path / "model.safetensors":
        warn_of_seen_subjects(model, ["sub-03", "sub-04"])
        assert not recwarn
        with pytest.warns(Notice, match="names sub-01, sub-02 among"):
            warn_of_seen_subjects(model, NAMES)


def test_two_visits_are_one_subject(tmp_path):
    for visit in "sub-01/ses-1", "sub-01/ses-2", "sub-02":
        (tmp_path / visit / "dwi").mkdir(parents=True)
        for suffix in ".nii.gz", ".bval", ".bvec":
            (tmp_path / visit / "dwi" / f"scan_dwi{suffix}").touch()
    (tmp_path / "derivatives").mkdir()
    found = [(subject.name, subject.session) for subject in find_subjects([tmp_path])]
    assert found == [("sub-01", "ses-1"), ("sub-01", "ses-2"), ("sub-02", "")]
