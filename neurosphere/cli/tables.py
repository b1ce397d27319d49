"""Figures set out for a terminal."""

from collections.abc import Sequence

from rich.console import Console
from rich.table import Table


def align_columns(rows: Sequence[Sequence[str]]) -> list[str]:
    table, console = Table.grid(padding=(0, 2)), Console(width=2**16, markup=False, emoji=False)
    for row in rows:
        table.add_row(*row)
    return ["".join(part.text for part in line).rstrip() for line in console.render_lines(table, pad=False)]


def plus_minus(mean: float, sd: float | None, digits: int = 3) -> str:
    return f"{mean:.{digits}f}" + ("" if sd is None else f" ± {sd:.{digits}f}")
