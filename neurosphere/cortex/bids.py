"""Labelling the FreeSurfer subjects of a BIDS study."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from neurosphere.cortex.analysis.morphometry import OPTIONAL
from neurosphere.cortex.networks.store import TrainedModel, choose_model
from neurosphere.cortex.outputs.files import label_subject, write_results
from neurosphere.cortex.outputs.names import Names
from neurosphere.cortex.surfaces.subjects import REQUIRED, HemisphereFiles, find_file, find_hemisphere
from neurosphere.io.bids import entities_of, folder_for, named, naming_fault, read_bidsignore
from neurosphere.io.files import listing
from neurosphere.io.tsv import write_tsv
from neurosphere.parallel import silent
from neurosphere.studies.selection import Selection
from neurosphere.studies.tasks import Task, refused
from neurosphere.studies.trained import TrainedPipeline

_SUBJECTS_DIRS = (
    ".",
    "sourcedata/freesurfer",
    "freesurfer",
    "derivatives/freesurfer",
    "derivatives/fmriprep/sourcedata/freesurfer",
)


def atlas_label(atlas: str) -> str:
    """BIDS allows only letters and digits."""
    return re.sub(r"[\W_]", "", atlas, flags=re.ASCII) or "custom"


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
            extras = {kind: path for kind in OPTIONAL if (path := find_file(folder, hemi, kind))}
            paths = find_hemisphere(folder, hemi).paths | {
                kind: path for kind, path in extras.items() if path.is_file() and path.stat().st_size
            }
            task.inputs.update({f"{hemi}.{kind}": path for kind, path in paths.items()})
    except (ValueError, OSError) as error:
        return replace(task, fault=str(error))
    return task


@dataclass(frozen=True)
class CortexPipeline(TrainedPipeline):
    atlas: str
    hemis: list[str]

    @property
    def settings(self) -> dict[str, Any]:
        return {"atlas": self.atlas, "hemispheres": self.hemis, "model_sha256": self.checksum}

    def load(self, device: str) -> TrainedModel:
        return choose_model(self.model, self.atlas, device)

    def process(self, model: TrainedModel, threads: int, task: Task, folder: Path) -> dict[str, Any]:
        files = []
        for hemi in self.hemis:
            paths = {kind: task.inputs[f"{hemi}.{kind}"] for kind in REQUIRED}
            files.append(HemisphereFiles(task.name, hemi, paths, paths["sphere"].parent))
        results = label_subject(files, [each.read() for each in files], model, silent)
        summary = write_results(folder, results, model, task.name, self._names(task.name))
        labels = results[0].parcellation.labels
        colours = (f"#{bytes(colour).hex()}" for colour in labels.colours)
        if all(result.parcellation.labels.names == labels.names for result in results):
            rows = zip(range(len(labels.names)), labels.names, colours, strict=True)
            write_tsv(folder / task.sidecar.with_suffix(".tsv").name, ["index", "name", "color"], rows)
        return {
            "Description": f"Cortical regions of the atlas {self.atlas}",
            "Hemispheres": summary["hemispheres"],
            "Quality": {
                f"{hemi}_{key}": found[key]
                for hemi, found in summary["hemispheres"].items()
                for key in ("vertices", "template_correlation", "mean_confidence")
            },
            "Warnings": summary["warnings"],
        }

    def _names(self, stem: str) -> Names:
        seg = f"seg-{atlas_label(self.atlas)}"
        endings = "dseg.annot", "dseg.label.gii", "desc-confidence_probseg.shape.gii"
        return Names(
            {
                hemi: [f"{stem}_hemi-{hemi[0].upper()}_{seg}_{each}" for each in endings]
                for hemi in self.hemis
            },
            regions=f"{stem}_{seg}_regions.tsv",
            report=f"{stem}_{seg}_report.html",
            sidecar=None,
        )
