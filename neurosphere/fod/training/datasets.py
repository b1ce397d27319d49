"""Folders of training pairs, from a study or from simulation."""

import hashlib
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from os.path import normpath
from pathlib import Path

import numpy as np

from neurosphere.errors import suggest
from neurosphere.fod.options import FodOptions
from neurosphere.fod.simulation.subjects import random_subject, simulated_name
from neurosphere.fod.training.pairs import PAIR_FILES, DamagedPair, Pair, read_pair, write_pair
from neurosphere.fod.training.preparation import Protocol, training_pairs
from neurosphere.fod.training.simulated import simulated_pair
from neurosphere.io import Scan, read_image, read_scan, write_image, write_scan
from neurosphere.io.diffusion.subjects import find_scan
from neurosphere.io.outputs import staged_output
from neurosphere.io.reads import noting_reads, own_reads, reading_own_files
from neurosphere.io.records import fingerprint
from neurosphere.parallel import Workers

_INNER_FOLDERS = {"dwi", "diffusion", "dmri", "t1w", "multi_shell"}
_PAIR_FOLDERS = "b*-directions*-b0x*"
_SCAN_FILES = ("dwi.nii.gz", "dwi.bval", "dwi.bvec", "mask.nii.gz", "true_wmfod.nii.gz")


@dataclass(frozen=True)
class TrainingScan:
    """One scan of the person called ``name``. ``session`` tells it from their others."""

    path: Path
    name: str
    session: str = ""

    @property
    def label(self) -> str:
        return f"{self.name}/{self.session}" if self.session else self.name


@dataclass(frozen=True)
class Simulation:
    subjects: int
    size: int
    seed: int
    as_scans: bool = False


def find_subjects(sources: Sequence[Path]) -> list[TrainingScan]:
    """Take each source as a subject, or if it holds no scan of its own, as a study of them."""
    paths = dict.fromkeys(path for source in sources for path in _expand(source))
    subjects = [_subject_at(path) for path in paths]
    label, count = Counter(subject.label for subject in subjects).most_common(1)[0]
    if count > 1:
        first, second, *_ = (subject.path for subject in subjects if subject.label == label)
        raise ValueError(
            f"{first} and {second} would both be the subject {label}; give each a folder of its own name."
        )
    return subjects


def _expand(path: Path, *, study: bool = True) -> Iterator[Path]:
    folders = []
    if path.is_dir() and (any(path.glob("ses-*/")) or not _holds_scan(path)):
        folders = sorted(each for each in path.iterdir() if each.is_dir() and not each.name.startswith("."))
    # A BIDS study has other folders beside its subjects.
    bids = [each for each in folders if each.name.startswith(("sub-", "ses-"))]
    chosen = bids or (folders if study else [])
    for folder in chosen:
        yield from _expand(folder, study=False)
    if not chosen:
        yield path


def _holds_scan(folder: Path) -> bool:
    try:
        find_scan(folder)
    except FileNotFoundError:
        return False
    except ValueError:
        pass  # several, which reading it will say
    return True


def _subject_at(path: Path) -> TrainingScan:
    folder = path.absolute().parent if path.is_file() else path.absolute()
    parts = [part for part in Path(normpath(folder)).parts[1:] if part.lower() not in _INNER_FOLDERS]
    if len(parts) > 1 and parts[-1].startswith("ses-"):
        return TrainingScan(path, parts[-2], parts[-1])
    return TrainingScan(path, parts[-1] if parts else "subject")


