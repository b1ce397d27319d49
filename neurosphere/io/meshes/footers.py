"""The geometry of the volume that a surface was made from, which FreeSurfer's viewers place it by."""

import re
from dataclasses import dataclass
from pathlib import Path

from neurosphere.io.files import reading
from neurosphere.io.meshes.limits import MOST_BYTES
from neurosphere.io.volumes.storage import open_bytes

#: Each line of FreeSurfer's footer, and the keys of its three numbers in GIFTI's metadata.
_KEYS = {
    "volume": ("VolGeomWidth", "VolGeomHeight", "VolGeomDepth"),
    "voxelsize": ("VolGeomXsize", "VolGeomYsize", "VolGeomZsize"),
    **{f"{row.lower()}ras": tuple(f"VolGeom{row}_{axis}" for axis in "RAS") for row in "XYZC"},
}
_NUMBER = r"[-+.\deE]+"


@dataclass(frozen=True, eq=False)
class VolumeGeometry:
    """``meta`` has GIFTI's keys. ``in_scanner`` says that the offset was applied; None if that is unknown."""

    meta: dict[str, str]
    in_scanner: bool | None

    def footer(self) -> bytes:
        lines = ["valid = 1  # volume info valid", "filename = unknown"]
        lines += [f"{name:6} = {' '.join(self.meta[key] for key in keys)}" for name, keys in _KEYS.items()]
        tags = (2, int(bool(self.in_scanner)), 20)
        return (
            b"".join(tag.to_bytes(4, "big") for tag in tags) + "".join(f"{line}\n" for line in lines).encode()
        )


def read_volume_geometry(path: Path) -> VolumeGeometry | None:
    with reading(path), open_bytes(path) as file:
        text = file.read(MOST_BYTES).decode("latin-1")
    if (start := text.rfind("valid = 1")) >= 0:
        lines = re.findall(rf"(\w+) *= ({_NUMBER} {_NUMBER} {_NUMBER})", text[start:])
        meta = {
            key: each
            for name, line in lines
            for key, each in zip(_KEYS.get(name, ()), line.split(), strict=False)
        }
        in_scanner = text[start - 12 : start - 4] == "\0\0\0\2\0\0\0\1"
    else:
        pattern = rf"(VolGeom\w+)(?:\]\]>)?</Name>\s*<Value>(?:<!\[CDATA\[)?\s*({_NUMBER})"
        meta, in_scanner = dict(re.findall(pattern, text)), None
    return (
        VolumeGeometry(meta, in_scanner) if all(meta.keys() >= set(keys) for keys in _KEYS.values()) else None
    )
