"""Files that the releases wrote, in a folder for each format version."""

from pathlib import Path

STORED = Path(__file__).parent
FIRST, SECOND, THIRD = (STORED / f"version-{number}" for number in (1, 2, 3))
#: It reads one shell of eight directions or more, and gives the FOD alone.
ONE_SHELL_MODEL = FIRST / "fod-ensemble.safetensors"
