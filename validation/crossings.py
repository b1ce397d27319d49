"""Crossing fibres of known angle, from dipy's tensor model, which no model was trained on.

    python -m validation.crossings [--bval 1000] [--directions 30] [--model FILE]

Two equal fibres are resolved when each has a peak of its own within 20°. The angular error is from each fibre
to the nearest peak. In "patches" a crossing fills 4 × 4 × 4 voxels; in "scattered" every voxel is rotated at
random, so that neighbours are of no help.
"""

from dataclasses import dataclass

import numpy as np
from dipy.core.gradients import gradient_table
from dipy.reconst.dti import tensor_prediction
from dipy.sims.voxel import add_noise
from scipy.spatial.transform import Rotation

from neurosphere.fod.analysis.peaks import find_peaks, search_grid
from neurosphere.fod.csd.deconvolve import msmt_csd
from neurosphere.fod.csd.directions import spread_axes
from neurosphere.fod.csd.microstructure import zeppelin
from neurosphere.fod.csd.responses import SQRT_4PI, Responses
from neurosphere.fod.deconvolution import deconvolve_scan
from neurosphere.fod.networks.store import TrainedFodModel, load_model
from neurosphere.fod.pipeline import enhance
from neurosphere.fod.simulation.acquisition import shell_scheme
from neurosphere.io import Gradients, Scan
from neurosphere.parallel import ALL_CORES
from validation.common import parser_for, print_table

ANGLES = (30, 40, 50, 60, 70, 80, 90)
FIBRE = (1.7e-3, 0.3e-3, 0.3e-3)  # mm²/s
ISOTROPIC = {"gm": (0.8e-3, 1.3), "csf": (3e-3, 2.5)}  # diffusivity, and b=0 signal over white matter's
TRACKING_CUTOFF = 0.1  # tckgen's default
_SLABS = (0, *ANGLES, *ISOTROPIC)
_SHOWN = (40, 50, 60, 70, 90)
_PATCH, _SIDE = 4, 16


@dataclass(frozen=True)
class Outcome:
    """By angle, the fraction resolved and the angular error; by tissue, that which tckgen would enter."""

    resolved: dict[int, float]
    error: dict[int, float]
    fibrous: dict[str, float]


def gradients_of(bval: float, directions: int) -> Gradients:
    return Gradients(np.vstack([[0, 0, 0], spread_axes(directions)]), np.append(0.0, [bval] * directions))


def tensor_signal(gradients: Gradients, diffusivities: tuple[float, ...], axes: np.ndarray) -> np.ndarray:
    """dipy's noise-free signal of equal tensors along ``axes`` (..., n, 3), which is 1 at b=0."""
    gtab = gradient_table(gradients.bvals, bvecs=gradients.directions)
    frames = np.linalg.svd(axes[..., None]).U.reshape(*axes.shape[:-1], 9)
    tensors = np.concatenate([np.broadcast_to(diffusivities, axes.shape), frames], axis=-1)
    return tensor_prediction(tensors, gtab, S0=1.0).mean(axis=-2)


