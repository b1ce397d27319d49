"""What the validation scripts share: the real data, their options, timing a command, and Markdown tables."""

import argparse
import os
import subprocess
import sys
import time
from collections.abc import Iterable, Sequence
from pathlib import Path

# A child's peak memory starts from its parent's unless it is read after exec, from /proc.
_MEASURED = """
import atexit, pathlib
from neurosphere.cli.{} import app
atexit.register(lambda: print(pathlib.Path('/proc/self/status').read_text().split('VmHWM:')[1].split()[0]))
app()
"""


def timed_command(program: str, arguments: Sequence[str | Path], threads: int) -> tuple[float, float]:
    """The wall time in seconds and the peak memory in GiB of ``"fod"`` or ``"cortex"``. Linux only."""
    command = [sys.executable, "-c", _MEASURED.format(program), *arguments]
    start = time.perf_counter()
    printed = subprocess.check_output([*command, "--threads", str(threads), "--device", "cpu", "--quiet"])
    return time.perf_counter() - start, int(printed) / 2**20


def real_data(kind: str = "dmri") -> Path:
    folder = Path(os.environ.get("NEUROSPHERE_DATA", "")) / kind
    if not folder.is_dir():
        raise SystemExit(f"NEUROSPHERE_DATA must name the folder that holds {kind}/")
    return folder


def parser_for(description: str | None, *, model: bool = True) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=description, formatter_class=argparse.RawTextHelpFormatter)
    if model:
        parser.add_argument("--model", type=Path, help="what `train` wrote (default: the shipped model)")
    return parser


def markdown_table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    first, *others = ("| " + " | ".join(map(str, row)) + " |\n" for row in (header, *rows))
    return first + "|---" * len(header) + "|\n" + "".join(others)


def print_table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    print(markdown_table(header, rows), flush=True)
