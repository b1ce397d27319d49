"""How often does preprocessing find damage, how often does it raise a false alarm, and what does it save?

python -m validation.damage           rates over simulated scans; no network is run
python -m validation.damage --real    every real scan as it is, and then `cube` with each kind of damage
"""

import time
from collections.abc import Callable, Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np
from scipy import ndimage

from neurosphere.fod.analysis.metrics import acc
from neurosphere.fod.options import FodOptions
from neurosphere.fod.preprocess.findings import Fault, ScanFindings
from neurosphere.fod.preprocess.masking import scan_mask
from neurosphere.fod.preprocess.stage import preprocess
from neurosphere.fod.simulation.acquisition import compartments, measure, shell_scheme
from neurosphere.fod.simulation.anatomy import SimulatedAnatomy, random_anatomy
from neurosphere.io import Gradients, Scan, read_image, read_scan
from validation.common import parser_for, print_table, real_data

DIRECTIONS = (12, 20, 30, 60, 90)
REAL = (
    *(f"{case}/{shells}_shell" for case in ("cube", "column", "slices") for shells in ("single", "multi")),
    *("slices/high_b", "siemens-axial", "siemens-oblique", "philips", "philips-32", "xa30/AP", "xa30/PA"),
    "dsi-slab",
)

#: Spoils data in place, and gives the test of whether the findings name what it did.
Damage = Callable[[np.ndarray, Gradients, np.random.Generator], Callable[[ScanFindings], bool]]


def _weighted(gradients: Gradients, rng: np.random.Generator, count: int) -> list[int]:
    return rng.choice(np.flatnonzero(gradients.bvals > 80), count, replace=False).tolist()


def _named(findings: ScanFindings, volume: int, place: int | None = None) -> bool:
    return any(each.volume == volume and each.slice in (place, None) for each in findings.outliers)


def dark_volume(factor: float) -> Damage:
    def damage(
        data: np.ndarray, gradients: Gradients, rng: np.random.Generator
    ) -> Callable[[ScanFindings], bool]:
        (volume,) = _weighted(gradients, rng, 1)
        data[..., volume] *= factor
        return lambda findings: _named(findings, volume)

    return damage


def dark_slice(factor: float) -> Damage:
    def damage(
        data: np.ndarray, gradients: Gradients, rng: np.random.Generator
    ) -> Callable[[ScanFindings], bool]:
        (volume,), place = _weighted(gradients, rng, 1), int(rng.integers(1, data.shape[2] - 1))
        data[:, :, place, volume] *= factor
        return lambda findings: _named(findings, volume, place)

    return damage


def interleaved(
    data: np.ndarray, gradients: Gradients, rng: np.random.Generator
) -> Callable[[ScanFindings], bool]:
    volumes, places = _weighted(gradients, rng, 3), range(0, data.shape[2], 2)
    data[:, :, ::2, volumes] *= 0.3
    return lambda findings: (
        np.mean([_named(findings, each, place) for each in volumes for place in places]) > 0.9
    )


def out_of_view(
    data: np.ndarray, gradients: Gradients, rng: np.random.Generator
) -> Callable[[ScanFindings], bool]:
    volumes, top = _weighted(gradients, rng, 3), data.shape[2] - 1
    data[:, :, -2:, volumes] = 0
    return lambda findings: all(_named(findings, volume, top) for volume in volumes)


def stripes(
    data: np.ndarray, gradients: Gradients, rng: np.random.Generator
) -> Callable[[ScanFindings], bool]:
    (volume,), place = _weighted(gradients, rng, 1), int(rng.integers(1, data.shape[2] - 1))
    image = data[:, :, place, volume]
    image[:] = abs(
        image + image.mean() * np.sin(np.tensordot(rng.uniform(1, 2, 2), np.indices(image.shape), 1))
    )
    return lambda findings: _named(findings, volume, place)


def dark_b0(
    data: np.ndarray, gradients: Gradients, rng: np.random.Generator
) -> Callable[[ScanFindings], bool]:
    volume = int(rng.choice(gradients.shells[0].volumes))
    data[:, :, ::2, volume] *= 0.4
    return lambda findings: _named(findings, volume, 2)


def joined(
    data: np.ndarray, gradients: Gradients, rng: np.random.Generator
) -> Callable[[ScanFindings], bool]:
    start = data.shape[-1] // 2
    data[..., start:] *= 1.2
    return lambda findings: findings.gains is not None and start in findings.gains.steps


def drift(data: np.ndarray, gradients: Gradients, rng: np.random.Generator) -> Callable[[ScanFindings], bool]:
    data *= np.linspace(1, 0.85, data.shape[-1], dtype=np.float32)
    return lambda findings: findings.gains is not None


def displaced(
    data: np.ndarray, gradients: Gradients, rng: np.random.Generator
) -> Callable[[ScanFindings], bool]:
    for volume in _weighted(gradients, rng, 2):
        data[..., volume] = ndimage.shift(data[..., volume], (0, 1.5, 0), order=1, mode="nearest")
    return lambda findings: any(each.fault == Fault.DISPLACED for each in findings.outliers)


DAMAGE: dict[str, Damage] = {
    "A volume × 0.8": dark_volume(0.8),
    "A volume × 0.5": dark_volume(0.5),
    "A volume × 0.2": dark_volume(0.2),
    "A slice × 0.6": dark_slice(0.6),
    "A slice × 0.3": dark_slice(0.3),
    "A slice set to 0": dark_slice(0),
    "Alternate slices × 0.3, in three volumes": interleaved,
    "The top two slices 0, in three volumes": out_of_view,
    "Stripes in a slice": stripes,
    "Alternate slices × 0.4, at b=0": dark_b0,
    "The second half × 1.2": joined,
    "A drift of 15%": drift,
    "Two volumes displaced by 1.5 voxels": displaced,
}


