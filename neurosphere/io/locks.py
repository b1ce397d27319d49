"""Locks on output folders. The system frees a lock when its process dies."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from pathlib import Path

from filelock import FileLock, Timeout

_TURNS: ContextVar[frozenset[Path]] = ContextVar("turns", default=frozenset())


@contextmanager
def holding(path: Path, *, wait: bool = False) -> Iterator[bool]:
    """Wait or raise `Timeout` if a living process holds it. Yield whether the file system has locks."""
    lock = FileLock(path, blocking=wait, mode=0o666)
    try:
        lock.acquire()
    except (NotImplementedError, OSError) as error:
        if isinstance(error, Timeout):
            raise
    try:
        yield lock.is_locked
    finally:
        with suppress(OSError):
            path.unlink()
        lock.release()


@contextmanager
def in_turn(folder: Path) -> Iterator[None]:
    """Keep other runs from changing what ``folder`` holds meanwhile. The holder may take it again."""
    path = folder.resolve() / ".neurosphere.lock"
    if path in _TURNS.get():
        yield
        return
    token = _TURNS.set(_TURNS.get() | {path})
    try:
        with holding(path, wait=True):
            yield
    finally:
        _TURNS.reset(token)
