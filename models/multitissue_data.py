"""Make the pairs of the model `multitissue` that come from real brains, or from its teachers.

    python -m models.multitissue_data DMRI_FOLDER TEACHER -o FOLDER

DMRI_FOLDER holds the scans that docs/model-card.md names, TEACHER is the ensemble that it describes, and
FOLDER/simulated is what `simulate` wrote. Pairs that exist are kept.
"""

import argparse
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from itertools import islice
from pathlib import Path
from typing import NamedTuple

import numpy as np
from scipy.ndimage import gaussian_filter, uniform_filter, zoom
from scipy.special import expit

from models.fibre_maps import FibreMap
from neurosphere.fod.csd.dhollander import estimate_responses
from neurosphere.fod.csd.linear import DEGREE
from neurosphere.fod.csd.responses import SQRT_4PI, Responses, convolution_matrix, shell_numbers
from neurosphere.fod.csd.tissues import Tissues
from neurosphere.fod.deconvolution import Deconvolution, deconvolve_scan
from neurosphere.fod.networks.features import residual_basis
from neurosphere.fod.networks.store import TrainedFodModel, load_model
from neurosphere.fod.preprocess.masking import scan_mask
from neurosphere.fod.simulation.acquisition import denoise, with_rician_noise
from neurosphere.fod.simulation.fields import RandomFields
from neurosphere.fod.simulation.lesions import PARTS, lesion_extent
from neurosphere.fod.simulation.subjects import random_subject
from neurosphere.fod.training.pairs import Pair, open_pairs, write_pair
from neurosphere.fod.training.preparation import (
    AS_GIVEN,
    Protocol,
    input_volumes,
    make_pair,
    rows_for,
)
from neurosphere.fod.training.simulated import simulated_pair, with_impure_gm
from neurosphere.fod.voxels import Voxels
from neurosphere.io import Gradients, Scan, read_image, read_scan

PROTOCOLS = [
    *(Protocol((1000,), count) for count in (30, 30, 24, 20, 16, 12, 6)),
    Protocol((1000,), 30, 5),
    *(Protocol((2000,), count) for count in (45, 24)),
    *(Protocol((1000, 2000), count) for count in (10, 20)),
]
LESIONED = [*(Protocol((1000,), count) for count in (30, 30, 30, 24, 18, 16)), Protocol((2000,), 30)]
SINGLE_SHELL = {"philips-32": (24, 20), "philips": (8,), "xa30/AP": (15,)}
# A scan, the voxel size and the multiple of its b-value that it is brought to, and the number of pieces.
DISTILLED = [
    ("philips-32", (2.5, 2.5, 2.5), 1.0, 18),
    ("philips-32", (2.5, 2.5, 2.5), 1.25, 16),
    ("philips-32", (2.8, 2.8, 2.8), 1.1, 10),
    ("philips-32", (2.2, 2.2, 2.5), 0.8, 8),
    ("philips-32", (2.3, 2.3, 2.5), 1.6, 8),
    ("philips-32", (1.75, 1.75, 2.5), 1.0, 10),
    ("philips", (2.5, 2.5, 2.5), 1.0, 8),
    ("xa30/AP", (3.0, 3.0, 3.0), 1.0, 7),
    ("xa30/PA", (3.0, 3.0, 3.0), 0.5, 9),
]
# High degrees are harder to predict in real brains than in the simulator that the teachers learned from.
REAL_TAPER = np.exp(-0.002 * DEGREE * (DEGREE + 1))
PIECE, HELD_OUT = 13, 20
RELABELLED, HEALTHY, FEW, MOSAICS = 220, 60, 45, 50
CROPS = {"fixel-brain": 40, "hcp1065": 20}

#: The ensemble of three that reads the signal, and the shipped network that reads FODs.
Teachers = tuple[TrainedFodModel, TrainedFodModel]


