"""How much of a lesion's loss of fibre density does each method show?

    NEUROSPHERE_DATA=... python -m validation.lesions [--model FILE] [--cases cube column]

In blocks of real white matter, a fraction of the signal is replaced by that of CSF or of GM, and the noise
that goes with it is put back. MSMT-CSD sees all shells; SS3T-CSD and the model see one b=0 and the low shell.
A cell gives the lesion's density over that of the same voxels when healthy, and the trackable fraction.
"""

from dataclasses import replace
from pathlib import Path

import numpy as np

from neurosphere.fod.analysis.peaks import search_grid
from neurosphere.fod.csd.deconvolve import msmt_csd
from neurosphere.fod.csd.responses import SQRT_4PI, TISSUES, read_responses, shell_numbers
from neurosphere.fod.networks.features import residual_basis
from neurosphere.fod.networks.store import TrainedFodModel, load_model
from neurosphere.fod.options import FodOptions
from neurosphere.fod.pipeline import run
from neurosphere.fod.training.preparation import Protocol, input_volumes, rows_for
from neurosphere.io import read_mask, read_scan
from validation.accuracy import CASES
from validation.common import parser_for, print_table, real_data
from validation.crossings import TRACKING_CUTOFF

LESIONS = {
    "Healthy": ("csf", 0.0),
    "30% free water": ("csf", 0.3),
    "60% free water": ("csf", 0.6),
    "30% GM signal": ("gm", 0.3),
    "100% GM signal": ("gm", 1.0),
}


def lesion_scores(folder: Path, model: TrainedFodModel) -> dict[str, list[tuple[float, float]]]:
    """For each lesion, the relative density and trackable fraction of MSMT-CSD, SS3T-CSD and the model."""
    scan = read_scan(folder / "multi_shell")
    responses = read_responses(
        [folder / f"reference/multi_shell_{name}.txt" for name in TISSUES], scan.gradients
    )
    wm = read_mask(folder / "reference/wm_mask.nii.gz", scan.data.shape, scan.affine)
    lesion = wm & ((np.indices(wm.shape) + 6) % 7 < 5).all(axis=0)
    volumes = input_volumes(scan, Protocol((np.loadtxt(folder / "single_shell/dwi.bval").max(),)))
    sigma = np.std(scan.data[wm][:, volumes[1:]] @ residual_basis(scan.gradients.directions[volumes[1:]]))
    options = FodOptions(
        responses=rows_for(responses, scan.gradients, scan.gradients.select(volumes)), response_scaling="none"
    )
    rng, fods = np.random.default_rng(0), {}
    for name, (tissue, fraction) in LESIONS.items():
        pure, data = (
            responses.by_tissue()[tissue][shell_numbers(scan.gradients), 0] / SQRT_4PI,
            scan.data.copy(),
        )
        mean = (1 - fraction) * data[lesion] + fraction * pure
        data[lesion] = abs(rng.normal(mean, sigma * np.sqrt(fraction * (2 - fraction))))
        found = run(replace(scan, data=data).select(volumes), options, model)
        rows = lesion[found.mask]
        multi_shell = msmt_csd(data[lesion], scan.gradients, responses)
        fods[name] = multi_shell.wm, found.lar.wm[rows], found.fod[rows]
    return {
        name: [
            (
                fod[:, 0].mean() / healthy[:, 0].mean(),
                ((fod @ search_grid(600)[1].T).max(axis=1) > TRACKING_CUTOFF).mean(),
            )
            for fod, healthy in zip(fods[name], fods["Healthy"], strict=True)
        ]
        for name in list(LESIONS)[1:]
    }


def main() -> None:
    parser = parser_for(__doc__)
    parser.add_argument("--cases", nargs="+", default=CASES)
    options = parser.parse_args()
    rows = []
    for case in options.cases:
        for name, scores in lesion_scores(real_data() / case, load_model(options.model)).items():
            cells = [f"{density:.2f}, {tracked:.0%}" for density, tracked in scores]
            rows.append([f"`{case}`, {name}", f"{1 - LESIONS[name][1]:.2f}", *cells])
    print_table(["", "True", "MSMT-CSD", "SS3T-CSD", "neurosphere"], rows)


if __name__ == "__main__":
    main()
