"""Labelling one subject of a BIDS study."""

import shutil
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from neurosphere import __version__
from neurosphere.cortex.analysis.morphometry import cortex_totals
from neurosphere.cortex.atlases import Atlas, choose_atlases
from neurosphere.cortex.outputs.files import write_hemispheres, write_summary
from neurosphere.cortex.outputs.names import CortexNames
from neurosphere.cortex.pipeline import Options, run
from neurosphere.cortex.registration.atlases import AtlasReader
from neurosphere.cortex.surfaces.anatomy import HemisphereFiles, read_anatomy
from neurosphere.cortex.surfaces.layouts import subject_folder
from neurosphere.cortex.surfaces.spaces import is_fs_lr
from neurosphere.cortex.surfaces.standard import MESHES, target_sphere
from neurosphere.cortex.surfaces.subjects import find_hemisphere
from neurosphere.io.meshes.surfaces import Mesh
from neurosphere.io.reads import reading_own_files
from neurosphere.io.tsv import write_tsv
from neurosphere.studies.state import RunState
from neurosphere.studies.tasks import Task
from neurosphere.studies.trained import TrainedPipeline

_QUALITY = "vertices", "registered_correlation", "template_correlation", "misfit_fraction", "mean_confidence"


@dataclass(frozen=True)
class CortexPipeline(TrainedPipeline):
    """``source`` is the ``atlas`` as it was asked for, perhaps a file. The maps go to the ``targets``.

    ``shared`` is the run and the name of an earlier atlas, whose registrations are used again.
    """

    atlas: str
    source: str
    reader: AtlasReader
    targets: Sequence[str] = ()
    shared: tuple[RunState, str] | None = None

    @property
    def settings(self) -> dict[str, Any]:
        targets = [Path(each).name for each in self.targets]
        return {"atlas": self.atlas, "model_sha256": self.checksum, "targets": targets}

    def spheres(self, hemi: str) -> dict[str, Mesh]:
        """The targets', by BIDS's entities."""
        found = (target_sphere(each, hemi, self.reader.near) for each in self.targets)
        return {space_entities(path, len(mesh.vertices)): mesh for path, mesh in found}

    def load(self, device: str) -> Atlas:
        return choose_atlases([self.source], self.model, device, self.reader)[self.atlas]

    def process(self, model: Atlas, threads: int, task: Task, folder: Path) -> dict[str, Any]:
        names = CortexNames(task.name)
        subject = subject_folder(next(iter(task.inputs.values())).parent)
        hemis = dict.fromkeys(role.partition(".")[0] for role in task.inputs)
        files = [_choose_files(find_hemisphere(subject, hemi), task) for hemi in hemis]
        record, earlier = self._first_atlas(task)
        options = Options(
            {self.atlas: model}, targets={} if record else {hemi: self.spheres(hemi) for hemi in hemis}
        )
        with reading_own_files():
            anatomies = [read_anatomy(_reuse(each, record, earlier, names)) for each in files]
        results = run(anatomies, options)
        written = write_hemispheres(folder, results, options, names)
        summary = written.sidecar
        for hemi, found in record.get("Hemispheres", {}).items():
            own = summary["hemispheres"][hemi]
            own |= found | {key: own[key] for key in ("mean_confidence", "warnings", *cortex_totals([]))}
        write_summary(folder, written, names)
        labels, *others = (result.parcellations[self.atlas].labels for result in results)
        if all(each.names == labels.names for each in others):
            colours = (f"#{bytes(colour).hex()}" for colour in labels.colours)
            rows = zip(labels.row_numbers, labels.names, colours, strict=True)
            write_tsv(folder / task.sidecar.with_suffix(".tsv").name, ["index", "name", "color"], rows)
        # Written anew they would differ by rounding, and the first atlas would count as unfinished.
        for name in (name for name in record.get("Outputs", ()) if "_seg-" not in name):
            shutil.copyfile(earlier / name, folder / name)
        return {
            "Description": f"Cortical regions of the atlas {self.atlas}",
            "Hemispheres": summary["hemispheres"],
            "Quality": {
                f"{hemi}_{key}": found[key]
                for hemi, found in summary["hemispheres"].items()
                for key in _QUALITY
            },
            "Warnings": summary["warnings"],
        }

    def _first_atlas(self, task: Task) -> tuple[dict[str, Any], Path]:
        """Its sidecar, if this release finished it from the same inputs; and its folder."""
        if not self.shared:
            return {}, Path()
        state, atlas = self.shared
        sidecar = task.sidecar.with_name(CortexNames(task.name).shared("dseg.json", atlas))
        record = state.finished(replace(task, sidecar=sidecar)) or {}
        is_current = record.get("NeurosphereVersion") == __version__
        return record if is_current else {}, state.folder / sidecar.parent


def _choose_files(files: HemisphereFiles, task: Task) -> HemisphereFiles:
    """With a registration that is to be kept; without the thickness map, if the study does not use those."""
    if kept := task.inputs.get(f"{files.hemi}.sphere.reg"):
        files.paths["sphere.reg"] = kept
    if f"{files.hemi}.pial" in task.inputs and f"{files.hemi}.thickness" not in task.inputs:
        files.paths.pop("thickness", None)
    return files


def _reuse(
    files: HemisphereFiles, record: dict[str, Any], folder: Path, names: CortexNames
) -> HemisphereFiles:
    """Add the registration that ``record`` describes, unless it left tissue out: no file says which."""
    found = record.get("Hemispheres", {}).get(files.hemi)
    if not found or found["misfit_fraction"]:
        return files
    kinds = [
        "sphere.reg",
        *(() if found["repairs"] else found["made"]),
        *(["inflated"] if found["area_mm2"] else []),
    ]
    return replace(files, paths=files.paths | {kind: folder / names.of(files.hemi, kind) for kind in kinds})


def space_entities(path: Path, count: int) -> str:
    average = count in MESHES.values() and count != MESHES["fs_LR_32k"] and not is_fs_lr(path)
    space = "fsaverage" if average else "fsLR" if is_fs_lr(path) or count == MESHES["fs_LR_32k"] else "custom"
    return f"space-{space}_den-{round(count / 1000)}k"
