"""The diffusion scans of a BIDS data set, each with the files that belong to it."""

import re
from collections import Counter, defaultdict
from dataclasses import replace
from pathlib import Path
from warnings import catch_warnings

from bids import BIDSLayout, BIDSLayoutIndexer

from neurosphere.io.bids import (
    bids_name,
    entities_of,
    find_inherited,
    folder_for,
    naming_fault,
    read_bidsignore,
)
from neurosphere.io.files import listing
from neurosphere.io.volumes.images import MRTRIX_SUFFIXES, NIFTI_SUFFIXES
from neurosphere.studies.selection import Selection
from neurosphere.studies.tasks import Task, faulty_task

_IMAGES = NIFTI_SUFFIXES + MRTRIX_SUFFIXES
_UNREAD = r"/\.|^/(?!sub-)[^/]+/.|/(anat|func|fmap|perf|figures|log)(/|$)"

Files = dict[Path, list[Path]]


def find_scans(root: Path, selection: Selection, sidecar_ending: str) -> tuple[list[Task], list[str]]:
    """Give a task for each scan, and warnings. Inputs are ``scan``, its gradients, and perhaps ``mask``."""
    files, ignores = _index(root, selection), read_bidsignore(root)
    # A .b or a mask is listed there merely because BIDS has no name for it.
    ignored = {
        path
        for paths in files.values()
        for path in paths
        if (_is_scan(path) or path.suffix in (".bval", ".bvec"))
        and ignores(path.relative_to(root).as_posix())
    }
    files = {folder: sorted(set(paths) - ignored) for folder, paths in sorted(files.items())}
    study = {path: _place(path, root) for paths in files.values() for path in paths if _is_scan(path)}
    if merged := any("_desc-preproc_" in path.name for path in study):  # QSIPrep joins runs
        selection = selection.applicable(list(study.values()), ("run", "dir"))
    scans = [path for path, entities in study.items() if selection.admits(entities)]
    if merged and "desc" not in selection.filters:
        preprocessed = {path.parent for path in scans if "_desc-preproc_" in path.name}
        scans = [path for path in scans if path.parent not in preprocessed or "_desc-preproc_" in path.name]
    tasks = _without_collisions([_task(path, root, files, sidecar_ending) for path in scans])
    narrowed = selection.filters or selection.sessions
    if not tasks and not selection.labels:
        cause = " that the filters admit" if narrowed else " outside its .bidsignore" if ignored else ""
        raise ValueError(
            f"{root} has no sub-*/[ses-*/]dwi/*_dwi.nii[.gz]{cause}; give a BIDS data set's root."
        )
    warnings = list(selection.warnings)
    if skipped := [path for path in ignored if _is_scan(path)]:
        warnings.append(f"{len(skipped)} scan(s) were skipped, being listed in .bidsignore.")
    subjects = {path.name for path in root.glob("sub-*/") if not ignores(f"{path.name}/")}
    bare = sorted(subjects - {path.relative_to(root).parts[0] for path in (*scans, *skipped)})
    if bare and not (selection.labels or narrowed):
        warnings.append(f"{len(bare)} subject(s) have no diffusion scan: {listing(bare)}.")
    lack = f"{root} has no diffusion scan of it that was asked for."
    return tasks + selection.unmet([study[path] for path in scans], lack), warnings


def _index(root: Path, selection: Selection) -> Files:
    """Sidecars are not read, so that a broken one stops nobody."""
    unread = [re.compile(_UNREAD)]
    if selection.labels:
        unread.append(re.compile(f"^/sub-(?!({'|'.join(map(re.escape, selection.labels))})(/|_|$))"))
    with catch_warnings(action="ignore"):
        indexer = BIDSLayoutIndexer(validate=False, ignore=unread, index_metadata=False)
        layout = BIDSLayout(root, validate=False, indexer=indexer)
    files = defaultdict(list)
    for path in map(Path, layout.get(return_type="filename")):
        files[path.parent].append(path)
    return files


def _is_scan(path: Path) -> bool:
    entities = entities_of(path.name)
    return (
        path.parent.name == "dwi"
        and path.name.endswith(tuple(f"_dwi{suffix}" for suffix in _IMAGES))
        and "sub" in entities
        and entities.get("part", "mag") == "mag"
    )


def _labelled_folders(scan: Path, root: Path) -> list[str]:
    return [name for name in scan.relative_to(root).parts[:-1] if name.startswith(("sub-", "ses-"))]


def _place(scan: Path, root: Path) -> dict[str, str]:
    """Its entities. The folders overrule a faulty name, so that a subject's selection reports the fault."""
    return entities_of(scan.name) | {name[:3]: name[4:] for name in _labelled_folders(scan, root)}


def _task(scan: Path, root: Path, files: Files, sidecar_ending: str) -> Task:
    if fault := naming_fault(scan.name.rpartition("_")[0], _labelled_folders(scan, root)):
        return faulty_task(scan.relative_to(root).as_posix(), fault)
    entities = entities_of(scan.name)
    kept = {key: value for key, value in entities.items() if key != "desc"}
    task = Task(
        bids_name(kept), folder_for(kept, "dwi") / f"{bids_name(kept)}{sidecar_ending}", {"scan": scan}
    )
    folders = [folder for folder in scan.parents if folder.is_relative_to(root)]
    levels = [files.get(folder, []) for folder in folders]
    try:
        tables = {kind: find_inherited(levels, entities, f"_dwi.{kind}") for kind in ("bval", "bvec")}
        # A .b further up must not overrule the scan's own .bvec.
        depth = folders.index(tables["bvec"].parent) + 1 if tables["bvec"] else len(folders)
        if grad := find_inherited(levels[:depth], entities, "_dwi.b"):
            tables = {"grad": grad}
        elif scan.name.endswith(MRTRIX_SUFFIXES) and not any(tables.values()):
            tables = {}
        if missing := [f".{kind}" for kind, path in tables.items() if path is None]:
            raise ValueError(f"{scan} has no {' or '.join(missing)} file, beside it or inherited.")
        masks = [f"_desc-brain_mask{suffix}" for suffix in _IMAGES]
        mask = find_inherited(levels[:1], entities | {"desc": "brain"}, *masks)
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
