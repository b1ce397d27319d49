"""Labelling the FreeSurfer subjects of a BIDS study."""

import shutil
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from neurosphere import __version__
from neurosphere.cortex.analysis.morphometry import is_cortex
from neurosphere.cortex.atlases import Atlas, choose_atlases
from neurosphere.cortex.outputs.files import write_hemispheres, write_summary
from neurosphere.cortex.outputs.names import CortexNames, atlas_label
from neurosphere.cortex.pipeline import Options, Result, run
from neurosphere.cortex.registration.atlases import AtlasReader
from neurosphere.cortex.surfaces.anatomy import HemisphereFiles, read_anatomy
from neurosphere.cortex.surfaces.layouts import subject_folder
from neurosphere.cortex.surfaces.resample import resample_values
from neurosphere.cortex.surfaces.standard import MESHES, is_fs_lr, target_sphere
from neurosphere.cortex.surfaces.subjects import OPTIONAL, find_hemisphere
from neurosphere.io.bids import entities_of, folder_for, named, naming_fault, read_bidsignore
from neurosphere.io.files import listing
from neurosphere.io.meshes.maps import write_vertex_map
from neurosphere.io.meshes.surfaces import Mesh
from neurosphere.io.reads import unnoted
from neurosphere.io.tsv import read_records, write_tsv
from neurosphere.studies.selection import Selection
from neurosphere.studies.state import RunState
from neurosphere.studies.tasks import Task, refused
from neurosphere.studies.trained import TrainedPipeline

#: The group's tables, and the column of a subject's regions that each holds.
TABLES = {"thickness": "mean_thickness_mm", "area": "area_mm2", "volume": "grey_volume_mm3"}
_SUBJECTS_DIRS = (
    ".",
    "sourcedata/freesurfer",
    "freesurfer",
    "derivatives/freesurfer",
    "derivatives/fmriprep/sourcedata/freesurfer",
)


def find_subjects(
    root: Path, selection: Selection, atlas: str, hemis: Sequence[str]
) -> tuple[list[Task], list[str]]:
    """Give a task for each subject or session, and warnings. Inputs have names such as ``lh.sulc``."""
    homes = [root / name for name in _SUBJECTS_DIRS]
    home = next(
        (each for each in homes if any(each.glob("sub-*/surf")) or any(each.glob("sub-*/ses-*/surf"))), root
    )
    ignores = read_bidsignore(root, home)
    study = {place: _place(place) for place in _folders(home) if not ignores(f"{place.as_posix()}/")}
    selection = selection.applicable(list(study.values()), ("ses", "acq", "ce", "rec", "run", "echo", "part"))
    study = {place: entities for place, entities in study.items() if selection.admits(entities)}
    tasks: dict[str, Task] = {}
    for place, entities in study.items():
        fault = naming_fault(_name(place))
        task = (
            refused(place.as_posix(), fault)
            if fault
            else _task(home / place, entities, atlas_label(atlas), hemis)
        )
        if task.name in tasks:
            task = replace(task, fault=f"several folders in {home} stand for it, such as {place.name}.")
        tasks[task.name] = task
    if not tasks and not selection.labels:
        raise ValueError(f"{root} has no sub-*/surf that was asked for; give FreeSurfer's SUBJECTS_DIR.")
    others = [
        path.parent.name for path in home.glob("*/surf") if not path.parent.name.startswith(("sub-", "fsav"))
    ]
    notes = [f"Passed over, for not being named sub-LABEL: {listing(sorted(others))}."] if others else []
    unmet = selection.unmet(list(study.values()), f"{home} has no folder of it that was asked for.")
    return [*tasks.values(), *unmet], [*selection.warnings, *notes]


def folders_in(root: Path) -> list[Path]:
    """Where a study may hold FreeSurfer's templates."""
    return [folder for name in _SUBJECTS_DIRS for folder in sorted((root / name).glob("fsaverage*/surf"))]


