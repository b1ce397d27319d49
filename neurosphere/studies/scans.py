"""The diffusion scans of a BIDS data set, each with the files that belong to it."""

import re
import warnings
from collections import Counter, defaultdict
from dataclasses import replace
from pathlib import Path

from bids import BIDSLayout, BIDSLayoutIndexer

from neurosphere.io.bids import entities_of, folder_for, named
from neurosphere.io.files import listing
from neurosphere.io.volumes.images import MRTRIX_SUFFIXES, NIFTI_SUFFIXES
from neurosphere.studies.selection import Selection
from neurosphere.studies.tasks import Task

_IMAGES = NIFTI_SUFFIXES + MRTRIX_SUFFIXES
_UNREAD = r"/\.|^/(?!sub-)[^/]+/.|/(anat|func|fmap|perf|figures|log)(/|$)"

Files = dict[Path, list[Path]]


def find_scans(root: Path, selection: Selection, sidecar_ending: str) -> tuple[list[Task], list[str]]:
    """Give a task for each scan, and warnings. Inputs are ``scan``, its gradients, and perhaps ``mask``."""
    files = _index(root, selection)
    scans = [
        path
        for folder, paths in sorted(files.items())
        for path in sorted(paths)
        if folder.name == "dwi" and _is_scan(path) and selection.admits(entities_of(path.name))
    ]
    preprocessed = {path.parent for path in scans if entities_of(path.name).get("desc") == "preproc"}
    if "desc" not in selection.filters:
        scans = [path for path in scans if path.parent not in preprocessed or "_desc-preproc_" in path.name]
    tasks = _without_collisions([_task(path, root, files, sidecar_ending) for path in scans])
    found = {entities_of(path.name)["sub"] for path in scans}
    if not tasks and not selection.labels:
        filtered = " that the filters admit" if selection.filters else ""
        raise ValueError(
            f"{root} has no sub-*/[ses-*/]dwi/*_dwi.nii[.gz]{filtered}; give a BIDS data set's root."
        )
    notes = []
    subjects = {path.name.removeprefix("sub-") for path in root.glob("sub-*") if path.is_dir()}
    if not (selection.labels or selection.filters) and (bare := sorted(subjects - found)):
        notes.append(
            f"{len(bare)} subject(s) have no diffusion scan: {listing(f'sub-{each}' for each in bare)}."
        )
    return tasks + selection.unmet(found, f"{root} has no diffusion scan of it that was asked for."), notes


def _index(root: Path, selection: Selection) -> Files:
    """Sidecars are not read, so that a broken one stops nobody."""
    unread = [re.compile(_UNREAD)]
    if selection.labels:
        unread.append(re.compile(f"^/sub-(?!({'|'.join(map(re.escape, selection.labels))})(/|_|$))"))
    with warnings.catch_warnings(action="ignore"):
        indexer = BIDSLayoutIndexer(validate=False, ignore=unread, index_metadata=False)
        layout = BIDSLayout(root, validate=False, indexer=indexer)
    files = defaultdict(list)
    for path in map(Path, layout.get(return_type="filename")):
        files[path.parent].append(path)
    return files


def _is_scan(path: Path) -> bool:
    entities = entities_of(path.name)
    return (
        path.name.endswith(tuple(f"_dwi{suffix}" for suffix in _IMAGES))
        and "sub" in entities
        and entities.get("part", "mag") == "mag"
    )


def _task(scan: Path, root: Path, files: Files, sidecar_ending: str) -> Task:
    entities = entities_of(scan.name)
    kept = {key: value for key, value in entities.items() if key != "desc"}
    task = Task(named(kept), folder_for(kept, "dwi") / f"{named(kept)}{sidecar_ending}", {"scan": scan})
    folders = [folder for folder in scan.parents if folder.is_relative_to(root)]

    def inherited(
        *endings: str, entities: dict[str, str] = entities, depth: int = len(folders)
    ) -> Path | None:
        """BIDS's principle: the deepest file with no entity that the scan lacks; there, the most specific."""
        for folder in folders[:depth]:
            fitting = {
                path: len(own)
                for path in files.get(folder, [])
                if f"_{path.name}".endswith(endings)
                and (own := entities_of(path.name)).items() <= entities.items()
            }
            best = sorted(path for path, count in fitting.items() if count == max(fitting.values()))
            if len(best) > 1:
                raise ValueError(f"{listing(best)} apply to {scan.name} equally; keep one.")
            if best:
                return best[0]
        return None

    try:
        tables = {"bval": inherited("_dwi.bval"), "bvec": inherited("_dwi.bvec")}
        # A .b further up must not overrule the scan's own .bvec.
        depth = folders.index(tables["bvec"].parent) + 1 if tables["bvec"] else len(folders)
        if grad := inherited("_dwi.b", depth=depth):
            tables = {"grad": grad}
        elif scan.name.endswith(MRTRIX_SUFFIXES) and not any(tables.values()):
            tables = {}
        if missing := [f".{kind}" for kind, path in tables.items() if path is None]:
            raise ValueError(f"{scan} has no {' or '.join(missing)} file, beside it or inherited.")
        masks = [f"_desc-brain_mask{suffix}" for suffix in _IMAGES]
        mask = inherited(*masks, entities=entities | {"desc": "brain"}, depth=1)
    except ValueError as error:
        return replace(task, fault=str(error))
    if mask and entities_of(mask.name).get("space") != entities.get("space"):
        mask = None
    return replace(
        task, inputs=task.inputs | {role: path for role, path in (tables | {"mask": mask}).items() if path}
    )


def _without_collisions(tasks: list[Task]) -> list[Task]:
    """Scans that differ only in their desc or their format would overwrite each other's outputs."""
    counts, unique = Counter(task.name for task in tasks), {task.name: task for task in tasks}
    for name in (name for name, count in counts.items() if count > 1):
        scans = listing(task.inputs["scan"] for task in tasks if task.name == name)
        unique[name] = replace(
            unique[name], fault=f"{scans} would share their outputs; keep one, or filter by desc."
        )
    return list(unique.values())
