"""Finding a subject's surface files, and the subjects of a study."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from os.path import normpath
from pathlib import Path

from neurosphere.cortex.surfaces.hemisphere import HEMIS, Hemisphere, checked_on
from neurosphere.io.files import PathLike, listing
from neurosphere.io.meshes.labels import read_labels
from neurosphere.io.meshes.surfaces import is_vtk, read_mesh, read_vertex_map
from neurosphere.io.tsv import read_records
from neurosphere.parallel import Progress

__all__ = ["read_hemisphere"]

REQUIRED = ("sphere", "curv", "sulc")
_FOLDERS = ("surf", "label", ".", "anat", "MNINonLinear/Native", "T1w/Native")
_HEMI_WORDS = {"lh": "lh", "l": "lh", "left": "lh", "rh": "rh", "r": "rh", "right": "rh"}


@dataclass(frozen=True)
class HemisphereFiles:
    """``paths`` has the `REQUIRED` keys and perhaps ``"labels"``. ``folder`` may hold other surfaces."""

    subject: str
    hemi: str
    paths: dict[str, Path] = field(hash=False)
    folder: Path | None = None

    def read(self) -> Hemisphere:
        mesh = read_mesh(self.paths["sphere"])
        curv, sulc = (read_vertex_map(self.paths[name], name) for name in ("curv", "sulc"))
        hemisphere = Hemisphere(
            self.hemi,
            mesh.vertices,
            mesh.faces,
            curv=curv,
            sulc=sulc,
            subject=self.subject,
            sources=self.paths,
        )
        if "labels" in self.paths:
            hemisphere.labels = read_labels(self.paths["labels"])
            checked_on(hemisphere, hemisphere.labels.indices, self.paths["labels"])
        return hemisphere


def read_hemisphere(subject: PathLike, side: str, *, atlas: str | None = None) -> Hemisphere:
    """Read a hemisphere's sphere, curv and sulc from a subject's folder.

    Parameters
    ----------
    subject : path
        A folder laid out as FreeSurfer, HCP or BIDS derivatives have it.
    side : {"lh", "rh"}
        Which hemisphere.
    atlas : str, optional
        Such as ``"aparc"``: its known labels are read too, into ``labels``.

    Returns
    -------
    Hemisphere
    """
    return find_hemisphere(Path(subject), side, atlas).read()


def hemi_named(word: str) -> str | None:
    return _HEMI_WORDS.get(word.lower())


def hemi_of(path: Path) -> str | None:
    """The hemisphere that a file's name gives, if it gives one."""
    hemis = {hemi_named(word.removeprefix("hemi-")) for word in re.split(r"[._]", path.name)} - {None}
    return hemis.pop() if len(hemis) == 1 else None


def find_file(subject: Path, hemi: str, kind: str) -> Path | None:
    """Look for ``kind``, such as ``"sulc"`` or an atlas, under FreeSurfer's, HCP's and BIDS's names."""
    word, letter = "curv(ature)?" if kind == "curv" else re.escape(kind), hemi[0].upper()
    gifti = r"\.(surf|shape|func|label)\.gii"
    patterns = (
        rf"{hemi}\.{word}(\.annot)?",
        rf"{hemi}\.{word}({gifti}|\.gii)",
        rf"{hemi}\.{word}\.(vtk|vtp|mgh|mgz)",
        rf"([^.].*\.)?{letter}\.{word}(\.native|\.\d+k_fs_LR)?{gifti}",
        rf"sub-.*_hemi-{letter}_{word}{gifti}",
    )
    files = [
        path for name in _FOLDERS if (subject / name).is_dir() for path in sorted((subject / name).iterdir())
    ]
    for pattern in patterns:
        found = [path for path in files if re.fullmatch(pattern, path.name)]
        if len(candidates := [path for path in found if path.parent == found[0].parent]) > 1:
            names = listing(path.name for path in candidates)
            raise ValueError(f"{found[0].parent} has several files that could be {hemi}.{kind}: {names}.")
        if found:
            return found[0]
    return None


def find_hemisphere(
    subject: Path, hemi: str, atlas: str | None = None, given: dict[str, Path] | None = None
) -> HemisphereFiles:
    if hemi not in HEMIS:
        raise ValueError(f"expected side as 'lh' or 'rh', got {hemi!r}")
    if not subject.is_dir():
        cause = "is not a folder" if subject.exists() else "does not exist"
        raise FileNotFoundError(f"{subject} {cause}; give a subject's folder, such as FreeSurfer's.")
    paths = dict(given or {})
    for key, kind in ({name: name for name in REQUIRED} | ({"labels": atlas} if atlas else {})).items():
        path = paths.get(key) or find_file(subject, hemi, kind)
        if path is None and key in ("curv", "sulc") and is_vtk(paths["sphere"]):
            path = paths["sphere"]
        if path is None:
            inner, name = ("label", f"{hemi}.{kind}.annot") if key == "labels" else ("surf", f"{hemi}.{kind}")
            usual = subject / inner / name if (subject / inner).is_dir() else subject / name
            raise FileNotFoundError(f"{usual} does not exist, nor a GIFTI or VTK file in its place.")
        paths[key] = path
    whole = Path(normpath(subject.absolute()))
    return HemisphereFiles(whole.parent.name if whole.name in _FOLDERS else whole.name, hemi, paths, subject)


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
        subjects = [source] if any(find_file(source, hemi, "sphere") for hemi in hemis) else inner
        found = [
            find_hemisphere(subject, hemi, atlas)
            for subject in subjects
            for hemi in hemis
            if find_file(subject, hemi, "sphere")
        ]
    if not found:
        raise ValueError(f"{source} has no subject with a sphere for {' or '.join(hemis)}.")
    return found


def _read_manifest(path: Path) -> list[HemisphereFiles]:
    columns, found = ("subject", "hemi", *REQUIRED, "labels"), []
    for line, cells in read_records(path, columns):
        if empty := [name for name in columns if not cells[name]]:
            raise ValueError(f"{path}, line {line}, has no {listing(empty)}.")
        if (hemi := hemi_named(cells["hemi"])) is None:
            raise ValueError(f"{path}, line {line}, has the hemi {cells['hemi']!r}; expected lh or rh.")
        paths = {
            name: path.parent / Path(cells[name].replace("\\", "/")).expanduser() for name in columns[2:]
        }
        found.append(HemisphereFiles(cells["subject"], hemi, paths))
    for (subject, hemi), count in Counter((files.subject, files.hemi) for files in found).most_common(1):
        if count > 1:
            raise ValueError(f"{path} lists {hemi} of {subject} {count} times; keep one.")
    return found
