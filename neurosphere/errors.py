"""Errors and warnings that know which settings would mend them, so that a command can add its flags."""

from typing import TypeVar

_Error = TypeVar("_Error", bound=BaseException)


class Advice(str):
    """A warning's text, with ``settings`` as for `mended_by`."""

    settings: tuple[str, ...]

    def __new__(cls, text: str, *settings: str) -> "Advice":
        advice = super().__new__(cls, text)
        advice.settings = settings
        return advice


def mended_by(error: _Error, *settings: str) -> _Error:
    """Mark ``error`` with settings, spelt as Python arguments: ``bvec_rule`` stands for its flag too."""
    vars(error)["settings"] = settings
    return error


def advice(message: object, subject: str = "") -> Advice:
    """An error or warning as text that keeps its settings, prefixed by its ``subject`` if it has one."""
    return Advice(f"{subject}: {message}" if subject else str(message), *settings_of(message))


def settings_of(message: object) -> tuple[str, ...]:
    return getattr(message, "settings", ())
