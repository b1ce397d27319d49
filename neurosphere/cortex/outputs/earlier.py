"""Each hemisphere's part of the tables, stored so that a run on the other one can write them anew."""

import json
from contextlib import suppress
from dataclasses import asdict
from pathlib import Path

from neurosphere.cortex.outputs.files import COLUMNS, Summary
from neurosphere.cortex.outputs.names import (
    PARCELLATION,
    REGIONS,
    REGISTRATION,
    REPORT,
    SIDECAR,
    CortexNames,
    volume_names,
)
from neurosphere.cortex.surfaces.anatomy import HemisphereFiles
from neurosphere.cortex.surfaces.hemisphere import HEMIS
from neurosphere.cortex.surfaces.layouts import subject_folder
from neurosphere.io.reads import reading_own_files
from neurosphere.io.tsv import read_records

_DAMAGED = (OSError, ValueError, KeyError, TypeError, AttributeError)


def summary_path(folder: Path, hemi: str) -> Path:
    return folder / f".{hemi}.summary.json"


def store_summary(folder: Path, hemi: str, summary: Summary) -> None:
    summary_path(folder, hemi).write_text(json.dumps(asdict(summary)), encoding="utf-8")


@reading_own_files()
def read_summaries(folder: Path) -> dict[str, Summary]:
    """Of the folder's whole hemispheres. Without a stored one, the tables give all but pictures."""
    found = {}
    with suppress(*_DAMAGED):
        sidecar = json.loads((folder / SIDECAR).read_bytes())
        sidecar.setdefault("atlases", {sidecar["atlas"]: sidecar.get("model", {})})
        rows = [
            {"atlas": sidecar["atlas"]} | {key: COLUMNS[key](row[key]) for key in row if row[key] != "n/a"}
            for _, row in read_records(folder / REGIONS, ["hemi", "region"])
        ]
        found = {hemi: Summary(sidecar, rows).part(hemi) for hemi in HEMIS if hemi in sidecar["hemispheres"]}
    for hemi in HEMIS:
        with suppress(*_DAMAGED):
            found[hemi] = Summary(**json.loads(summary_path(folder, hemi).read_bytes())).part(hemi)
    return found


def unrecorded_files(folder: Path, summaries: dict[str, Summary]) -> list[str]:
    """What a release that kept no record wrote for these hemispheres."""
    names = [REGIONS, SIDECAR, REPORT] if summaries else []
    for hemi, summary in summaries.items():
        made = summary.sidecar["hemispheres"][hemi].get("made", ())
        names += [CortexNames().of(hemi, kind) for kind in (*REGISTRATION, *made)]
        for atlas in summary.sidecar["atlases"]:
            names += [CortexNames().of(hemi, kind, atlas) for kind in PARCELLATION]
            names += (
                volume_names(atlas) if all((folder / name).exists() for name in volume_names(atlas)) else []
            )
    return [name for name in names if name == Path(name).name]


def person_of(summary: Summary) -> str:
    """Without a record of it, the folder of the sphere's path as the run was given that."""
    (quality,) = summary.sidecar["hemispheres"].values()
    return quality.get("person") or str(Path(quality["inputs"]["sphere"].rpartition(" made from ")[2]).parent)


def is_same_person(summary: Summary, files: HemisphereFiles) -> bool:
    person, here = person_of(summary), (files.paths.get("sphere") or files.paths["white"]).parent.absolute()
    if all("person" in each for each in summary.sidecar["hemispheres"].values()):
        return person == files.person
    same_place = f"{here}".endswith(f"/{person.lstrip('./')}") or subject_folder(
        Path(person).resolve()
    ) == subject_folder(here.resolve())
    return same_place and summary.sidecar.get("subject", files.subject) == files.subject
