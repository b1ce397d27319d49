"""Can a fixel-based study rely on the predicted densities? It needs MRtrix3.

Five groups of 20 are scanned on a phantom of two bundles that cross at 70°. Each is compared with the
controls, by the recipe of docs/group-studies.md.
"""

import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import redirect_stdout
from dataclasses import dataclass
from pathlib import Path

import nibabel as nib
import numpy as np
from scipy.special import expit
from scipy.stats import ttest_ind

from neurosphere.cli.fod import app
from neurosphere.fod.csd.engines import Builtin
from neurosphere.fod.csd.group_responses import mean_response
from neurosphere.fod.csd.microstructure import zeppelin
from neurosphere.fod.csd.responses import LMAX, SQRT_4PI, Responses, convolution_matrix, shell_numbers
from neurosphere.fod.options import FodOptions
from neurosphere.fod.pipeline import run
from neurosphere.fod.preprocess.stage import preprocess
from neurosphere.fod.simulation.acquisition import shell_scheme, with_rician_noise
from neurosphere.fod.voxels import on_grid
from neurosphere.io import Scan, read_image, write_image
from neurosphere.parallel import ALL_CORES, available_threads
from neurosphere.sphere.harmonics import degrees, real_harmonics
from validation.bids_study import FOD, add_scan, describe
from validation.common import parser_for, print_table

METHODS = ("SS3T-CSD", "neurosphere", "MSMT-CSD")
LOSS = 0.15
AFFINE = np.diag([-2.5, -2.5, 2.5, 1])
AXES = np.array([[1, 0, 0], [np.cos(np.radians(70)), np.sin(np.radians(70)), 0]])  # in scanner axes
_POINTS = (np.indices((20, 20, 3)).transpose(1, 2, 3, 0) - [9.5, 9.5, 1]) * [-1, -1, 0]
#: How much of each voxel either bundle would fill alone.
BUNDLES = expit(4 * (3.2 - np.abs(_POINTS @ np.cross([0, 0, 1], AXES).T)))
_CSF = expit(4 * (3.5 - np.linalg.norm(np.abs(_POINTS) - [8.5, 8.5, 0], axis=-1))) * (
    _POINTS[..., :2].prod(-1) < 0
)


@dataclass(frozen=True)
class Group:
    """The first bundle's lost fibres give way to ``filling``, if there is one."""

    filling: str | None = None
    snr: float = 25
    bval: float = 1000
    directions: int = 30


GROUPS = {
    "Controls": Group(),
    "15% lost, to water": Group(filling="csf"),
    "15% lost, to cells": Group(filling="gm"),
    "SNR 15, not 25": Group(snr=15),
    "20 directions, not 30": Group(directions=20),
}


def subject(group: Group, rng: np.random.Generator) -> tuple[Scan, np.ndarray]:
    """A three-shell scan, and each bundle's true amount of axons.

    People differ by 4% in each bundle, and in microstructure, gain and coil bias.
    """
    gradients = shell_scheme({group.bval: group.directions, 2000: 45, 3000: 60}, 6, rng)
    bvals, rows = np.array([shell.bval for shell in gradients.shells]), shell_numbers(gradients)
    fibres = 0.88 * BUNDLES / np.maximum(BUNDLES.sum(axis=-1, keepdims=True), 1) * rng.normal(1, 0.04, 2)
    isotropic = {"csf": _CSF * (1 - fibres.sum(axis=-1))}
    isotropic["gm"] = (1 - fibres.sum(axis=-1) - isotropic["csf"]).clip(0)
    if group.filling:
        isotropic[group.filling] = isotropic[group.filling] + LOSS * fibres[..., 0]
        fibres[..., 0] *= 1 - LOSS
    degree, axons = degrees(LMAX, even=True), rng.normal(0.55, 0.015)
    fod = fibres @ real_harmonics(AXES, LMAX, even=True) * np.exp(-0.012 * degree * (degree + 1))
    kernel = axons * zeppelin(bvals, 2.2, 0) + (1 - axons) * zeppelin(bvals, 1.6, rng.normal(0.6, 0.02))
    cells = (0.25 * zeppelin(bvals, 2.0, 0) + 0.75 * zeppelin(bvals, 0.95, 0.95))[rows, 0] / SQRT_4PI
    signal = fod @ convolution_matrix(gradients, kernel).T + 1.4 * isotropic["gm"][..., None] * cells
    signal += 3 * isotropic["csf"][..., None] * np.exp(-3e-3 * gradients.bvals)
    signal *= np.exp(_POINTS @ rng.normal(0, 0.008, 3))[..., None]
    data = rng.uniform(500, 2000) * with_rician_noise(signal, 1 / group.snr, rng)
    return Scan(
        data.astype(np.float32), AFFINE, gradients, np.ones(data.shape[:3], dtype=bool)
    ), axons * fibres.sum(axis=(0, 1, 2))


def short(scan: Scan) -> Scan:
    """Two b=0 volumes and the lowest shell."""
    b0, shell, *_ = scan.gradients.shells
    return scan.select(np.r_[b0.volumes[:2], shell.volumes])


def predicted(scans: list[Scan], folder: Path, model: Path | None) -> list[np.ndarray]:
    """Through ``bids``. The group's responses come from every fourth subject."""
    root, out = describe(folder / "qsiprep"), folder / "out"
    labels = [f"{number:03d}" for number in range(len(scans))]
    for label, scan in zip(labels, scans, strict=True):
        add_scan(root, f"sub-{label}_space-ACPC", scan)
    chosen = ["--jobs", str(available_threads()), *(["--model", str(model)] if model else [])]
    for words in (
        ["participant", *chosen, *(f"--participant-label={label}" for label in labels[::4])],
        ["group"],
        ["participant", *chosen, "--group-responses", "--normalise"],
    ):
        with redirect_stdout(sys.stderr):  # only the table belongs in the record
            if app(["bids", str(root), str(out), *words, "--quiet"], standalone_mode=False):
                raise SystemExit("bids failed")
    return [read_image(out / f"sub-{label}/dwi/sub-{label}_space-ACPC{FOD}.nii.gz")[0] for label in labels]


