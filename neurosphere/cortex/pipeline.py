"""The run that the command, the BIDS app and the estimator share."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from typing import Any, TypeVar

import numpy as np
import torch
from threadpoolctl import threadpool_limits

from neurosphere.cortex.analysis.morphometry import region_statistics
from neurosphere.cortex.analysis.preparation import prepare_surfaces
from neurosphere.cortex.analysis.reference import ReferenceImage
from neurosphere.cortex.analysis.standard_maps import resample_maps
from neurosphere.cortex.atlases import Atlas
from neurosphere.cortex.networks.labelling import Parcellation, parcellate, project
from neurosphere.cortex.registration.atlases import FileAtlas
from neurosphere.cortex.registration.fsaverage import RegisteredSphere, register_to_fsaverage
from neurosphere.cortex.surfaces.anatomy import Anatomy
from neurosphere.cortex.surfaces.hemisphere import Hemisphere
from neurosphere.errors import suggest
from neurosphere.io.meshes.surfaces import Mesh
from neurosphere.parallel import Progress, silent
from neurosphere.training.devices import one_thread

_In = TypeVar("_In")
_Out = TypeVar("_Out")


@dataclass(frozen=True, eq=False)
class Options:
    """``atlases`` go by their outputs' names. ``reference`` is the grid of the labelled volumes.

    ``targets`` are the spheres that each hemisphere's maps are resampled to, by name.
    """

    atlases: dict[str, Atlas]
    reference: ReferenceImage | None = None
    refuse_failure: bool = True
    targets: Mapping[str, Mapping[str, Mesh]] = field(default_factory=dict)


@dataclass(frozen=True, eq=False)
class Result:
    """One hemisphere's. ``maps`` are its measures; ``parcellations`` and ``regions`` go by atlas.

    ``resampled`` has its maps on each target.
    """

    anatomy: Anatomy
    registered: RegisteredSphere
    parcellations: dict[str, Parcellation]
    maps: dict[str, np.ndarray]
    regions: dict[str, list[dict[str, Any]]]
    inflated: Mesh | None
    resampled: dict[str, dict[str, np.ndarray]]

    @property
    def hemi(self) -> str:
        return self.anatomy.files.hemi

    @property
    def warnings(self) -> list[str]:
        of_labels = [text for each in self.parcellations.values() for text in each.warnings]
        texts = list(dict.fromkeys(of_labels + self.anatomy.warnings))
        if repairs := self.registered.hemisphere.repairs:
            texts.append(f"The mesh of {self.hemi}.white was repaired: {', '.join(repairs)}.")
        return texts


def run(subject: Sequence[Anatomy], options: Options, progress: Progress = silent) -> list[Result]:
    """Register, label and measure each hemisphere."""
    for anatomy in subject:
        _check(anatomy, options)
    results = []
    for result in in_threads(lambda each: _run(each, options), subject):
        results.append(result)
        progress("Labelling", len(results), len(subject))
    return results


def in_threads(work: Callable[[_In], _Out], hemispheres: Sequence[_In]) -> Iterator[_Out]:
    """Give each hemisphere a thread, since its operations are too small to share several."""
    threads = min(len(hemispheres), torch.get_num_threads())
    with (
        one_thread(),
        threadpool_limits(1),
        ThreadPoolExecutor(threads, initializer=torch.set_num_threads, initargs=(1,)) as pool,
    ):
        yield from (pool.map if threads > 1 else map)(work, hemispheres)


def _check(anatomy: Anatomy, options: Options) -> None:
    """Refuse at once what would fail after the registration."""
    hemi, known = anatomy.files.hemi, {*anatomy.surfaces, *anatomy.maps}
    for atlas in options.atlases.values():
        if not isinstance(atlas, FileAtlas):
            atlas.table(hemi)
    if options.reference and not ("white" in known and known & {"pial", "thickness"}):
        cause = f"filling the ribbon needs {hemi}.white, and {hemi}.pial or its thickness."
        raise suggest(ValueError(" ".join([cause, *anatomy.warnings[:1]])), "volume")


def register(anatomy: Anatomy, hemisphere: Hemisphere) -> RegisteredSphere:
    """Unless the caller or the files have a registration."""
    if anatomy.registered:
        return anatomy.registered
    if sphere := anatomy.surfaces.get("sphere.reg"):
        return RegisteredSphere.from_sphere(hemisphere, sphere, anatomy.files.paths["sphere.reg"])
    return register_to_fsaverage(hemisphere)


def _uses_registration(atlas: Atlas) -> bool:
    return isinstance(atlas, FileAtlas) or atlas.uses_registration


def _left_out(registered: RegisteredSphere) -> dict[str, np.ndarray]:
    """The vertices that enter no statistics, by cause."""
    lesion, misfit = registered.hemisphere.lesion, (registered.misfit > 0.5) & (not registered.failure)
    return {"misfit": misfit} if lesion is None else {"lesion": lesion != 0, "misfit": misfit & (lesion == 0)}


def _run(anatomy: Anatomy, options: Options) -> Result:
    prepared = anatomy.prepared.result() if anatomy.prepared else prepare_surfaces(anatomy)
    registered = register(anatomy, hemisphere := prepared.hemisphere)
    if (
        registered.failure
        and options.refuse_failure
        and any(map(_uses_registration, options.atlases.values()))
    ):
        raise ValueError(registered.failure)
    parcellations = {
        name: project(atlas.hemis[hemisphere.hemi], registered)
        if isinstance(atlas, FileAtlas)
        else parcellate(hemisphere, atlas, registered)
        for name, atlas in options.atlases.items()
    }
    maps, left_out = prepared.maps, _left_out(registered)
    regions = {
        name: region_statistics(each.labels, maps | {"confidence": each.confidence}, left_out)
        for name, each in parcellations.items()
    }
    resampled = {
        name: resample_maps(registered, maps, anatomy.surfaces.get("white"), target)
        for name, target in options.targets.get(hemisphere.hemi, {}).items()
    }
    return Result(anatomy, registered, parcellations, maps, regions, prepared.inflated, resampled)
