"""Make the pairs of the model `multitissue` that come from real brains.

    python pipelines/multitissue_data.py DMRI_FOLDER -o FOLDER

DMRI_FOLDER holds the scans that docs/model-card.md names. Pairs that exist are kept.
"""

import argparse
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np
from scipy.ndimage import gaussian_filter, zoom

from neurosphere.fod.csd.responses import N_COEFFS, SQRT_4PI, shell_numbers
from neurosphere.fod.deconvolution import deconvolve_scan, mask_of
from neurosphere.fod.networks.inference import predict_voxels
from neurosphere.fod.networks.store import VERSION_1_SCAN_MODEL, load_model
from neurosphere.fod.simulation.acquisition import with_rician_noise
from neurosphere.fod.simulation.fibre_maps import FibreMap
from neurosphere.fod.simulation.fields import RandomFields
from neurosphere.fod.simulation.lesions import lesion_extent
from neurosphere.fod.training.pairs import Pair, write_pair
from neurosphere.fod.training.preparation import (
    AS_GIVEN,
    Protocol,
    hidden_direction_pair,
    input_volumes,
    paired,
    rows_for,
)
from neurosphere.fod.training.simulated import simulated_pair
from neurosphere.io import Gradients, Scan, read_image, read_scan

PROTOCOLS = [
    *(Protocol((1000,), count) for count in (30, 30, 24, 20, 16, 12, 6)),
    Protocol((1000,), 30, 5),
    *(Protocol((2000,), count) for count in (45, 24)),
    *(Protocol((1000, 2000), count) for count in (10, 20)),
]
LESIONED = [Protocol((1000,), 30), Protocol((1000,), 18), Protocol((1000,), 24), Protocol((2000,), 30)]
SINGLE_SHELL = {"philips-32": (24, 20), "philips": (8,), "xa30/AP": (15,)}
# A scan, how much its in-plane voxels are enlarged, the slab's offset, and the subsets' directions.
DISTILLED = [("philips-32", 1.4, 7, (17, 30)), ("philips-32", 1.15, 0, (20,)), ("xa30/PA", 1, 4, ())]
CROPS = {"fixel-brain": 90, "hcp1065": 40}


def joined_slices(folder: Path) -> Scan:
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
    """Healthy, and with part of the signal replaced by that of CSF or GM and the lost noise put back."""
    reference = deconvolve_scan(scan, AS_GIVEN)
    for variant, protocol in enumerate(PROTOCOLS):
        yield paired(
            "slices",
            deconvolve_scan(scan.select(input_volumes(scan, protocol, variant)), AS_GIVEN),
            reference,
        )
    noise = np.median(scan.data[scan.mask][:, scan.gradients.shells[0].volumes].std(axis=1))
    tissue = reference.tissues.total * SQRT_4PI
    intensity = np.zeros(scan.mask.shape)
    intensity[scan.mask] = tissue
    intensity = np.divide(*(gaussian_filter(1.0 * each, (6, 6, 0)) + 1e-6 for each in (intensity, scan.mask)))
    for variant, protocol in enumerate(LESIONED):
        rng, data, left = np.random.default_rng(variant), scan.data, 1.0
        for response, worst in [(reference.responses.csf, 0.75), (reference.responses.gm, 1.0)]:
            extent = lesion_extent(RandomFields(scan.mask.shape, np.full(3, 2.0), rng), worst)[..., None]
            pure = intensity[..., None] * response[shell_numbers(scan.gradients), 0] / SQRT_4PI
            data, left = (1 - extent) * data + extent * pure, left * (1 - extent)
        given = replace(AS_GIVEN, responses=reference.responses, response_scaling="none")
        target = deconvolve_scan(replace(scan, data=data.astype(np.float32)), given)
        noisy = abs(data + 0.8 * noise * np.sqrt(1 - left**2) * rng.standard_normal(data.shape))
        part = replace(scan, data=noisy.astype(np.float32)).select(input_volumes(scan, protocol, variant))
        responses = rows_for(reference.responses, scan.gradients, part.gradients) if variant % 2 else None
        yield paired("slices", deconvolve_scan(part, replace(AS_GIVEN, responses=responses)), target)


def hidden_pairs(folder: Path) -> Iterator[Pair]:
    for name, counts in SINGLE_SHELL.items():
        scan = read_scan(folder / name).single_shell()
        mask, shell = mask_of(scan), scan.gradients.shells[1]
        for variant, count in enumerate(counts):
            shown = input_volumes(scan, Protocol((shell.bval,), count), variant)
            yield hidden_direction_pair(
                name.replace("/", "-"), replace(scan, mask=slab_of(mask, 9 * variant, 4)), shown
            )


def distilled_pairs(folder: Path) -> Iterator[Pair]:
    """Real anatomy without a reference: the shipped ensemble sees a whole scan, the input a part."""
    teacher, rng = load_model(VERSION_1_SCAN_MODEL), np.random.default_rng(0)
    for name, coarsening, offset, counts in DISTILLED:
        scan = read_scan(folder / name).single_shell()
        mask, factors = mask_of(scan), np.array([1 / coarsening, 1 / coarsening, 1])
        if coarsening > 1:
            volumes = [zoom(volume, factors, order=1) for volume in np.moveaxis(scan.data, -1, 0)]
            affine, mask = scan.affine * np.append(1 / factors, 1), zoom(mask, factors, order=0)
            scan = replace(scan, data=np.stack(volumes, axis=-1), affine=affine)
        scan = replace(scan, mask=slab_of(mask, offset, 7))
        whole = deconvolve_scan(scan, AS_GIVEN)
        found, _, figures = predict_voxels(teacher, whole.voxels())
        sigma = whole.responses.wm[0, 0] / SQRT_4PI / figures["snr"]
        yield Pair(name.replace("/", "-"), whole.voxels(), found, np.eye(N_COEFFS - 1))
        for variant, count in enumerate(counts):
            part = scan.select(input_volumes(scan, Protocol((figures["bval"],), count), variant))
            noisy = with_rician_noise(part.data, variant * sigma, rng).astype(np.float32)
            start = deconvolve_scan(replace(part, data=noisy), AS_GIVEN)
            yield Pair(name.replace("/", "-"), start.voxels(), found, np.eye(N_COEFFS - 1))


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
    parser.add_argument("-o", "--output", type=Path, required=True)
    options = parser.parse_args()
    real = {"real": lambda: reference_pairs(joined_slices(options.data / "slices"))}
    unlabelled = {
        "hidden": lambda: hidden_pairs(options.data),
        "distilled": lambda: distilled_pairs(options.data),
    }
    for kind, pairs in (real | unlabelled).items():
        if not (options.output / kind).exists():
            for number, pair in enumerate(list(pairs())):
                write_pair(options.output / kind / f"{number:02d}", pair)
    for seed, (name, count) in enumerate(CROPS.items(), start=100):
        source = fibre_map(options.data / name)
        for number in range(count):
            if not (folder := options.output / "anatomy" / f"{name}-{number:03d}").exists():
                write_pair(folder, simulated_pair(seed, number, 11, source))


if __name__ == "__main__":
    main()
