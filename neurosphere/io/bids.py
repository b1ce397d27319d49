"""BIDS names, and the description at a data set's root."""

import json
import re
from pathlib import Path
from typing import Any

from neurosphere import __version__
from neurosphere.io.files import reading
from neurosphere.io.outputs import staged_output

DESCRIPTION = "dataset_description.json"
_IGNORED = "/group\n/logs\n*.html\n*_dwimap.*\n*.mif\n*.mif.gz\n*.annot\n*.shape.gii\n*_regions.tsv\n"
_MOST_BYTES = 2**22


def entities_of(name: str) -> dict[str, str]:
    """The pairs in a file's name, as they are written there.

    >>> entities_of("sub-01_run-02_dwi.nii.gz")
    {'sub': '01', 'run': '02'}
    """
    return dict(re.findall(r"(?:^|_)([a-z]+)-([^_.]+)", name))


def named(entities: dict[str, str]) -> str:
    return "_".join(f"{key}-{value}" for key, value in entities.items())


def folder_for(entities: dict[str, str], datatype: str) -> Path:
    return Path(*(f"{key}-{entities[key]}" for key in ("sub", "ses") if key in entities), datatype)


def read_json(path: Path) -> dict[str, Any]:
    with reading(path), path.open("rb") as file:
        content = file.read(_MOST_BYTES + 1)
    if len(content) > _MOST_BYTES:
        raise ValueError(f"{path} is over the limit of 4 MiB; check that it is the right file.")
    try:
        found = json.loads(content)
    except (ValueError, RecursionError) as error:
        raise ValueError(f"{path} is not valid JSON ({error}).") from None
    if not isinstance(found, dict):
        raise ValueError(f"{path} holds no JSON object; its content belongs between {{ and }}.")
    return found


def generators(root: Path) -> list[str]:
    """The programs that a data set says it was made by, in lower case; none for raw data."""
    if not (root / DESCRIPTION).exists():
        return []
    description = read_json(root / DESCRIPTION)
    found = description.get("GeneratedBy") or description.get("PipelineDescription") or []
    found = found if isinstance(found, list) else [found]
    return [str(each.get("Name", "") if isinstance(each, dict) else each).lower() for each in found]


def start_derivative(folder: Path, source: Path) -> None:
    """Describe ``folder`` as our derivative of ``source``, unless it is one. Refuse another data set."""
    if folder.resolve() == source.resolve() or (
        (folder / DESCRIPTION).exists() and generators(folder)[:1] != ["neurosphere"]
    ):
        raise ValueError(
            f"{folder} holds another data set; choose an output such as derivatives/neurosphere."
        )
    if (folder / DESCRIPTION).exists():
        return
    description = {
        "Name": "neurosphere",
        "BIDSVersion": "1.10.0",
        "DatasetType": "derivative",
        "GeneratedBy": [{"Name": "neurosphere", "Version": __version__}],
        "DatasetLinks": {"source": source.resolve().as_uri()},
    }
    # A file at a time, which is one rename, since jobs that start together all write them.
    for name, text in (".bidsignore", _IGNORED), (DESCRIPTION, json.dumps(description, indent=1)):
        with staged_output(folder, force=True, names=[name]) as staging:
            (staging / name).write_text(text, encoding="utf-8")
