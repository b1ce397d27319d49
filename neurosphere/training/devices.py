"""Where a network runs."""

import re
import warnings
from collections.abc import Iterator
from contextlib import contextmanager

import torch

from neurosphere.errors import GpuWarning, suggest


def choose_device(name: str) -> torch.device:
    """Give the device called ``cpu``, ``cuda`` or ``cuda:N``; ``auto`` takes a GPU if torch can run on it."""
    if name == "auto":
        for warning in fallback_warnings(name):
            warnings.warn(warning, GpuWarning, stacklevel=2)
        name = "cuda" if usable_gpus() else "cpu"
    if name == "cpu":
        return torch.device("cpu")
    kind, _, number = name.partition(":")
    if kind != "cuda" or not (number or "0").isdecimal():
        raise ValueError(f"expected the device auto, cpu, cuda or cuda:N, got {name!r}")
    index = int(number) if number else next(iter(usable_gpus()), 0)
    if index >= (count := torch.cuda.device_count()):
        raise ValueError(
            f"the device {name} was asked for, but torch finds {count} GPU(s); use the device cpu"
        )
    if cause := _lack_of_kernels(index):
        raise suggest(ValueError(f"{cause}; use the CPU, or install a build that has them."), "device")
    return torch.device("cuda", index)


def usable_gpus() -> list[int]:
    count = torch.cuda.device_count() if torch.cuda.is_available() else 0
    return [index for index in range(count) if not _lack_of_kernels(index)]


def fallback_warnings(name: str) -> list[str]:
    """Why the device ``auto`` is the CPU, if the machine has a GPU."""
    if name != "auto" or not torch.cuda.is_available() or usable_gpus():
        return []
    return [f"{_lack_of_kernels(0)}, so the CPU is used. For the GPU, install a build that has them."]


def device_for_slot(name: str, slot: int) -> str:
    """Distribute a machine's processes over its GPUs, unless ``name`` picks one."""
    if name in ("auto", "cuda") and (gpus := usable_gpus()):
        return f"cuda:{gpus[slot % len(gpus)]}"
    return "cpu" if name == "auto" else name


def _lack_of_kernels(index: int) -> str | None:
    """Machine code runs on later minor versions, and PTX on all later ones; ``sm_90a`` only on its own."""
    with warnings.catch_warnings(action="ignore"):  # torch's own, at length
        major, minor = torch.cuda.get_device_capability(index)
    built = re.findall(r"(sm|compute)_(\d+)(\d)(a?)", " ".join(torch.cuda.get_arch_list()))
    for kind, high, low, exact in built:
        version = int(high), int(low)
        if version == (major, minor) or (
            not exact and version < (major, minor) and (kind == "compute" or version[0] == major)
        ):
            return None
    if not built:  # ROCm names its architectures otherwise
        return None
    gpu = f"{torch.cuda.get_device_name(index)} (compute capability {major}.{minor})"
    return f"PyTorch {torch.__version__} has no kernels for the GPU {gpu}"


@contextmanager
def one_thread() -> Iterator[None]:
    """In small operations torch's threads gain nothing, and on a busy machine they wait for each other."""
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        yield
    finally:
        torch.set_num_threads(threads)
