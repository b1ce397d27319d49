"""Does MRtrix3's dwidenoise improve the FODs? The references have independent noise, or none.

NEUROSPHERE_DATA=... python -m validation.denoising [--model FILE]
"""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from models.real_scans import dwidenoise
from neurosphere.fod.analysis.metrics import compare, white_matter
from neurosphere.fod.csd.tissues import Tissues
from neurosphere.fod.networks.store import TrainedFodModel, load_model
from neurosphere.fod.options import FodOptions
from neurosphere.fod.pipeline import run
from neurosphere.fod.simulation.acquisition import compartments, shell_scheme, with_rician_noise
from neurosphere.fod.simulation.anatomy import random_anatomy
from neurosphere.io import Scan, read_scan
from validation.common import parser_for, print_table, real_data

OPTIONS = FodOptions(preprocess=False, normalise=False)
SIMULATED = ((30, 1000, 10), (30, 1000, 20), (30, 1000, 40), (60, 2500, 10), (60, 2500, 20))  # count, b, SNR
SIZE, SEEDS = 14, 3
Case = tuple[Scan, Tissues]


def real_cases() -> Iterator[tuple[str, list[Case]]]:
    both, second = (read_scan(real_data() / "slices" / name) for name in ("multi_shell", "high_b"))
    reference = run(replace(second, mask=both.mask), OPTIONS).tissues
    for count, bval in (30, 1000), (60, 2000):
        volumes = np.append(0, np.flatnonzero(np.abs(both.gradients.bvals - bval) < 100))
        yield f"`slices`, {count} × b={bval}, against `high_b`", [(both.select(volumes), reference)]


def simulated_case(count: int, bval: int, snr: int, seed: int) -> Case:
    """The reference is MSMT-CSD of three shells without noise."""
    rng = np.random.default_rng(seed)
    anatomy = random_anatomy((SIZE,) * 3, np.full(3, 2.0), rng)
    gradients = shell_scheme({bval: count, 1800: 45, 3200: 60}, 1, rng)
    data = (1000 * compartments(anatomy, gradients, rng).signals(anatomy).sum(axis=0)).astype(np.float32)
    whole = Scan(data, np.diag([2.0, 2, 2, 1]), gradients, np.ones((SIZE,) * 3, dtype=bool))
    scan = whole.select(gradients.bvals % bval == 0)
    return replace(scan, data=with_rician_noise(scan.data, 1000 / snr, rng)), run(whole, OPTIONS).tissues


def scores(case: Case, model: TrainedFodModel) -> np.ndarray:
    """(as measured and denoised, measures): CSD's ACC, and the prediction's ACC and peak error."""
    scan, reference = case
    wm, found = white_matter(reference), []
    for each in scan, dwidenoise(scan):
        result = run(each, OPTIONS, model)
        fit, prediction = (compare(fods[wm], reference.wm[wm]) for fods in (result.lar.wm, result.fod))
        found.append([fit["acc"], prediction["acc"], prediction["peak_error_deg"]])
    return np.array(found)


def main() -> None:
    model, cases = load_model(parser_for(__doc__).parse_args().model), dict(real_cases())
    for count, bval, snr in SIMULATED:
        name = f"Simulated, {count} × b={bval}, SNR {snr}"
        cases[name] = [simulated_case(count, bval, snr, seed) for seed in range(SEEDS)]
    rows = []
    for name, each in cases.items():
        means = np.mean([scores(case, model) for case in each], axis=0).T
        pairs = (f"{a:.{digits}f} → {b:.{digits}f}" for (a, b), digits in zip(means, (3, 3, 1), strict=True))
        rows.append([name, *pairs])
    print_table(["As measured → denoised", "ACC of `csd`", "ACC of `predict`", "Its peak error, °"], rows)


if __name__ == "__main__":
    main()
