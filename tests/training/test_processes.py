"""Several processes, through DDP on the CPU."""

import json
import sys
from contextlib import nullcontext
from pathlib import Path

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose

from neurosphere.training.files import read_stored
from neurosphere.training.processes import ProcessGroup
from tests.commands import fod, names
from tests.training.exits import run_in_two_processes
from tests.training.test_loop import Task, trained

BIN = Path(sys.executable).parent
SCRIPT = """import sys, pathlib
from neurosphere.training.processes import ProcessGroup
from tests.training.test_loop import Task, trained
group = ProcessGroup("cpu", 2 if sys.argv[2] == "itself" else None, None)
group.launch()
trained(Task(), pathlib.Path(sys.argv[1]), group, steps=20)
"""
DIVERGING = """import sys, pathlib
from neurosphere.training.processes import ProcessGroup
from tests.training.test_loop import Task, trained
group = ProcessGroup("cpu", 2)
group.launch()
try:
    trained(Task(float("inf")), pathlib.Path(sys.argv[1]), group)
except ValueError as error:
    sys.stderr.write(f"{error}\\n")
    sys.exit(0)  # after any other status, Lightning may kill rank 0 before it has reported
"""


class BothBatches(Task):
    def batch(self, rng):
        seed, step, _ = rng.bit_generator.seed_seq.entropy
        ((a,), x), ((b,), y) = (Task().batch(np.random.default_rng([seed, step, rank])) for rank in (0, 1))
        return [torch.cat([a, b])], torch.cat([x, y])


LAUNCHERS = {
    "itself": [],
    "srun": ["srun", "--ntasks-per-node=2"],
    "srun -n2": ["srun", "-n2"],
    "salloc": ["salloc", "--job-name=interactive", "-n2", "srun"],
    "torchrun": [BIN / "torchrun", "--nproc-per-node=2", "--master-addr=127.0.0.1", "--no-python"],
}


def launch(launcher, request):
    if launcher.startswith("s"):
        request.getfixturevalue("slurm")
    return LAUNCHERS[launcher]


@pytest.mark.parametrize("launcher", LAUNCHERS)
def test_two_processes_equal_one_on_both_their_batches(tmp_path, request, launcher):
    (tmp_path / "script.py").write_text(SCRIPT)
    command = [*launch(launcher, request), sys.executable, tmp_path / "script.py", tmp_path, launcher]
    result = run_in_two_processes(command, tmp_path)
    assert result.returncode == 0, result.stderr
    together = read_stored(tmp_path / "checkpoint", "checkpoint", "test").arrays["network/weight"]
    both, one = (
        trained(task, tmp_path, ProcessGroup("cpu"), steps=20).network.weight.detach()
        for task in (BothBatches(), Task())
    )
    assert_allclose(together, both, atol=1e-4)
    assert not np.allclose(together, one, atol=1e-3)


def test_two_processes_that_diverge_still_disconnect(tmp_path):
    (tmp_path / "script.py").write_text(DIVERGING)
    result = run_in_two_processes([sys.executable, tmp_path / "script.py", tmp_path], tmp_path)
    assert result.returncode == 0, result.stderr
    assert result.stderr.count("diverged at step 0") == 2


@pytest.mark.parametrize("launcher", ["itself", "salloc"])
def test_the_command_trains_in_two_processes_and_speaks_once(tmp_path, request, launcher):
    fod.run("simulate", "--subjects", 3, "--size", 8, "-o", tmp_path / "pairs")
    words = ["train", tmp_path / "pairs", "--steps", "6", "--set", "network.blocks=1", "--device", "cpu"]
    own = ["--processes", "2"] if launcher == "itself" else []
    result = run_in_two_processes(
        [*launch(launcher, request), BIN / "neurosphere-fod", *words, *own, "-o", tmp_path / "out"], tmp_path
    )
    assert result.returncode == 0, result.stderr
    assert result.stdout.count("ACC in the whole brain") == result.stderr.count("Wrote") == 1
    assert "distributed_backend" not in result.stderr
    assert "deprecated" not in result.stderr
    assert "checkpoint.safetensors" not in names(tmp_path / "out")
    assert json.loads((tmp_path / "out/training.json").read_bytes())["history"][-1]["step"] == 6
    fod.assert_refused([*words, "--nodes", 2], tmp_path / "other", "srun or torchrun")


@pytest.mark.parametrize(
    ("step", "given", "expected"),
    [
        ({}, (1, None), 1),
        ({"SLURM_PTY_PORT": "1"}, (None, None), 1),
        ({}, (2, None), "4 processes on 1 node.s., but other numbers"),
        ({}, (None, 2), "other numbers"),
        ({"SLURM_STEP_NUM_NODES": "2", "SLURM_STEP_TASKS_PER_NODE": "3,1"}, (None, None), "unevenly"),
    ],
)
def test_a_step_that_is_not_one_run_trains_alone_or_is_refused(monkeypatch, step, given, expected):
    for name, value in ({"SLURM_STEP_NUM_TASKS": "4"} | step).items():
        monkeypatch.setenv(name, value)
    with pytest.raises(ValueError, match=expected) if isinstance(expected, str) else nullcontext():
        assert ProcessGroup("cpu", *given).fabric.world_size == expected