def join_slices(folder: Path) -> Scan:
    """The two-shell scan with the second acquisition's b = 2250 to 3750, evened out for its echo time."""
    first, second = read_scan(folder / "multi_shell"), read_scan(folder / "high_b")
    b0 = [scan.data[..., scan.gradients.shells[0].volumes].mean(axis=-1) for scan in (first, second)]
    ratio = np.divide(*(gaussian_filter(each, (0.7, 0.7, 0)) + 1e-3 for each in b0))
    high = second.select(np.flatnonzero(abs(second.gradients.bvals - 3000) < 800))
    gradients = Gradients(
        np.vstack([first.gradients.directions, high.gradients.directions]),
        np.append(first.gradients.bvals, high.gradients.bvals),
    )
    data = np.concatenate([first.data, high.data * ratio[..., None]], axis=-1)
    return replace(first, data=data, gradients=gradients)


def reference_pairs(scan: Scan) -> Iterator[Pair]:
    """Parts of a multi-shell scan, healthy and with lesions, against the fit of all of it."""
    reference, rng = deconvolve_scan(scan, AS_GIVEN), np.random.default_rng(0)
    for variant, protocol in enumerate(PROTOCOLS):
        part = scan.select(input_volumes(scan, protocol, variant))
        yield make_pair("slices", deconvolve_scan(part, AS_GIVEN), reference)
    for variant, protocol in enumerate(LESIONED):
        part = scan.select(input_volumes(scan, protocol, variant))
        responses = rows_for(reference.responses, scan.gradients, part.gradients)
        yield lesion_pair("slices", part, replace(reference, scan=part, responses=responses), rng)


def lesion_pair(subject: str, scan: Scan, healthy: Deconvolution, rng: np.random.Generator) -> Pair:
    """Replace part of a scan's signal by CSF's or GM's. The target is what that leaves of ``healthy``."""
    mask, tissues, left = healthy.mask, healthy.tissues, 1.0
    wm_fraction, brightness = np.zeros((2, *mask.shape))
    wm_fraction[mask], brightness[mask] = tissues.fractions[:, 0], SQRT_4PI * tissues.total
    brightness = gaussian_filter(brightness, 6) / (gaussian_filter(1.0 * mask, 6) + 1e-9)
    fields = RandomFields(mask.shape, np.linalg.norm(scan.affine[:3, :3], axis=0), rng)
    shell, data, target = scan.gradients.shells[1].volumes, scan.data, tissues.coefficients
    residuals = data[wm_fraction > 0.5][:, shell] @ residual_basis(scan.gradients.directions[shell])
    for kind, tissue in rng.permutation([("oedema", "csf"), ("gliosis", "gm")]):
        extent = lesion_extent(kind, wm_fraction, fields)[..., None]
        amount = extent * brightness[..., None] * rng.uniform(0.8, 1.15) / SQRT_4PI
        response = healthy.responses.by_tissue()[tissue][shell_numbers(scan.gradients), 0]
        decay = (response / response.max()) ** rng.uniform(0.93, 1.07)
        data, left = (1 - extent) * data + amount * response.max() * decay, left * (1 - extent)
        added = Tissues.of(0 * tissues.wm, **{tissue: amount[mask][:, 0]})
        target = (1 - extent[mask]) * target + added.coefficients
    # Scaling the signal scaled its noise.
    data = abs(rng.normal(data, residuals.std() * rng.uniform(0.7, 1.3) * np.sqrt(1 - left**2)))
    given = replace(AS_GIVEN, responses=healthy.responses, response_scaling="none")
    start = deconvolve_scan(
        replace(scan, data=data.astype(np.float32)), given if rng.random() < 0.7 else AS_GIVEN
    )
    return make_pair(subject, start, replace(healthy, tissues=Tissues(target.astype(np.float32))))


def hidden_direction_pair(subject: str, scan: Scan, shown: np.ndarray) -> Pair:
    """A pair from a single-shell scan alone: the volumes ``shown`` must predict the signal of the others."""
    start = deconvolve_scan(scan.select(shown), AS_GIVEN)
    hidden = np.setdiff1d(scan.gradients.shells[1].volumes, shown)
    design = convolution_matrix(scan.gradients, start.responses.wm)[hidden, 1:]
    design -= design.mean(axis=0)  # the mean is the isotropic tissues' too
    shapes = scan.data[start.mask][:, hidden] @ np.linalg.pinv(design, rtol=1e-3).T
    lar = start.tissues
    target = Tissues.of(np.column_stack([lar.density, shapes]).astype(np.float32), lar.gm, lar.csf)
    return Pair(subject, start.voxels(), target, design / np.linalg.norm(design, 2))


