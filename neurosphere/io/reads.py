"""Which files the running command has read, so that none of them is replaced or removed."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from pathlib import Path


@dataclass(eq=False)
class Reads:
    """``check`` sees each file as it is first read, and may refuse it."""

    check: Callable[[Path], None] | None = None
    paths: dict[Path, None] = field(default_factory=dict)


# Not a context variable, because a run also reads in threads that it does not start itself.
_OPEN: list[Reads] = []
_NOTING = ContextVar("noting", default=True)


@contextmanager
def noting_reads() -> Iterator[None]:
    """Make the block one run. Inside another, as for each subject of many, it has inputs of its own."""
    with watching(Reads()):
        yield


@contextmanager
def watching(reads: Reads) -> Iterator[Reads]:
    _OPEN.append(reads)
    try:
        yield reads
    finally:
        _OPEN.remove(reads)


@contextmanager
def reading_own_files() -> Iterator[None]:
    """For a run's own earlier files, such as a checkpoint, which it reads in order to replace them."""
    token = _NOTING.set(False)
    try:
        yield
    finally:
        _NOTING.reset(token)


def note_read(path: Path) -> None:
    path = path.absolute()
    for reads in list(_OPEN) if _NOTING.get() else ():
        if reads.check and path not in reads.paths:
            reads.check(path)
        reads.paths[path] = None


def all_reads() -> list[Path]:
    """What the whole command has read so far."""
    return [path for reads in list(_OPEN) for path in list(reads.paths)]


def own_reads() -> list[Path]:
    """What the innermost run has read so far."""
    runs = [reads for reads in _OPEN if reads.check is None] or _OPEN
    return list(runs[-1].paths) if runs else []
