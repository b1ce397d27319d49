"""Training pairs on disk: a folder for each, read through memory maps so that none has to fit in memory."""

import hashlib
import json
import sys
import warnings
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from os.path import commonpath
from pathlib import Path
from typing import Any

import numpy as np

from neurosphere.errors import Notice
from neurosphere.fod.csd.responses import Responses
from neurosphere.fod.csd.tissues import Tissues
from neurosphere.fod.voxels import Measurements, Voxels
from neurosphere.io.diffusion.gradients import Gradients
from neurosphere.io.files import listing, refuse_stand_in
from neurosphere.io.reads import note_read
from neurosphere.training.migrations import PAIR_VERSION, migrate_pair

PAIR_FILES = ("pair.json", "voxels.npy", "index.npy")


class DamagedPair(ValueError):
    """Its files are cut short, incomplete, or do not belong together."""


@dataclass(frozen=True, eq=False)
class Pair:
    """An input scan with its multi-shell reference.

    Attributes
    ----------
    subject : str
        Pairs of one subject stay in one part of a split.
    har : Tissues
        The high-angular-resolution fit by MSMT-CSD, each tissue in units of the input's response.
    hidden : ndarray, shape (directions, 44), optional
        Where there is no reference: what is known of the FOD's shape, as a linear map of degrees 2 to 8, such
        as to the signal of directions that the input lacks. ``har`` is then only some FOD that agrees there.
    distilled : bool
        Whether ``har`` is another model's prediction, and so tells nothing of how good that is.
    exact : bool
        Whether ``har`` is free of noise, so that each of its lobes is a fibre.
    source : dict, optional
        From `prepare`: a digest of the scan's ``files``, and the settings that they were preprocessed with.
    """

    subject: str
    voxels: Voxels
    har: Tissues
    hidden: np.ndarray | None = None
    distilled: bool = False
    source: dict[str, Any] | None = None
    exact: bool = False

    @property
    def single_shell(self) -> bool:
        return self.voxels.measurements is None or len(self.voxels.measurements.gradients.shells) == 2


def write_pair(folder: Path, pair: Pair) -> None:
    voxels, measured = pair.voxels, pair.voxels.measurements
    if measured is None:
        raise ValueError("expected a pair with its signals, got FODs alone")
    columns = {
        "position": voxels.positions,
        "signal": measured.signals,
        "lar": voxels.lar.coefficients,
        "har": pair.har.coefficients,
    }
    kinds = [
        (name, "<i4" if name == "position" else "<f4", values.shape[1:]) for name, values in columns.items()
    ]
    table = np.empty(len(voxels), dtype=kinds)
    for name, values in columns.items():
        table[name] = values
    description = {
        "format_version": PAIR_VERSION,
        "subject": pair.subject,
        "axes": voxels.axes.tolist(),
        "directions": measured.gradients.directions.tolist(),
        "bvals": measured.gradients.bvals.tolist(),
        "hidden": None if pair.hidden is None else pair.hidden.tolist(),
        "distilled": pair.distilled,
        "exact": pair.exact,
        "source": pair.source,
        "responses": {
            tissue: response.tolist() for tissue, response in measured.responses.by_tissue().items()
        },
    }
    folder.mkdir(parents=True, exist_ok=True)
    np.save(folder / "voxels.npy", table)
    np.save(folder / "index.npy", voxels.index)
    (folder / "pair.json").write_text(json.dumps(description), encoding="utf-8")


def read_pair(folder: Path) -> Pair:
    for name in PAIR_FILES:
        refuse_stand_in(folder / name)
        note_read(folder / name)
    try:
        description = json.loads((folder / "pair.json").read_bytes())
        version = description["format_version"]
        if version <= PAIR_VERSION:
            return _pair(folder, migrate_pair(description))
    except (FileNotFoundError, ValueError, KeyError, TypeError, EOFError) as error:
        raise DamagedPair(
            f"{folder} is damaged ({type(error).__name__}: {error}); prepare it again."
        ) from None
    raise ValueError(
        f"{folder} has format version {version}, newer than {PAIR_VERSION}; upgrade neurosphere."
    )


