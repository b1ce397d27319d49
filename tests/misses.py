"""Limits that the shipped model is known to miss. They stay as they are, and docs/accuracy.md lists them."""

from contextlib import contextmanager

import pytest


@contextmanager
def known_miss(expected):
    """If ``expected``, report a failed assertion as an expected failure. It must be the test's last."""
    try:
        yield
    except AssertionError:
        if expected:
            pytest.xfail("the shipped model misses this limit")
        raise
