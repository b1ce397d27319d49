"""Errors and warnings that know which settings would mend them, so that a command can add its flags."""

import errno
from typing import TypeVar

_Error = TypeVar("_Error", bound=BaseException)

NO_ROOM = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)

# PyTorch, Python's threads and the dynamic loader give a want of memory no type of its own.
_NO_GPU_MEMORY = ("error: out of memory", "_ALLOC_FAILED")
_NO_MEMORY = ("allocate memory", "bad_alloc", "failed to map segment", "can't start new thread")


class Notice(UserWarning):
    """A warning from deep in the library, which a command prints as one of its own."""


class GpuWarning(Notice):
    """A GPU is there, but cannot be used."""


class Advice(str):
    """A warning's text, with ``settings`` as for `suggest`."""

    settings: tuple[str, ...]

    def __new__(cls, text: str, *settings: str) -> "Advice":
        advice = super().__new__(cls, text)
        advice.settings = settings
        return advice


def suggest(error: _Error, *settings: str) -> _Error:
    """Mark ``error`` with settings, spelt as Python arguments: ``bvec_rule`` stands for its flag too."""
    vars(error)["settings"] = settings
    return error


def advice(message: object, subject: str = "") -> Advice:
    """An error or warning as text that keeps its settings, prefixed by its ``subject`` if it has one."""
    return Advice(f"{subject}: {message}" if subject else str(message), *settings_of(message))


def explain(error: BaseException) -> Advice | None:
    """One line for an error that a user can mend: bad input, or too little disk or memory. None for a bug."""
    text, number = str(error), getattr(error, "errno", None)
    if type(error) is ValueError:
        return advice(error)
    place = f" for {error.filename}" if isinstance(error, OSError) and error.filename else ""
    if number in NO_ROOM:
        return Advice(
            f"no space is left{place}: the disk or your quota is full; free some, or write elsewhere."
        )
    if type(error).__name__ == "OutOfMemoryError" or any(phrase in text for phrase in _NO_GPU_MEMORY):
        return Advice("the GPU is out of memory; use a smaller batch, a free GPU or the CPU.", "device")
    if isinstance(error, MemoryError) or any(phrase in text for phrase in _NO_MEMORY):
        remedy = "use fewer threads, a smaller mask or batch, or a machine or job with more memory"
        return Advice(f"out of memory; {remedy}.", "threads", "jobs", "memory")
    if isinstance(error, OSError) and error.strerror:
        remedy = (
            "raise the limit with `ulimit -n`" if number == errno.EMFILE else "check the path and its disk"
        )
        return Advice(f"{error.filename or 'a file'} cannot be used ({error.strerror}); {remedy}.")
    return advice(error) if isinstance(error, ValueError | OSError) else None


def settings_of(message: object) -> tuple[str, ...]:
    return getattr(message, "settings", ())
