"""Finding the scan, the gradient files and the mask in a subject folder."""

import re
from collections.abc import Iterator
from pathlib import Path

from neurosphere.errors import Advice, mended_by
from neurosphere.io.files import listing
from neurosphere.io.volumes.images import MRTRIX_SUFFIXES, NIFTI_SUFFIXES, open_image

_NESTED = ("T1w/Diffusion", "T1w/Diffusion_7T", "Diffusion", "dwi")
_USUAL_STEMS = {"dwi", "data"}
_BRAIN_MASK_WORDS = {"mask", "brain", "brainmask", "nodif", "dwi", "dti", "b0", "bet", "desc"}
_MIN_SCAN_VOLUMES = 7
_GRADIENT_NAMES = {
    "grad": re.compile(r"\.b$", re.IGNORECASE),
    "bval": re.compile(r"(^|[._-])bvals?(\.txt)?$", re.IGNORECASE),
    "bvec": re.compile(r"(^|[._-])bvecs?(\.txt)?$", re.IGNORECASE),
}


def find_scan(path: Path) -> Path:
    """Give the one scan of a subject folder, or ``path`` itself if it is no folder."""
    try:
        if not path.is_dir():
            return path
        folder = next((path / nested for nested in _NESTED if (path / nested).is_dir()), path)
    except OSError as error:
        raise ValueError(
            f"{path} cannot be read ({error.strerror}); check the path and its permissions."
        ) from None
    files = _entries(path)
    if folder != path and not any(map(_is_scan_like, filter(_is_image, files))):
        files = _entries(folder)
    images = [file for file in files if _is_image(file) and not _is_mask(file)]
    if len(images) > 1:
        images = (
            [image for image in images if _has_own_gradients(image, files)]
            or [image for image in images if _stem(image).lower() in _USUAL_STEMS]
            or [image for image in images if _is_scan_like(image)]
        )
    if not images:
        raise FileNotFoundError(
            f"{path} holds no diffusion scan (.nii, .nii.gz or .mif); give one subject's folder."
        )
    if len(images) > 1:
        raise ValueError(
            f"{path} holds several scans ({listing(image.name for image in images)}); give the path of one."
        )
    return images[0]


def find_mrtrix_table(scan: Path) -> Path | None:
    """Give the ``.b`` file beside a scan, unless only FSL's files bear the scan's name."""
    named = [file.name for file in _entries(scan.parent) if _owner(file) == _stem(scan)]
    has = {kind: any(map(pattern.search, named)) for kind, pattern in _GRADIENT_NAMES.items()}
    return None if has["bvec"] and not has["grad"] else find_gradient_file(scan, "grad")


def find_gradient_file(scan: Path, kind: str) -> Path | None:
    """Give the ``grad``, ``bval`` or ``bvec`` file beside a scan: named after it, or else after no image."""
    files = _entries(scan.parent)
    of_kind = [file for file in files if _GRADIENT_NAMES[kind].search(file.name)]
    taken = {_stem(file) for file in files if _is_image(file)}
    found = [file for file in of_kind if _owner(file) == _stem(scan)] or [
        file for file in of_kind if _owner(file) not in taken
    ]
    if len(found) > 1:
        raise _several(scan, "gradient files", found, kind)
    return found[0] if found else None


def scan_and_mask(path: Path, mask: Path | None) -> Iterator[Path | None]:
    """The images that reading ``path`` would open. Nothing is looked for until they are asked for."""
    yield (scan := find_scan(path))
    yield mask or find_mask(scan)[0]


def find_mask(scan: Path) -> tuple[Path | None, list[str]]:
    """Give the brain mask beside a scan, and warnings about masks that were passed over.

    A name with other words, such as ``wm_mask`` or ``T1_brain_mask``, is not taken for the scan's mask.
    """
    masks = [file for file in _entries(scan.parent) if _is_image(file) and _is_mask(file) and file != scan]
    found = [mask for mask in masks if _words(mask) <= _BRAIN_MASK_WORDS | _words(scan)]
    found = [mask for mask in found if _words(scan) <= _words(mask)] or found
    if len(found) > 1:
        raise _several(scan, "masks", found, "mask")
    if masks and not found:
        return None, [Advice(f"Not taken as the brain mask: {listing(mask.name for mask in masks)}.", "mask")]
    return found[0] if found else None, []


def _several(scan: Path, kind: str, found: list[Path], setting: str) -> ValueError:
    names = listing(file.name for file in found)
    return mended_by(ValueError(f"{scan} has several {kind} beside it ({names}); choose one."), setting)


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


def _owner(gradient_file: Path) -> str:
    """Give the stem of the image that a gradient file is named after."""
    return re.sub(r"(\.b|[._-]bv(al|ec)s?(\.txt)?)$", "", gradient_file.name, flags=re.IGNORECASE)


def _words(image: Path) -> set[str]:
    """Split a name into words. BIDS pairs stay whole, so that ``sub-01_run-02`` lacks ``run-01``."""
    return set(re.findall(r"(?:(?:sub|ses|acq|rec|dir|run|space)-)?[^\W_]+", _stem(image).lower()))


def _is_mask(image: Path) -> bool:
    return any(word.endswith("mask") for word in _words(image))


def _has_own_gradients(image: Path, files: list[Path]) -> bool:
    if any(_owner(file) == _stem(image) != file.name for file in files):
        return True
    try:
        return image.name.lower().endswith(MRTRIX_SUFFIXES) and open_image(image).gradient_table is not None
    except (ValueError, FileNotFoundError):
        return False


def _is_scan_like(image: Path) -> bool:
    try:
        return _stem(image) != "grad_dev" and open_image(image).n_volumes >= _MIN_SCAN_VOLUMES
    except (ValueError, FileNotFoundError):
        return True  # it may be the scan, and reading it will then say what is wrong