def _own_responses(scan: Scan) -> Responses:
    found = preprocess(scan)
    return Builtin().responses(found.masked, found.brain, ALL_CORES)[0]


def deconvolved(scans: list[Scan]) -> list[np.ndarray]:
    """The same steps without the network, as ``csd --responses ... --response-scaling auto --normalise``."""
    own = [_own_responses(scan).by_tissue().values() for scan in scans[::4]]
    options = FodOptions(responses=Responses(*map(mean_response, zip(*own, strict=True))), normalise=True)
    fits = (run(scan, options) for scan in scans)
    return [on_grid(fit.fod, fit.mask) for fit in fits]


def densities(fods: list[np.ndarray], folder: Path) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Each subject's density in the template's fixels, their bundles (-1 for none), and which are crossed.

    ``fod2fixel`` is slow, so it gets 20 voxels of each bundle and of the crossing, of all subjects at once.
    """
    inside, rng = BUNDLES.reshape(-1, 2) > 0.9, np.random.default_rng(0)
    outside = BUNDLES.reshape(-1, 2) < 0.1
    kinds = inside[:, 0] & outside[:, 1], outside[:, 0] & inside[:, 1], inside.all(axis=1)
    voxels = np.concatenate([rng.choice(np.flatnonzero(kind), 20, replace=False) for kind in kinds])
    subjects = np.stack([fod.reshape(-1, 1, fod.shape[-1])[voxels] for fod in fods], axis=1)

    def mrtrix(command: str) -> None:
        subprocess.run([*command.split(), "-quiet", "-nthreads", "0"], cwd=folder, check=True)

    (folder / "template").mkdir(parents=True)
    write_image(folder / "all.nii", subjects, np.eye(4))
    write_image(folder / "mean.nii", subjects.mean(axis=1, keepdims=True), np.eye(4))
    mrtrix("fod2fixel all.nii all -afd fd.nii -nii")
    mrtrix("fod2fixel mean.nii mean -fmls_peak_value 0.06 -nii")
    index, directions = (
        np.asarray(nib.load(folder / f"mean/{name}.nii").dataobj) for name in ("index", "directions")
    )
    # The template, once beside each subject.
    shifts = np.arange(len(fods))[:, None, None] * [0, len(directions)]
    for name, array in (
        ("index", np.uint32(index + shifts)),
        ("directions", np.tile(directions, (len(fods), 1, 1))),
    ):
        nib.save(nib.Nifti1Image(array, np.eye(4)), folder / f"template/{name}.nii")
    mrtrix("fixelcorrespondence all/fd.nii template matched fd.nii")
    counts, firsts = index.reshape(-1, 2).T
    present = inside[np.repeat(voxels[np.argsort(firsts)], counts[np.argsort(firsts)])]
    nearness = np.abs(directions[..., 0] @ AXES.T) * present
    bundles = np.where(nearness.max(axis=1) > np.cos(np.radians(20)), nearness.argmax(axis=1), -1)
    return (
        nib.load(folder / "matched/fd.nii").get_fdata().reshape(len(fods), -1),
        bundles,
        present.all(axis=1),
    )


def compared(controls: np.ndarray, others: np.ndarray, parts: list[np.ndarray]) -> Iterator[str]:
    """For each part of the fixels: the change of their mean, and the fraction with p < 0.05."""
    significant = ttest_ind(controls, others).pvalue < 0.05
    for part in parts:
        if not part.any():
            yield "No fixel"
            continue
        yield f"{others[:, part].mean() / controls[:, part].mean() - 1:+.1%} ({significant[part].mean():.0%})"


def main() -> None:
    parser = parser_for(__doc__)
    parser.add_argument("--subjects", type=int, default=20, help="in each group")
    parser.add_argument("--methods", nargs="+", choices=METHODS, default=METHODS)
    options = parser.parse_args()
    people = [
        subject(group, np.random.default_rng([number, person]))
        for number, group in enumerate(GROUPS.values())
        for person in range(options.subjects)
    ]
    scans, truth = [scan for scan, _ in people], np.array([amounts for _, amounts in people])
    first, *changed = (group.mean(axis=0) for group in np.split(truth, len(GROUPS)))
    rows = [
        [group, "The truth", *(f"{change:+.1%}" for change in np.repeat(each / first - 1, 2))]
        for group, each in zip([*GROUPS][1:], changed, strict=True)
    ]
    with tempfile.TemporaryDirectory() as name:
        folder, singles = Path(name), [short(scan) for scan in scans]
        for method in options.methods:
            if method == "neurosphere":
                fods = predicted(singles, folder, options.model)
            else:
                fods = deconvolved(singles if method == "SS3T-CSD" else scans)
            density, bundles, crossing = densities(fods, folder / method)
            controls, *others = np.split(density, len(GROUPS))
            parts = [
                (bundles == bundle) & (crossing == inside) for bundle in (0, 1) for inside in (False, True)
            ]
            rows += [
                [group, method, *compared(controls, each, parts)]
                for group, each in zip([*GROUPS][1:], others, strict=True)
            ]
    header = [
        f"{bundle} bundle, {place}" for bundle in ("First", "Second") for place in ("alone", "crossing")
    ]
    print_table(["Group", "Method", *header], sorted(rows, key=lambda row: [*GROUPS].index(row[0])))


if __name__ == "__main__":
    main()
