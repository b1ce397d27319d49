"""BIDS names and inheritance, and the description at a data set's root."""

import json
import re
from collections.abc import Callable, Iterable, Sequence
from itertools import count
from pathlib import Path
from typing import Any

from filelock import FileLock
from pathspec import GitIgnoreSpec

from neurosphere import __version__
from neurosphere.io.files import listing, read_small
from neurosphere.io.outputs import check_output, staged_file, staged_output
from neurosphere.io.reads import reading_own_files
from neurosphere.io.records import RECORD

DESCRIPTION = "dataset_description.json"
#: What BIDS has no names for.
_IGNORED = (
    *("/group", "/logs", "*.html"),
    *("*_dwimap.*", "*.mif", "*.mif.gz", "*_outliers.tsv", "*_motion.tsv"),
    *("*_relmat.*", "**/dwi/*_dseg.*", "**/dwi/*_probseg.*", "*_transform_*", "*.tck", "*_weights.txt"),
    *("*.annot", "*.shape.gii", "*_regions.tsv"),
    *("*.surf.gii", "*_sphere.reg", "*.stats"),
)
_MOST_BYTES = 2**22


def entities_of(name: str) -> dict[str, str]:
    """The pairs in a file's name, as they are written there.

    >>> entities_of("sub-01_run-02_dwi.nii.gz")
    {'sub': '01', 'run': '02'}
    """
    return dict(re.findall(r"(?:^|_)([a-z]+)-([^_.]+)", name))


def bids_name(entities: dict[str, str]) -> str:
    return "_".join(f"{key}-{value}" for key, value in entities.items())


def folder_for(entities: dict[str, str], datatype: str) -> Path:
    return Path(*(f"{key}-{entities[key]}" for key in ("sub", "ses") if key in entities), datatype)


def naming_fault(name: str, folders: Sequence[str] = ()) -> str | None:
    """Why ``name``, less suffix and extension, would be misread as BIDS, inside folders such as sub-01.

    >>> naming_fault("sub-01_run-2", ["sub-01"])
    >>> naming_fault("sub-003_S_1234")
    'sub-003_S_1234 is not a BIDS name, and would be read as sub-003; use only letters and digits in labels.'
    """
    entities = entities_of(name)
    if bids_name(entities) != name:
        read = bids_name(entities) or "nothing"
        return (
            f"{name} is not a BIDS name, and would be read as {read}; use only letters and digits in labels."
        )
    for folder in folders:
        key, _, label = folder.partition("-")
        if entities.get(key) != label:
            return f"{name} lies in the folder {folder}, which its name does not match; rename one of them."
    return None


def dataset_root(file: Path) -> Path | None:
    """The folder in whose sub-*/[ses-*/]DATATYPE a file lies."""
    return next((each.parent for each in file.absolute().parents[1:3] if each.name.startswith("sub-")), None)


def find_inherited(levels: Iterable[Iterable[Path]], entities: dict[str, str], *endings: str) -> Path | None:
    """By BIDS's inheritance principle, the deepest file with no other entities; there, the most specific.

    ``levels`` holds each folder's files, the deepest first. pybids's ``get_nearest`` would also take a file
    with entities that the image lacks, and the first of two that tie.
    """
    for files in levels:
        fitting = {
            path: len(own)
            for path in files
            if (own := entities_of(path.name)).items() <= entities.items()
            and f"_{path.name}".endswith(endings)
            and not naming_fault(path.name.rpartition("_")[0])
        }
        best = sorted(path for path, count in fitting.items() if count == max(fitting.values()))
        if len(best) > 1:
            raise ValueError(f"{listing(best)} apply to {bids_name(entities)} equally; keep one.")
        if best:
            return best[0]
    return None


def required_metadata(name: str, sources: Sequence[str]) -> dict[str, str]:
    """What BIDS demands of a derivative for the entities in its name. The first source has the same ones."""
    entities, source = entities_of(name), sources[0] if sources else "orig"
    fields = {"space": ("SpatialReference", source), "res": ("Resolution", f"That of {source}")}
    return dict(field for key, field in fields.items() if key in entities)