def crossing_phantom(gradients: Gradients, patch: int) -> tuple[np.ndarray, np.ndarray]:
    """A slab along z for each angle and tissue: the signal, and the two fibres (X, Y, Z, 2, 3)."""
    shape = np.array([_SIDE, _SIDE, _PATCH * len(_SLABS)]) // patch
    signal, fibres = np.zeros((*shape, len(gradients.bvals))), np.zeros((*shape, 2, 3))
    turns = Rotation.random(shape.prod(), rng=0).as_matrix().reshape(*shape, 3, 3)
    for z in range(shape[2]):
        slab, rotation = _SLABS[z * patch // _PATCH], turns[:, :, z]
        if isinstance(slab, str):
            diffusivity, brightness = ISOTROPIC[slab]
            signal[:, :, z] = brightness * tensor_signal(gradients, (diffusivity,) * 3, rotation)
        else:
            fibres[:, :, z] = [[1, 0, 0], [np.cos(np.radians(slab)), np.sin(np.radians(slab)), 0]] @ rotation
            signal[:, :, z] = tensor_signal(gradients, FIBRE, fibres[:, :, z])
    for axis in range(3):
        signal, fibres = signal.repeat(patch, axis), fibres.repeat(patch, axis)
    return signal, fibres


def noisy_scan(signal: np.ndarray, gradients: Gradients, snr: float, mask: np.ndarray | None = None) -> Scan:
    data = add_noise(100 * signal, snr, 100, rng=np.random.default_rng(round(snr))).astype(np.float32)
    mask = np.ones(data.shape[:3], dtype=bool) if mask is None else mask
    return Scan(data, np.diag([2.0, 2, 2, 1]), gradients, mask)


def resolution(fibres: np.ndarray, fods: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Whether each voxel's two ``fibres`` are resolved, and their angular errors (voxels, 2)."""
    angles = np.degrees(np.arccos(np.abs(fibres @ find_peaks(fods)[0].mT).clip(max=1)))
    nearest, errors = angles.argmin(axis=2), angles.min(axis=2)
    return (nearest[:, 0] != nearest[:, 1]) & (errors < 20).all(axis=1), errors


def outcomes(scan: Scan, fibres: np.ndarray, model: TrainedFodModel) -> tuple[Outcome, Outcome]:
    """Those of SS3T-CSD and of the model."""
    prediction = enhance(deconvolve_scan(scan).voxels(), model, ALL_CORES)
    slab, fibres = prediction.voxels.positions[:, 2] // _PATCH, fibres.reshape(-1, 2, 3)

    def score(fods: np.ndarray) -> Outcome:
        resolved, errors = resolution(fibres, fods)
        fibrous = (fods @ search_grid(600)[1].T).max(axis=1) > TRACKING_CUTOFF
        rows = {name: slab == number for number, name in enumerate(_SLABS)}
        return Outcome(
            {angle: resolved[rows[angle]].mean() for angle in ANGLES},
            {angle: errors[rows[angle]].mean() for angle in (0, *ANGLES)},
            {tissue: fibrous[rows[tissue]].mean() for tissue in ISOTROPIC},
        )

    return score(prediction.voxels.lar.wm), score(prediction.fod)


def main() -> None:
    parser = parser_for(__doc__)
    parser.add_argument("--bval", type=float, default=1000)
    parser.add_argument("--directions", type=int, default=30)
    parser.add_argument("--snr", type=float, nargs="+", default=[10, 20, 30])
    options = parser.parse_args()
    model, gradients = load_model(options.model), gradients_of(options.bval, options.directions)
    for layout, patch in ("Patches", _PATCH), ("Scattered", 1):
        signal, fibres = crossing_phantom(gradients, patch)
        rows = []
        for snr in options.snr:
            both = outcomes(noisy_scan(signal, gradients, snr), fibres, model)
            for method, found in zip(("SS3T-CSD", "neurosphere"), both, strict=True):
                cells = [f"{found.resolved[angle]:.0%}, {found.error[angle]:.1f}°" for angle in _SHOWN]
                drawn = [f"{fraction:.1%}" for fraction in found.fibrous.values()]
                rows.append([f"SNR {snr:g}, {method}", f"{found.error[0]:.1f}°", *cells, *drawn])
        print_table([layout, "One fibre", *(f"{angle}°" for angle in _SHOWN), "GM", "CSF"], rows)
    print(f"MSMT-CSD of 3 × 90 directions at SNR 30 resolves {narrow_by_msmt():.0%} of the 40° crossings.")


def narrow_by_msmt() -> float:
    """With b=1000, 2000 and 3000, and the phantom's true responses."""
    gradients = shell_scheme({1000: 90, 2000: 90, 3000: 90}, 18, np.random.default_rng(0))
    bvals, angle = np.array([0, 1000, 2000, 3000]), np.radians(40)
    fibres = [[1, 0, 0], [np.cos(angle), np.sin(angle), 0]] @ Rotation.random(500, rng=0).as_matrix()
    signals = add_noise(tensor_signal(gradients, FIBRE, fibres), 30, 1, rng=np.random.default_rng(0))
    isotropic = (b0 * SQRT_4PI * np.exp(-rate * bvals)[:, None] for rate, b0 in ISOTROPIC.values())
    responses = Responses(zeppelin(bvals, 1e3 * FIBRE[0], 1e3 * FIBRE[1]), *isotropic)
    return float(resolution(fibres, msmt_csd(signals, gradients, responses).wm)[0].mean())


if __name__ == "__main__":
    main()
