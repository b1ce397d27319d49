"""Too little disk or memory, and a GPU that cannot be used, get one line from every command."""

import errno
import resource
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
import typer

from neurosphere.cli.terminal import session
from neurosphere.io import write_image
from neurosphere.training.devices import choose_device, device_for_slot


def raising(error):
    def fail():
        raise error

    return fail


@pytest.mark.parametrize(
    ("work", "cause"),
    [
        (lambda: Path("/dev/full").write_bytes(bytes(10**5)), "disk or your quota is full"),
        (raising(OSError(errno.EDQUOT, "Disk quota exceeded", "/a/b")), "no space is left for /a/b"),
        (lambda: np.empty(2**57), "Error: out of memory"),
        (lambda: torch.empty(2**57), "Error: out of memory"),
        (raising(OSError(errno.ENOMEM, "Cannot allocate memory")), "Error: out of memory"),
        (raising(torch.OutOfMemoryError("CUDA out of memory. Tried to allocate")), "GPU is out of memory"),
        (
            raising(RuntimeError("CUDA error: CUBLAS_STATUS_ALLOC_FAILED when calling")),
            "GPU is out of memory",
        ),
        (raising(OSError(errno.EMFILE, "Too many open files", "a.npy")), "ulimit -n"),
        (raising(OSError(errno.ESTALE, "Stale file handle", "a.npy")), "a.npy cannot be used (Stale"),
    ],
)
def test_the_cause_is_named_in_one_line(capsys, work, cause):
    with pytest.raises(typer.Exit), session(None, "cpu", True):
        work()
    (line,) = capsys.readouterr().err.splitlines()
    assert cause in line
    assert "Errno" not in line


def test_a_bug_keeps_its_traceback():
    with pytest.raises(RuntimeError, match="shape"), session(None, "cpu", True):
        torch.zeros(2).reshape(3)


def test_a_write_that_is_cut_short_leaves_nothing(tmp_path):
    write_image(tmp_path / "fod.nii", np.ones((8, 8, 8, 45)), np.eye(4))
    answer = subprocess.run(
        [Path(sys.executable).with_name("neurosphere-fod"), "convert", "fod.nii", "-o", "new/fod.mif"],
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (2**16, 2**16)),
        cwd=tmp_path,
        capture_output=True,
        text=True,
    )
    (line,) = answer.stderr.splitlines()
    assert (answer.returncode, "free some space" in line, "new/fod.mif" in line) == (1, True, True)
    assert not (tmp_path / "new").exists()


@pytest.fixture
def gpus(monkeypatch):
    """Pretend that torch sees GPUs of these compute capabilities."""

    def install(capabilities, built=("sm_75", "sm_80", "sm_90a", "sm_100", "compute_120")):
        monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
        monkeypatch.setattr(torch.cuda, "device_count", lambda: len(capabilities))
        monkeypatch.setattr(torch.cuda, "get_device_capability", capabilities.__getitem__)
        monkeypatch.setattr(torch.cuda, "get_device_name", lambda _: "Tesla V100")
        monkeypatch.setattr(torch.cuda, "get_arch_list", lambda: list(built))

    return install


@pytest.mark.parametrize(
    ("capability", "runs"),
    [((7, 0), False), ((7, 5), True), ((8, 9), True), ((9, 0), True), ((11, 0), False), ((13, 0), True)],
)
def test_auto_takes_only_a_gpu_that_torch_has_kernels_for(gpus, capsys, capability, runs):
    gpus([capability])
    with session(None, "auto", True):
        assert {choose_device("auto").type for _ in range(2)} == {"cuda" if runs else "cpu"}
    lines = capsys.readouterr().err.splitlines()
    assert [line.startswith("Warning: ") and "Tesla V100" in line for line in lines] == [True] * (not runs)
    assert device_for_slot("auto", 1) == ("cuda:0" if runs else "cpu")


def test_an_old_gpu_beside_new_ones_is_skipped_or_refused(gpus):
    gpus([(7, 0), (8, 0), (8, 6)])
    assert choose_device("auto").index == 1
    assert [device_for_slot("cuda", slot) for slot in range(3)] == ["cuda:1", "cuda:2", "cuda:1"]
    with pytest.raises(ValueError, match=r"no kernels .* 7\.0"):
        choose_device("cuda:0")
    gpus([(9, 0)], built=["gfx90a"])
    assert choose_device("auto").type == "cuda"
