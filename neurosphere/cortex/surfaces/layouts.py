"""Where FreeSurfer, HCP, BIDS derivatives and nilearn keep a subject's files, and what they call them."""

import re
from collections.abc import Callable
from os.path import normpath
from pathlib import Path

from neurosphere.io.files import listing

_INNER = ("surf", "label", "anat")
_HCP_SPACES, _HCP_MESHES = ("MNINonLinear", "T1w"), ("Native", "fsaverage_LR32k", "fsaverage_LR59k")
_HEMI_WORDS = {"lh": "lh", "l": "lh", "left": "lh", "rh": "rh", "r": "rh", "right": "rh"}
_SYNONYMS = {
    "curv": ("curv(ature)?",),
    "thickness": ("thickness", "thick"),
    "inflated": ("inflated", "infl"),
    "pial": ("pial", r"pial\.T1"),
    "sphere.reg": (r"sphere\.reg", "(space-fsaverage_)?desc-reg_sphere"),
    "white": ("white", "smoothwm"),
}
_GIFTI = r"(\.(surf|shape|func|label|annot))?\.gii(\.gz)?"
_OTHER = r"\.(vtk|vtp|mgh|mgz|nii|nii\.gz|npy)"
_CIFTI = r"\.d(scalar|label)\.nii"
_HEMI_WORD = re.compile(r"(?i)(?<![^._-])(lh|rh|l|r|left|right)(?![^._])")


def parse_hemi(word: str) -> str | None:
    return _HEMI_WORDS.get(word.lower())


def hemi_of(path: Path) -> str | None:
    """The hemisphere that a file's name gives, if it gives one."""
    hemis = {parse_hemi(word) for word in _HEMI_WORD.findall(path.name)}
    return hemis.pop() if len(hemis) == 1 else None


def counterpart(path: Path) -> Path:
    """The other hemisphere's file.

    >>> counterpart(Path("Left_hemi-L.lh.gii")).name
    'Right_hemi-R.rh.gii'
    """
    pairs = {"lh": "rh", "l": "r", "left": "right"}
    pairs |= {second: first for first, second in pairs.items()}

    def other(found: re.Match[str]) -> str:
        word = pairs[found[0].lower()]
        return word.upper() if found[0].isupper() else word.title() if found[0].istitle() else word

    return path.with_name(_HEMI_WORD.sub(other, path.name))


def plain_stem(path: Path) -> str:
    """A file's name without its hemisphere, mesh and format.

    >>> plain_stem(Path("lh.schaefer200-yeo17.annot")), plain_stem(Path("Glasser.L.32k_fs_LR.label.gii"))
    ('schaefer200-yeo17', 'Glasser')
    """
    name = re.sub(rf"(?i)(\.annot|{_GIFTI}|{_CIFTI}|{_OTHER})$", "", path.name)
    name = _HEMI_WORD.sub("\0", re.sub(r"\.\d+k_fs_LR", "", name))
    name = re.sub(r"(hemi-)?\0[._]?", "", name)
    return re.sub(r"[^\w.+-]", "_", name).strip("._+-")


def subject_folder(folder: Path) -> Path:
    """The subject's root, given that or a folder of its files."""
    whole = Path(normpath(folder.absolute()))
    if whole.parent.name in _HCP_SPACES:
        return whole.parent.parent
    return whole.parent if whole.name in (*_INNER, *_HCP_SPACES) else whole


def usual_path(subject: Path, inner: str, name: str) -> Path:
    return subject / inner / name if (subject / inner).is_dir() else subject / name


def is_warped(surface: Path) -> bool:
    return _HCP_SPACES[0] in Path(normpath(surface.absolute())).parts[-3:]


def find_file(subject: Path, hemi: str, kind: str, skip: Callable[[Path], bool] | None = None) -> Path | None:
    """Look for ``kind``, such as ``"sulc"`` or an atlas, in any format that can be read."""
    if len(found := find_files(subject, hemi, kind, skip)) > 1:
        names = listing(path.name for path in found)
        raise ValueError(f"{found[0].parent} has several files that could be {hemi}.{kind}: {names}.")
    return found[0] if found else None


def find_files(subject: Path, hemi: str, kind: str, skip: Callable[[Path], bool] | None = None) -> list[Path]:
    """Those with the likeliest form of name, in the likeliest folder."""
    files = [
        path for folder in _folders(subject, kind) if folder.is_dir() for path in sorted(folder.iterdir())
    ]
    for word in _SYNONYMS.get(kind, [re.escape(kind)]):
        likely = [path for path in files if re.search(word, path.name)]  # compiling the rest takes time
        for pattern in _patterns(hemi, word) if likely else ():
            if found := [
                path for path in likely if re.fullmatch(pattern, path.name) and not (skip and skip(path))
            ]:
                return [path for path in found if path.parent == found[0].parent]
    return []


def _patterns(hemi: str, word: str) -> tuple[str, ...]:
    letter, mesh = hemi[0].upper(), r"(\.native|\.\d+k_fs_LR)?"
    gifti, other = f"(?i:{_GIFTI})", f"(?i:{_OTHER})"
    return (
        rf"{hemi}\.{word}(\.annot)?",
        rf"{hemi}\.{word}{gifti}",
        rf"{hemi}\.{word}{other}",
        rf"([^.].*\.)?{letter}\.{word}{mesh}{gifti}",
        rf"sub-.*_hemi-{letter}_{word}{gifti}",
        rf"sub-.*_hemi-{letter}_desc-preproc_{word}{gifti}",
        rf"{word}_{'left' if hemi == 'lh' else 'right'}{gifti}",
        rf"([^.].*\.)?{word}{mesh}{_CIFTI}",
    )


def _folders(subject: Path, kind: str) -> list[Path]:
    """HCP's files come from one mesh, and its surfaces from T1w, where they have the subject's true size."""
    spaces = _HCP_SPACES[::-1] if kind in ("white", "pial", "inflated") else _HCP_SPACES
    if (whole := Path(normpath(subject.absolute()))).parent.name in _HCP_SPACES:
        return [whole.parent.parent / space / whole.name for space in spaces]
    meshes = (
        mesh
        for name in ("sphere", "white")
        for mesh in _HCP_MESHES
        if any(subject.glob(f"*/{mesh}/*.{name}.*"))
    )
    mesh = next(meshes, _HCP_MESHES[0])
    return [
        *(subject / name for name in ("surf", "label", ".", "anat")),
        *(subject / space / mesh for space in spaces),
    ]
