"""Train a small FOD network, its ablations and its baselines alike, and score them.

    NEUROSPHERE_DATA=... python -m validation.ablation SIMULATED REAL -o FOLDER [--steps 1000] [--seeds 2]

SIMULATED and REAL are the pairs that models/multitissue.sh makes. Models that FOLDER already holds are kept.
"""

from pathlib import Path

import numpy as np

from neurosphere.fod.networks.store import TrainedFodModel, load_model
from neurosphere.fod.training.run import settle_recipe, train
from neurosphere.parallel import Workers
from neurosphere.training.processes import ProcessGroup
from neurosphere.training.runs import TrainingRun
from validation.accuracy import CASES, Case
from validation.common import parser_for, print_table, real_data

RECIPE = {
    "data": {"fractions": [0.75, 0.25]},
    "split": {"validation": [f"sim-0-{number:04d}" for number in range(20)]},
}
BRANCHES = ("equivariant", "invariant", "anisotropic")
SMALL = {"csd": True, "context": 128, "channels": 24, "hidden": 24, "blocks": 3, "branches": BRANCHES}
NETWORKS = {
    "GSNO": SMALL,
    **{
        f"without the {name} branch": SMALL | {"branches": [each for each in BRANCHES if each != name]}
        for name in BRANCHES
    },
    "without neighbours": SMALL | {"heads": 0},
    "without the signal": SMALL | {"signal": False},
    # The baselines read the signal too, and are narrowed to about the cost of a step of ours.
    "Stacked GSNO": {"backbone": "stacked", "signal": True, "channels": 24},
    "Stacked, equivariant only": {"backbone": "equivariant", "signal": True, "channels": 24},
    "FOD-Net style": {"backbone": "fodnet", "signal": True, "channels": 48, "patch": 5},
}


def train_or_load(name: str, seed: int, steps: int, data: list[Path], output: Path) -> TrainedFodModel:
    folder = output / f"{name.replace(',', '').replace(' ', '-').lower()}-{seed}"
    if not (folder / "model.safetensors").exists():
        tables = RECIPE | {"training": {"steps": steps, "seed": seed, "learning_rate": 0.004}}
        recipe, _ = settle_recipe(tables | {"network": NETWORKS[name]}, None, name)
        train(data, recipe, TrainingRun(folder, ProcessGroup()), Workers(1))
    return load_model(folder)


def cells(scores: list[list[float]]) -> list[str]:
    """ACC in white matter, peak error and extra peaks, as means over seeds; ACC with half its range."""
    acc, _, error, extra, *_ = np.array(scores).T
    spread = f" ± {np.ptp(acc) / 2:.3f}" if len(acc) > 1 else ""
    return [f"{acc.mean():.3f}{spread}", f"{error.mean():.1f}°", f"{extra.mean():.2f}"]


def main() -> None:
    parser = parser_for(__doc__, model=False)
    parser.add_argument("data", type=Path, nargs=2)
    parser.add_argument("-o", "--output", type=Path, required=True)
    parser.add_argument("--steps", type=int, default=1000)
    parser.add_argument("--seeds", type=int, default=2)
    options, cases = parser.parse_args(), [Case(real_data() / name) for name in CASES]
    rows = [
        ["SS3T-CSD", "", *(cell for case in cases for cell in cells([case.scores(case.ss3t)]))],
        ["blurred", "", *(cell for case in cases for cell in cells([case.scores(case.blurred())]))],
    ]
    for name in NETWORKS:
        models = [
            train_or_load(name, seed, options.steps, options.data, options.output)
            for seed in range(options.seeds)
        ]
        scores = [[case.scores(case.predict(model).fod) for model in models] for case in cases]
        size = models[0].training[-1]["parameters"]
        rows.append([name, f"{size:,}", *(cell for each in scores for cell in cells(each))])
    columns = [column for name in CASES for column in (f"`{name}`: ACC", "Peak error", "Extra")]
    print_table(["", "Parameters", *columns], rows)


if __name__ == "__main__":
    main()
