"""Score the model on protocols cut from `cube`, and its tissue fractions on both validation scans.

NEUROSPHERE_DATA=... python -m validation.protocols [--model FILE]
"""

from pathlib import Path

import numpy as np

from neurosphere.fod.analysis.metrics import acc
from neurosphere.fod.deconvolution import deconvolve_scan
from neurosphere.fod.networks.store import TrainedFodModel, load_model
from neurosphere.fod.pipeline import enhance
from neurosphere.fod.training.preparation import Protocol, input_volumes
from neurosphere.io import read_scan
from neurosphere.parallel import ALL_CORES
from validation.accuracy import CASES, read_case
from validation.common import parser_for, print_table, real_data

PROTOCOLS = {
    "6 × b=1200": Protocol((1200,), 6),
    "15 × b=1200": Protocol((1200,), 15),
    "15 × b=2800": Protocol((2800,), 15),
    "30 × b=2800": Protocol((2800,), 30),
    "15 × b=1200 and 15 × b=2800": Protocol((1200, 2800), 15),
    "10 each of b=700, 1200 and 2800": Protocol((700, 1200, 2800), 10),
}


def protocol_scores(folder: Path, protocol: Protocol, model: TrainedFodModel) -> tuple[float, float]:
    """The white-matter ACC of the subset's own CSD fit, and of the prediction from it."""
    case, scan = read_case(folder), read_scan(folder / "multi_shell")
    start = deconvolve_scan(scan.select(input_volumes(scan, protocol)))
    fods = start.tissues.wm, enhance(start.voxels(), model, ALL_CORES).fod
    before, after = (float(acc(each, case.reference)[case.wm].mean()) for each in fods)
    return before, after


def fraction_errors(folder: Path, model: TrainedFodModel) -> tuple[np.ndarray, np.ndarray]:
    """The mean absolute error of the WM, GM and CSF fractions against MSMT-CSD, before and after."""
    case, true = read_case(folder), deconvolve_scan(read_scan(folder / "multi_shell")).tissues.fractions
    fits = case.voxels.lar, case.predict(model).tissues
    before, after = (abs(each.fractions - true)[case.brain].mean(axis=0) for each in fits)
    return before, after


def main() -> None:
    model, data = load_model(parser_for(__doc__).parse_args().model), real_data()
    rows = [
        [name, *(f"{score:.3f}" for score in protocol_scores(data / "cube", protocol, model))]
        for name, protocol in PROTOCOLS.items()
    ]
    print_table(["Input, with one b=0", "Its own SS3T- or MSMT-CSD", "neurosphere"], rows)
    rows = [
        [f"`{name}`, {method}", *(f"{error:.3f}" for error in errors)]
        for name in CASES
        for method, errors in zip(
            ("SS3T-CSD", "neurosphere"), fraction_errors(data / name, model), strict=True
        )
    ]
    print_table(["Error of the fraction", "WM", "GM", "CSF"], rows)


if __name__ == "__main__":
    main()
