"""Score predictions on the real validation scans, which no model was trained on.

    NEUROSPHERE_DATA=... python -m validation.accuracy [--model FILE]

Prints the scores against multi-shell fits, how well the confidence map foretells them, and how well two scans
of one head agree.
"""

from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path

import numpy as np
from nibabel.affines import apply_affine
from scipy.ndimage import gaussian_filter
from scipy.stats import spearmanr

from neurosphere.fod.analysis.metrics import acc, compare, white_matter
from neurosphere.fod.csd.responses import LMAX
from neurosphere.fod.deconvolution import deconvolve_scan
from neurosphere.fod.networks.store import TrainedFodModel, load_model
from neurosphere.fod.pipeline import Prediction, enhance
from neurosphere.fod.voxels import on_grid
from neurosphere.io import read_on_grid, read_scan
from neurosphere.parallel import ALL_CORES
from neurosphere.sphere.harmonics import degrees
from validation.common import parser_for, print_table, real_data

CASES = ("cube", "column")
COLUMNS = ("ACC, WM", "ACC, brain", "Peak error", "Extra peaks", "Missed peaks", "Density error")


class Case:
    """A single-shell scan's voxels with their multi-shell ``reference`` and its two masks, as rows."""

    def __init__(self, folder: Path) -> None:
        scan = read_scan(folder / "single_shell").single_shell()
        self.mask, self.voxels = scan.mask, deconvolve_scan(scan).voxels()
        self.reference, wm, brain = (
            read_on_grid(folder / f"reference/{name}.nii.gz", scan.data.shape, scan.affine)[scan.mask]
            for name in ("wmfod", "wm_mask", "brain_mask")
        )
        self.wm, self.brain, self.ss3t = wm.ravel() > 0, brain.ravel() > 0, self.voxels.lar.wm

    def blurred(self) -> np.ndarray:
        """SS3T-CSD under a Gaussian of 0.6 voxel, with degree l scaled by exp(-0.008 l(l+1))."""
        degree = degrees(LMAX, even=True)
        smooth = gaussian_filter(on_grid(self.ss3t, self.mask), (0.6, 0.6, 0.6, 0))[self.mask]
        return smooth * np.exp(-0.008 * degree * (degree + 1))

    def predict(self, model: TrainedFodModel, *, signal: bool = True) -> Prediction:
        return enhance(self.voxels if signal else replace(self.voxels, measurements=None), model, ALL_CORES)

    def scores(self, fods: np.ndarray) -> list[float]:
        """In the order of `COLUMNS`."""
        wm, brain = (compare(fods[rows], self.reference[rows]) for rows in (self.wm, self.brain))
        peaks = [wm[name] for name in ("peak_error_deg", "extra_peaks", "missed_peaks")]
        return [wm["acc"], brain["acc"], *peaks, brain["afd_error"]]

    def calibration(self, prediction: Prediction) -> tuple[float, list[tuple[float, float]]]:
        """The rank correlation of confidence and ACC in the brain, and their means in each fifth of it."""
        expected = prediction.confidence[self.brain]
        found = acc(prediction.fod, self.reference)[self.brain]
        fifths = np.array_split(np.argsort(expected), 5)
        return spearmanr(expected, found)[0], [(expected[rows].mean(), found[rows].mean()) for rows in fifths]


read_case = cache(Case)


@dataclass(frozen=True)
class Placed:
    """A prediction and its affine."""

    prediction: Prediction
    affine: np.ndarray

    @classmethod
    def of(cls, folder: Path, model: TrainedFodModel) -> "Placed":
        scan = read_scan(folder).single_shell()
        return cls(enhance(deconvolve_scan(scan).voxels(), model, ALL_CORES), scan.affine)


def agreement(first: Placed, second: Placed) -> tuple[dict[str, float], dict[str, float], int]:
    """Compare the nearest voxels that are white matter to both: SS3T-CSD, the predictions, their count."""
    one, other = first.prediction, second.prediction
    places = (
        apply_affine(np.linalg.inv(second.affine) @ first.affine, one.voxels.positions).round().astype(int)
    )
    twins = other.voxels.index[tuple((places + 1).clip(0, np.array(other.voxels.index.shape) - 1).T)]
    wm, other_wm = white_matter(one.voxels.lar), white_matter(other.voxels.lar)
    rows = np.flatnonzero(wm & (twins >= 0) & other_wm[twins])
    before = compare(one.voxels.lar.wm[rows], other.voxels.lar.wm[twins[rows]])
    return before, compare(one.fod[rows], other.fod[twins[rows]]), len(rows)


def formatted(scores: list[float]) -> list[str]:
    return [
        f"{score:.1f}°" if name == "Peak error" else f"{score:.3f}"
        for name, score in zip(COLUMNS, scores, strict=True)
    ]


def main() -> None:
    model, data = load_model(parser_for(__doc__).parse_args().model), real_data()
    scores, calibrations = [], []
    for name in CASES:
        case = Case(data / name)
        predictions = {"`--from-fod`": case.predict(model, signal=False), "`predict`": case.predict(model)}
        methods = {"SS3T-CSD": case.ss3t, "blurred": case.blurred()}
        methods |= {method: prediction.fod for method, prediction in predictions.items()}
        scores += [[f"`{name}`, {method}", *formatted(case.scores(fods))] for method, fods in methods.items()]
        for method, prediction in predictions.items():
            rank, fifths = case.calibration(prediction)
            cells = [f"{expected:.2f} / {found:.2f}" for expected, found in fifths]
            calibrations.append([f"`{name}`, {method}", f"{rank:.2f}", *cells])
    print_table(["", *COLUMNS], scores)
    print_table(
        ["Confidence / ACC", "Rank correlation", "Lowest fifth", "2nd", "3rd", "4th", "Highest"], calibrations
    )
    *both, count = agreement(*(Placed.of(data / f"siemens-{name}", model) for name in ("axial", "oblique")))
    rows = [
        [method, f"{found['acc']:.3f}", f"{found['peak_error_deg']:.1f}°", f"{found['extra_peaks']:.2f}"]
        for method, found in zip(("SS3T-CSD", "`predict`"), both, strict=True)
    ]
    print_table([f"Two scans, {count:,} voxels", "ACC", "Peak error", "Unmatched peaks"], rows)


if __name__ == "__main__":
    main()
