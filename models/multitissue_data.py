"""Make the pairs for the later stages of the shipped FOD model; see docs/model-card.md.

    python -m models.multitissue_data DMRI_FOLDER FOLDER KIND ...

Each kind becomes a folder in FOLDER, and is kept if it exists. multitissue.sh gives their order.
"""

import argparse
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import cache
from itertools import count, islice
from pathlib import Path

import numpy as np
from nibabel.affines import from_matvec
from scipy.ndimage import binary_erosion
from scipy.optimize import nnls
from scipy.special import expit

from models.real_scans import (
    denoised,
    join_slices,
    noise_of,
    noisier,
    other_contrast,
    piece_around,
    random_pieces,
    rescan,
)
from neurosphere.fod.csd.dhollander import estimate_responses
from neurosphere.fod.csd.linear import DEGREE
from neurosphere.fod.csd.microstructure import typical_responses
from neurosphere.fod.csd.responses import SQRT_4PI, Responses, shell_numbers
from neurosphere.fod.csd.tissues import Tissues
from neurosphere.fod.deconvolution import Deconvolution, deconvolve_scan
from neurosphere.fod.networks.store import TrainedFodModel, load_model
from neurosphere.fod.preprocess.masking import brain_mask
from neurosphere.fod.preprocess.stage import preprocess
from neurosphere.fod.simulation.fields import RandomFields
from neurosphere.fod.simulation.subjects import random_subject
from neurosphere.fod.training.pairs import Pair, open_pairs, write_pair
from neurosphere.fod.training.preparation import AS_GIVEN, Protocol, input_volumes, make_pair, rows_for
from neurosphere.fod.training.simulated import simulated_pair, with_impure_gm
from neurosphere.fod.voxels import Voxels, on_grid
from neurosphere.io import Scan, read_scan
from neurosphere.parallel import limit_threads

PROTOCOLS = [
    *(Protocol((1000,), directions) for directions in (30, 30, 30, 30, 24, 20, 17, 15, 12, 6)),
    Protocol((1000,), 30, 5),
    *(Protocol((2000,), directions) for directions in (45, 24)),
    *(Protocol((1000, 2000), directions) for directions in (10, 20)),
]
# A scan, the voxel size and the multiple of its b-value that it is brought to, and the number of pieces.
SITES = [
    ("philips-32", (2.5, 2.5, 2.5), 1.0, 18),
    ("philips-32", (2.5, 2.5, 2.5), 1.25, 14),
    ("philips-32", (2.8, 2.8, 2.8), 1.1, 10),
    ("philips-32", (2.2, 2.2, 2.5), 0.8, 10),
    ("philips-32", (2.3, 2.3, 2.5), 1.6, 8),
    ("philips-32", (1.75, 1.75, 2.5), 1.0, 14),
    ("philips-32", (2.0, 2.0, 4.0), 1.0, 6),
    ("philips", (2.5, 2.5, 2.5), 1.0, 10),
    ("xa30/AP", (3.0, 3.0, 3.0), 1.0, 10),
    ("xa30/PA", (3.0, 3.0, 3.0), 0.5, 14),
]
# The first gives the amounts. It is shown the least oedema, so it takes the least of the wet cortex for that.
TEACHERS = ("signal-teacher", "pretrained", "fod-teacher", "simulated-fod-teacher")
SIZE = 11
# Real high degrees are less certain than simulated ones.
APODISATION = np.exp(-0.005 * DEGREE[1:] * (DEGREE[1:] + 1))


def fit_with(scan: Scan, responses: Responses) -> Deconvolution:
    return deconvolve_scan(scan, replace(AS_GIVEN, responses=responses, response_scaling="none"))


