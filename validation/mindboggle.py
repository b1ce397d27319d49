"""The GSNO paper's parcellation experiment on cortex/mindboggle, cross-validated by subject.

    NEUROSPHERE_DATA=... python -m validation.mindboggle FOLDER [--steps 200] [--folds 3] [--only METHOD ...]

Every network gets the same number of steps of one hemisphere, from scratch but for five-subjects.
The U-Net runs on every fold, and the others are scored on the left hemispheres of the first --compared
folds. FOLDER keeps finished runs.
Each hemisphere's scores go to validation/results/mindboggle.json.
"""

import json
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from neurosphere.cortex import Hemisphere
from neurosphere.cortex.analysis.metrics import compare
from neurosphere.cortex.training.run import settle_recipe, train
from neurosphere.parallel import silent
from neurosphere.training.processes import ProcessGroup
from neurosphere.training.runs import TrainingRun
from neurosphere.training.settings import read_tables
from validation.common import parser_for, print_table
from validation.cortex_data import MANUAL, Cache, packed

RECORD = Path(__file__).with_name("results") / "mindboggle.json"
#: The paper's networks at half their resolution and width, on left hemispheres, for a CPU's sake.
PAPER = [
    *("network.backbone=gsno", "network.registration=none", "network.prior=false", "network.white=false"),
    *("network.channels=32", "augmentation.warp=0", "augmentation.maps=0", "training.learning_rate=0.02"),
]
METHODS = {
    "unet": [],
    "gsno": [*PAPER, "network.degrees=[36, 24, 20]"],
    "equivariant": [*PAPER, "network.degrees=[40, 40, 20, 10, 20, 40]", "network.branches=[equivariant]"],
    "five-subjects": ["training.init=aparc"],
    "isotropic": ["network.order=0"],
    "one-scale": ["network.widths=[16]", "network.blocks=4"],
    "no-prior": ["network.prior=false"],
    "no-white": ["network.white=false"],
    "no-augmentation": ["augmentation.warp=0", "augmentation.maps=0"],
}


def scores(
    method: str, study: Sequence[Hemisphere], test: set[str], steps: int, folder: Path, cache: Cache
) -> dict:
    changes = ["training.init=none", *METHODS[method], "split.validation=0"]
    recipe = settle_recipe(read_tables(None, changes, steps=steps), method)
    study = [each for each in study if recipe.network.backbone == "unet" or each.hemi == "lh"]
    training = [each for each in study if each.subject not in test]
    if method == "five-subjects":
        five = np.random.default_rng(0).choice(sorted({each.subject for each in training}), 5, replace=False)
        training = [each for each in training if each.subject in five]
    model, summary = train(
        training, "DKT", recipe, TrainingRun(folder, ProcessGroup("cpu")), silent, cache.example
    )
    found = {}
    for each in (each for each in study if each.subject in test and (method == "unet" or each.hemi == "lh")):
        labels, confidence = cache.labelling(each, model)
        extras = {"confidence": float(confidence[labels.indices > 0].mean())}
        if method in ("unet", "five-subjects"):
            prior = compare(cache.labelling(each, model, prior=True)[0], each.labels)
            extras |= {"prior dice": prior.dice, "prior accuracy": prior.accuracy}
        result = compare(labels, each.labels)
        figures = {"dice": result.dice, "accuracy": result.accuracy, **extras}
        found[each.sources["sphere"]] = {key: round(value, 4) for key, value in figures.items()}
    return {"parameters": summary["parameters"], "steps": steps, "hemispheres": found}


def report(results: dict[str, list[dict]]) -> None:
    pooled = {
        method: {name: one for fold in folds for name, one in fold["hemispheres"].items()}
        for method, folds in results.items()
    }
    ours = pooled["unet"]
    for method in [each for each in ("unet", "five-subjects") if each in pooled]:
        pooled[f"{method}, its prior alone"] = {
            name: {key: one[f"prior {key}"] for key in ("dice", "accuracy")}
            for name, one in pooled[method].items()
        }
    rows = []
    for method, found in pooled.items():
        dice, accuracy = (
            100 * np.array([one[key] for one in found.values()]) for key in ("dice", "accuracy")
        )
        change = dice - [100 * ours[name]["dice"] for name in found]
        cells = [f"{each.mean():.2f} ± {each.std(ddof=1):.2f}" for each in (dice, accuracy, change)]
        rows.append(
            [
                method,
                results.get(method, [{}])[0].get("parameters", ""),
                len(found),
                *cells,
                f"{dice.min():.1f}",
            ]
        )
    print_table(
        ["", "Parameters", "Hemispheres", "Dice, %", "Accuracy, %", "Dice less the U-Net's", "Worst"], rows
    )
    confidence, dice = np.array([[one["confidence"], one["dice"]] for one in ours.values()]).T
    residuals = dice - np.polyval(np.polyfit(confidence, dice, 1), confidence)
    correlation = np.corrcoef(confidence, dice)[0, 1]
    print(f"Mean confidence against Dice: r = {correlation:.2f}, residual SD {residuals.std():.4f}")


def main() -> None:
    parser = parser_for(__doc__, model=False)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--steps", type=int, default=200)
    parser.add_argument("--folds", type=int, default=3)
    parser.add_argument("--compared", type=int, default=1)
    parser.add_argument("--only", nargs="+", choices=METHODS, default=list(METHODS))
    options, study = parser.parse_args(), packed("mindboggle", MANUAL)
    subjects = np.random.default_rng(0).permutation(sorted({each.subject for each in study}))
    cache, results = Cache(options.folder / "cache"), {}
    for number, test in enumerate(np.array_split(subjects, options.folds)):
        for method in METHODS:
            folder = options.folder / f"{method}-{options.steps}-steps-fold-{number + 1}-of-{options.folds}"
            due = method in options.only and (method == "unet" or number < options.compared)
            if due and not (folder / "scores.json").exists():
                found = scores(method, study, set(test), options.steps, folder, cache)
                (folder / "scores.json").write_text(json.dumps(found))
            if (folder / "scores.json").exists():
                results.setdefault(method, []).append(json.loads((folder / "scores.json").read_text()))
    RECORD.parent.mkdir(exist_ok=True)
    RECORD.write_text(json.dumps(results) + "\n")
    report(results)


if __name__ == "__main__":
    main()
