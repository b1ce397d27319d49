"""One subject, from its files to all that is to be written."""

from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
from threadpoolctl import threadpool_limits

from neurosphere.cortex.analysis import volumes
from neurosphere.cortex.analysis.morphometry import Morphometry, read_morphometry, region_statistics
from neurosphere.cortex.networks.labelling import Parcellation, parcellate, project
from neurosphere.cortex.networks.store import SHIPPED_ATLASES, Model, TrainedModel, choose_model
from neurosphere.cortex.outputs.views import pictures_of
from neurosphere.cortex.registration.atlases import AtlasReader, FileAtlas
from neurosphere.cortex.registration.fsaverage import RegisteredSphere, register_to_fsaverage
from neurosphere.cortex.surfaces.hemisphere import Hemisphere
from neurosphere.cortex.surfaces.subjects import HemisphereFiles
from neurosphere.cortex.surfaces.topology import outward_faces
from neurosphere.errors import Advice, mended_by
from neurosphere.io.meshes.masks import VertexMask
from neurosphere.io.meshes.scanner import Volume
from neurosphere.parallel import Progress, silent
from neurosphere.training.devices import one_thread

Atlas = Model | FileAtlas


@dataclass(frozen=True, eq=False)
class Job:
    """``atlases`` go by their outputs' names. ``reference`` is the grid of the labelled volumes."""

    atlases: dict[str, Atlas]
    lesions: Sequence[Volume | VertexMask] = ()
    reference: Volume | None = None


@dataclass(frozen=True, eq=False)
class Result:
    """One hemisphere's. ``parcellations`` and ``regions`` go by atlas, and ``pictures`` by their captions."""

    registered: RegisteredSphere
    morphometry: Morphometry
    parcellations: dict[str, Parcellation]
    regions: dict[str, list[dict[str, Any]]]
    pictures: dict[str, str]
    ribbon: volumes.Ribbon | None
    warnings: tuple[str, ...]

    @property
    def hemi(self) -> str:
        return self.registered.hemisphere.hemi


def choose_atlases(
    words: Sequence[str], model: Path | None, device: str, reader: AtlasReader
) -> dict[str, Atlas]:
    """Each of ``words`` is a shipped atlas, the ``model``'s, or a file."""
    files = [word for word in words if word not in SHIPPED_ATLASES and _is_path(word, bool(model))]
    if reader.spheres and not files:
        raise mended_by(
            ValueError(f"{reader.spheres[0]} is the sphere of an atlas's file, but none was given."), "atlas"
        )
    named = [word for word in words if word not in files]
    own = (
        choose_model(model, named[0] if len(words) == len(named) == 1 else None, device)
        if model or not words
        else None
    )
    atlases: dict[str, Atlas] = {own.description.atlas: own} if own else {}
    for word in dict.fromkeys(words):
        if word in files:
            if (atlas := reader.read(Path(word))).name in atlases and not _same_files(
                atlases[atlas.name], atlas
            ):
                raise mended_by(
                    ValueError(f"two atlases would be written as {atlas.name}; rename {word}."), "atlas"
                )
            atlases[atlas.name] = atlas
        elif word not in atlases:
            atlases[word] = choose_model(None, word, device)
        elif isinstance(atlases[word], FileAtlas):
            raise mended_by(ValueError(f"two atlases would be written as {word}; rename the file."), "atlas")
    return atlases


def _is_path(word: str, has_model: bool) -> bool:
    return (
        Path(word).is_file() or "/" in word or (not has_model and word.endswith((".annot", ".gii", ".nii")))
    )


def _same_files(known: Atlas, atlas: FileAtlas) -> bool:
    """As when a shell has expanded ``?h.NAME.annot``."""
    return isinstance(known, FileAtlas) and known.checksum == atlas.checksum


def check_job(files: Sequence[HemisphereFiles], job: Job) -> None:
    """Refuse at once what would fail after the registration."""
    for each in files:
        volumes.lesions_for(each, job.lesions, len(files) == 1)
        for atlas in job.atlases.values():
            if not isinstance(atlas, FileAtlas):
                atlas.for_hemi(each.hemi)
        if job.reference and not ("white" in each.paths and each.paths.keys() & {"pial", "thickness"}):
            error = ValueError(
                f"filling the ribbon needs {each.hemi}.white, and {each.hemi}.pial or its thickness."
            )
            raise mended_by(error, "volume")


