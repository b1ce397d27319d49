"""Track through a phantom of crossing and bending bundles, with MRtrix3's tckgen and with dipy.

    python -m validation.tractography [--model FILE]

The signal is dipy's multi-tensor one, with 30 directions at b=1000. Streamlines start at the bundles' ends.
One is valid if it joins the two ends of a bundle, and invalid if it joins those of two bundles.
"""

import subprocess
import tempfile
from collections.abc import Callable, Sequence
from pathlib import Path

import nibabel as nib
import numpy as np
from dipy.data import default_sphere
from dipy.direction import ProbabilisticDirectionGetter
from dipy.tracking.local_tracking import LocalTracking
from dipy.tracking.stopping_criterion import BinaryStoppingCriterion
from dipy.tracking.utils import random_seeds_from_mask
from nibabel.affines import apply_affine
from scipy.ndimage import distance_transform_edt, label

from neurosphere.fod.networks.store import TrainedFodModel, load_model
from neurosphere.fod.options import FodOptions
from neurosphere.fod.pipeline import run
from neurosphere.fod.simulation.phantom import RADIUS, phantom_bundles, phantom_points, phantom_tissues
from neurosphere.fod.voxels import on_grid
from neurosphere.io import write_image
from neurosphere.sphere.conversion import to_dipy
from validation.common import parser_for, print_table
from validation.crossings import FIBRE, ISOTROPIC, gradients_of, noisy_scan, tensor_signal

SEEDS = 3000
_AFFINE = np.diag([2.0, 2, 2, 1])

Tracker = Callable[[np.ndarray, np.ndarray, np.ndarray], Sequence[np.ndarray]]


class Phantom:
    """``ends`` is 2n+1 and 2n+2 at the two ends of bundle n, and 0 elsewhere."""

    def __init__(self) -> None:
        bundles, self.gradients = phantom_bundles(), gradients_of(1000, 30)
        shares, csf, self.disc = phantom_tissues(bundles)
        self.white = (shares.sum(axis=0) > 0.3) & self.disc
        self.signal = np.zeros((*csf.shape, len(self.gradients.bvals)))
        self.ends = np.zeros(csf.shape, dtype=int)
        rim = self.disc & (np.linalg.norm(phantom_points(), axis=-1) > RADIUS - 2.5)
        for number, (bundle, fraction) in enumerate(zip(bundles, shares, strict=True)):
            x, y = np.nonzero(fraction[..., 0] > 1e-3)
            fibre = tensor_signal(self.gradients, FIBRE, bundle.course[x, y, :1])
            self.signal[x, y] += (fraction[x, y, :1] * fibre)[:, None]
            parts, count = label(rim & (fraction > 0.6), np.ones((3, 3, 3)))
            if count != 2:
                raise ValueError(f"expected two ends of bundle {number}, found {count}")
            self.ends[parts > 0] = 2 * number + parts[parts > 0]
        for fraction, (diffusivity, brightness) in zip(
            (1 - csf - shares.sum(axis=0), csf), ISOTROPIC.values(), strict=True
        ):
            tissue = tensor_signal(self.gradients, (diffusivity,) * 3, np.eye(3)[:1])
            self.signal += fraction[..., None] * brightness * tissue

    def fods(self, snr: float, model: TrainedFodModel) -> tuple[np.ndarray, np.ndarray]:
        """Images of SS3T-CSD's FODs and the model's. The phantom has no bias field."""
        found = run(
            noisy_scan(self.signal, self.gradients, snr, self.disc), FodOptions(normalise=False), model
        )
        return on_grid(found.lar.wm, self.disc), on_grid(found.fod, self.disc)

    def connections(self, fod: np.ndarray, track: Tracker) -> tuple[float, float]:
        """The fractions of seeds that give a valid and an invalid connection."""
        distance, nearest = distance_transform_edt(self.ends == 0, return_indices=True)
        regions = np.pad(np.where(distance < 1.5, self.ends[tuple(nearest)], 0), 1, mode="edge")
        tips = np.array([line[[0, -1]] for line in track(fod, self.white, self.ends > 0)])
        first, last = regions[tuple(apply_affine(np.linalg.inv(_AFFINE), tips).round().astype(int).T + 1)]
        joined = (first > 0) & (last > 0) & (first != last)
        valid = joined & ((first - 1) // 2 == (last - 1) // 2)
        return valid.sum() / SEEDS, (joined & ~valid).sum() / SEEDS


def tckgen(fod: np.ndarray, white: np.ndarray, seeds: np.ndarray) -> Sequence[np.ndarray]:
    """iFOD2 with its defaults."""
    with tempfile.TemporaryDirectory() as folder:
        for name, image in ("fod", fod), ("white", white), ("seeds", seeds):
            write_image(Path(folder, f"{name}.nii"), image, _AFFINE)
        command = f"tckgen fod.nii out.tck -mask white.nii -seed_image seeds.nii -seeds {SEEDS} -select 0"
        subprocess.run(
            ["env", "MRTRIX_RNG_SEED=1", *command.split(), "-nthreads", "0", "-quiet"], cwd=folder, check=True
        )
        return nib.streamlines.load(Path(folder, "out.tck")).streamlines


def dipy_tracker(fod: np.ndarray, white: np.ndarray, seeds: np.ndarray) -> Sequence[np.ndarray]:
    """Probabilistic tracking, with steps of 1 mm that turn by at most 20°."""
    getter = ProbabilisticDirectionGetter.from_shcoeff(to_dipy(fod, even=True), 20.0, sphere=default_sphere)
    points = random_seeds_from_mask(
        seeds, _AFFINE, seeds_count=SEEDS, seed_count_per_voxel=False, random_seed=1
    )
    inside = BinaryStoppingCriterion(white)
    return list(LocalTracking(getter, inside, points, _AFFINE, 1.0, max_cross=1, random_seed=1))


def main() -> None:
    model, phantom, rows = load_model(parser_for(__doc__).parse_args().model), Phantom(), []
    for snr in 10, 20, 30:
        for method, fod in zip(("SS3T-CSD", "neurosphere"), phantom.fods(snr, model), strict=True):
            shares = [
                fraction for track in (tckgen, dipy_tracker) for fraction in phantom.connections(fod, track)
            ]
            rows.append([f"SNR {snr}, {method}", *(f"{fraction:.1%}" for fraction in shares)])
    print_table(["", "tckgen, valid", "invalid", "dipy, valid", "invalid"], rows)


if __name__ == "__main__":
    main()
