"""The FreeSurfer subjects of a BIDS study, each with the files that it is labelled from."""

import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from neurosphere.cortex.outputs.names import CortexNames
from neurosphere.cortex.surfaces.hemisphere import HEMIS
from neurosphere.cortex.surfaces.layouts import find_files
from neurosphere.cortex.surfaces.subjects import OPTIONAL, find_hemisphere, find_registration
from neurosphere.io.bids import bids_name, entities_of, folder_for, naming_fault, read_bidsignore, read_json
from neurosphere.io.files import listing
from neurosphere.io.reads import reading_own_files
from neurosphere.studies.selection import Entities, Selection
from neurosphere.studies.tasks import Task, faulty_task

_SUBJECTS_DIRS = (
    ".",
    "sourcedata/freesurfer",
    "freesurfer",
    "derivatives/freesurfer",
    "derivatives/fmriprep/sourcedata/freesurfer",
)
# sMRIPrep's name for one reconstruction from several sessions: ses-pre-post, or ses-multi-32b3 for many.
_SESSIONS = re.compile(r"_ses-([^\W_]+(?:-[^\W_]+)+)(?=_|$)")


@dataclass(frozen=True)
class TaskMaker:
    """What a run asks of each subject. A ``summary`` is the group level's, which takes what is finished."""

    output: Path
    atlas: str
    hemis: Sequence[str]
    summary: bool = False
    keep_registration: bool = False


@dataclass(frozen=True)
class _Subject:
    """Without ``thickness_map``, thickness is measured between the surfaces wherever there are both."""

    folder: Path
    entities: Entities
    maker: TaskMaker
    thickness_map: bool

    def task(self) -> Task:
        """It covers the hemisphere that an earlier run has finished too, since they share its tables."""
        name, maker = bids_name(self.entities), self.maker
        sidecar = folder_for(self.entities, "anat") / CortexNames(name).shared("dseg.json", maker.atlas)
        stored: dict[str, Any] = {}
        with suppress(ValueError, OSError), reading_own_files():
            stored = read_json(maker.output / sidecar)
        hemis = {*stored.get("Hemispheres", ())}
        hemis |= set() if hemis and maker.summary else set(maker.hemis)
        try:
            inputs = {
                f"{hemi}.{kind}": path
                for hemi in HEMIS
                if hemi in hemis
                for kind, path in self._inputs(hemi).items()
            }
        except (ValueError, OSError) as error:
            return Task(name, sidecar, fault=str(error))
        if maker.summary and stored.get("Inputs"):
            inputs = {role: path for role, path in inputs.items() if role in stored["Inputs"]}
        return Task(name, sidecar, inputs, refresh=self.task)

    def _inputs(self, hemi: str) -> dict[str, Path]:
        files = find_hemisphere(self.folder, hemi)
        paths = {
            kind: path
            for kind, path in files.paths.items()
            if kind not in OPTIONAL
            or (path.is_file() and path.stat().st_size)
            or (kind == "white" and "sphere" not in files.paths)
        }
        if self.maker.keep_registration:
            paths["sphere.reg"] = find_registration(self.folder, hemi)
        if not self.thickness_map and paths.keys() >= {"white", "pial"}:
            paths.pop("thickness", None)
        return paths | {path.name.removeprefix(f"{hemi}."): path for path in files.brain_volumes}


def find_subjects(root: Path, selection: Selection, maker: TaskMaker) -> tuple[list[Task], list[str]]:
    """Give a task for each subject or session, and warnings. Inputs have names such as ``lh.sulc``."""
    homes = [root / name for name in _SUBJECTS_DIRS]
    home = next(
        (each for each in homes if any(each.glob("sub-*/surf")) or any(each.glob("sub-*/ses-*/surf"))), root
    )
    ignores = read_bidsignore(root, home)
    places = [place for place in _folders(home) if not ignores(f"{place.as_posix()}/")]
    # The whole study decides, whoever is selected: a map and the surfaces may not give the same thickness.
    thickness_map = maker.summary or not any(_lacks_thickness(home / place) for place in places)
    study = {place: _sessions(place, selection) for place in places}
    known = [entities for each in study.values() for entities in each]
    selection = selection.applicable(known, ("ses", "acq", "ce", "rec", "run", "echo", "part"))
    tasks: dict[str, Task] = {}
    for place in (place for place in places if any(map(selection.admits, study[place]))):
        fault = naming_fault(_SESSIONS.sub("", _name(place)))
        subject = _Subject(home / place, _entities(place), maker, thickness_map)
        task = faulty_task(place.as_posix(), fault) if fault else subject.task()
        if task.name in tasks:
            task = replace(task, fault=f"several folders in {home} stand for it, such as {place.name}.")
        tasks[task.name] = task
    if not tasks and not selection.labels:
        raise ValueError(f"{root} has no sub-*/surf that was asked for; give FreeSurfer's SUBJECTS_DIR.")
    others = [
        path.parent.name for path in home.glob("*/surf") if not path.parent.name.startswith(("sub-", "fsav"))
    ]
    notes = [f"Passed over, for not being named sub-LABEL: {listing(sorted(others))}."] if others else []
    unmet = selection.unmet(
        [*filter(selection.admits, known)], f"{home} has no folder of it that was asked for."
    )
    return [*tasks.values(), *unmet], [*selection.warnings, *notes]


def template_folders(root: Path) -> list[Path]:
    """Where a study may hold FreeSurfer's templates."""
    return [folder for name in _SUBJECTS_DIRS for folder in sorted((root / name).glob("fsaverage*/surf"))]


def _lacks_thickness(folder: Path) -> bool:
    with suppress(OSError):
        return any(
            not find_files(folder, hemi, "thickness") and find_files(folder, hemi, "pial") for hemi in HEMIS
        )
    return False


def _folders(home: Path) -> list[Path]:
    folders = []
    for subject in sorted(home.glob("sub-?*/")):
        folders += [subject] if (subject / "surf").is_dir() else sorted(subject.glob("ses-*/")) or [subject]
    return [folder.relative_to(home) for folder in folders]


def _name(place: Path) -> str:
    """recon-all is often given the name of its T1w image."""
    return "_".join(place.parts).partition(".long.")[0].removesuffix("_T1w")


def _entities(place: Path) -> Entities:
    """A faulty label stays whole, so that it is selected only by its own name."""
    name = _SESSIONS.sub("", _name(place))
    entities = entities_of(name) | ({"rec": "long"} if ".long." in place.name else {})
    return entities | {"sub": name[4:].partition("_ses-")[0]} if naming_fault(name) else entities


def _sessions(place: Path, selection: Selection) -> list[Entities]:
    """The entities of each session that a folder stands for. Where its name does not say, any may be one."""
    if not (several := _SESSIONS.search(_name(place))):
        return [_entities(place)]
    labels = [several[1], *several[1].split("-")]
    if re.fullmatch(r"multi-[0-9a-f]+", several[1]):
        labels += [
            *selection.sessions,
            *(each for each in selection.filters.get("ses", ()) if isinstance(each, str)),
        ]
    return [_entities(place) | {"ses": label} for label in labels]
