"""What does a model forget when it is tuned on one healthy person and one protocol?

    NEUROSPHERE_DATA=... python -m validation.tuning [--steps 400]

The shipped model is tuned on `slices` at 30 × b=1000, with and without rehearsal. Each is scored on simulated
subjects that none has seen: by its white-matter ACC on other protocols, and in lesions against MSMT-CSD.
"""

import tempfile
from itertools import islice
from pathlib import Path

import numpy as np

from neurosphere.fod.analysis.metrics import acc, white_matter
from neurosphere.fod.deconvolution import deconvolve_scan
from neurosphere.fod.networks.store import TrainedFodModel, load_model
from neurosphere.fod.training.pairs import Pair, write_pair
from neurosphere.fod.training.preparation import AS_GIVEN, Protocol, input_volumes, make_pair
from neurosphere.fod.training.run import settle_recipe, train
from neurosphere.io import Scan, read_scan
from neurosphere.parallel import ALL_CORES
from neurosphere.training.processes import ProcessGroup
from neurosphere.training.runs import TrainingRun
from neurosphere.training.settings import read_tables
from validation.common import parser_for, print_table, real_data
from validation.lesions import lesion_scores, simulated_sites

RECIPE = Path(__file__).parents[1] / "pipelines/tune.toml"
TUNINGS = {"Tuned": [], "Tuned without rehearsal or lesions": ["data.rehearsal=0", "data.lesions=0"]}


def cut_pairs(scan: Scan, protocols: list[Protocol]) -> list[Pair]:
    reference = deconvolve_scan(scan, AS_GIVEN)
    parts = (scan.select(input_volumes(scan, each, at_most=True)) for each in protocols)
    return [make_pair("lab", deconvolve_scan(each, AS_GIVEN), reference) for each in parts]


def other_protocols(scan: Scan) -> list[Protocol]:
    low, *_, high = (shell.bval for shell in scan.gradients.shells[1:])
    return [Protocol((low,), 6), Protocol((high,), 30), Protocol((low, high), 15)]


def white_matter_acc(pair: Pair, model: TrainedFodModel) -> float:
    rows = np.flatnonzero(white_matter(pair.har))
    return float(acc(model.predict(pair.voxels, rows)[0].wm, pair.har.wm[rows]).mean())


def main() -> None:
    parser = parser_for(__doc__, model=False)
    parser.add_argument("--steps", type=int, default=400)
    steps, models = parser.parse_args().steps, {"Shipped": load_model(None)}
    with tempfile.TemporaryDirectory() as scratch:
        (pair,) = cut_pairs(read_scan(real_data() / "slices/multi_shell"), [Protocol((1000,))])
        write_pair(Path(scratch, "pairs/lab"), pair)
        for name, changes in TUNINGS.items():
            recipe, start = settle_recipe(read_tables(RECIPE, changes, steps=steps), "shipped", name)
            run = TrainingRun(Path(scratch, name), ProcessGroup())
            train([Path(scratch, "pairs")], recipe, run, ALL_CORES, start)
            models[name] = load_model(run.folder)
    sites, rows = list(islice(simulated_sites(), 4)), []
    pairs = [cut_pairs(site.scan, other_protocols(site.scan)) for site in sites]
    for name, model in models.items():
        scores = np.mean([[white_matter_acc(pair, model) for pair in each] for each in pairs], axis=0)
        densities = np.array([list(lesion_scores(site, model).values()) for site in sites])[..., 0]
        errors = abs(densities[..., -1] - densities[..., 0])
        cells = [f"{each:.3f}" for each in (white_matter_acc(pair, model), *scores, errors.mean())]
        rows.append([name, *cells])
    print_table(["", "The lab's scan", "6 directions", "Highest shell", "Two shells", "Lesion error"], rows)


if __name__ == "__main__":
    main()
