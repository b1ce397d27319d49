"""How much of a lesion's loss of fibre density does each method show?

    NEUROSPHERE_DATA=... python -m validation.lesions [--model FILE] [--cases cube column] [--sites 24]

In blocks of real white matter, a fraction of the signal is replaced by that of CSF or of GM, and the noise
that goes with it is put back. MSMT-CSD sees all shells; SS3T-CSD and the model see one b=0 and the low shell.
A cell gives the lesion's density over that of the same voxels when healthy, and the trackable fraction.
The same is done at simulated sites that no model was trained on.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import count, islice
from pathlib import Path

import numpy as np

from models.real_scans import shells_of_grid
from neurosphere.fod.analysis.metrics import white_matter
from neurosphere.fod.analysis.peaks import search_grid
from neurosphere.fod.csd.deconvolve import msmt_csd
from neurosphere.fod.csd.responses import SQRT_4PI, TISSUES, Responses, read_responses, shell_numbers
from neurosphere.fod.deconvolution import deconvolve_scan
from neurosphere.fod.networks.features import residual_basis
from neurosphere.fod.networks.store import TrainedFodModel, load_model
from neurosphere.fod.options import FodOptions
from neurosphere.fod.simulation.subjects import random_subject
from neurosphere.fod.training.preparation import AS_GIVEN, Protocol, input_volumes, rows_for
from neurosphere.fod.voxels import on_grid
from neurosphere.io import Scan, read_mask, read_scan
from validation.accuracy import CASES
from validation.common import parser_for, print_table, real_data
from validation.crossings import TRACKING_CUTOFF

METHODS = ("MSMT-CSD", "SS3T-CSD", "`--from-fod`", "`predict`")
TOLERANCE = 0.07
LESIONS = {
    "Healthy": ("csf", 0.0),
    "30% free water": ("csf", 0.3),
    "60% free water": ("csf", 0.6),
    "30% GM signal": ("gm", 0.3),
    "100% GM signal": ("gm", 1.0),
}


@dataclass(frozen=True, eq=False)
class Site:
    """A multi-shell ``scan`` with its ``responses`` and white matter, and the shell to predict from."""

    scan: Scan
    responses: Responses
    wm: np.ndarray
    bval: float

    @classmethod
    def fitted(cls, scan: Scan, bval: float) -> "Site":
        fit = deconvolve_scan(scan, AS_GIVEN)
        return cls(scan, fit.responses, on_grid(white_matter(fit.tissues), fit.mask), bval)

    @classmethod
    def read(cls, folder: Path) -> "Site":
        if not (folder / "multi_shell").exists():
            scan = shells_of_grid(folder)
            return cls.fitted(scan, scan.gradients.shells[1].bval)
        scan = read_scan(folder / "multi_shell")
        files = [folder / f"reference/multi_shell_{name}.txt" for name in TISSUES]
        wm = read_mask(folder / "reference/wm_mask.nii.gz", scan.data.shape, scan.affine)
        bval = np.loadtxt(folder / "single_shell/dwi.bval").max()
        return cls(scan, read_responses(files, scan.gradients), wm, bval)


def simulated_sites() -> Iterator[Site]:
    """Ordinary protocols, with each site's own tissues, voxels and noise. In every third, no slices touch."""
    for number in count():
        subject = random_subject(np.random.default_rng([1000, number]), 13)
        scan, directions = subject.scan, (subject.scan.gradients.bvals == subject.bval).sum()
        if not subject.anatomy.is_mosaic and subject.bval <= 1300 and directions >= 15 and subject.snr >= 10:
            mask = scan.mask & (np.arange(13) % 2 == 0) if number % 3 == 0 else scan.mask
            if (site := Site.fitted(replace(scan, mask=mask), subject.bval)).wm.sum() >= 200:
                yield site


def lesion_scores(site: Site, model: TrainedFodModel) -> dict[str, list[tuple[float, float]]]:
    """For each lesion, the relative density and the trackable fraction by each of the `METHODS`."""
    scan, responses = site.scan, site.responses
    lesion = site.wm & ((np.indices(site.wm.shape) + 6) % 7 < 5).all(axis=0)
    volumes = input_volumes(scan, Protocol((site.bval,)))
    shell = volumes[scan.gradients.bvals[volumes] > 100]
    sigma = np.std(scan.data[site.wm][:, shell] @ residual_basis(scan.gradients.directions[shell]))
    options = FodOptions(
        responses=rows_for(responses, scan.gradients, scan.gradients.select(volumes)), response_scaling="none"
    )
    rng, fods = np.random.default_rng(0), {}
    for name, (tissue, fraction) in LESIONS.items():
        pure = responses.by_tissue()[tissue][shell_numbers(scan.gradients), 0] / SQRT_4PI
        data = scan.data.copy()
        mean = (1 - fraction) * data[lesion] + fraction * pure
        data[lesion] = abs(rng.normal(mean, sigma * np.sqrt(fraction * (2 - fraction))))
        fit = deconvolve_scan(replace(scan, data=data).select(volumes), options)
        voxels, rows = fit.voxels(), np.flatnonzero(lesion[fit.mask])
        predicted = (model.predict(each, rows)[0].wm for each in (replace(voxels, measurements=None), voxels))
        fods[name] = msmt_csd(data[lesion], scan.gradients, responses).wm, voxels.lar.wm[rows], *predicted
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
    parser.add_argument("--cases", nargs="*", default=[*CASES, "dsi-slab"])
    parser.add_argument("--sites", type=int, default=24)
    options = parser.parse_args()
    model, rows = load_model(options.model), []
    for case in options.cases:
        for name, scores in lesion_scores(Site.read(real_data() / case), model).items():
            cells = [f"{density:.2f}, {tracked:.0%}" for density, tracked in scores]
            rows.append([f"`{case}`, {name}", f"{1 - LESIONS[name][1]:.2f}", *cells])
    print_table(["", "True", *METHODS], rows)

    sites, rows = [lesion_scores(each, model) for each in islice(simulated_sites(), options.sites)], []
    for name in list(LESIONS)[1:]:
        densities = np.array([site[name] for site in sites])[..., 0]
        errors = abs(densities[:, 1:] - densities[:, :1]).T
        rows.append([name, *(f"{(each <= TOLERANCE).sum()}, {each.max():.2f}" for each in errors)])
    print_table([f"{len(sites)} sites", *METHODS[1:]], rows)


if __name__ == "__main__":
    main()
