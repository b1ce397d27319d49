"""`dice`, by hand and against scikit-learn's F1."""

import numpy as np
import pytest
from sklearn.metrics import f1_score

from neurosphere.cortex import dice
from neurosphere.io.meshes.labels import Labels, write_labels


@pytest.mark.parametrize("seed", range(3))
def test_dice_of_numbers_is_the_mean_f1_of_the_references_regions(seed):
    found, true = np.random.default_rng(seed).integers(-1, [[9], [7]], (2, 300))
    assert dice(found, true) == pytest.approx(f1_score(true, found, labels=range(1, 7), average="macro"))


def test_files_labels_names_and_rows_are_alike(tmp_path):
    names = ["a", "a", "b", "b", "b", "a"], ["L_a", "L_a", "L_a", "L_b", "L_b", "Medial_wall"]
    found, true = map(Labels.from_values, names)
    write_labels(tmp_path / "found.annot", found)
    write_labels(tmp_path / "true.label.gii", true)
    for first in found, tmp_path / "found.annot", names[0], np.array(names[0], dtype="S"):
        for second in true, str(tmp_path / "true.label.gii"), names[1]:
            assert dice(first, second, per_region=True) == pytest.approx({"a": 2 / 3, "b": 0.8})
    assert dice(found.indices, true) == pytest.approx((2 / 3 + 0.8) / 2)


def test_no_overlap_is_zero_and_mistakes_are_refused():
    assert dice([1, 1], [2, 2]) == 0
    for arguments, cause in [
        (([1, 2], [1, 2, 2]), "2 and 3 vertices"),
        (([[1, 2]], [1, 2]), "one hemisphere"),
        (([1, 2], [0, 0]), "background alone"),
        (([0.5, 2], [1, 2]), "whole numbers"),
        (([1, 9], Labels.from_values(["a", "b"])), "table of 3"),
    ]:
        with pytest.raises(ValueError, match=cause):
            dice(*arguments)


def test_freesurfer_6s_spelling_is_the_same_region():
    assert dice(["G&S_subcentral", "S_calcarine"], ["G_and_S_subcentral", "S_calcarine"]) == 1


def test_desikan_killiany_against_dkt_is_warned_of(data):
    paths = [data / f"cortex/native/label/lh.{atlas}.annot" for atlas in ("aparc", "aparc.DKTatlas")]
    for pair, first in (paths, "DKT"), (paths[::-1], "Desikan-Killiany"):
        with pytest.warns(UserWarning, match=f"follows the {first} protocol"):
            dice(*pair)
