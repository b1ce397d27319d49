"""The GSNO paper's parcellation experiment on cortex/mindboggle, scored on held-out left hemispheres.

    NEUROSPHERE_DATA=... python -m validation.mindboggle FOLDER [METHOD:STEPS[:FOLD] ...]

With no run named, it repeats those of the record. FOLDER keeps inputs, checkpoints and finished runs,
whose scores all go to validation/results/mindboggle.json.
"""

import json
import time
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from scipy import stats
from scipy.spatial.transform import Rotation

from neurosphere.cortex import Hemisphere
from neurosphere.cortex.analysis.metrics import compare
from neurosphere.cortex.training.examples import shared_sphere
from neurosphere.cortex.training.run import settle_recipe, train
from neurosphere.cortex.training.tables import joined_table
from neurosphere.io.meshes.labels import Labels
from neurosphere.parallel import silent
from neurosphere.training.processes import ProcessGroup
from neurosphere.training.runs import TrainingRun
from neurosphere.training.settings import read_tables
from validation import mindboggle_networks as paper
from validation.common import parser_for, print_table
from validation.cortex_data import MANUAL, Cache, packed

RECORD = Path(__file__).with_name("results") / "mindboggle.json"
FOLDS, VALIDATION_SUBJECTS = 5, 8


class Variant(NamedTuple):
    branches: tuple[str, ...] = ("equivariant", "invariant", "anisotropic")
    inputs: int = paper.PAPER_INPUTS
    hemis: tuple[str, ...] = ("lh",)
    is_aligned: bool = False
    is_augmented: bool = False


VARIANTS = {
    "equivariant": Variant(("equivariant",)),
    "with-invariant": Variant(("equivariant", "invariant")),
    "gsno": Variant(),
    "gsno-aligned": Variant(is_aligned=True),
    "gsno-augmented": Variant(inputs=paper.ALL_INPUTS, hemis=("lh", "rh"), is_augmented=True),
    "equivariant-augmented": Variant(("equivariant",), paper.ALL_INPUTS, ("lh", "rh"), is_augmented=True),
}
#: The package's own design, by its starting model.
REGISTERED = {"unet": "none", "five-subjects": "aparc"}


class Fold(NamedTuple):
    """Only ``training`` has right hemispheres. The seed of a fold's runs is its ``number`` less one."""

    number: int
    training: list[Hemisphere]
    validation: list[Hemisphere]
    test: list[Hemisphere]


def fold_of(study: Sequence[Hemisphere], number: int) -> Fold:
    subjects = np.random.default_rng(0).permutation(sorted({each.subject for each in study}))
    test = list(np.array_split(subjects, FOLDS)[number - 1])
    validation = [name for name in subjects if name not in test][-VALIDATION_SUBJECTS:]
    held_out = (
        [each for each in study if each.subject in part and each.hemi == "lh"] for part in (validation, test)
    )
    return Fold(number, [each for each in study if each.subject not in test + validation], *held_out)


def scores(found: Sequence[Labels], fold: Fold) -> dict[str, dict[str, float]]:
    results = {
        each.sources["sphere"]: compare(labels, each.labels)
        for labels, each in zip(found, fold.test, strict=True)
    }
    return {
        name: {"dice": round(one.dice, 4), "accuracy": round(one.accuracy, 4)}
        for name, one in results.items()
    }


def run_unregistered(variant: Variant, steps: int, fold: Fold, folder: Path, cache: Cache) -> dict:
    table, angles = joined_table([each.labels for each in fold.training if each.hemi == "lh"]), []

    def sample(hemisphere: Hemisphere) -> paper.Sample:
        rotation = None
        if variant.is_aligned:  # the rigid part of the registration, which sees no label
            registered, _ = cache.points(hemisphere, shared_sphere(paper.NSIDE, "fsaverage"))
            angles.append(rotation := Rotation.align_vectors(hemisphere.sphere.vertices, registered)[0])
        return paper.sample_of(hemisphere, table, folder.with_name("cache"), rotation)

    def draw(rng: np.random.Generator) -> paper.Sample:
        row = rng.integers(len(training))
        if variant.is_augmented:
            return paper.sample_of(people[row], table, folder.with_name("cache"), rng=rng)
        return training[row]

    people = [each for each in fold.training if each.hemi in variant.hemis]
    training = [sample(each) for each in people]
    task = paper.PaperTask(draw, [sample(each) for each in fold.validation])
    torch.manual_seed(seed := fold.number - 1)
    network = paper.PaperNetwork(variant.inputs, variant.branches, len(table.regions))
    history = paper.train_network(network, task, steps, seed, folder / "checkpoint.safetensors")
    found = {
        "parameters": sum(each.numel() for each in network.parameters()),
        "validation": {each["step"]: each["dice"] for each in history},
        "training dice": paper.grid_dice(network, training[:VALIDATION_SUBJECTS]),
        "test": scores([network.labels(sample(each), each.sphere, table) for each in fold.test], fold),
    }
    if angles:
        rotations = Rotation.concatenate(angles)
        found["median angle"] = round(
            np.degrees(np.median((rotations * rotations.mean().inv()).magnitude())), 1
        )
    return found


