"""What holds for the tests and the doctests alike."""

import os
from importlib.util import find_spec

import pytest

# torch-harmonics has no wheels for ARM.
collect_ignore = [] if find_spec("torch_harmonics") else ["neurosphere/benchmarks/shallow_water.py"]


def pytest_sessionfinish(session):
    """In CI a skip would hide that a check never ran, so only the want of a GPU is an excuse."""
    reporter = session.config.pluginmanager.get_plugin("terminalreporter")
    skipped = reporter.stats.get("skipped", []) if reporter and os.environ.get("CI") else []
    if unexcused := [each.nodeid for each in skipped if "CUDA" not in each.longrepr[2]]:
        reporter.write_line(f"\nSkipped in CI: {', '.join(unexcused)}", red=True)
        session.exitstatus = pytest.ExitCode.TESTS_FAILED
