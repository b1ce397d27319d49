"""Finding the scan, the gradient files and the mask in a subject folder."""

import re
from itertools import islice
from pathlib import Path

import numpy as np

from neurosphere.errors import Advice, suggest
from neurosphere.io.bids import DESCRIPTION, dataset_root, entities_of, find_inherited
from neurosphere.io.diffusion.gradients import WEAKEST_SHELL
from neurosphere.io.files import UNREADABLE, listing
from neurosphere.io.reads import reading_own_files
from neurosphere.io.records import run_that_wrote
from neurosphere.io.tables import read_matrix
from neurosphere.io.volumes.foreign import foreign_format
from neurosphere.io.volumes.images import MRTRIX_SUFFIXES, NIFTI_SUFFIXES, open_image
from neurosphere.io.volumes.storage import StoredImage

EDDY_BVECS = ".eddy_rotated_bvecs"

_NESTED = ("T1w/Diffusion", "T1w/Diffusion_7T", "Diffusion", "dMRI/dMRI", "dMRI", "dwi", "ses-*/dwi")
_USUAL_STEMS = {"dwi", "data"}
_BIOBANK_STEM = "data_ud"  # UK Biobank's final scan: eddy's output "data", corrected for gradient distortion
_BRAIN_MASK_WORDS = {"mask", "brain", "brainmask", "nodif", "dwi", "dti", "b0", "bet", "desc"}
_OTHER_SERIES = re.compile(r"fod|peaks|dwimap|bold|residual|part-phase|_ph$|_epi$", re.IGNORECASE)
_MIN_SCAN_VOLUMES = 7
_GRADIENT_NAMES = {
    "grad": re.compile(r"\.b$", re.IGNORECASE),
    "bval": re.compile(r"(^|[._-])bvals?(\.txt)?$", re.IGNORECASE),
    "bvec": re.compile(r"(^|[._-]|\.eddy_rotated_)bvecs?(\.txt)?$", re.IGNORECASE),
}


def find_scan(path: Path) -> Path:
    """Give the one scan of a subject folder, or ``path`` itself if it is no folder."""
    return choose_scan(path)[0]


@reading_own_files()  # it looks into every image, and reads none
def choose_scan(path: Path) -> tuple[Path, list[str]]:
    """As `find_scan`, with a warning about other scans that could have been meant."""
    try:
        if not path.is_dir():
            return path, []
        folders = [path, *(each for nested in _NESTED for each in sorted(path.glob(f"{nested}/")))]
    except OSError as error:
        raise ValueError(
            f"{path} cannot be read ({error.strerror}); check the path and its permissions."
        ) from None
    images = [
        file for folder in folders for file in _entries(folder) if _is_image(file) and not _is_mask(file)
    ]
    if not images:
        raise _no_scan(path, folders)
    # If none looks like a scan, reading one says what is wrong with it.
    scans = [image for image in images if _is_scan_like(image)]
    home = scans[0].parent if scans else images[-1].parent
    here = [image for image in scans or images if image.parent == home]
    chosen = (
        [image for image in here if _stem(image) == _BIOBANK_STEM]
        or [image for image in here if _has_own_gradients(image)]
        or [image for image in here if _stem(image).lower() in _USUAL_STEMS]
        or here
    )
    if home.relative_to(path).match("ses-*/dwi"):  # no session comes before another
        chosen += [image for image in scans if image.parent != home]
    if len(chosen) > 1:
        names = listing(image.relative_to(path) for image in chosen)
        raise ValueError(f"{path} holds several scans ({names}); give the path of one.")
    return chosen[0], _unused_scans(path, chosen[0], scans)


def gradient_files(scan: Path, kind: str) -> tuple[list[Path], list[Path]]:
    """The ``grad``, ``bval`` or ``bvec`` files beside a scan: those named after it, and after no image."""
    files = _entries(scan.parent)
    owners = {file: _GRADIENT_NAMES[kind].sub("", file.name) for file in files}
    owners = {file: owner for file, owner in owners.items() if owner != file.name}
    own = {_stem(scan), "data"} if _stem(scan) == _BIOBANK_STEM else {_stem(scan)}
    taken = own | {_stem(file) for file in files if _is_image(file)}
    return (
        [file for file, owner in owners.items() if owner in own],
        [file for file, owner in owners.items() if owner not in taken],
    )


def find_gradient_file(scan: StoredImage, kind: str) -> Path | None:
    """Give the scan's own file of a kind, eddy's first; or else one of no image, or one inherited in BIDS."""
    own, free = gradient_files(scan.path, kind)
    found = [file for file in own if file.name.endswith(EDDY_BVECS)] or own or free
    if not found and kind == "bval" and scan.path.with_name(_stem(scan.path) + EDDY_BVECS).exists():
        # eddy writes no b-values, so those of its input hold.
        found = [file for file in _entries(scan.path.parent) if _GRADIENT_NAMES[kind].search(file.name)]
    if len(found) > 1:
        found = [file for file in found if _may_have(file, scan.n_volumes)] or found
    if len(found) > 1:
        raise _several(scan.path, "gradient files", found, kind)
    if found:
        return found[0]
    root = dataset_root(scan.path)
    if kind == "grad" or not (root and (root / DESCRIPTION).exists()):
        return None
    above = [folder for folder in scan.path.absolute().parents[1:] if folder.is_relative_to(root)]
    return find_inherited(map(_entries, above), entities_of(scan.path.name), f"_dwi.{kind}")