def hidden_pairs(folder: Path) -> Iterator[Pair]:
    for name, counts in SINGLE_SHELL.items():
        scan = read_scan(folder / name).single_shell()
        mask, shell = scan_mask(scan), scan.gradients.shells[1]
        for variant, count in enumerate(counts):
            shown = input_volumes(scan, Protocol((shell.bval,), count), variant)
            yield hidden_direction_pair(
                name.replace("/", "-"), replace(scan, mask=slab_of(mask, 9 * variant, 4)), shown
            )


def teacher_fods(teachers: Teachers, voxels: Voxels) -> np.ndarray:
    """The mean shape of the four teachers' FODs, at the density of those that read the signal."""
    fits = [model.predict(voxels)[0] for model in teachers]
    scan, from_fod = (
        each.wm / np.maximum(each.density, 0.2 * np.linalg.norm(each.wm, axis=1) + 1e-20)[:, None]
        for each in fits
    )
    shape = 0.75 * scan + 0.25 * from_fod
    shape[:, 0] = 1
    return shape * fits[0].density.clip(1e-5)[:, None]


class Pieces(NamedTuple):
    """How one kind of piece is ``changed`` before the teachers see it, and the chances of further steps.

    ``multiple`` scales the numbers in `DISTILLED`. The student also sees each piece with lesions, and then
    perhaps ``worse``; if ``sparse``, also with 6 to 9 directions.
    """

    multiple: float
    changed: Callable[[Scan, Responses, np.random.Generator], tuple[Scan, Responses]]
    denoised: float = 0.4
    worse: float = 0.0
    sparse: bool = False


PIECES = {
    "distilled": Pieces(1.25, lambda scan, responses, _: (scan, responses), worse=0.5),
    "air": Pieces(0.6, lambda scan, responses, rng: (partly_air(scan, rng), responses), worse=0.5),
    "varied": Pieces(
        1.25, lambda scan, responses, rng: (fewer_directions(scan, rng), with_impure_gm(responses, rng))
    ),
    "clean": Pieces(0.55, lambda *given: other_contrast(*given), denoised=1.0, sparse=True),
}


