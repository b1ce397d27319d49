"""Several processes, through DDP on the CPU."""

import json
import os
import subprocess
import sys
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
group = ProcessGroup("cpu", 2)
group.launch()
trained(Task(), pathlib.Path(sys.argv[1]), group, steps=20)
"""


class BothBatches(Task):
    def batch(self, rng):
        seed, step, _ = rng.bit_generator.seed_seq.entropy
        ((a,), x), ((b,), y) = (Task().batch(np.random.default_rng([seed, step, rank])) for rank in (0, 1))
        return [torch.cat([a, b])], torch.cat([x, y])


@pytest.mark.parametrize("launcher", ["itself", "srun"])
def test_two_processes_equal_one_on_both_their_batches(tmp_path, request, launcher):
    (tmp_path / "script.py").write_text(SCRIPT)
    if launcher == "srun":
        request.getfixturevalue("slurm")
    start = ["srun", "--ntasks-per-node=2", "--export=ALL"] if launcher == "srun" else []
    local = {
        "PYTHONPATH": str(request.config.rootpath),
        "MASTER_ADDR": "127.0.0.1",
        "GLOO_SOCKET_IFNAME": "lo",
    }
    command = [*start, sys.executable, tmp_path / "script.py", tmp_path]
    subprocess.run(command, env=os.environ | local, check=True, timeout=300)
    together = read_stored(tmp_path / "checkpoint", "checkpoint", "test").arrays["network/weight"]
    both, one = (
        trained(task, tmp_path, ProcessGroup("cpu"), steps=20).network.weight.detach()
        for task in (BothBatches(), Task())
    )
    assert_allclose(together, both, atol=1e-4)
    assert not np.allclose(together, one, atol=1e-3)


def test_the_command_trains_in_two_processes_and_speaks_once(tmp_path):
    fod.run("simulate", "--subjects", 3, "--size", 8, "-o", tmp_path / "pairs")
    words = ["train", tmp_path / "pairs", "--steps", "6", "--set", "network.blocks=1", "--device", "cpu"]
    result = subprocess.run(
        [BIN / "neurosphere-fod", *words, "--processes", "2", "-o", tmp_path / "out"],
        env=os.environ | {"GLOO_SOCKET_IFNAME": "lo"},
        capture_output=True,
        text=True,
        timeout=300,
    )
    assert result.returncode == 0, result.stderr
    assert result.stdout.count("ACC in the whole brain") == result.stderr.count("Wrote") == 1
    assert "checkpoint.safetensors" not in names(tmp_path / "out")
    assert json.loads((tmp_path / "out/training.json").read_bytes())["history"][-1]["step"] == 6
    fod.assert_refused([*words, "--nodes", 2], tmp_path / "other", "srun or torchrun")
