"""What the FOD benchmarks share: the real data, their options, and Markdown tables."""

import argparse
import os
from collections.abc import Iterable, Sequence
from pathlib import Path


def real_data() -> Path:
    """The folder of diffusion cases."""
    folder = Path(os.environ.get("NEUROSPHERE_DATA", "")) / "dmri"
    if not folder.is_dir():
        raise SystemExit("NEUROSPHERE_DATA must name the folder that holds dmri/")
    return folder


def parser_for(description: str | None, *, model: bool = True) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=description, formatter_class=argparse.RawTextHelpFormatter)
    if model:
        parser.add_argument("--model", type=Path, help="what `train` wrote (default: the shipped model)")
    return parser


def print_table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    print("| " + " | ".join(header) + " |\n" + "|---" * len(header) + "|")
    for row in rows:
        print("| " + " | ".join(map(str, row)) + " |", flush=True)
    print()
