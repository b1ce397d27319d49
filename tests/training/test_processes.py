"""Several processes, through DDP on the CPU."""

import json
import os
import subprocess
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
from tests.training.test_loop import Task, trained

BIN = Path(sys.executable).parent
SCRIPT = """import sys, pathlib
from neurosphere.training.processes import ProcessGroup
from tests.training.test_loop import Task, trained
group = ProcessGroup("cpu", 2 if sys.argv[2] == "itself" else None, None)
group.launch()
trained(Task(), pathlib.Path(sys.argv[1]), group, steps=20)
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
    local = {"PYTHONPATH": str(request.config.rootpath), "GLOO_SOCKET_IFNAME": "lo"}
    command = [*launch(launcher, request), sys.executable, tmp_path / "script.py", tmp_path, launcher]
    subprocess.run(command, env=os.environ | local, check=True, timeout=300)
    together = read_stored(tmp_path / "checkpoint", "checkpoint", "test").arrays["network/weight"]
    both, one = (
        trained(task, tmp_path, ProcessGroup("cpu"), steps=20).network.weight.detach()
        for task in (BothBatches(), Task())
    )
    assert_allclose(together, both, atol=1e-4)
    assert not np.allclose(together, one, atol=1e-3)


@pytest.mark.parametrize("launcher", ["itself", "salloc"])
def test_the_command_trains_in_two_processes_and_speaks_once(tmp_path, request, launcher):
    fod.run("simulate", "--subjects", 3, "--size", 8, "-o", tmp_path / "pairs")
    words = ["train", tmp_path / "pairs", "--steps", "6", "--set", "network.blocks=1", "--device", "cpu"]
    own = ["--processes", "2"] if launcher == "itself" else []
    result = subprocess.run(
        [*launch(launcher, request), BIN / "neurosphere-fod", *words, *own, "-o", tmp_path / "out"],
        env=os.environ | {"GLOO_SOCKET_IFNAME": "lo"},
        capture_output=True,
        text=True,
        timeout=300,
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
