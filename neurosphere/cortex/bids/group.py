"""A study's regions as tables, with a row for each subject or session."""

import json
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from neurosphere.cortex.analysis.morphometry import FROM_MAP, FROM_SURFACES, THICKNESS_SOURCES, is_cortex
from neurosphere.cortex.outputs.names import REGIONS, CortexNames, atlas_label
from neurosphere.io.files import listing
from neurosphere.io.tsv import read_records, write_tsv

#: The column of a subject's regions that each table holds.
_TABLES = {"thickness": "mean_thickness_mm", "area": "area_mm2", "volume": "grey_volume_mm3"}


@dataclass(frozen=True, eq=False)
class Participant:
    """A finished task: its ``name``, the ``folder`` of its outputs, and two entries of its sidecar."""

    name: str
    folder: Path
    hemispheres: dict[str, dict[str, Any]]
    outputs: Sequence[str] = ()


def write_tables(folder: Path, atlas: str, participants: list[Participant]) -> list[str]:
    """Columns are named as aparcstats2table names them. Give the warnings."""
    cells, stem = {}, f"seg-{atlas_label(atlas)}"
    for each in participants:
        path = each.folder / CortexNames(each.name).shared(REGIONS, atlas)
        rows = [row for _, row in read_records(path, ["hemi", "region", "index"])]
        cells[each.name] = {
            (row["hemi"], int(row["index"]), row["region"]): row for row in rows if is_cortex(row)
        }
    regions = sorted(set().union(*cells.values()))
    definition, others = choose_thickness(participants)
    for measure, column in _TABLES.items():
        table: dict[str, list[Any]] = {
            f"{region[0]}_{region[2]}_{measure}": [
                None
                if measure == "thickness" and (each.name, region[0]) in others
                else cells[each.name].get(region, {}).get(column, "n/a").replace("n/a", "") or None
                for each in participants
            ]
            for region in regions
        }
        if any(any(cells) for cells in table.values()):
            table |= {
                name: cells
                for name, cells in covariates(participants).items()
                if name.endswith(f"_{measure}") or "_" not in name
            }
            lines = zip((each.name for each in participants), *table.values(), strict=True)
            write_tsv(folder / f"{stem}_{measure}.tsv", ["name", *table], lines)
    if definition:
        (folder / f"{stem}_thickness.json").write_text(json.dumps({"Description": definition}, indent=1))
    names = listing(dict.fromkeys(name for name, _ in others))
    return (
        [f"The thickness of {names} has another definition than the others', so it is n/a."] if others else []
    )


def choose_thickness(participants: list[Participant]) -> tuple[str, list[tuple[str, str]]]:
    """The study's commonest definition in words, and the names and hemispheres that have another."""
    sources = {
        (each.name, hemi): source
        for each in participants
        for hemi, found in each.hemispheres.items()
        if (source := found.get("thickness_source", "unrecorded"))
    }
    if not sources:
        return "", []
    kinds = {key: FROM_MAP if source == FROM_SURFACES else source for key, source in sources.items()}
    ((usual, _),) = Counter(kinds.values()).most_common(1)
    used = sorted({sources[key] for key in kinds if kinds[key] == usual})
    words = "; or ".join(THICKNESS_SOURCES.get(each, "as an earlier release measured it") for each in used)
    return f"Thickness in mm, {words}.", [key for key in kinds if kinds[key] != usual]


def covariates(participants: list[Participant]) -> dict[str, list[Any]]:
    """Each hemisphere's mean thickness and total area, and the volumes of the head and brain."""
    unlike, rows = choose_thickness(participants)[1], []
    for each in participants:
        row = {}
        for hemi, found in each.hemispheres.items():
            if (each.name, hemi) not in unlike:
                row[f"{hemi}_MeanThickness_thickness"] = found.get("mean_thickness_mm")
            row[f"{hemi}_WhiteSurfArea_area"] = found.get("area_mm2")
            row |= {name: round(value) for name, value in found.get("brain_volumes_mm3", {}).items()}
        rows.append(row)
    names = sorted(
        {name for row in rows for name in row if row[name]}, key=lambda name: ("_" not in name, name)
    )
    return {name: [row.get(name) for row in rows] for name in names}