def distilled_pairs(teachers: Teachers, folder: Path, kind: Pieces, seed: int) -> Iterator[Pair]:
    """Real anatomy without a reference."""
    rng = np.random.default_rng(seed)
    for name, voxel_size, multiple, count in DISTILLED:
        subject = Path(name).parts[0]
        scan = rescan(read_scan(folder / name).single_shell(), voxel_size, multiple)
        responses, _ = estimate_responses(scan, scan.mask)
        inside = np.argwhere(uniform_filter(1.0 * scan.mask, PIECE, mode="constant") > 0.8)
        for centre in rng.choice(inside, int(kind.multiple * count)):
            window = tuple(slice(max(each - PIECE // 2, 0), each + PIECE // 2 + 1) for each in centre)
            piece = replace(scan, data=scan.data[window], mask=scan.mask[window])
            piece, changed = kind.changed(piece, responses, rng)
            if rng.random() < kind.denoised:
                piece = replace(piece, data=denoise(piece.data, noise_of(piece)))
            given = replace(AS_GIVEN, responses=changed, response_scaling="none")
            whole = deconvolve_scan(piece, given if rng.random() < 0.6 else AS_GIVEN)
            voxels = whole.voxels()
            target = replace(
                whole,
                tissues=with_gm_and_csf(teacher_fods(teachers, voxels) * REAL_TAPER, voxels, whole.responses),
            )
            yield Pair(subject, voxels, target.tissues, distilled=True)
            if kind.sparse:
                few = Protocol((piece.gradients.shells[1].bval,), rng.choice([6, 6, 7, 9]))
                start = deconvolve_scan(piece.select(input_volumes(piece, few)), AS_GIVEN)
                yield replace(make_pair(subject, start, target), distilled=True)
            if kind.worse and rng.random() < kind.worse:
                piece = fewer_directions(piece, rng)
                noisier = with_rician_noise(piece.data, rng.uniform(0, 1.5) * noise_of(piece), rng)
                piece = replace(piece, data=noisier.astype(np.float32))
            yield replace(lesion_pair(subject, piece, target, rng), distilled=True)


def fewer_directions(scan: Scan, rng: np.random.Generator) -> Scan:
    shell = scan.gradients.shells[1]
    count = len(shell.volumes)
    protocol = Protocol((shell.bval,), rng.integers(min(count, 13), count + 1))
    return scan.select(input_volumes(scan, protocol, rng.integers(count)))


def other_contrast(scan: Scan, responses: Responses, rng: np.random.Generator) -> tuple[Scan, Responses]:
    """As if at another echo time, which spreads the tissues' brightness, and with a little smoothing."""
    power, white = rng.uniform(-0.15, 0.4), responses.wm[0, 0]
    data = gaussian_filter(scan.data, (*[rng.uniform(0, 0.5)] * 3, 0))
    b0 = SQRT_4PI * data[..., scan.gradients.shells[0].volumes].mean(axis=-1, keepdims=True)
    brighter = (each * (each[0, 0] / white) ** power for each in responses.by_tissue().values())
    data = data * (b0 / white).clip(0.8) ** power
    return replace(scan, data=data.astype(np.float32)), Responses(*brighter)


def rescan(scan: Scan, voxel_size: tuple[float, ...], multiple: float) -> Scan:
    """As if with other voxels and, were diffusion Gaussian, at a ``multiple`` of the b-value."""
    factors = np.linalg.norm(scan.affine[:3, :3], axis=0) / voxel_size
    blur = 0.4 * np.sqrt((1 / factors**2 - 1).clip(0))
    volumes = [gaussian_filter(volume.astype(np.float32), blur) for volume in np.moveaxis(scan.data, -1, 0)]
    data = np.stack([zoom(volume, factors, order=1) for volume in volumes], axis=-1).clip(1e-3)
    b0 = data[..., scan.gradients.shells[0].volumes].mean(axis=-1, keepdims=True)
    return replace(
        scan,
        data=b0 * (data / b0).clip(max=1.5) ** multiple,
        affine=scan.affine * np.append(1 / factors, 1),
        gradients=Gradients(scan.gradients.directions, multiple * scan.gradients.bvals),
        mask=zoom(scan_mask(scan), factors, order=0),
    )


def partly_air(scan: Scan, rng: np.random.Generator) -> Scan:
    """As a mask that takes in bone and air. Nothing is true there, so the student follows the teachers."""
    level = RandomFields(scan.mask.shape, np.full(3, 2.5), rng).scalar(50)
    left = 1 - rng.uniform(0.85, 1) * expit(6 * (level - np.median(level)))[..., None]
    floor = rng.uniform(0.06, 0.22) * np.median(scan.data[scan.mask][:, scan.gradients.shells[1].volumes])
    # Several coils raise the floor above the noise, and so does denoising.
    signal = np.hypot(left * scan.data, floor * np.sqrt(1 - left**2))
    noise = min(noise_of(scan), floor) * rng.uniform(0.3, 0.8) * np.sqrt(1 - left**2)
    return replace(scan, data=with_rician_noise(signal, noise, rng).astype(np.float32))


def noise_of(scan: Scan) -> float:
    shell = scan.gradients.shells[1].volumes
    return float(np.std(scan.data[scan.mask][:, shell] @ residual_basis(scan.gradients.directions[shell])))


def with_gm_and_csf(fods: np.ndarray, voxels: Voxels, responses: Responses) -> Tissues:
    """Add the GM and CSF that explain what the ``fods`` leave of each shell's mean."""
    measured = voxels.measurements
    means = np.stack([measured.signals[:, shell.volumes].mean(axis=1) for shell in measured.gradients.shells])
    rest = means - responses.wm[:, :1] * fods[:, 0]
    gm = np.linalg.solve(np.hstack([responses.gm, responses.csf]), rest)[0]
    gm = gm.clip(0, (rest[1] / responses.gm[1, 0]).clip(0))
    csf = ((rest[0] - gm * responses.gm[0, 0]) / responses.csf[0, 0]).clip(0)
    return Tissues.of(*(each.astype(np.float32) for each in (fods, gm, csf)))


def relabelled_pairs(teachers: Teachers, folder: Path) -> Iterator[Pair]:
    """Simulated subjects with the teachers' shapes, and their own amounts."""
    pairs = [pair for pair in open_pairs(folder) if pair.single_shell]
    for pair in [pair for pair in pairs if len(pair.voxels.measurements.gradients.bvals) > 11][-RELABELLED:]:
        fods = teacher_fods(teachers, pair.voxels)
        fods *= (pair.har.density / fods[:, 0])[:, None]
        size, true_size = (np.linalg.norm(each[:, 1:], axis=1, keepdims=True) for each in (fods, pair.har.wm))
        fods[:, 1:] *= np.minimum(1, 1.5 * true_size / (size + 1e-12))  # no lobes where there are no fibres
        yield replace(pair, har=Tissues.of(fods, pair.har.gm, pair.har.csf), distilled=True)


def healthy_pairs(teachers: Teachers, folder: Path) -> Iterator[Pair]:
    """Simulated subjects without lesions, with the teachers' amounts too."""
    for pair in open_pairs(folder)[HELD_OUT:]:
        measured = pair.voxels.measurements
        if not (pair.single_shell and 11 < len(measured.gradients.bvals) < 40):
            continue
        subject = random_subject(
            np.random.default_rng([0, int(pair.subject[-4:])]), len(pair.voxels.index) - 2
        )
        anatomy = subject.anatomy
        wet = (abs(anatomy.csf - 0.5) < 0.35) & (anatomy.wm > 2.5 * anatomy.gm)
        if np.ndim(anatomy.deep) and wet.mean() <= 0.08 and not subject.signals[PARTS.index("cells")].any():
            yield replace(
                pair,
                har=with_gm_and_csf(teacher_fods(teachers, pair.voxels), pair.voxels, measured.responses),
                distilled=True,
            )


def mosaic_pairs() -> Iterator[Pair]:
    for number in range(10**6):
        if not np.ndim(random_subject(np.random.default_rng([2, number]), 4).anatomy.deep):
            yield simulated_pair(2, number, 10)


def slab_of(mask: np.ndarray, offset: int, reach: int) -> np.ndarray:
    """The slices within ``reach`` of the one that lies ``offset`` above the mask's centre."""
    return mask & (abs(np.arange(mask.shape[2]) - round(np.argwhere(mask)[:, 2].mean()) - offset) <= reach)


def fibre_map(folder: Path) -> FibreMap:
    def read(name: str) -> np.ndarray:
        return np.nan_to_num(read_image(folder / f"{name}.nii.gz")[0])

    if folder.name == "fixel-brain":  # in voxel axes
        peaks = np.stack([read(f"peak_f{n}") * read(f"frac_f{n}")[..., None] for n in (0, 1)], axis=-2)
        return FibreMap(peaks, read("frac_csf"))
    peaks, affine = read_image(folder / "peaks.nii.gz")  # in scanner axes
    peaks = np.nan_to_num(peaks).reshape(*peaks.shape[:3], 3, 3) @ affine[:3, :3]
    return FibreMap(peaks, np.zeros(peaks.shape[:3]))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("teacher", type=Path)
    parser.add_argument("-o", "--output", type=Path, required=True)
    options = parser.parse_args()
    teachers = load_model(options.teacher), load_model(None, signal=False)
    kinds = {
        **{
            name: partial(distilled_pairs, teachers, options.data, PIECES[name], seed)
            for seed, name in enumerate(PIECES)
        },
        "real": lambda: reference_pairs(join_slices(options.data / "slices")),
        "hidden": lambda: hidden_pairs(options.data),
        "few": lambda: (simulated_pair(1, number, 10, few_directions=True) for number in range(FEW)),
        "mosaic": lambda: islice(mosaic_pairs(), MOSAICS),
        "healthy": lambda: islice(healthy_pairs(teachers, options.output / "simulated"), HEALTHY),
        "relabelled": lambda: relabelled_pairs(teachers, options.output / "simulated"),
    }
    for kind, pairs in kinds.items():
        if not (options.output / kind).exists():
            for number, pair in enumerate(list(pairs())):
                write_pair(options.output / kind / f"{number:03d}", pair)
    for seed, (name, count) in enumerate(CROPS.items(), start=100):
        source = fibre_map(options.data / name)
        for number in range(count):
            if not (folder := options.output / "anatomy" / f"{name}-{number:03d}").exists():
                write_pair(folder, simulated_pair(seed, number, 11, source.random_crop))


if __name__ == "__main__":
    main()
