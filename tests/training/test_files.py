import json

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from safetensors import safe_open
from safetensors.numpy import load_file, save_file

from neurosphere.training.files import read_stored, write_stored

ARRAYS = {"weight": np.arange(600, dtype=np.float32).reshape(20, 30).T}


@pytest.fixture
def path(tmp_path):
    write_stored(tmp_path / "mine.safetensors", "model", "fod", {"note": "é"}, ARRAYS)
    return tmp_path / "mine.safetensors"


def assert_refused(path, cause):
    with pytest.raises(ValueError, match=cause) as error:
        read_stored(path, "model", "fod")
    assert str(path) in str(error.value)


def test_round_trip(path):
    stored = read_stored(path, "model", "fod")
    assert_array_equal(stored.arrays["weight"], ARRAYS["weight"])
    assert stored.description["note"] == "é"


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"task": "cortex"}, "meant for the task 'cortex'"),
        ({"format_version": 4}, "version 4, newer than 3"),
        ({"kind": "checkpoint"}, "is a checkpoint"),
    ],
)
def test_another_kind_of_file_is_refused(path, change, cause):
    with safe_open(path, "numpy") as file:
        description = json.loads(file.metadata()["neurosphere"])
    save_file(load_file(path), path, {"neurosphere": json.dumps(description | change)})
    assert_refused(path, cause)


def test_anothers_safetensors_is_refused(path):
    save_file({"other": np.ones(3)}, path)
    assert_refused(path, "not a neurosphere model")


@pytest.mark.parametrize("seed", range(10))
def test_a_cut_or_a_flipped_bit_of_the_weights_is_noticed(path, seed):
    content, rng = bytearray(path.read_bytes()), np.random.default_rng(seed)
    path.write_bytes(content[: rng.integers(len(content))])
    assert_refused(path, "corrupt")
    content[-rng.integers(1, 2400)] ^= 1
    path.write_bytes(content)
    assert_refused(path, "corrupt")