def read_bidsignore(*roots: Path) -> Callable[[str], bool]:
    """A test of whether their .bidsignore files list a relative path; a folder's ends in a slash."""
    lines = []
    for path in (root / ".bidsignore" for root in roots):
        if path.is_file() and path.stat().st_size:
            lines += read_small(path, _MOST_BYTES).decode("utf-8-sig", errors="replace").splitlines()
    try:
        return GitIgnoreSpec.from_lines(lines).match_file
    except (ValueError, re.error) as error:
        raise ValueError(f"The .bidsignore of {roots[0]} has a faulty pattern ({error}).") from None


def read_json(path: Path) -> dict[str, Any]:
    content = read_small(path, _MOST_BYTES)
    try:
        found = json.loads(content)
    except (ValueError, RecursionError) as error:
        raise ValueError(f"{path} is not valid JSON ({error}).") from None
    if not isinstance(found, dict):
        raise ValueError(f"{path} holds no JSON object; its content belongs between {{ and }}.")
    return found


@reading_own_files()
def generators(root: Path) -> list[str]:
    """The programs that a data set says it was made by, in lower case; none for raw data."""
    if not (root / DESCRIPTION).exists():
        return []
    description = read_json(root / DESCRIPTION)
    found = description.get("GeneratedBy") or description.get("PipelineDescription") or []
    found = found if isinstance(found, list) else [found]
    return [str(each.get("Name", "") if isinstance(each, dict) else each).lower() for each in found]


@reading_own_files()
def start_derivative(folder: Path, source: Path) -> str:
    """Describe ``folder`` as our derivative of ``source``, and give that one's name in ``bids:`` URIs."""
    path, ignore, uri = folder / DESCRIPTION, folder / ".bidsignore", source.resolve().as_uri()
    if folder.resolve() == source.resolve() or (path.exists() and generators(folder)[:1] != ["neurosphere"]):
        raise ValueError(
            f"{folder} holds another data set; choose an output such as derivatives/neurosphere."
        )
    check_output(folder / ".work", None, force=True)
    with FileLock(
        folder / ".work" / "description.lock", mode=0o666
    ):  # jobs that start together all come here
        description = read_json(path) if path.exists() else _new_description()
        links = description.setdefault("DatasetLinks", {})
        if not isinstance(links, dict):
            raise ValueError(f"{path} has DatasetLinks that are no JSON object; correct or remove them.")
        if uri not in links.values():
            links[next(name for n in count(1) if (name := f"source{n if n > 1 else ''}") not in links)] = uri
            kind = None if predates_records(folder) else "derivative"
            with staged_output(folder, kind, force=True) as staging:
                (staging / DESCRIPTION).write_text(json.dumps(description, indent=1), encoding="utf-8")
        lines = ignore.read_text(encoding="utf-8", errors="replace").splitlines() if ignore.exists() else []
        if missing := [line for line in _IGNORED if line not in lines]:
            with staged_file(ignore, force=True) as staging:
                staging.write_text("\n".join([*lines, *missing, ""]), encoding="utf-8")
    return next(name for name, known in links.items() if known == uri)


def predates_records(derivative: Path) -> bool:
    """Whether a release that kept no record of its files began it."""
    return (derivative / DESCRIPTION).exists() and not (derivative / RECORD).exists()


@reading_own_files()
def linked_dataset(derivative: Path, sources: Sequence[str]) -> str | None:
    """The URI of the data set that a sidecar's ``sources`` lie in."""
    if not sources or not (derivative / DESCRIPTION).exists():
        return None
    links = read_json(derivative / DESCRIPTION).get("DatasetLinks")
    return links.get(sources[0].split(":")[1]) if isinstance(links, dict) else None


def _new_description() -> dict[str, Any]:
    return {
        "Name": "neurosphere",
        "BIDSVersion": "1.10.0",
        "DatasetType": "derivative",
        "GeneratedBy": [{"Name": "neurosphere", "Version": __version__}],
    }
