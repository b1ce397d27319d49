"""Scores of networks on training pairs, and of FOD images against their references."""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from neurosphere.fod.analysis.metrics import MEASURES, compare, white_matter
from neurosphere.fod.csd.tissues import Tissues
from neurosphere.fod.images import finite_fod
from neurosphere.io.records import read_record
from neurosphere.io.volumes.images import MRTRIX_SUFFIXES, NIFTI_SUFFIXES, read_image, read_mask, read_on_grid
from neurosphere.parallel import Workers
from neurosphere.training.scores import mean_and_sd

if TYPE_CHECKING:
    from neurosphere.fod.networks.store import TrainedFodModel
    from neurosphere.fod.training.pairs import Pair

REGIONS = {"wm": "White matter", "brain": "Whole brain"}

Scores = dict[str, dict[str, float]]


def score_regions(fods: np.ndarray, reference: np.ndarray, wm: np.ndarray | None) -> Scores:
    """Compare the brain's rows, and those that ``wm`` picks. ``voxels`` counts them; none is left out."""
    regions = {
        "wm": np.zeros(len(fods), dtype=bool) if wm is None else wm,
        "brain": np.ones(len(fods), dtype=bool),
    }
    return {
        name: {**compare(fods[rows], reference[rows]), "voxels": int(rows.sum())}
        for name, rows in regions.items()
        if rows.any()
    }


def summarise(subjects: dict[str, list[Scores]]) -> dict[str, Any]:
    """Give each subject's mean over its scans, and the mean and sample SD of those; no SD for one subject."""
    means = {
        subject: {
            region: {name: float(np.mean([scan[name] for scan in found])) for name in found[0]}
            for region in REGIONS
            if (found := [scan[region] for scan in scans if region in scan])
        }
        for subject, scans in subjects.items()
    }
    summary = {
        region: {name: mean_and_sd(subject[name] for subject in found) for name in MEASURES}
        for region in REGIONS
        if (found := [scores[region] for scores in means.values() if region in scores])
    }
    return {"summary": summary, "subjects": means}


def score_pairs(pairs: Sequence["Pair"], model: "TrainedFodModel", workers: Workers) -> dict[str, Any]:
    """Score a model, and the SS3T-CSD that it starts from, against the pairs' multi-shell references."""

    scores: dict[str, dict[str, list[Scores]]] = {"ss3t": {}, "model": {}}
    pairs = [
        pair
        for pair in pairs
        if pair.hidden is None and not pair.distilled and (model.any_protocol or pair.single_shell)
    ]
    if not pairs:
        raise ValueError(f"none of the pairs has a reference and an input that the model {model.name} reads.")
    for done, pair in enumerate(pairs, 1):
        predicted, *_ = model.predict(pair.voxels, workers=Workers(workers.threads))
        for method, fods in ("ss3t", pair.voxels.lar.wm), ("model", predicted.wm):
            found = score_regions(fods, pair.har.wm, white_matter(pair.har))
            scores[method].setdefault(pair.subject, []).append(found)
        workers.progress("Scoring", done, len(pairs))
    return {method: summarise(subjects) for method, subjects in scores.items()}


def score_images(
    source: Path, reference: Path, mask: Path | None, wm_mask: Path | None, workers: Workers
) -> tuple[dict[str, Any], list[str]]:
    """Score one subject, or each subject folder of ``source`` against its namesake. Also lists failures."""
    if not source.is_dir() or _image_in(source, "wmfod"):
        return {"prediction": summarise({source.name: [_score(source, reference, mask, wm_mask)]})}, []
    names = sorted(
        folder.name for folder in source.iterdir() if folder.is_dir() and not folder.name.startswith(".")
    )
    scores, failures = {}, []
    for done, name in enumerate(names, 1):
        try:
            scores[name] = [_score(source / name, reference / name, mask, wm_mask)]
        except (ValueError, OSError) as error:
            failures.append(str(error))
        workers.progress("Scoring", done, len(names))
    if not scores:
        raise ValueError(
            failures[0] if failures else f"{source} holds no wmfod.nii.gz and no subject folders."
        )
    return {"prediction": summarise(scores)}, failures


def _score(source: Path, reference: Path, mask: Path | None, wm_mask: Path | None) -> Scores:
    folder = reference if reference.is_dir() else None
    source, reference = _fod_at(source), _fod_at(reference)
    true, affine = read_image(reference)
    true = finite_fod(true, reference)
    found = finite_fod(read_on_grid(source, true.shape, affine), source)
    mask = mask or _image_in(folder, "brain_mask") or _image_in(folder, "mask")
    brain = read_mask(mask, true.shape, affine) if mask else true[..., 0] > 0
    if not (true[brain, 0] > 0).any():
        raise ValueError(
            f"{reference} has no fibres{f' inside {mask}' if mask else ''}; check it in a viewer."
        )
    wm = None
    if wm_mask := wm_mask or _image_in(folder, "wm_mask"):
        wm = read_mask(wm_mask, true.shape, affine)[brain]
    elif (gm := _image_in(folder, "gm")) and (csf := _image_in(folder, "csf")):
        others = [read_on_grid(path, true.shape, affine)[brain].ravel() for path in (gm, csf)]
        wm = white_matter(Tissues.of(true[brain], *others))
    return score_regions(found[brain], true[brain], wm)


def _fod_at(path: Path) -> Path:
    if not path.is_dir():
        return path
    if not all(run.complete for run in read_record(path).values()):
        raise ValueError(f"{path} holds a result that was interrupted; run its command again.")
    if image := _image_in(path, "wmfod"):
        return image
    raise FileNotFoundError(f"{path} holds no wmfod.nii.gz; give the FOD image, or the folder that has it.")


def _image_in(folder: Path | None, stem: str) -> Path | None:
    paths = [folder / (stem + suffix) for suffix in (*NIFTI_SUFFIXES, *MRTRIX_SUFFIXES)] if folder else []
    return next((path for path in paths if path.exists()), None)
