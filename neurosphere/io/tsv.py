"""Tables with a heading row: manifests in, results out."""

import csv
import io
import re
from collections.abc import Iterable, Sequence
from pathlib import Path

from neurosphere.io.files import read_small

_MOST_BYTES = 2**24
_COMMENT = re.compile(r"#(?!N/A$|[A-Z/0]+[!?]$)")  # a spreadsheet's #N/A or #REF! is a cell


def read_records(
    path: Path, columns: Sequence[str], *, keep_case: bool = False
) -> list[tuple[int, dict[str, str]]]:
    """Give each row's line number and cells by column, below the first line that names all ``columns``."""
    content = read_small(path, _MOST_BYTES)
    try:
        text = content.decode("utf-8-sig")
        for delimiter in "\t,; ":
            reader = csv.reader(io.StringIO(text, newline=None), delimiter=delimiter, skipinitialspace=True)
            rows = ((reader.line_num, [cell.strip() for cell in row]) for row in reader)
            for _, cells in rows:
                heading = [cell.lower() for cell in cells]
                if set(columns) <= set(heading):
                    heading = [
                        own if keep_case and name not in columns else name
                        for name, own in zip(heading, cells, strict=True)
                    ]
                    return [
                        (line, dict(zip(heading, row + [""] * len(heading), strict=False)))
                        for line, row in rows
                        if any(row) and not _COMMENT.match(row[0]) and row != cells
                    ]
    except (UnicodeDecodeError, csv.Error):
        raise ValueError(f"{path} is not a table in UTF-8; save it as tab-separated UTF-8 text.") from None
    raise ValueError(f"{path} has no heading row with the columns {', '.join(columns)}.")


def write_tsv(path: Path, heading: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Write None as BIDS's n/a. Text that a spreadsheet would run as a formula gets an apostrophe."""
    with path.open("w", encoding="utf-8", newline="") as file:
        csv.writer(file, delimiter="\t", lineterminator="\n").writerows(
            [_cell(value) for value in row] for row in (heading, *rows)
        )


def _cell(value: object) -> object:
    if isinstance(value, str):
        return f"'{value}" if value.lstrip().startswith(("=", "+", "-", "@")) else value
    return "n/a" if value is None else f"{value:.6g}" if isinstance(value, float) else value
