"""A study's maps on a standard mesh, stacked in the order of one table."""

import re
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from decimal import Decimal
from pathlib import Path

import numpy as np

from neurosphere.cortex.analysis.standard_maps import METHODS
from neurosphere.cortex.bids.group import Participant, choose_thickness, covariates
from neurosphere.cortex.bids.participant import space_entities
from neurosphere.cortex.bids.tasks import template_folders
from neurosphere.cortex.surfaces.smoothing import smooth
from neurosphere.cortex.surfaces.standard import MESHES, average_white, target_sphere
from neurosphere.errors import suggest
from neurosphere.io.bids import entities_of
from neurosphere.io.files import listing
from neurosphere.io.meshes.maps import read_vertex_map, write_map_stack, write_vertex_map
from neurosphere.io.meshes.surfaces import Mesh
from neurosphere.io.tsv import read_records, write_tsv

_MAP = re.compile(
    rf"_hemi-([LR])_(space-[^_]+_den-[^_]+)_(?:desc-(cortex)_mask|({'|'.join(METHODS)}))\.shape\.gii"
)
#: A participant's files on one mesh, by hemisphere and kind.
_Maps = dict[tuple[str, str], Path]


def write_stacks(
    folder: Path, participants: list[Participant], root: Path, fwhm: float, targets: Sequence[str]
) -> list[str]:
    """Smoothing needs the meshes, so ``targets`` names any that is not standard. Give the warnings."""
    spaces: dict[str, dict[Participant, _Maps]] = {}
    unlike = choose_thickness(participants)[1]
    for each in participants:
        for found in filter(None, map(_MAP.search, each.outputs)):
            hemi, kind = f"{found[1].lower()}h", found[3] or found[4]
            if kind != "thickness" or (each.name, hemi) not in unlike:
                spaces.setdefault(found[2], {}).setdefault(each, {})[hemi, kind] = each.folder / found.string
    warnings = []
    for space, maps in spaces.items():
        counts = Counter(key for each in maps.values() for key in each)
        usual = {key for key, count in counts.items() if 2 * count >= len(maps)}
        whole = {
            each: paths
            for each, paths in maps.items()
            if paths.keys() >= usual and usual & {("lh", "cortex"), ("rh", "cortex")}
        }
        if lacking := [each.name for each in participants if each not in whole]:
            warnings.append(f"Left out of the stacks on {space}, for lack of a map: {listing(lacking)}.")
        for hemi in sorted(hemi for hemi, kind in usual if kind == "cortex" and whole):
            surface = average_white(hemi, _find_sphere(hemi, space, targets, root)) if fwhm else None
            files = {
                kind: {each.name: paths[hemi, kind] for each, paths in whole.items()}
                for h, kind in usual
                if h == hemi
            }
            _write_hemisphere(folder / f"hemi-{hemi[0].upper()}_{space}", hemi, files, surface, fwhm)
            if misfits := [each.name for each in whole if each.hemispheres[hemi].get("misfit_fraction")]:
                warnings.append(
                    f"The mask of {hemi} leaves out, for everyone, the misfit tissue of {listing(misfits)}."
                )
        if whole:
            warnings += _write_table(folder / f"{space}_participants.tsv", list(whole), root)
    return list(dict.fromkeys(warnings))


def _find_sphere(hemi: str, space: str, targets: Sequence[str], root: Path) -> Mesh:
    for target in *targets, *MESHES:
        with suppress(FileNotFoundError):
            path, sphere = target_sphere(target, hemi, template_folders(root))
            if space_entities(path, len(sphere.vertices)) == space:
                return sphere
    raise suggest(FileNotFoundError(f"smoothing needs the sphere of {space}; give its file."), "target")


def _write_hemisphere(
    stem: Path, hemi: str, files: dict[str, dict[str, Path]], surface: Mesh | None, fwhm: float
) -> None:
    cortex = np.all([read_vertex_map(path) > 0 for path in files["cortex"].values()], axis=0)
    write_vertex_map(Path(f"{stem}_desc-cortex_mask.shape.gii"), cortex, hemi)
    for kind in files.keys() - {"cortex"}:
        stack = np.column_stack([read_vertex_map(path) for path in files[kind].values()])
        write_map_stack(Path(f"{stem}_{kind}.func.gii"), stack, list(files[kind]), hemi)
        if surface:
            name = f"{stem}_desc-fwhm{f'{fwhm:g}'.replace('.', 'p')}_{kind}.func.gii"
            write_map_stack(Path(name), smooth(stack, surface, fwhm, cortex), list(files[kind]), hemi)


def _write_table(path: Path, participants: list[Participant], root: Path) -> list[str]:
    """A row for each map of a stack, joined with participants.tsv by participant_id."""
    ids = [{"name": each.name} | _identifiers(each.name) for each in participants]
    source, known = _read_participants(root)
    joined = [known.get(_key(row)) or known.get((row["participant_id"], None)) for row in ids]
    rows = [own | (row or {}) | own for own, row in zip(ids, joined, strict=True)]
    names = dict.fromkeys(["participant_id", *(name for row in rows for name in row)])
    table = {name: [_cell(row.get(name)) for row in rows] for name in names}
    table |= {name: cells for name, cells in covariates(participants).items() if name not in table}
    write_tsv(path, list(table), zip(*table.values(), strict=True))
    absent = [own["participant_id"] for own, row in zip(ids, joined, strict=True) if source and not row]
    return [f"{source} has no row for {listing(absent)}."] if absent else []


def _identifiers(name: str) -> dict[str, str]:
    entities, columns = entities_of(name), {"sub": "participant_id", "ses": "session_id"}
    return {column: f"{key}-{entities[key]}" for key, column in columns.items() if key in entities}


def _key(row: dict[str, str]) -> tuple[str, str | None]:
    session = row.get("session_id", "").removeprefix("ses-")
    return f"sub-{row['participant_id'].removeprefix('sub-')}", None if session in ("", "n/a") else session


def _read_participants(root: Path) -> tuple[Path | None, dict[tuple[str, str | None], dict[str, str]]]:
    """The study's, which lies above FreeSurfer's derivatives if those have none."""
    folders = [
        root,
        *(each.parent for each in (root, *root.parents) if each.name in ("derivatives", "sourcedata")),
    ]
    path = next(filter(Path.exists, (folder / "participants.tsv" for folder in folders)), None)
    if path is None:
        return None, {}
    rows = [row for _, row in read_records(path, ["participant_id"], keep_case=True)]
    for key, count in Counter(map(_key, rows)).most_common(1):
        if count > 1:
            raise ValueError(f"{path} lists {key[0]} {count} times; keep one row.")
    return path, {_key(row): row for row in rows}


def _cell(text: str | None) -> object:
    """A signed number stays one, where other text with a sign would be guarded against spreadsheets."""
    return Decimal(text) if text and re.fullmatch(r"[-+]\d*\.?\d+([eE][-+]?\d+)?", text) else text or None
