"""MRtrix3's image formats: .mif, .mif.gz and .mih."""

import re
from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from neurosphere.io.files import reading
from neurosphere.io.volumes.storage import StoredImage, open_bytes, write_values

_MAX_HEADER_BYTES = 2**22
_MAX_AXES = 16
_KINDS = {"int": "i", "uint": "u", "float": "f", "cfloat": "c"}


def open_mif(path: Path) -> StoredImage:
    """Read a header. The spatial axes keep their order on disk, as when ``mrconvert`` writes NIfTI."""
    fields = _read_fields(path)
    for key in ("dim", "vox", "layout", "datatype", "file"):
        if key not in fields:
            raise ValueError(f"{path} has no '{key}' in its header; write it again with mrconvert.")
    shape, ranks, backwards = _parse_axes(fields, path)
    affine = _parse_affine(fields, shape, path)
    for axis in backwards & {0, 1, 2}:
        affine[:, 3] += affine[:, axis] * (shape[axis] - 1)
        affine[:, axis] *= -1
    order = [*np.argsort(ranks[:3]), *range(3, len(shape))]
    intercept, slope = _parse_rows(fields["scaling"] or ["0,1"], "scaling", 2, path)[-1]
    scheme = fields["dw_scheme"]
    return StoredImage(
        path=path,
        shape=tuple(shape[axis] for axis in order),
        affine=affine[:, [*order[:3], 3]],
        parts=tuple(_parse_part(entry, path) for entry in fields["file"]),
        dtype=_parse_dtype(fields["datatype"][-1], path),
        ranks=tuple(ranks[axis] for axis in order),
        backwards=tuple(backwards - {0, 1, 2}),
        slope=float(slope),
        intercept=float(intercept),
        gradient_table=_parse_rows(scheme, "dw_scheme", 4, path) if scheme else None,
    )


def _read_fields(path: Path) -> defaultdict[str, list[str]]:
    fields = defaultdict(list)
    with reading(path), open_bytes(path) as stream:
        if _strip_comment(stream.readline(1024)) != b"mrtrix image":
            raise ValueError(f"{path} does not start with 'mrtrix image'; check that it is an MRtrix3 image.")
        while (line := _strip_comment(raw := stream.readline(_MAX_HEADER_BYTES))) != b"END":
            if stream.tell() > _MAX_HEADER_BYTES:
                raise ValueError(f"{path} has no END within 4 MiB of header; write it again with mrconvert.")
            if not raw:
                if path.suffix.lower() == ".mih":  # a header on its own needs no END
                    break
                raise EOFError
            key, _, value = line.decode(errors="replace").partition(":")
            fields[key.strip().lower()].append(value.strip())
    return fields


def _strip_comment(line: bytes) -> bytes:
    return line.partition(b"#")[0].strip()


def _corrupt(key: str, path: Path) -> ValueError:
    return ValueError(f"{path} has an invalid '{key}' in its header; write it again with mrconvert.")


def _parse_rows(lines: list[str], key: str, width: int, path: Path) -> NDArray[np.float64]:
    """Give the first ``width`` numbers of each line."""
    try:
        return np.array([line.split(",")[:width] for line in lines], dtype=float).reshape(len(lines), width)
    except ValueError:
        raise _corrupt(key, path) from None


def _parse_axes(fields: dict[str, list[str]], path: Path) -> tuple[list[int], list[int], set[int]]:
    """Give the size and speed rank of at least three axes, and those stored backwards."""
    sizes, layout = (fields[key][-1].replace(" ", "").split(",") for key in ("dim", "layout"))
    if len(sizes) > _MAX_AXES or not all(re.fullmatch(r"[0-9]{1,18}", size) for size in sizes):
        raise _corrupt("dim", path)
    if sorted(entry.lstrip("+-") for entry in layout) != sorted(map(str, range(len(sizes)))):
        raise _corrupt("layout", path)
    missing = range(len(sizes), 3)
    # The sign is read as text, because -0 is not +0.
    backwards = {axis for axis, entry in enumerate(layout) if entry.startswith("-")}
    ranks = [int(entry.lstrip("+-")) for entry in layout]
    return [*map(int, sizes), *(1 for _ in missing)], [*ranks, *missing], backwards


def _parse_affine(fields: dict[str, list[str]], shape: list[int], path: Path) -> NDArray[np.float64]:
    spacing = _parse_rows([fields["vox"][-1] + ",1,1"], "vox", 3, path)[0]
    if not (np.isfinite(spacing) & (spacing > 0)).all():
        raise _corrupt("vox", path)
    affine = np.eye(4)
    if not fields["transform"]:
        affine[:3, 3] = -spacing * (np.array(shape[:3]) - 1) / 2
    elif len(fields["transform"]) < 3:
        raise _corrupt("transform", path)
    else:
        affine[:3] = _parse_rows(fields["transform"][:3], "transform", 4, path)
    return affine * [*spacing, 1]


def _parse_dtype(text: str, path: Path) -> np.dtype:
    if text.lower() == "bit":
        return np.dtype(bool)
    match = re.fullmatch(
        r"(u?int(?=8|16|32|64)|float(?=16|32|64)|cfloat(?=32|64))(8|16|32|64)(le|be)?", text.lower()
    )
    if not match:
        raise _corrupt("datatype", path)
    kind, bits, end = match.groups()
    size = int(bits) // (4 if kind == "cfloat" else 8)
    return np.dtype(f"{'>' if end == 'be' else '<'}{_KINDS[kind]}{size}")


def _parse_part(entry: str, path: Path) -> tuple[Path, int]:
    name, _, offset = entry.rpartition(" ")
    if not (name and re.fullmatch(r"[0-9]{1,18}", offset)):
        name, offset = entry, "0"
    name = name.strip()
    if "\0" in name or (path.suffix.lower() != ".mih" and name != ".") or (name == "." and not int(offset)):
        raise _corrupt("file", path)
    return path if name == "." else path.parent / name, int(offset)


def write_mif(
    path: Path,
    array: NDArray[np.generic],
    affine: NDArray[np.float64],
    table: NDArray[np.float64] | None = None,
) -> None:
    """Write a uint8 or float32 ``array``, with a gradient ``table`` (N, 4) in scanner axes if it has one."""
    spacing = np.linalg.norm(affine[:3, :3], axis=0)
    lines = [
        "mrtrix image",
        f"dim: {_join(array.shape)}",
        f"vox: {_join([*spacing, *[1] * (array.ndim - 3)])}",
        "layout: " + ",".join(f"+{axis}" for axis in range(array.ndim)),
        f"datatype: {'UInt8' if array.dtype == np.uint8 else 'Float32LE'}",
        *(f"transform: {_join(row)}" for row in affine[:3] / [*spacing, 1]),
        *(f"dw_scheme: {_join(row)}" for row in (() if table is None else table)),
    ]
    header = "\n".join(lines)
    offset = (len(header) // 16 + 3) * 16  # with room for the last two lines
    header += f"\nfile: . {offset}\nEND\n"
    write_values(
        path, header.encode().ljust(offset, b"\0"), array.astype(array.dtype.newbyteorder("<"), copy=False)
    )


def _join(numbers: Iterable[float]) -> str:
    return ",".join(f"{number:.12g}" for number in numbers)