def run_registered(method: str, steps: int, fold: Fold, folder: Path, cache: Cache) -> dict:
    changes = [f"training.init={REGISTERED[method]}", "split.validation=0"]
    recipe = settle_recipe(read_tables(None, changes, steps=steps, seed=fold.number - 1), method)
    training = [each for each in fold.training if each.hemi == "lh"]
    if method == "five-subjects":
        training = [training[row] for row in np.random.default_rng(0).choice(len(training), 5, replace=False)]
    model, summary = train(
        training, "DKT", recipe, TrainingRun(folder, ProcessGroup("cpu")), silent, cache.example
    )
    test, prior = (
        scores([cache.labelling(each, model, prior=alone)[0] for each in fold.test], fold)
        for alone in (False, True)
    )
    return {"parameters": summary["parameters"], "test": test, "prior": prior}


def difference(test: dict[str, dict], baseline: dict[str, dict]) -> str:
    """Of Dice, over the hemispheres that both have, with Student's 95% interval."""
    changes = [100 * (one["dice"] - baseline[name]["dice"]) for name, one in test.items() if name in baseline]
    if not any(changes):
        return ""
    low, high = stats.ttest_1samp(changes, 0).confidence_interval()
    return f"{np.mean(changes):+.2f} ({low:+.2f} to {high:+.2f})"


def report(runs: dict[str, dict]) -> None:
    """A row for each method and budget, over its folds, paired with the first row."""
    rows: dict[tuple[str, str], list[dict]] = {}
    for name, run in runs.items():
        method, steps, _ = name.split(":")
        if "prior" in run:
            rows.setdefault((f"{method}, its prior", ""), []).append({"test": run["prior"]})
        rows.setdefault((method, steps), []).append(run)
    tests = [{name: one for run in folds for name, one in run["test"].items()} for folds in rows.values()]
    table = []
    for ((method, steps), folds), test in zip(rows.items(), tests, strict=True):
        dice, accuracy = (100 * np.array([one[key] for one in test.values()]) for key in ("dice", "accuracy"))
        on_grid = ["", ""]
        if method in VARIANTS:
            ends = [(run["training dice"], run["validation"][steps]) for run in folds]
            on_grid = [f"{100 * each:.1f}" for each in np.mean(ends, axis=0)]
        parameters = f"{folds[0]['parameters']:,}" if steps else ""
        figures = f"{dice.mean():.2f}", f"{accuracy.mean():.2f}", difference(test, tests[0])
        table.append([method, steps, parameters, *on_grid, *figures])
    headings = "Training Dice", "Validation", "Test", "Accuracy", "Paired difference"
    print_table(["", "Steps", "Parameters", *headings], table)


def main() -> None:
    parser = parser_for(__doc__, model=False)
    parser.add_argument("folder", type=Path)
    parser.add_argument("runs", nargs="*", help=f"the methods are {', '.join([*VARIANTS, *REGISTERED])}")
    options, study = parser.parse_args(), packed("mindboggle", MANUAL)
    cache = Cache(options.folder / "cache")
    torch.set_flush_denormal(True)
    for name in options.runs or json.loads(RECORD.read_bytes()):
        method, steps, number = f"{name}:1".split(":")[:3]
        if not (result := options.folder / f"{method}_{steps}_{number}" / "scores.json").exists():
            start, job = time.process_time(), (int(steps), fold_of(study, int(number)), result.parent, cache)
            found = (
                run_registered(method, *job)
                if method in REGISTERED
                else run_unregistered(VARIANTS[method], *job)
            )
            result.write_text(json.dumps(found))
            print(f"{name} took {time.process_time() - start:.0f} CPU-seconds", flush=True)
    finished = [
        path
        for method in (*VARIANTS, *REGISTERED)
        for path in sorted(options.folder.glob(f"{method}_*/scores.json"))
    ]
    runs = {path.parent.name.replace("_", ":"): json.loads(path.read_bytes()) for path in finished}
    RECORD.write_text(json.dumps(runs) + "\n")
    report(runs)


if __name__ == "__main__":
    main()
