"""Finding a subject's surface files, and the subjects of a study."""

import json
import re
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from neurosphere.cortex.surfaces.anatomy import MEASURES, HemisphereFiles
from neurosphere.cortex.surfaces.hemisphere import HEMIS, PARTS, Hemisphere
from neurosphere.cortex.surfaces.layouts import (
    counterpart,
    find_file,
    find_files,
    hemi_of,
    is_warped,
    parse_hemi,
    subject_folder,
    usual_path,
)
from neurosphere.io.files import PathLike, listing
from neurosphere.io.meshes import brain_volumes
from neurosphere.io.meshes.surfaces import is_vtk, read_vtk
from neurosphere.io.records import read_record, run_that_wrote
from neurosphere.io.tsv import read_records
from neurosphere.parallel import Progress

__all__ = ["read_hemisphere"]

#: Files that are used if they are there.
OPTIONAL = ("white", "pial", "inflated", *MEASURES)


def read_hemisphere(subject: PathLike, hemi: str, *, atlas: str | None = None) -> Hemisphere:
    """Read a subject's hemisphere. A missing sphere, curv or sulc is made from its white surface.

    Parameters
    ----------
    subject : path
        A folder laid out as FreeSurfer, HCP or BIDS derivatives have it.
    hemi : {"lh", "rh"}
        Which hemisphere.
    atlas : str, optional
        Such as ``"aparc"``: its known labels are read too, into ``labels``.

    Returns
    -------
    Hemisphere
    """
    return find_hemisphere(Path(subject), hemi, atlas).read()


def find_hemisphere(
    subject: Path, hemi: str, atlas: str | None = None, given: dict[str, Path] | None = None
) -> HemisphereFiles:
    if hemi not in HEMIS:
        raise ValueError(f"expected hemi as 'lh' or 'rh', got {hemi!r}")
    if not subject.is_dir():
        cause = "is not a folder" if subject.exists() else "does not exist"
        raise FileNotFoundError(f"{subject} {cause}; give a subject's folder, such as FreeSurfer's.")
    paths, warnings = dict(given or {}), []
    white_was_given = "white" in paths
    # What an earlier run made from a white surface is no input, for that surface may have changed since.
    whites = find_files(subject, hemi, "white")
    skip = _is_derived if whites or white_was_given else None
    for kind in PARTS:
        if path := paths.get(kind) or find_file(subject, hemi, kind, skip):
            paths[kind] = path
    # The folder's measures are those of its own white surface.
    replaced = white_was_given and whites and paths["white"].resolve() != whites[0].resolve()
    for kind in ("white", "pial") if replaced and find_files(subject, hemi, "pial") else OPTIONAL:
        try:
            if path := paths.get(kind) or find_file(subject, hemi, kind, skip):
                paths[kind] = path
        except ValueError as error:
            if kind == "white" and "sphere" not in paths:
                raise
            warnings.append(f"{error} They were left out.")
    if "sphere" in paths and is_vtk(paths["sphere"]) and not paths.keys() >= set(PARTS):
        held = set(map(str.lower, read_vtk(paths["sphere"]).arrays)) if "white" in paths else PARTS
        paths = {kind: paths["sphere"] for kind in PARTS if kind in held} | paths
    if "white" in paths and is_warped(paths["white"]):
        warnings.append(
            f"{paths['white']} is warped to MNI space, so it gives no statistics; the surfaces of the "
            "subject's own size are in HCP's T1w folder."
        )
    if "white" not in paths and (missing := [kind for kind in PARTS if kind not in paths]):
        usual = usual_path(subject, "surf", f"{hemi}.{missing[0]}")
        raise FileNotFoundError(f"{usual} does not exist in any format, nor {hemi}.white to make it from.")
    if atlas and "labels" not in paths:
        if (path := find_file(subject, hemi, atlas)) is None:
            usual = usual_path(subject, "label", f"{hemi}.{atlas}.annot")
            raise FileNotFoundError(f"{usual} does not exist, nor a GIFTI or VTK file in its place.")
        paths["labels"] = path
    root = subject_folder(subject)
    volumes = tuple(filter(Path.is_file, (root / name.format(hemi=hemi) for name in brain_volumes.FILES)))
    main = paths.get("white") or paths["sphere"]
    home = root if paths.keys() - (given or {}).keys() else subject_folder(main.parent)
    person = " ".join([str(home.resolve()), *re.findall(r"^sub-[^_.]+(?:_ses-[^_.]+)?", main.name)])
    return HemisphereFiles(root.name, hemi, paths, tuple(warnings), white_was_given, volumes, person)


