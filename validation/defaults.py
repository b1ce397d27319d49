"""What the defaults for the gradient table, the bias field and the voxel size do to real scans.

NEUROSPHERE_DATA=... python -m validation.defaults     (needs MRtrix3)
"""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
from dipy.core.gradients import gradient_table
from scipy.linalg import polar
from scipy.spatial.transform import Rotation

from neurosphere.fod import FodModel, acc
from neurosphere.fod.analysis.metrics import white_matter
from neurosphere.fod.csd.engines import choose_engine
from neurosphere.fod.networks.store import load_model
from neurosphere.fod.pipeline import run
from neurosphere.fod.preprocess.gradient_check import check_table, signal_shapes
from neurosphere.fod.preprocess.masking import brain_mask
from neurosphere.fod.preprocess.stage import preprocess
from neurosphere.io import Gradients, read_scan
from neurosphere.io.diffusion.gradient_files import bvec_to_scanner
from neurosphere.parallel import ALL_CORES
from validation.common import print_table, real_data

HEADS = ("siemens-axial", "siemens-oblique", "philips", "philips-32", "xa30/AP", "xa30/PA")
CROPS = ("cube/single_shell", "column/single_shell")
ORDERS = [*(1 - 2 * np.eye(3))[:, None] * np.eye(3), *np.eye(3)[[[1, 0, 2], [2, 1, 0], [0, 2, 1]]]]
ROTATIONS = Rotation.from_rotvec(np.vstack([20 * np.eye(3), -20 * np.eye(3)]), degrees=True).as_matrix()


def tables(names: tuple[str, ...]) -> list[str]:
    """How many right, flipped and rotated tables are changed, and the largest error that is left."""
    rng, errors = np.random.default_rng(0), [[], [], [], []]
    for name in names:
        scan = preprocess(read_scan(real_data() / name)).masked
        frame, grid = polar(bvec_to_scanner(scan.affine))[0], np.moveaxis(np.indices(scan.mask.shape), 0, -1)
        cases = [(0, scan, np.eye(3)), *((2, scan, frame @ order @ frame.T) for order in ORDERS)]
        cases += [(3, scan, rotation) for rotation in ROTATIONS]
        for centre in rng.choice(np.argwhere(scan.mask), 20):
            cases.append(
                (1, scan.within((abs(grid - centre) <= rng.integers(3, 13)).all(axis=-1)), np.eye(3))
            )
        for kind, part, matrix in cases:
            table = Gradients(part.gradients.directions @ matrix.T, part.gradients.bvals)
            error = check_table(
                signal_shapes(replace(part, gradients=table)), part.mask, part.affine, correct=True
            )
            left = error.matrix @ matrix if error and error.corrected else None
            errors[kind].append(
                np.nan if left is None else Rotation.from_matrix(left * np.linalg.det(left)).magnitude()
            )
    return [
        f"{np.isfinite(each).sum()} of {len(each)}"
        + (f", to within {np.degrees(np.nanmax(each)):.0f}°" if np.isfinite(each).any() else "")
        for each in errors
    ]


def slab_ramps() -> Iterator[list[str]]:
    """The change in white-matter density from end to end that a gain of 50% leaves."""
    head, model = read_scan(real_data() / "siemens-axial"), load_model(None)
    slab = replace(head, data=head.data[:, :, 16:21], mask=brain_mask(head)[:, :, 16:21])

    def densities(gain: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        found = run(replace(slab, data=slab.data * gain[..., None].astype(np.float32)), model=model)
        source, plain = found.fit.source, found.prediction.tissues
        theirs = choose_engine("mrtrix").bias(plain, source.masked, source.bias_region, ALL_CORES)
        return np.stack([plain.density, found.tissues.density, plain.density / theirs]), white_matter(plain)

    clean, wm = densities(np.ones(slab.mask.shape))
    for axis, name in enumerate(["Left to right", "Back to front", "Through the slices"]):
        place = np.indices(slab.mask.shape)[axis]
        place = (place - place[slab.mask].min()) / np.ptp(place[slab.mask])
        ratios = (densities(1.5**place)[0] / clean.clip(1e-6))[:, wm].clip(1e-3)
        yield [
            name,
            *(f"{np.expm1(np.polyfit(place[slab.mask][wm], np.log(each), 1)[0]):.1%}" for each in ratios),
        ]


def voxel_sizes() -> Iterator[str]:
    """`FodModel` with its default of 2 mm, beside the true size."""
    for name, part in (
        ("cube/single_shell", np.s_[:]),
        ("siemens-axial", np.s_[:, :, 16:21]),
        ("philips-32", np.s_[:, :, 30:33]),
    ):
        scan = read_scan(real_data() / name)
        size = np.linalg.norm(scan.affine[:3, :3], axis=0)
        gtab = gradient_table(
            scan.gradients.bvals, bvecs=scan.gradients.directions @ (scan.affine[:3, :3] / size)
        )
        true, assumed = (FodModel(gtab, voxel_size=each).fit(scan.data[part]) for each in (size, None))
        wm = (true.volume_fractions[..., 2] > 0.7) & assumed.mask
        dice = 2 * (true.mask & assumed.mask).sum() / (true.mask.sum() + assumed.mask.sum())
        agreement = acc(true.shm_coeff, assumed.shm_coeff)[wm].mean()
        yield f"{name}: white-matter ACC {agreement:.4f}, masks' Dice {dice:.3f}"


def main() -> None:
    header = ["Tables changed", "Right", "Right, in 20 crops of each", "Flipped or swapped", "Rotated by 20°"]
    print_table(header, [["Six heads", *tables(HEADS)], ["`cube` and `column`", *tables(CROPS)]])
    print_table(["A gain of 50%", "Not normalised", "`predict`", "`mtnormalise`"], slab_ramps())
    print(*voxel_sizes(), sep="\n\n")


if __name__ == "__main__":
    main()