@noting_reads()
def prepare_subject(
    subject: TrainingScan,
    protocols: Sequence[Protocol],
    output: Path,
    options: FodOptions,
    workers: Workers,
    force: bool,
) -> tuple[int, tuple[str, ...]]:
    """Write the pairs that are missing, or with ``force`` all; give their number and the scan's warnings.

    A subject's folder holds the pairs of one scan, so ``force`` also removes those of any other.
    """
    scan, folder = read_scan(subject.path, b0_threshold=options.b0_threshold), output / subject.label
    hashes = "".join(sorted(fingerprint(path)["SHA256"] for path in own_reads()))
    source = {name: getattr(options, name) for name in ("b0_threshold", "motion_correction")}
    source["files"] = hashlib.sha256(hashes.encode()).hexdigest()
    earlier = {path.name: _whole_pair(path) for path in folder.glob(_PAIR_FOLDERS)}
    own = {name: pair for name, pair in earlier.items() if pair and _is_cut_from(pair, scan, source["files"])}
    labels = [protocol.label for protocol in protocols]
    for name, pair in earlier.items():
        if pair and not force and (name not in own or (name in labels and pair.source not in (None, source))):
            cause = f"with other settings from {subject.path}" if name in own else "from another scan"
            error = FileExistsError(
                f"{folder / name} was made {cause}; replace it, or choose another output."
            )
            raise suggest(error, "force")
    wanted = {number: each for number, each in enumerate(protocols) if force or each.label not in own}
    if not wanted:
        return 0, ()
    new = [protocol.label for protocol in wanted.values()]
    names, keep, old = (
        [f"{label}/{name}" for label in each for name in PAIR_FILES]
        for each in (new, own.keys() - new, earlier)
    )
    # What is in the way now is damaged, or was to be replaced.
    with staged_output(
        folder, "pairs", force=True, names=names, keep=keep, unrecorded={"pairs": old}
    ) as staging:
        pairs, warnings = training_pairs(subject.name, scan, wanted, options, workers)
        for label, pair in zip(new, pairs, strict=True):
            write_pair(staging / label, replace(pair, source=source))
    for name in earlier:
        with suppress(OSError):  # unless it is empty now
            (folder / name).rmdir()
    return len(wanted), warnings


@reading_own_files()
def _whole_pair(folder: Path) -> Pair | None:
    with suppress(DamagedPair):
        return read_pair(folder)
    return None


def _is_cut_from(pair: Pair, scan: Scan, files: object) -> bool:
    """A pair that records no source was not preprocessed, so its signals are some of its scan's volumes."""
    if pair.source is not None:
        return pair.source["files"] == files
    voxels, rows = pair.voxels, pair.voxels.sample(1000)
    if voxels.measurements is None or voxels.index[1:-1, 1:-1, 1:-1].shape != scan.data.shape[:3]:
        return False
    volumes = {each.tobytes() for each in scan.data[*voxels.positions[rows].T].T.astype(np.float32)}
    return all(each.tobytes() in volumes for each in voxels.measurements.signals[rows].T)


def simulate_subjects(request: Simulation, output: Path, workers: Workers, force: bool) -> int:
    """Write the subjects that are missing, or with ``force`` all, and give their number."""
    kind, names = ("scan", _SCAN_FILES) if request.as_scans else ("pair", PAIR_FILES)
    folders = [output / simulated_name(request.seed, number) for number in range(request.subjects)]
    wanted = [number for number, folder in enumerate(folders) if force or not _is_simulated(folder, request)]

    def work(part: slice) -> None:
        number = wanted[part.start]
        with staged_output(folders[number], kind, force=True, unrecorded={kind: names}) as staging:
            if request.as_scans:
                subject = random_subject(np.random.default_rng([request.seed, number]), request.size)
                write_scan(subject.scan, staging)
                write_image(staging / "true_wmfod.nii.gz", subject.anatomy.fod, subject.scan.affine)
            else:
                write_pair(staging, simulated_pair(request.seed, number, request.size))

    workers.run("Simulating", work, len(wanted), chunk=1)
    return len(wanted)


@reading_own_files()
def _is_simulated(folder: Path, request: Simulation) -> bool:
    """Whether it is there whole. Its name holds the seed but not the size, so another size is refused."""
    if request.as_scans:
        is_whole = all((folder / name).exists() for name in _SCAN_FILES)
        size = len(read_image(folder / "mask.nii.gz")[0]) if is_whole else None
    else:
        size = len(pair.voxels.index) - 2 if (pair := _whole_pair(folder)) else None
    if size not in (None, request.size):
        cause = f"{folder} has the size {size}, not {request.size}; replace it, or choose another output."
        raise suggest(FileExistsError(cause), "force")
    return size is not None
