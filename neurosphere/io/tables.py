"""Small numeric text tables, as scanners, scripts, editors and spreadsheets save them."""

import math
import re
import unicodedata
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from neurosphere.io.files import PathLike, reading

MAX_TABLE_BYTES = 2**20

# Typographic minus signs, quotes, the brackets of a pasted array, and invisible marks.
_PLAIN = str.maketrans(dict.fromkeys("−–", "-") | dict.fromkeys("\"'[]\ufeff\u200b\x1a", " "))
_NUMBER = re.compile(r"[-+]?((\d+([.,]\d*)?|[.,]\d+)(e[-+]?\d+)?|nan|inf)", re.IGNORECASE)
_WITH_COMMA = re.compile(r"[-+]?\d+,\d+(e[-+]?\d+)?", re.IGNORECASE)
_THOUSANDS = re.compile(r"[-+]?[1-9]\d{0,2},\d{3}(\.\d+)?")
# What spreadsheets and scripts write for a missing value must pass for neither a comment nor a heading.
_COMMENT = re.compile(r"#(?!N/A|NAME\?|(DIV/0|NULL|NUM|REF|VALUE)!).*|^\s*```.*")
_MISSING = re.compile(r"n/?a|none|null|#.*", re.IGNORECASE)
_AXIS_NAME = re.compile(r"(?:g|grad|dir|b?vec)?[_.-]?([xyzb])(?:[_.-]?val(?:ue)?s?)?", re.IGNORECASE)

_Rows = dict[int, list[str]]


def read_matrix(path: PathLike, *, allow_nan: bool = False) -> NDArray[np.float64]:
    """Read a text table of numbers.

    Parameters
    ----------
    path : path
        Values may be separated by spaces, tabs, commas or semicolons. Empty lines, ``#`` comments and
        lines of words above the first row are skipped.
    allow_nan : bool
        Accept NaN as a value.

    Returns
    -------
    array, shape (rows, columns)
        Columns headed x, y, z and perhaps b come in that order.
    """
    path = Path(path)
    with reading(path):
        if path.stat().st_size > MAX_TABLE_BYTES:
            raise ValueError(
                f"{path} is over 1 MiB, the limit for a text table; check that it is the right file."
            )
        text = path.read_text(encoding="utf-8-sig", errors="replace")
    if "\0" in text:
        raise ValueError(f"{path} is binary or UTF-16, not plain text; save it as UTF-8 or ASCII text.")
    heading, lines = _data_lines(text)
    rows = _split(lines, path)
    if not rows:
        raise ValueError(f"{path} holds no numbers; check that it is the right file.")
    first = min(rows)
    for line, row in rows.items():
        for field in row:
            value = float(field) if _NUMBER.fullmatch(field) else math.inf
            if not (math.isfinite(value) or (allow_nan and math.isnan(value))):
                raise ValueError(f"{path}, line {line}: {field[:30]!r} is not a finite number; correct it.")
        if len(row) != len(rows[first]):
            raise ValueError(
                f"{path} has {len(rows[first])} values on line {first} but {len(row)} on line {line}; "
                "check that the file is complete and that no number has a thousands mark."
            )
    return _in_axis_order(np.array([[float(field) for field in row] for row in rows.values()]), heading)


def _in_axis_order(table: NDArray[np.float64], heading: list[list[str]]) -> NDArray[np.float64]:
    for fields in heading:
        names = [match[1].lower() if (match := _AXIS_NAME.fullmatch(field)) else "" for field in fields]
        if len(names) == table.shape[1] and sorted(names) in (list("xyz"), list("bxyz")):
            return table[:, [names.index(axis) for axis in "xyzb"[: len(names)]]]
    return table


def _data_lines(text: str) -> tuple[list[list[str]], dict[int, str]]:
    """Give the words of any title or column names, and the lines below them by line number."""
    heading = []
    lines: dict[int, str] = {}
    plain = unicodedata.normalize("NFKC", text).translate(_PLAIN)
    for number, whole in enumerate(plain.splitlines(), start=1):
        line = _COMMENT.sub("", whole).strip()
        fields = re.findall(r"[^\s,;]+", line)
        if fields and (lines or not _is_heading(fields)):
            lines[number] = line
        elif fields:
            heading.append(fields)
    return heading, lines


def _is_heading(fields: list[str]) -> bool:
    # Mostly numbers means a row with a typing error, which must be reported and not skipped.
    numbers = [bool(_NUMBER.fullmatch(field) or _MISSING.fullmatch(field)) for field in fields]
    starts_with_word = any(map(str.isalpha, fields[0])) or not any(map(str.isdigit, fields[0]))
    return not numbers[0] and starts_with_word and 2 * sum(numbers) <= len(fields)


def _split(lines: dict[int, str], path: Path) -> _Rows:
    """Cut lines into fields, telling commas between values from commas inside them."""
    rows = {number: re.findall(r"[^\s;]+", line) for number, line in lines.items()}
    with_comma = [(number, field) for number, row in rows.items() for field in row if "," in field]
    inside = [(number, field) for number, field in with_comma if _WITH_COMMA.fullmatch(field)]
    thousands = [(number, field) for number, field in with_comma if _THOUSANDS.fullmatch(field)]
    if not inside or len(inside) < len(with_comma):
        if not thousands:
            return {
                number: _split_at_commas(line, f"{path}, line {number}") for number, line in lines.items()
            }
    elif len(thousands) < len(inside) and not any("." in line for line in lines.values()):
        return {number: [field.replace(",", ".") for field in row] for number, row in rows.items()}
    number, field = (thousands or inside)[0]
    raise ValueError(
        f"{path}, line {number}: the comma in {field[:30]!r} could mark decimals or thousands; "
        "write decimals with a point and thousands with no mark."
    )


def _split_at_commas(line: str, where: str) -> list[str]:
    line = line.strip(",; \t")
    if re.search(r"[,;]\s*[,;]", line):
        raise ValueError(f"{where}: a value is missing between two separators; fill it in.")
    return re.findall(r"[^\s,;]+", line)
