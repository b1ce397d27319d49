"""Fixtures for what a test may need from outside: real data, MRtrix3, Slurm and Chromium."""

import gc
import os
import shutil
import subprocess
from pathlib import Path

import pytest

from neurosphere.parallel import limit_threads

if "PYTEST_XDIST_WORKER" in os.environ:
    limit_threads(1)
gc.set_threshold(100_000)  # each full collection walks all of PyTorch


def pytest_collection_modifyitems(items):
    # Started late, these long files would leave the other worker idle at the end.
    items.sort(key=lambda item: item.path.name not in ("test_tutorials.py", "test_processes.py"))


def _unavailable(reason):
    # In CI a skip would hide that the check never ran.
    if os.environ.get("CI"):
        pytest.fail(reason)
    pytest.skip(reason)


@pytest.fixture(scope="session")
def data():
    """The folder of real data sets, which holds ``dmri/``."""
    folder = os.environ.get("NEUROSPHERE_DATA")
    if not folder or not Path(folder).is_dir():
        _unavailable("NEUROSPHERE_DATA does not name the folder of real data")
    return Path(folder)


@pytest.fixture(scope="session")
def mrtrix():
    """Run an MRtrix3 command quietly and return what it prints: ``mrtrix("mrinfo", path, "-size")``."""
    if shutil.which("mrinfo") is None:
        _unavailable("MRtrix3 is not installed")

    def run(command, *arguments):
        result = subprocess.run([command, *map(str, arguments), "-quiet"], capture_output=True, text=True)
        if result.returncode:
            pytest.fail(f"{command} failed: {result.stderr}")
        return result.stdout

    return run


@pytest.fixture(scope="session")
def slurm():
    """Only the cluster that ``.ci/slurm`` starts, so that the tests never queue on a real one."""
    configuration = Path(os.environ.get("SLURM_CONF", ""))
    if not configuration.is_file() or "ClusterName=neurosphere-test" not in configuration.read_text():
        _unavailable("SLURM_CONF does not name a Slurm that .ci/slurm started")


@pytest.fixture(scope="session")
def chromium():
    return shutil.which("chromium") or _unavailable("Chromium is not installed")


@pytest.fixture(scope="session")
def workbench():
    """Run Connectome Workbench: ``workbench("-file-information", path)``."""
    if shutil.which("wb_command") is None:
        _unavailable("Connectome Workbench is not installed")
    return lambda *arguments: subprocess.check_output(["wb_command", *map(str, arguments)], text=True)
