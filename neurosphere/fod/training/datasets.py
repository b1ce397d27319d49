"""Folders of training pairs, from a study or from simulation."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from os.path import normpath
from pathlib import Path

import numpy as np

from neurosphere.fod.simulation.subjects import random_subject, simulated_name
from neurosphere.fod.training.pairs import PAIR_FILES, write_pair
from neurosphere.fod.training.preparation import Protocol, training_pairs
from neurosphere.fod.training.simulated import simulated_pair
from neurosphere.io import read_scan, write_image, write_scan
from neurosphere.io.diffusion.subjects import find_scan
from neurosphere.io.outputs import staged_output
from neurosphere.parallel import Workers

_INNER_FOLDERS = {"dwi", "diffusion", "dmri", "t1w", "multi_shell"}
_SCAN_FILES = ("dwi.nii.gz", "dwi.bval", "dwi.bvec", "mask.nii.gz", "true_wmfod.nii.gz")


@dataclass(frozen=True)
class Subject:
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


def find_subjects(sources: Sequence[Path]) -> list[Subject]:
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
    chosen = [each for each in folders if each.name.startswith(("sub-", "ses-"))] or (
        folders if study else []
    )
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


def _subject_at(path: Path) -> Subject:
    folder = path.absolute().parent if path.is_file() else path.absolute()
    parts = [part for part in Path(normpath(folder)).parts[1:] if part.lower() not in _INNER_FOLDERS] or [
        "subject"
    ]
    if len(parts) > 1 and parts[-1].startswith("ses-"):
        return Subject(path, parts[-2], parts[-1])
    return Subject(path, parts[-1])


def prepare_subject(
    subject: Subject,
    protocols: Sequence[Protocol],
    output: Path,
    workers: Workers,
    force: bool,
    b0_threshold: float | None = None,
) -> tuple[int, tuple[str, ...]]:
    """Write the pairs that are missing, or with ``force`` all; give their number and the scan's warnings."""
    folders = [output / subject.label / protocol.label for protocol in protocols]
    wanted = [
        number for number, folder in enumerate(folders) if force or not _is_complete(folder, PAIR_FILES)
    ]
    if not wanted:
        return 0, ()
    scan = read_scan(subject.path, b0_threshold=b0_threshold)
    pairs = training_pairs(subject.name, scan, {number: protocols[number] for number in wanted}, workers)
    for number, pair in zip(wanted, pairs, strict=True):
        with staged_output(folders[number], force=True, names=PAIR_FILES) as staging:
            write_pair(staging, pair)
    return len(wanted), scan.warnings


def simulate_subjects(request: Simulation, output: Path, workers: Workers, force: bool) -> int:
    """Write the subjects that are missing, or with ``force`` all, and give their number."""
    names = _SCAN_FILES if request.as_scans else PAIR_FILES
    folders = [output / simulated_name(request.seed, number) for number in range(request.subjects)]
    wanted = [number for number, folder in enumerate(folders) if force or not _is_complete(folder, names)]

    def work(part: slice) -> None:
        number = wanted[part.start]
        with staged_output(folders[number], force=True, names=names) as staging:
            if request.as_scans:
                subject = random_subject(np.random.default_rng([request.seed, number]), request.size)
                write_scan(subject.scan, staging)
                write_image(staging / "true_wmfod.nii.gz", subject.anatomy.fod, subject.scan.affine)
            else:
                write_pair(staging, simulated_pair(request.seed, number, request.size))

    workers.run("Simulating", work, len(wanted), chunk=1)
    return len(wanted)


def _is_complete(folder: Path, names: Sequence[str]) -> bool:
    return all((folder / name).exists() for name in names)