def _folders(home: Path) -> list[Path]:
    folders = []
    for subject in sorted(home.glob("sub-?*/")):
        folders += [subject] if (subject / "surf").is_dir() else sorted(subject.glob("ses-*/")) or [subject]
    return [folder.relative_to(home) for folder in folders]


def _name(place: Path) -> str:
    """recon-all is often given the name of its T1w image."""
    return "_".join(place.parts).partition(".long.")[0].removesuffix("_T1w")


def _place(place: Path) -> dict[str, str]:
    """A faulty label stays whole, so that it is selected only by its own name."""
    entities = entities_of(name := _name(place)) | ({"rec": "long"} if ".long." in place.name else {})
    return entities | {"sub": name[4:].partition("_ses-")[0]} if naming_fault(name) else entities


def _task(folder: Path, entities: dict[str, str], atlas: str, hemis: Sequence[str]) -> Task:
    task = Task(named(entities), folder_for(entities, "anat") / f"{named(entities)}_seg-{atlas}_dseg.json")
    try:
        for hemi in hemis:
            paths = find_hemisphere(folder, hemi).paths
            # The maps that pial stands in for, or comes with, already show when it has changed.
            unwatched = {"volume", "pial"} if "thickness" in paths else {"volume"}
            task.inputs.update(
                (f"{hemi}.{kind}", path)
                for kind, path in paths.items()
                if kind not in OPTIONAL
                or (kind not in unwatched and path.is_file() and path.stat().st_size)
                or (kind == "white" and "sphere" not in paths)
            )
    except (ValueError, OSError) as error:
        return replace(task, fault=str(error))
    return task


@dataclass(frozen=True)
class CortexPipeline(TrainedPipeline):
    """``source`` is the ``atlas`` as it was asked for, perhaps a file. Thickness goes to the ``targets``.

    ``shared`` is the run and the name of an earlier atlas, whose registrations are used again.
    """

    atlas: str
    source: str
    reader: AtlasReader
    targets: Sequence[str] = ()
    shared: tuple[RunState, str] | None = None

    @property
    def settings(self) -> dict[str, Any]:
        settings = {
            "atlas": self.atlas,
            "hemispheres": list(self.reader.hemis),
            "model_sha256": self.checksum,
        }
        return settings | ({"targets": [Path(each).name for each in self.targets]} if self.targets else {})

    def spheres(self) -> dict[tuple[str, str], Mesh]:
        """The targets', by hemisphere and BIDS's entities."""
        found = [
            (hemi, *target_sphere(each, hemi, self.reader.near))
            for each in self.targets
            for hemi in self.reader.hemis
        ]
        return {(hemi, _space(path, len(mesh.vertices))): mesh for hemi, path, mesh in found}

    def load(self, device: str) -> Atlas:
        return choose_atlases([self.source], self.model, device, self.reader)[self.atlas]

    def process(self, model: Atlas, threads: int, task: Task, folder: Path) -> dict[str, Any]:
        options, names = Options({self.atlas: model}), CortexNames(task.name)
        subject = subject_folder(next(iter(task.inputs.values())).parent)
        files = [find_hemisphere(subject, hemi) for hemi in self.reader.hemis]
        record, earlier = self._first_atlas(task)
        with unnoted():
            anatomies = [read_anatomy(_reuse(each, record, earlier, names)) for each in files]
        results = run(anatomies, options)
        written = write_hemispheres(folder, results, options, names)
        summary = written.sidecar
        for hemi, found in record.get("Hemispheres", {}).items():
            own = summary["hemispheres"][hemi]
            own |= found | {key: own[key] for key in ("mean_confidence", "warnings")}
        write_summary(folder, written, names)
        labels, *others = (result.parcellations[self.atlas].labels for result in results)
        if all(each.names == labels.names for each in others):
            colours = (f"#{bytes(colour).hex()}" for colour in labels.colours)
            rows = zip(range(len(labels.names)), labels.names, colours, strict=True)
            write_tsv(folder / task.sidecar.with_suffix(".tsv").name, ["index", "name", "color"], rows)
        warnings = [text for each in results for text in self._resample(each, folder, names)]
        # Written anew they would differ by rounding, and the first atlas would count as unfinished.
        for name in (name for name in record.get("Outputs", ()) if "_seg-" not in name):
            shutil.copyfile(earlier / name, folder / name)
        return {
            "Description": f"Cortical regions of the atlas {self.atlas}",
            "Hemispheres": summary["hemispheres"],
            "Quality": {
                f"{hemi}_{key}": found[key]
                for hemi, found in summary["hemispheres"].items()
                for key in ("vertices", "template_correlation", "misfit_fraction", "mean_confidence")
            },
            "Warnings": [*summary["warnings"], *warnings],
        }

    def _first_atlas(self, task: Task) -> tuple[dict[str, Any], Path]:
        """Its sidecar, if this release finished it from the same inputs; and its folder."""
        if not self.shared:
            return {}, Path()
        state, atlas = self.shared
        sidecar = task.sidecar.with_name(CortexNames(task.name).shared("dseg.json", atlas))
        record = state.finished(replace(task, sidecar=sidecar)) or {}
        return record if record.get(
            "NeurosphereVersion"
        ) == __version__ else {}, state.folder / sidecar.parent

    def _resample(self, result: Result, folder: Path, names: CortexNames) -> list[str]:
        if (thickness := result.maps.get("thickness")) is None:
            lack = f"{result.hemi} has neither thickness nor a pial surface, so nothing was resampled."
            return [lack] if self.targets else []
        for (hemi, space), mesh in self.spheres().items():
            if hemi == result.hemi:
                white = result.anatomy.surfaces.get("white")
                values = resample_values(thickness, result.registered.sphere, mesh, "adaptive", white)
                write_vertex_map(folder / names.of(hemi, f"{space}_thickness"), values, hemi)
        return []


