"""Small numeric text tables, as scanners, scripts, editors and spreadsheets save them."""

import math
import re
import unicodedata
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from neurosphere.io.files import PathLike, read_small

MAX_TABLE_BYTES = 2**20

# Typographic minus signs, quotes, the brackets of a pasted array, and invisible marks.
_PLAIN = str.maketrans(dict.fromkeys("−–", "-") | dict.fromkeys("\"'[]\ufeff\u200b\x1a", " "))
# What spreadsheets and scripts write for a missing value must pass for neither a comment nor a heading.
_COMMENT = re.compile(r"#(?!N/A|NAME\?|(DIV/0|NULL|NUM|REF|VALUE)!).*|^\s*```.*")
_VALUE = re.compile(r"[-+.]*\d.*|#.*|n/?a|nan|[-+]?inf|none|null", re.IGNORECASE)
_THOUSANDS = re.compile(r"[-+]?[1-9]\d{0,2},\d{3}")
_AXIS_NAME = re.compile(r"(?:g|grad|dir|b?vec)?[_.-]?([xyzb])(?:[_.-]?val(?:ue)?s?)?", re.IGNORECASE)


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
    text = read_small(path, MAX_TABLE_BYTES).decode("utf-8-sig", errors="replace")
    if "\0" in text:
        raise ValueError(f"{path} is binary or UTF-16, not plain text; save it as UTF-8 or ASCII text.")
    heading, rows = [], dict[int, list[float]]()
    for number, whole in enumerate(unicodedata.normalize("NFKC", text).translate(_PLAIN).splitlines(), 1):
        line, where = _COMMENT.sub("", whole).strip(",; \t"), f"{path}, line {number}"
        words = re.findall(r"[^\s,;]+", line)
        values = [bool(_VALUE.fullmatch(word)) for word in words]
        if words and (rows or values[0] or 2 * sum(values) > len(words)):
            rows[number] = [_number(field, where, allow_nan) for field in _fields(line, where)]
        elif words:
            heading.append(words)
    if not rows:
        raise ValueError(f"{path} holds no numbers; check that it is the right file.")
    first = min(rows)
    if odd := next((number for number, row in rows.items() if len(row) != len(rows[first])), None):
        raise ValueError(
            f"{path} has {len(rows[first])} values on line {first} but {len(rows[odd])} on line {odd}; "
            "check that the file is complete and that no number has a thousands mark."
        )
    return _in_axis_order(np.array(list(rows.values())), heading)


def _fields(line: str, where: str) -> list[str]:
    """A comma between digits is decimal only where something else separates the values."""
    if re.search(r"[,;]\s*[,;]", line):
        raise ValueError(f"{where}: a value is missing between two separators; fill it in.")
    fields = re.split(r"\s*;\s*|\s*,\s+|\s+,?", line)
    if len(fields) == 1 and not re.fullmatch(r"[-+]?\d+,\d+(e[-+]?\d+)?", line, re.IGNORECASE):
        return line.split(",")
    commas = [field for field in fields if "," in field]
    if commas and (len(fields) == 1 or "." in line or all(map(_THOUSANDS.fullmatch, commas))):
        raise ValueError(
            f"{where}: the comma in {commas[0][:30]!r} could mark decimals or thousands, or part two values; "
            "write decimals with a point, thousands with no mark, and a space between values."
        )
    return [field.replace(",", ".") for field in fields]


def _number(field: str, where: str, allow_nan: bool) -> float:
    try:
        value = float(field)
    except ValueError:
        value = math.inf
    if math.isinf(value) or (math.isnan(value) and not allow_nan):
        raise ValueError(f"{where}: {field[:30]!r} is not a finite number; correct it.")
    return value


def _in_axis_order(table: NDArray[np.float64], heading: list[list[str]]) -> NDArray[np.float64]:
    for words in heading:
        names = [match[1].lower() if (match := _AXIS_NAME.fullmatch(word)) else "" for word in words]
        if len(names) == table.shape[1] and sorted(names) in (list("xyz"), list("bxyz")):
            return table[:, [names.index(axis) for axis in "xyzb"[: len(names)]]]
    return table
