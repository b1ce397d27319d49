"""Cross-validation by subject."""

import json
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from neurosphere.cortex.examples import Progress
from neurosphere.cortex.hemisphere import Hemisphere
from neurosphere.cortex.metrics import Scores
from neurosphere.cortex.train import Run, data_identity, score_hemispheres, train
from neurosphere.cortex.trained import TrainedModel, load_model


def cross_validate(
    hemispheres: Sequence[Hemisphere], run: Run, folds: int, progress: Progress
) -> dict[str, Scores]:
    """Score each hemisphere by a model that saw neither of its subject's. Finished folds are kept."""
    subjects = sorted({each.subject for each in hemispheres})
    if len(subjects) < folds:
        raise ValueError(
            f"{folds} folds need as many subjects, but there are {len(subjects)}; lower --folds."
        )
    scores: dict[str, Scores] = {}
    shuffled = np.random.default_rng(run.recipe.split.seed).permutation(subjects)
    for number, fold in enumerate(np.array_split(shuffled, folds), 1):
        split = run.recipe.split.model_copy(update={"test": tuple(sorted(fold.tolist()))})
        part = replace(
            run, recipe=run.recipe.model_copy(update={"split": split}), folder=run.folder / f"fold-{number}"
        )
        model = _finished(hemispheres, part) or train(hemispheres, part, progress)[0]
        scores |= score_hemispheres([each for each in hemispheres if each.subject in fold], model, progress)
    return dict(sorted(scores.items()))


def _finished(hemispheres: Sequence[Hemisphere], run: Run) -> TrainedModel | None:
    if run.force or not (run.folder / "training.json").exists():
        return None
    summary = json.loads((run.folder / "training.json").read_bytes())
    if (summary["recipe"], summary["data"]) != (
        run.recipe.model_dump(mode="json"),
        data_identity(hemispheres),
    ):
        raise ValueError(f"{run.folder} comes from another recipe or other data; use --force to start again.")
    return load_model(run.folder, run.device)