def simulated_tissue(seed: int) -> SimulatedAnatomy:
    return random_anatomy((18, 18, 8), np.full(3, 2.5), np.random.default_rng([1, seed]))


def simulated_scan(
    anatomy: SimulatedAnatomy, directions: int, rng: np.random.Generator, *, plain: bool = False
) -> Scan:
    """At b=1000 to 3000 and SNR 15 to 50, or ``plain`` at 1000 and 40.

    It has three b=0 volumes: first, in the middle and last.
    """
    bval, snr = (1000, 40) if plain else (round(rng.uniform(1000, 3000), -2), rng.uniform(15, 50))
    gradients = shell_scheme({bval: directions}, 3, rng)
    order = 3 + rng.permutation(directions)
    gradients = gradients.select(np.insert(order, [0, (directions + 3) // 2 - 1, directions], [0, 1, 2]))
    data = (
        1000
        * measure(compartments(anatomy, gradients, rng).signals(anatomy), anatomy.voxel_size, snr, rng)[0]
    )
    return Scan(
        data.astype(np.float32), np.diag([2.5, 2.5, 2.5, 1]), gradients, np.ones(data.shape[:3], bool)
    )


def damaged(
    scan: Scan, damage: Damage, rng: np.random.Generator
) -> tuple[Scan, Callable[[ScanFindings], bool]]:
    data = scan.data.copy()
    return replace(scan, data=data), damage(data, scan.gradients, rng)


def rates(count: int, seed: int) -> Iterator[list[str]]:
    tissues = [simulated_tissue(seed + number) for number in range(min(count, 10))]
    found = np.zeros((1 + len(DAMAGE), len(DIRECTIONS)))
    for column, directions in enumerate(DIRECTIONS):
        for number in range(count):
            rng = np.random.default_rng([seed, directions, number])
            scan = simulated_scan(tissues[number % len(tissues)], directions, rng)
            found[0, column] += bool(preprocess(scan).warnings)
            for row, damage in enumerate(DAMAGE.values(), 1):
                spoilt, named = damaged(scan, damage, rng)
                found[row, column] += named(preprocess(spoilt).findings)
    for name, row in zip(["None: any warning is a false alarm", *DAMAGE], found, strict=True):
        yield [name, *(f"{each / count:.0%}" for each in row)]


def real_scans() -> Iterator[str]:
    for name in REAL:
        scan = read_scan(real_data() / name)
        scan, start = replace(scan, mask=scan_mask(scan)), time.process_time()
        found = preprocess(scan)
        warnings = [*(["Resampled."] if found.resampled else []), *found.warnings]
        yield f"{name}, {time.process_time() - start:.2f} s of CPU: {' '.join(warnings) or 'no warning'}"


def repairs(model_path: Path | None) -> Iterator[list[str]]:
    """ACC with the multi-shell reference, in the white matter of the damaged slices."""
    from neurosphere.fod.networks.store import load_model
    from neurosphere.fod.pipeline import run
    from neurosphere.fod.voxels import on_grid

    model, folder = load_model(model_path), real_data() / "cube"
    reference, wm = (read_image(folder / f"reference/{name}.nii.gz")[0] for name in ("wmfod", "wm_mask"))
    long = read_scan(folder / "multi_shell")
    b0, shell = long.gradients.shells[0].volumes, long.gradients.shells[2].volumes
    scan = replace(long.select(np.r_[b0[0], shell[:15], b0[1], shell[15:], b0[2]]), origins=None)

    def scores(scan: Scan, options: FodOptions) -> np.ndarray:
        found = run(scan, options, model)
        return np.stack(
            [
                acc(on_grid(found.fod, found.mask), reference),
                on_grid(found.prediction.confidence, found.mask),
            ],
            -1,
        )

    clean = scores(scan, FodOptions())
    for name, damage in DAMAGE.items():
        spoilt, _ = damaged(scan, damage, np.random.default_rng(0))
        where = (wm > 0) & (spoilt.data != scan.data).any(axis=(0, 1, 3))
        results = clean, scores(spoilt, FodOptions(preprocess=False)), scores(spoilt, FodOptions())
        yield [
            name,
            *("{:.3f} ({:.2f})".format(*np.nan_to_num(each[where]).mean(axis=0)) for each in results),
        ]


def main() -> None:
    parser = parser_for(__doc__)
    parser.add_argument("--real", action="store_true")
    parser.add_argument("--scans", type=int, default=10, help="for each number of directions")
    parser.add_argument("--seed", type=int, default=100)
    options = parser.parse_args()
    if options.real:
        print(*real_scans(), sep="\n\n", end="\n\n")
        print_table(["Damage", "Clean", "As it is", "Repaired"], repairs(options.model))
    else:
        rows = list(rates(options.scans, options.seed))
        always = [row for row in rows[1:] if set(row[1:]) == {"100%"}]
        rest = [f"The other {len(always)} kinds below", *["100%"] * len(DIRECTIONS)]
        header = ["Damage", *(f"{count} directions" for count in DIRECTIONS)]
        print_table(header, [*(row for row in rows if row not in always), rest])


if __name__ == "__main__":
    main()