def find_pairs(folder: Path) -> list[Path]:
    """The pairs at or below ``folder``, half-written ones too. Those still being staged are none yet."""
    files = (file for name in PAIR_FILES[:2] for file in folder.rglob(name))
    found = {file.parent for file in files if "/.partial-" not in f"/{file.relative_to(folder).as_posix()}"}
    if not found:
        raise FileNotFoundError(f"{folder} holds no prepared data; make some with `prepare` or `simulate`.")
    return sorted(found)


def open_pairs(folder: Path) -> list[Pair]:
    """Read all that `find_pairs` finds."""
    folders = find_pairs(folder)
    if sys.platform != "win32":
        import resource

        # Each pair holds two files open, and a shell usually allows only 1,024.
        soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
        wanted = soft + 2 * len(folders)
        with suppress(ValueError, OSError):  # macOS has a lower limit than it reports
            resource.setrlimit(resource.RLIMIT_NOFILE, (wanted if hard < 0 else min(wanted, hard), hard))
    return [read_pair(each) for each in folders]


def open_sources(data: Sequence[Path]) -> list[list[Pair]]:
    """Each folder's pairs. Namesakes from two data sets get their folders' names, such as siteA/sub-01."""
    sources = [dict(zip(find_pairs(folder), open_pairs(folder), strict=True)) for folder in data]
    scans: dict[str, dict[Path, dict[str, str]]] = {}  # by subject, the subject's folder, and session
    for path, pair in (item for source in sources for item in source.items()):
        home, session = _subject_and_session(path)
        known = scans.setdefault(pair.subject, {}).setdefault(home, {})
        known |= {session: pair.source["files"]} if pair.source else {}
    names = {(name, home): new for name, homes in scans.items() for home, new in _people(name, homes).items()}
    return [
        [
            replace(pair, subject=names[pair.subject, _subject_and_session(path)[0]])
            for path, pair in each.items()
        ]
        for each in sources
    ]


def _subject_and_session(pair: Path) -> tuple[Path, str]:
    folder = pair.resolve().parent
    return (folder.parent, folder.name) if folder.name.startswith("ses-") else (folder, "")


def _people(name: str, homes: dict[Path, dict[str, str]]) -> dict[Path, str]:
    """A BIDS label holds within one data set. In doubt they stay one person, which cannot leak."""
    people: list[list[Path]] = []
    for home, own in sorted(homes.items()):
        others = {path for path, theirs in homes.items() if own.keys() & theirs.keys()}
        others -= {path for path in others if {*own.values()} & {*homes[path].values()}}
        apart = [person for person in people if name.startswith("sub-") and others.issuperset(person)]
        people = [*apart, [*(path for person in people if person not in apart for path in person), home]]
    if len(people) == 1:
        return dict.fromkeys(homes, name)
    root = commonpath(list(homes))
    names = {home: person[0].relative_to(root).as_posix() for person in people for home in person}
    cause = f"{listing(sorted({*names.values()}))} hold different scans, so they count as different people"
    warnings.warn(f"{cause}. If they are one, prepare the scans as ses-* of one subject.", Notice, 2)
    return names


def scans_digest(pairs: Iterable[Pair]) -> str:
    """Tell apart pairs that were cut differently from the same subjects, without reading all their voxels."""
    digest = hashlib.sha256()
    for pair in pairs:
        digest.update(pair.voxels.lar[:: 1 + len(pair.voxels) // 16].coefficients.tobytes())
    return digest.hexdigest()


def _pair(folder: Path, description: dict[str, Any]) -> Pair:
    table, index = (np.asarray(np.load(folder / name, mmap_mode="r")) for name in PAIR_FILES[1:])
    gradients = Gradients(np.array(description["directions"]), np.array(description["bvals"]))
    responses = Responses(**{tissue: np.array(rows) for tissue, rows in description["responses"].items()})
    measured = Measurements(table["signal"], gradients, responses)
    voxels = Voxels(table["position"], index, np.array(description["axes"]), Tissues(table["lar"]), measured)
    if measured.signals.shape[1] != len(gradients.bvals) or index.max() + 1 != len(table):
        raise ValueError("its files are of different pairs")
    hidden = np.array(description["hidden"]) if description["hidden"] else None
    known = {name: description[name] for name in ("distilled", "source", "exact")}
    return Pair(description["subject"], voxels, Tissues(table["har"]), hidden, **known)
