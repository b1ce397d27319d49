"""The phase-encoding axis, from a scan's JSON sidecar."""

from pathlib import Path

from neurosphere.io.bids import dataset_root, entities_of, find_inherited, read_json
from neurosphere.io.files import UNREADABLE

_KEYS = ("PhaseEncodingDirection", "PhaseEncodingAxis")  # dcm2niix writes the second if it knows no polarity


def read_phase_axis(scan: Path) -> tuple[int | None, list[str]]:
    """The storage axis, or None if no sidecar gives it; and a warning if one cannot be read."""
    try:
        for path in _sidecars(scan):
            sidecar = read_json(path)
            if (value := next((sidecar[key] for key in _KEYS if sidecar.get(key) is not None), None)) is None:
                continue
            if value not in ("i", "j", "k", "i-", "j-", "k-"):
                raise ValueError(f"{path} gives the phase encoding as {value!r}, and not as i, j or k.")
            return "ijk".index(value[0]), []
    except UNREADABLE as error:
        return None, [f"{error} The phase-encoding axis is taken from the data."]
    return None, []


def _sidecars(scan: Path) -> list[Path]:
    """Its own, and then those that it inherits in a BIDS data set, the deepest first."""
    found = [scan.with_name(scan.name.removesuffix(".gz")).with_suffix(".json")]
    if root := dataset_root(scan):
        levels = [each.glob("*dwi.json") for each in scan.absolute().parents if each.is_relative_to(root)]
        found += filter(
            None, (find_inherited([level], entities_of(scan.name), "_dwi.json") for level in levels)
        )
    return [path for path in found if path.exists()]
