"""Cross-validation by subject."""

import json
import shutil
from collections.abc import Sequence
from dataclasses import replace
from functools import cache

import numpy as np

from neurosphere.cortex.analysis.evaluation import score_hemispheres
from neurosphere.cortex.analysis.metrics import Scores
from neurosphere.cortex.networks.config import CortexRecipe
from neurosphere.cortex.networks.store import TASK, ParcellationModel, load_model
from neurosphere.cortex.surfaces.hemisphere import Hemisphere
from neurosphere.cortex.training.examples import example_of
from neurosphere.cortex.training.run import SUMMARY_KEYS, input_identity, train
from neurosphere.errors import suggest
from neurosphere.io.ownership import refuse_inputs
from neurosphere.io.reads import all_reads
from neurosphere.io.records import RECORD, read_record
from neurosphere.parallel import Progress
from neurosphere.training.migrations import migrate_recipe
from neurosphere.training.runs import CHECKPOINT_FILE, KIND, RESULT_FILES, SUMMARY_FILE, TrainingRun
from neurosphere.training.settings import check_settings


def cross_validate(
    hemispheres: Sequence[Hemisphere],
    atlas: str,
    recipe: CortexRecipe,
    run: TrainingRun,
    folds: int,
    progress: Progress,
) -> dict[str, Scores]:
    """Score each hemisphere by a model that saw neither of its subject's. Finished folds are kept."""
    subjects = sorted({each.subject for each in hemispheres})
    if len(subjects) < folds:
        raise suggest(
            ValueError(f"{folds} folds need as many subjects, but there are {len(subjects)}."), "folds"
        )
    _clear_further_folds(run, folds)
    scores: dict[str, Scores] = {}
    sampler = cache(example_of)
    shuffled = np.random.default_rng(recipe.split.seed).permutation(subjects)
    for number, fold in enumerate(np.array_split(shuffled, folds), 1):
        split = recipe.split.model_copy(update={"test": tuple(sorted(fold.tolist()))})
        held_out = recipe.model_copy(update={"split": split})
        part = replace(run, folder=run.folder / f"fold-{number}")
        model = (
            _finished_model(hemispheres, held_out, part)
            or train(hemispheres, atlas, held_out, part, progress, sampler)[0]
        )
        scores |= score_hemispheres([each for each in hemispheres if each.subject in fold], model, progress)
    return dict(sorted(scores.items()))


def _clear_further_folds(run: TrainingRun, folds: int) -> None:
    """Those of an earlier run with more folds would pass for this one's."""
    further = [
        each for each in run.folder.glob("fold-*") if each.name[5:].isdecimal() and int(each.name[5:]) > folds
    ]
    files = [
        path
        for each in further
        for name in (*RESULT_FILES, CHECKPOINT_FILE)
        if (path := each / name).is_file()
    ]
    refuse_inputs(files, all_reads())
    if files and not run.force:
        raise suggest(ValueError(f"{files[0].parent} comes from a run with more folds."), "force")
    for path in files:
        path.unlink()
    for folder in further:
        if all(path.name == RECORD for path in folder.iterdir()):
            shutil.rmtree(folder)


def _finished_model(
    hemispheres: Sequence[Hemisphere], recipe: CortexRecipe, run: TrainingRun
) -> ParcellationModel | None:
    record = read_record(run.folder).get(KIND)
    if run.force or not (run.folder / SUMMARY_FILE).exists() or (record and not record.complete):
        return None
    summary = json.loads((run.folder / SUMMARY_FILE).read_bytes())
    model = load_model(run.folder, run.group.device_name)
    identity = input_identity(hemispheres, recipe)
    if (
        model.description.legacy
        or any(summary[key] != identity[name] for key, name in SUMMARY_KEYS.items() if key in summary)
        or check_settings(CortexRecipe, migrate_recipe(summary["recipe"], TASK), run.folder) != recipe
    ):
        raise suggest(ValueError(f"{run.folder} comes from another recipe, starting model or data."), "force")
    return model
