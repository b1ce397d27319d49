"""Watching how the processes of one training end."""

import os
import subprocess
from pathlib import Path

# Registered first, so it runs last, just before Python shuts down.
_WATCHER = """import atexit, contextlib, pathlib, sys, time

def gloo_workers():
    names = []
    for path in pathlib.Path("/proc/self/task").glob("*/comm"):
        with contextlib.suppress(OSError):
            names.append(path.read_text())
    return sum("gloo" in name for name in names)

@atexit.register
def report():
    if "neurosphere.training.loop" in sys.modules:
        deadline = time.monotonic() + 5  # Linux lists a thread for a moment after it was joined
        while (left := gloo_workers()) and time.monotonic() < deadline:
            time.sleep(0.01)
        sys.stdout.write(f"[{left} Gloo threads at exit]\\n")
"""


def run_in_two_processes(command, folder):
    """Run it, and check that neither process keeps a thread that could abort it as Python shuts down."""
    (watcher := folder / "watcher").mkdir()
    (watcher / "sitecustomize.py").write_text(_WATCHER)
    path = os.pathsep.join(map(str, [watcher, Path(__file__).parents[2]]))
    result = subprocess.run(
        list(map(str, command)),
        env=os.environ | {"PYTHONPATH": path, "GLOO_SOCKET_IFNAME": "lo"},
        capture_output=True,
        text=True,
        timeout=300,
    )
    assert result.stdout.count("[0 Gloo threads at exit]") == 2, result.stdout + result.stderr
    return result
