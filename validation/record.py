"""Run a validation script, and keep the tables that it prints as validation/results/NAME.json.

    python -m validation.record NAME SCRIPT [OPTION...]

A test requires each of these tables to stand in the manual as it was printed.
"""

import json
import os
import subprocess
import sys
from pathlib import Path

import torch

from neurosphere import __version__

RESULTS = Path(__file__).with_name("results")


def cells(line: str) -> list[str]:
    """Those of a Markdown table's row."""
    return [cell.strip() for cell in line.strip().split("|")[1:-1]]


def main() -> None:
    if len(sys.argv) < 3:
        raise SystemExit(__doc__)
    name, script, *options = sys.argv[1:]
    command = ["-m", f"validation.{script}", *options]
    printed = subprocess.run([sys.executable, *command], stdout=subprocess.PIPE, text=True, check=True).stdout
    print(printed)
    paragraphs = [each.splitlines() for each in printed.strip().split("\n\n")]
    record = {
        "command": " ".join(["python", *command]),
        "hardware": {"processor": torch.cpu.get_capabilities().get("cpu_name"), "cores": os.cpu_count()},
        "versions": {"neurosphere": __version__, "torch": torch.__version__},
        "tables": [
            {"header": cells(lines[0]), "rows": [cells(line) for line in lines[2:]]}
            for lines in paragraphs
            if lines[0].startswith("|")
        ],
        "notes": [" ".join(lines) for lines in paragraphs if not lines[0].startswith("|")],
    }
    text = json.dumps(record, indent=1, ensure_ascii=False)
    (RESULTS / f"{name}.json").write_text(text + "\n", encoding="utf-8")


if __name__ == "__main__":
    main()