def _reuse(
    files: HemisphereFiles, record: dict[str, Any], folder: Path, names: CortexNames
) -> HemisphereFiles:
    """Add the registration that ``record`` describes, unless it left tissue out: no file says which."""
    found = record.get("Hemispheres", {}).get(files.hemi)
    kinds = ["sphere.reg", *found["made"]] if found and not found["misfit_fraction"] else []
    return replace(files, paths=files.paths | {kind: folder / names.of(files.hemi, kind) for kind in kinds})


def _space(path: Path, count: int) -> str:
    average = count in MESHES.values() and count != MESHES["fs_LR_32k"] and not is_fs_lr(path)
    space = "fsaverage" if average else "fsLR" if is_fs_lr(path) or count == MESHES["fs_LR_32k"] else "custom"
    return f"space-{space}_den-{round(count / 1000)}k"


def write_group_tables(folder: Path, stem: str, sidecars: dict[str, Path]) -> list[Path]:
    """A row for each subject and a column for each region, named as aparcstats2table names them."""
    cells: dict[str, dict[str, dict[str, str]]] = {}
    for name, sidecar in sidecars.items():
        path = sidecar.with_name(sidecar.name.replace("_dseg.json", "_regions.tsv"))
        rows = [row for _, row in read_records(path, ["hemi", "region", "index"])]
        rows = [row for row in rows if is_cortex(row | {"index": int(row["index"])})]
        cells[name] = {f"{row['hemi']}_{row['region']}": row for row in rows}
    places = {
        region: (row["hemi"], int(row["index"])) for each in cells.values() for region, row in each.items()
    }
    regions, written = sorted(places, key=places.__getitem__), []
    for measure, column in TABLES.items():
        table = [
            [name, *(each.get(region, {}).get(column, "n/a") for region in regions)]
            for name, each in cells.items()
        ]
        if any(cell != "n/a" for row in table for cell in row[1:]):
            written.append(folder / f"{stem}_{measure}.tsv")
            write_tsv(written[-1], ["name", *(f"{region}_{measure}" for region in regions)], table)
    return written