def find_registration(place: Path, hemi: str) -> Path:
    """A hemisphere's sphere.reg in a folder; or, given a file, that or the other hemisphere's beside it."""
    if not place.is_dir():
        return counterpart(place) if hemi_of(place) not in (None, hemi) else place
    if path := find_file(place, hemi, "sphere.reg"):
        return path
    raise FileNotFoundError(f"{place} has no {hemi}.sphere.reg; give the subject, or what predict wrote.")


def _is_derived(path: Path) -> bool:
    if any(path.name in run.files for run in read_record(path.parent).values()):
        return run_that_wrote(path) is not None
    with suppress(OSError, ValueError, KeyError, TypeError):  # before there were records, the sidecar told
        hemi, _, kind = path.name.partition(".")
        return (
            kind in json.loads(path.with_name("parcellation.json").read_bytes())["hemispheres"][hemi]["made"]
        )
    return False


def _is_usable(subject: Path, hemi: str, atlas: str) -> bool:
    """A white surface without labels is a reconstruction that has not finished."""
    labelled = find_file(subject, hemi, "white") and find_file(subject, hemi, atlas)
    return bool(labelled or find_file(subject, hemi, "sphere"))


def read_study(source: Path, atlas: str, hemis: Sequence[str], progress: Progress) -> list[Hemisphere]:
    """The labelled hemispheres of a manifest, of a folder of subjects, or of one subject."""
    files, hemispheres = find_study(source, atlas, hemis), []
    for each in files:
        hemispheres.append(each.read())
        progress("Reading", len(hemispheres), len(files))
    return hemispheres


def find_study(source: Path, atlas: str, hemis: Sequence[str]) -> list[HemisphereFiles]:
    if not source.is_dir():
        found = [files for files in _read_manifest(source) if files.hemi in hemis]
    else:
        inner = [path for path in sorted(source.iterdir()) if path.is_dir()]
        # FreeSurfer links its templates into every SUBJECTS_DIR.
        inner = [path for path in inner if not path.name.startswith((".", "fsaverage"))]
        subjects = [source] if any(_is_usable(source, hemi, atlas) for hemi in hemis) else inner
        found = [
            find_hemisphere(subject, hemi, atlas)
            for subject in subjects
            for hemi in hemis
            if _is_usable(subject, hemi, atlas)
        ]
    if not found:
        raise ValueError(
            f"{source} has no subject with a sphere, or a labelled white surface, for {' or '.join(hemis)}."
        )
    return found


def _read_manifest(path: Path) -> list[HemisphereFiles]:
    columns, found = ("subject", "hemi", *PARTS, "labels"), []
    for line, cells in read_records(path, columns):
        if empty := [name for name in columns if not cells[name]]:
            raise ValueError(f"{path}, line {line}, has no {listing(empty)}.")
        if (hemi := parse_hemi(cells["hemi"])) is None:
            raise ValueError(f"{path}, line {line}, has the hemi {cells['hemi']!r}; expected lh or rh.")
        named = [name for name in (*columns[2:], "white") if cells.get(name, "n/a") not in ("", "n/a")]
        paths = {name: path.parent / Path(cells[name].replace("\\", "/")).expanduser() for name in named}
        found.append(HemisphereFiles(cells["subject"], hemi, paths))
    for (subject, hemi), count in Counter((files.subject, files.hemi) for files in found).most_common(1):
        if count > 1:
            raise ValueError(f"{path} lists {hemi} of {subject} {count} times; keep one.")
    return found