def reference_pairs(folder: Path) -> Iterator[Pair]:
    """Parts of the multi-shell scan, as other sites would have it, against the fit of all of it.

    Every other site has the first acquisition alone, whose fit is noisier and has more peaks.
    """
    originals = join_slices(folder / "slices"), read_scan(folder / "slices/multi_shell")
    rng = np.random.default_rng(0)
    protocols = [PROTOCOLS[number] for number in rng.permutation(2 * len(PROTOCOLS)) // 2]
    for site, edge in enumerate([2, 2, 2, 2, 2, 2, 2.3, 2.3, 2.6, 2.6]):
        scan = other_contrast(rescan(originals[site % 2], (edge, edge, 2)), rng)
        scan = denoised(scan) if site % 3 == 2 else scan
        reference = deconvolve_scan(scan, AS_GIVEN)
        for protocol in protocols[3 * site : 3 * site + 3]:
            part = scan.select(input_volumes(scan, protocol, rng.integers(100)))
            shared = rows_for(reference.responses, scan.gradients, part.gradients)
            start = fit_with(part, shared) if rng.random() < 0.5 else deconvolve_scan(part, AS_GIVEN)
            yield make_pair("slices", start, reference)


@cache
def preprocessed(folder: Path) -> Scan:
    return preprocess(read_scan(folder).single_shell()).to_scan()


def pieces(folder: Path, rng: np.random.Generator) -> Iterator[tuple[str, Scan, Responses]]:
    """Of the single-shell heads, each with its subject and the responses of its whole head."""
    for name, voxel_size, multiple, number in SITES:
        head = rescan(preprocessed(folder / name), voxel_size, multiple)
        for _ in range(2):
            scan = other_contrast(head, rng)
            responses, _ = estimate_responses(scan, scan.mask)
            for piece in random_pieces(scan, number // 2, SIZE, rng):
                given = with_impure_gm(responses, rng) if rng.random() < 0.2 else responses
                yield Path(name).parts[0], piece, given


def some_directions(scan: Scan, least: float, most: float, rng: np.random.Generator) -> np.ndarray:
    shell = scan.gradients.shells[1]
    directions = max(round(rng.uniform(least, most) * len(shell.volumes)), 6)
    return input_volumes(scan, Protocol((shell.bval,), directions), rng.integers(100))


def piece_pairs(folder: Path) -> Iterator[Pair]:
    """Each piece as it is, and with fewer directions, more noise or denoising. None has its target yet."""
    rng = np.random.default_rng(2)
    for subject, scan, responses in pieces(folder, rng):
        voxels = fit_with(scan, responses).voxels()
        yield Pair(subject, voxels, voxels.lar, distilled=True)
        scan = scan.select(some_directions(scan, 0.2, 1, rng)) if rng.random() < 0.6 else scan
        scan = noisier(scan, rng) if rng.random() < 0.4 else scan
        scan = denoised(scan) if rng.random() < 0.6 else scan
        yield Pair(subject, fit_with(scan, responses).voxels(), voxels.lar, distilled=True)


def edge_pairs(folder: Path) -> Iterator[Pair]:
    """Pieces across the brain's edge, as a loose mask takes in skull, scalp and air. They have no target."""
    rng = np.random.default_rng(5)
    for name in dict.fromkeys(name for name, *_ in SITES):
        head = read_scan(folder / name).single_shell()
        brain = brain_mask(head)
        responses, _ = estimate_responses(head, brain)
        head = replace(head, mask=head.data.all(axis=-1))
        for centre in rng.choice(np.argwhere(brain & ~binary_erosion(brain, border_value=1)), 30):
            voxels = fit_with(piece_around(head, centre, SIZE + 4), responses).voxels()
            yield Pair(Path(name).parts[0], voxels, voxels.lar, distilled=True)


def ensemble_prediction(teachers: list[TrainedFodModel], voxels: Voxels) -> Tissues:
    """The mean of the teachers' shapes, apodised, with the first one's sharpness and amounts."""
    first, *others = (each.predict(voxels)[0] for each in teachers)
    sizes = [np.linalg.norm(each.wm[:, 1:], axis=1, keepdims=True) + 1e-12 for each in (first, *others)]
    shape = APODISATION * np.mean(
        [each.wm[:, 1:] / size for each, size in zip((first, *others), sizes, strict=True)], axis=0
    )
    first.wm[:, 1:] = shape * sizes[0] / np.linalg.norm(shape, axis=1, keepdims=True).clip(0.5)
    return first


def distilled_pairs(folder: Path) -> Iterator[Pair]:
    """Both versions of a piece get the prediction from the whole one."""
    teachers, pairs = [load_model(folder / name) for name in TEACHERS], open_pairs(folder / "pieces")
    for whole, altered in zip(pairs[::2], pairs[1::2], strict=True):
        target = ensemble_prediction(teachers, whole.voxels)
        yield from (replace(each, har=target) for each in (whole, altered))


def relabelled_pairs(folder: Path) -> Iterator[Pair]:
    """Simulated subjects with the teachers' shapes, and their own amounts and sharpness."""
    teachers = [load_model(folder / name) for name in TEACHERS]
    pairs = (pair for pair in open_pairs(folder / "simulated") if pair.single_shell and not pair.exact)
    for pair in islice(pairs, 100):
        shape, target = (
            ensemble_prediction(teachers, pair.voxels).wm[:, 1:],
            Tissues(pair.har.coefficients.copy()),
        )
        size, true_size = (np.linalg.norm(each, axis=1, keepdims=True) for each in (shape, target.wm[:, 1:]))
        target.wm[:, 1:] = shape * true_size / (size + 1e-12)
        yield replace(pair, har=target, distilled=True)


def scattered_pairs() -> Iterator[Pair]:
    """The hardest mosaics: at a low b-value, and with no neighbour to help."""
    for number in count():
        subject = random_subject(np.random.default_rng([3, number]), 4, mosaic=True)
        fod = subject.anatomy.fod[-1]
        scattered = not np.allclose(fod[::2, ::2], fod[1::2, 1::2])
        if scattered and subject.bval <= 1300 and subject.snr < 45:
            yield simulated_pair(3, number, 8, mosaic=True)


def sorted_pairs(folder: Path) -> Iterator[Pair]:
    """Scattered voxels in order of their anisotropy, so that neighbours look alike but are of no help."""
    for pair in open_pairs(folder / "scattered"):
        order = np.argsort(np.linalg.norm(pair.har.wm[:, 1:6], axis=1) + (pair.har.fractions[:, 0] > 0.8))
        voxels, measured = pair.voxels, pair.voxels.measurements
        assert measured is not None
        measured = replace(measured, signals=measured.signals[order])
        yield replace(
            pair, voxels=replace(voxels, lar=voxels.lar[order], measurements=measured), har=pair.har[order]
        )


def scan_of(pair: Pair) -> tuple[Scan, Responses]:
    voxels, measured = pair.voxels, pair.voxels.measurements
    assert measured is not None
    mask = voxels.index[1:-1, 1:-1, 1:-1] >= 0
    scan = Scan(on_grid(measured.signals, mask), from_matvec(voxels.axes), measured.gradients, mask)
    return scan, measured.responses


def denoised_pairs(folder: Path) -> Iterator[Pair]:
    """Denoised after the target was fitted, so that the network learns not to take that for better data."""
    pairs = [*open_pairs(folder / "real")[::2], *open_pairs(folder / "simulated")[-110:]]
    for pair in (each for each in pairs if not each.exact):
        scan, responses = scan_of(pair)
        if len(scan.gradients.shells[1].volumes) >= 12:
            yield replace(pair, voxels=fit_with(denoised(scan), responses).voxels())


def air_pairs(pairs: Sequence[Pair], number: int) -> Iterator[Pair]:
    """As a mask that takes in bone, air and fluid. MSMT-CSD reads their noise floor as WM."""
    rng = np.random.default_rng(3)
    for pair in islice((each for each in pairs if each.single_shell and not each.exact), number):
        scan, responses = scan_of(pair)
        fields = RandomFields(scan.mask.shape, np.full(3, 2.5), rng)
        level = fields.scalar(50)[..., None]
        air = expit(rng.uniform(4, 20) * (level - np.quantile(level, rng.uniform(0.4, 0.7))))
        fluid = air * (0.15 * fields.scalar(20)[..., None] - 0.03).clip(0) / SQRT_4PI
        floor, lost = rng.uniform(0.05, 0.25) * responses.wm[1, 0] / SQRT_4PI, np.sqrt(air * (2 - air))
        # Several coils raise the floor above the noise, and so does denoising.
        noise = min(noise_of(scan), floor / 2) * rng.uniform(0.3, 1) * lost
        floor = floor * np.exp(0.2 * fields.scalar(40))[..., None] * lost
        signal = (1 - air) * scan.data + fluid * responses.csf[shell_numbers(scan.gradients), 0]
        data = abs(rng.normal(np.hypot(signal, floor), noise)).astype(np.float32)
        left = Tissues((1 - air[scan.mask]) * pair.har.coefficients)
        left.csf[:] += fluid[scan.mask][:, 0]
        target = with_floor(left, floor[scan.mask], responses, scan.gradients.shells[1].bval)
        voxels = fit_with(replace(scan, data=data), responses).voxels()
        yield replace(pair, voxels=voxels, har=target)


def wet_pairs(pairs: Sequence[Pair]) -> Iterator[Pair]:
    """Wide sulci under a coil. With water added only to white matter, all wet tissue would pass for that."""
    rng = np.random.default_rng(4)
    for pair in pairs:
        scan, responses = scan_of(pair)
        fields = RandomFields(scan.mask.shape, np.full(3, 2.5), rng)
        cortex = on_grid(expit(12 * (0.45 - pair.har.fractions[:, 0])), scan.mask)
        water = (cortex * (0.4 + 0.3 * fields.scalar(12)).clip(0, 0.9))[..., None]
        gain = np.exp(rng.uniform(0.1, 0.4) * fields.scalar(60))[..., None]
        fluid = responses.csf[shell_numbers(scan.gradients), 0] / SQRT_4PI
        noise = noise_of(scan) * np.sqrt(water * (2 - water))
        data = gain * abs(rng.normal((1 - water) * scan.data + water * fluid, noise))
        target = Tissues((1 - water[scan.mask]) * pair.har.coefficients)
        target.csf[:] += water[scan.mask][:, 0] / SQRT_4PI
        voxels = fit_with(replace(scan, data=data.astype(np.float32)), responses).voxels()
        yield replace(pair, voxels=voxels, har=Tissues(np.float32(gain[scan.mask] * target.coefficients)))


def with_floor(tissues: Tissues, floor: np.ndarray, responses: Responses, bval: float) -> Tissues:
    """The amounts that best explain three shells' means, once they lie on a noise ``floor`` (voxels, 1)."""
    typical = typical_responses(np.array([0, bval, 2000, 3000]), 1).by_tissue()
    means = np.column_stack(
        [
            typical[name][:, 0] * each[0, 0] / typical[name][0, 0]
            for name, each in responses.by_tissue().items()
        ]
    )
    weights, signals = np.sqrt([10, 30, 30, 50]), np.hypot(tissues.amounts @ means.T, floor)
    wm, gm, csf = np.transpose([nnls(weights[:, None] * means, weights * each)[0] for each in signals])
    fods = np.column_stack([wm + 1e-6, tissues.wm[:, 1:]])
    return Tissues.of(*(each.astype(np.float32) for each in (fods, gm, csf)))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("folder", type=Path)
    parser.add_argument("kinds", nargs="+")
    options = parser.parse_args()
    limit_threads(1)
    kinds: dict[str, Callable[[], Iterator[Pair]]] = {
        "real": lambda: reference_pairs(options.data),
        "pieces": lambda: piece_pairs(options.data),
        "edges": lambda: edge_pairs(options.data),
        "distilled": lambda: distilled_pairs(options.folder),
        "relabelled": lambda: relabelled_pairs(options.folder),
        "mosaic": lambda: (simulated_pair(2, number, 8, mosaic=True) for number in range(70)),
        "scattered": lambda: islice(scattered_pairs(), 70),
        "sorted": lambda: sorted_pairs(options.folder),
        "air": lambda: air_pairs(open_pairs(options.folder / "simulated")[150:], 70),
        "distilled-air": lambda: air_pairs(open_pairs(options.folder / "distilled")[:160:3], 50),
        "wet": lambda: wet_pairs(open_pairs(options.folder / "distilled")[1::3]),
        "few": lambda: (simulated_pair(1, number, 10, few_directions=True) for number in range(40)),
        "denoised": lambda: denoised_pairs(options.folder),
    }
    for kind in options.kinds:
        if not (options.folder / kind).exists():
            for number, pair in enumerate(kinds[kind]()):
                write_pair(options.folder / f"unfinished-{kind}" / f"{number:03d}", pair)
            (options.folder / f"unfinished-{kind}").rename(options.folder / kind)


if __name__ == "__main__":
    main()