def is_b0_series(bval: Path) -> bool:
    try:
        return _is_unweighted(read_matrix(bval))
    except UNREADABLE:
        return False


def _is_unweighted(bvals: np.ndarray) -> bool:
    """Values in ms/µm² are a scan's, and get a message of their own."""
    return bool(bvals.max() <= WEAKEST_SHELL and not 0.2 < bvals.max() < 4)


def find_mask(scan: Path) -> tuple[Path | None, list[str]]:
    """Give the brain mask beside a scan, and warnings about masks that were passed over.

    A name with other words, such as ``wm_mask`` or ``T1_brain_mask``, is not taken for the scan's mask.
    """
    files = [file for file in _entries(scan.parent) if _is_mask(file) and file != scan]
    # The mask of an earlier fit in the scan's folder is that fit's result, and no input.
    files = [file for file in files if not ((run := run_that_wrote(file)) and run.kind == "fod")]
    masks = [file for file in files if _is_image(file)]
    fitting = [mask for mask in masks if _words(mask) <= _BRAIN_MASK_WORDS | _words(scan)]
    found = (
        [mask for mask in fitting if _words(scan) <= _words(mask)]
        or [mask for mask in fitting if "ud" in _words(mask)]  # as for _BIOBANK_STEM
        or fitting
    )
    if len(found) > 1:
        raise _several(scan, "masks", found, "mask")
    warnings: list[str] = []
    if others := [mask.name for mask in (fitting or masks) if mask not in found]:
        instead = f"; {found[0].name} was used" if found else ""
        warnings.append(Advice(f"Not taken as the brain mask: {listing(others)}{instead}.", "mask"))
    unread = {file: cause for file in files if not _is_image(file) and (cause := foreign_format(file))}
    if unread:
        names = listing(file.name for file in unread)
        warnings.append(f"Not taken as the brain mask: {names}. It {next(iter(unread.values()))}")
    return found[0] if found else None, warnings


def _no_scan(path: Path, folders: list[Path]) -> FileNotFoundError:
    """DICOM often lies in a folder of its own."""
    inner = islice((each for each in sorted(path.glob("*/")) if each not in folders), 8)
    for folder in *folders, *inner:
        for file in islice(folder.glob("[!.]*"), 32):
            if file.is_file() and not _is_mask(file) and (cause := foreign_format(file)):
                return FileNotFoundError(f"{path} holds no diffusion scan: {file.relative_to(path)} {cause}")
    return FileNotFoundError(
        f"{path} holds no diffusion scan (.nii, .nii.gz or .mif); give one subject's folder."
    )


def _unused_scans(path: Path, used: Path, scans: list[Path]) -> list[str]:
    others = [
        each for each in scans if each != used and each.exists() and not _OTHER_SERIES.search(_stem(each))
    ]
    if _stem(used) == _BIOBANK_STEM:  # the steps before it, and shells cut out of it
        others = [each for each in others if not re.fullmatch(r"data(_ud)?(_1_shell)?", _stem(each))]
    names = listing(each.relative_to(path) for each in others)
    warning = f"{used.relative_to(path)} was read, and not {names}; to read another, give its path."
    return [warning] if others else []


def _several(scan: Path, kind: str, found: list[Path], setting: str) -> ValueError:
    names = listing(file.name for file in found)
    return suggest(ValueError(f"{scan} has several {kind} beside it ({names}); choose one."), setting)


def _entries(folder: Path) -> list[Path]:
    """List a folder with its dangling links, and without hidden files such as macOS's ``._dwi.nii``."""
    try:
        return sorted(
            file for file in folder.iterdir() if not file.name.startswith(".") and not file.is_dir()
        )
    except OSError as error:
        raise ValueError(f"{folder} cannot be listed ({error.strerror}); check its permissions.") from None


def _is_image(file: Path) -> bool:
    return file.name.lower().endswith(NIFTI_SUFFIXES + MRTRIX_SUFFIXES)


def _stem(image: Path) -> str:
    return re.sub(r"\.(nii|mif|mih)(\.gz)?$", "", image.name, flags=re.IGNORECASE)


def _words(image: Path) -> set[str]:
    """Split a name into words. BIDS pairs stay whole, so that ``sub-01_run-02`` lacks ``run-01``."""
    return set(re.findall(r"(?:(?:sub|ses|acq|rec|dir|run|space)-)?[^\W_]+", _stem(image).lower()))


def _is_mask(image: Path) -> bool:
    return any(word.endswith("mask") for word in _words(image))


def _may_have(table: Path, entries: int) -> bool:
    try:
        return entries in read_matrix(table, allow_nan=True).shape
    except UNREADABLE:
        return True


def _has_own_gradients(image: Path) -> bool:
    if any(gradient_files(image, kind)[0] for kind in _GRADIENT_NAMES):
        return True
    try:
        return open_image(image).gradient_table is not None
    except UNREADABLE:
        return False


def _is_scan_like(image: Path) -> bool:
    """Not an anatomical image or a map, nor b=0 volumes of the opposite phase encoding."""
    try:
        stored = open_image(image)
        if _stem(image) == "grad_dev" or stored.n_volumes < _MIN_SCAN_VOLUMES:
            return False
        bvals = [read_matrix(file) for file in gradient_files(image, "bval")[0]]
    except UNREADABLE:
        return True  # it may be the scan, and reading it will then say what is wrong
    if stored.gradient_table is not None:
        bvals = [stored.gradient_table[:, 3]]
    return not bvals or not all(map(_is_unweighted, bvals))