def label_subject(
    files: Sequence[HemisphereFiles],
    prepared: Sequence[Callable[[], Hemisphere | RegisteredSphere]],
    job: Job,
    progress: Progress = silent,
) -> list[Result]:
    """Give each hemisphere a thread, since its operations are too small to share several."""
    threads, results = min(len(files), torch.get_num_threads()), []

    def work(source: HemisphereFiles, make: Callable[[], Hemisphere | RegisteredSphere]) -> Result:
        torch.set_num_threads(1)
        return _label_hemisphere(source, make(), job)

    with one_thread(), threadpool_limits(1), ThreadPoolExecutor(threads) as pool:
        for result in (pool.map if threads > 1 else map)(work, files, prepared):
            results.append(result)
            progress("Labelling", len(results), len(files))
    return results


def lesion_warnings(results: Sequence[Result], job: Job) -> list[str]:
    if job.lesions and any(isinstance(atlas, TrainedModel) for atlas in job.atlases.values()):
        return ["A model of format version 1 registers with the lesion in, so labels near it may be wrong."]
    lesions = [result.registered.hemisphere.lesion for result in results]
    if not job.lesions or any(each is not None and each.any() for each in lesions):
        return []
    hemis = " or ".join(result.hemi for result in results)
    return [Advice(f"{job.lesions[0].path} marks no vertex of {hemis}, so nothing was left out.", "lesion")]


def _label_hemisphere(files: HemisphereFiles, start: Hemisphere | RegisteredSphere, job: Job) -> Result:
    hemisphere = start.hemisphere if isinstance(start, RegisteredSphere) else start
    morphometry = read_morphometry(files, hemisphere, outward_faces(hemisphere.sphere))
    warnings = [
        *hemisphere.warnings,
        *morphometry.warnings,
        *_mark_lesions(files, hemisphere, morphometry, job),
    ]
    registered = start if isinstance(start, RegisteredSphere) else register_to_fsaverage(hemisphere)
    parcellations = {
        name: project(atlas.hemis[files.hemi], registered)
        if isinstance(atlas, FileAtlas)
        else parcellate(hemisphere, atlas, registered)
        for name, atlas in job.atlases.items()
    }
    regions = {
        name: region_statistics(
            each.labels, morphometry.maps | {"confidence": each.confidence}, hemisphere.lesion
        )
        for name, each in parcellations.items()
    }
    ribbon = _ribbon(files, morphometry, job.reference) if job.reference else None
    warnings = [
        *(text for each in parcellations.values() for text in each.warnings),
        *warnings,
        *(ribbon.warnings if ribbon else ()),
    ]
    shape = morphometry.surfaces.get("inflated") or morphometry.surfaces.get("white")
    pictures = pictures_of(registered, parcellations, shape)
    return Result(
        registered, morphometry, parcellations, regions, pictures, ribbon, tuple(dict.fromkeys(warnings))
    )


def _mark_lesions(
    files: HemisphereFiles, hemisphere: Hemisphere, morphometry: Morphometry, job: Job
) -> list[str]:
    warnings: list[str] = []
    if job.lesions:
        hemisphere.lesion = np.zeros(len(hemisphere), dtype=bool)
    for each in volumes.lesions_for(files, job.lesions, True):
        if isinstance(each, VertexMask):
            marked = each.read(files.hemi, len(hemisphere), hemisphere.sources["sphere"])
        elif white := morphometry.surfaces.get("white"):
            marked, notes = volumes.lesion_from_volume(
                each, white, morphometry.surfaces.get("pial"), files.paths["white"]
            )
            warnings += notes
        else:
            raise ValueError(
                f"{each.path} cannot be placed without the white surface: {hemisphere.warnings[0]}"
            )
        hemisphere.lesion = marked | hemisphere.lesion
    return warnings


def _ribbon(files: HemisphereFiles, morphometry: Morphometry, reference: Volume) -> volumes.Ribbon:
    surfaces, maps = morphometry.surfaces, morphometry.maps
    if "white" not in surfaces or "thickness" not in maps:
        error = ValueError(
            f"filling the ribbon needs {files.hemi}.white and pial; one is unreadable or of another mesh."
        )
        raise mended_by(error, "volume")
    pial = volumes.pial_of(surfaces["white"], surfaces.get("pial"), maps["thickness"])
    return volumes.fill_ribbon(surfaces["white"], pial, files.paths["white"], reference)
