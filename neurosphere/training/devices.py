"""Where a network runs."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch


def choose_device(name: str) -> torch.device:
    """Give the device called ``cpu``, ``cuda`` or ``cuda:N``; ``auto`` takes a GPU if there is one."""
    if name == "auto":
        name = "cuda" if torch.cuda.is_available() else "cpu"
    if name == "cpu":
        return torch.device("cpu")
    kind, _, number = name.partition(":")
    if kind != "cuda" or not (number or "0").isdecimal():
        raise ValueError(f"expected the device auto, cpu, cuda or cuda:N, got {name!r}")
    if int(number or 0) >= (count := torch.cuda.device_count()):
        raise ValueError(
            f"the device {name} was asked for, but torch finds {count} GPU(s); use the device cpu"
        )
    return torch.device("cuda", int(number or 0))


def device_for_slot(name: str, slot: int) -> str:
    """Deal a machine's processes out over its GPUs, unless ``name`` picks one."""
    count = torch.cuda.device_count() if name in ("auto", "cuda") else 0
    return f"cuda:{slot % count}" if count else name


@contextmanager
def one_thread() -> Iterator[None]:
    """In small operations torch's threads gain nothing, and on a busy machine they wait for each other."""
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        yield
    finally:
        torch.set_num_threads(threads)
