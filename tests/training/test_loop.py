"""The loop on a linear problem whose answer is known."""

import numpy as np
import pytest
import torch

from neurosphere.diagnostics import FrequencyMonitor
from neurosphere.training.checkpoints import TrainingState
from neurosphere.training.loop import fit
from neurosphere.training.muon import Muon
from neurosphere.training.processes import ProcessGroup
from neurosphere.training.settings import Schedule, read_tables

SOLUTION = torch.tensor(np.random.default_rng(0).normal(size=(9, 9)) / 3, dtype=torch.float32)
CUDA = pytest.param("cuda:0", marks=pytest.mark.skipif(not torch.cuda.is_available(), reason="needs CUDA"))


class Task:
    def __init__(self, scale=1.0):
        self.scale = scale

    def batch(self, rng):
        inputs = torch.tensor(rng.normal(size=(32, 9)), dtype=torch.float32)
        return [inputs], inputs @ SOLUTION.T

    def loss(self, output, targets):
        return self.scale * (output - targets).square().mean()

    def validate(self, network):
        errors = (network.weight.cpu() - SOLUTION).numpy()
        return {"error": float(abs(errors).max())}, errors


def trained(task, folder, group, steps=300):
    torch.manual_seed(0)
    network = torch.nn.Linear(9, 9)
    state = TrainingState("test", {}, network, Muon(network.parameters(), 0.05), FrequencyMonitor(2))
    schedule = Schedule(steps=steps, learning_rate=0.05)
    fit(state, task, schedule, folder / "checkpoint", group, lambda *_: None)
    return state


@pytest.mark.parametrize("device", ["cpu", CUDA])
def test_it_finds_the_answer(tmp_path, device):
    history = trained(Task(), tmp_path, ProcessGroup(device)).history
    assert history[0]["error"] > 0.5
    assert history[-1]["error"] < 0.02


def test_divergence_is_an_error(tmp_path):
    with pytest.raises(ValueError, match="diverged at step 0"):
        trained(Task(np.inf), tmp_path, ProcessGroup("cpu"))


@pytest.mark.parametrize("content", [b"[a]\nb = 1\n", b"\xef\xbb\xbf[a]\r\nb = 1 # \xc3\xa9"])
def test_changes_go_over_a_recipe_however_it_was_saved(tmp_path, content):
    (tmp_path / "recipe.toml").write_bytes(content)
    tables = read_tables(tmp_path / "recipe.toml", ["a.c = [1, 2]", "d.e=word"])
    assert tables == {"a": {"b": 1, "c": [1, 2]}, "d": {"e": "word"}}
