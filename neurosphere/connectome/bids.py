"""The connectome of each scan of a BIDS study, as a second task after its FODs."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from glob import escape
from pathlib import Path
from typing import Any

from neurosphere.connectome.files import ConnectomeNames, quality, run_into
from neurosphere.connectome.inputs import read_inputs
from neurosphere.connectome.options import ConnectomeOptions
from neurosphere.connectome.pipeline import check_engine
from neurosphere.cortex.analysis.frames import SEGMENTATIONS, find_image
from neurosphere.cortex.outputs.names import atlas_label
from neurosphere.cortex.surfaces.hemisphere import HEMIS
from neurosphere.cortex.surfaces.layouts import counterpart, find_file, subject_folder
from neurosphere.io.bids import entities_of
from neurosphere.io.files import listing
from neurosphere.parallel import Workers
from neurosphere.studies.tasks import Processor, Task

#: The columns of the group's table.
MEASURES = {
    "nodes": "Nodes",
    "assigned_fraction": "Fraction that reached two nodes",
    "density": "Density",
    "agreement": "Agreement with the surfaces",
    "displacement_mm": "Displacement, mm",
}


@dataclass(frozen=True)
class ConnectomePipeline:
    """A `Pipeline`. Its atlases' files must have absolute paths."""

    options: ConnectomeOptions
    model: None = None

    @property
    def settings(self) -> dict[str, Any]:
        return self.options.settings | {"atlases": [Path(atlas).name for atlas in self.options.atlases]}

    def check(self) -> None:
        check_engine(self.options)

    def start(self, slot: int, threads: int) -> Processor:
        def process(task: Task, folder: Path) -> dict[str, Any]:
            subject = subject_folder(task.inputs["lh.white"].parent)
            inputs = read_inputs(task.inputs["fod"], task.inputs["mask"], subject, self.options)
            if len(set(map(atlas_label, inputs.atlases))) < len(inputs.atlases):
                raise ValueError(f"two of {listing(inputs.atlases)} are one label in BIDS; rename one.")
            names = ConnectomeNames(list(inputs.atlases), task.name)
            result = run_into(folder, inputs, self.options, Workers(threads), names)
            placed, first = result.reference.placement.describe(), next(iter(result.connectomes.values()))
            return {
                "Description": "Connections between the regions of each atlas, in the order of its dseg.tsv",
                "Registration": placed,
                "Quality": quality(first) | {key: placed[key] for key in MEASURES if key in placed},
                "Warnings": result.warnings,
            }

        return process


def connectome_tasks(
    scans: Sequence[Task], output: Path, extension: str, subjects: Path, options: ConnectomeOptions
) -> list[Task]:
    """``scans`` are the tasks that write the FODs into ``output``; ``subjects`` is FreeSurfer's folder."""
    if not any(subjects.glob("sub-*/")):
        raise FileNotFoundError(f"{subjects} has no sub-* folders; give FreeSurfer's SUBJECTS_DIR.")
    files = [path for atlas in map(Path, options.atlases) for path in (atlas, counterpart(atlas))]
    shared = {f"atlas.{path.name}": path for path in files if path.is_absolute() and path.is_file()}
    tasks = []
    for scan in scans:
        task = Task(scan.name, scan.sidecar.with_name(f"{scan.name}_desc-connectome_relmat.json"))
        fod = (output / scan.sidecar).with_suffix(f".{extension}")
        images = {"fod": fod, "mask": fod.with_name(f"{scan.name}_desc-brain_mask.{extension}")}
        try:
            tasks.append(replace(task, inputs=images | _anatomy(_find_subject(subjects, scan.name)) | shared))
        except (ValueError, OSError) as error:
            tasks.append(replace(task, fault=str(error)))
    return tasks


def _find_subject(subjects: Path, scan: str) -> Path:
    """That of the scan's own session, or else the person's only one. Registration bridges two sessions."""
    entities = entities_of(scan)
    person, session = escape(f"sub-{entities['sub']}"), escape(f"ses-{entities.get('ses', '')}")
    own_session = f"{person}_{session}", f"{person}/{session}", f"{person}_{session}_*"
    for pattern in *own_session, person, f"{person}_*", f"{person}/ses-*":
        if len(found := sorted(path.parent for path in subjects.glob(f"{pattern}/surf"))) > 1:
            raise ValueError(f"{listing(found)} could all be its cortex; link one as {subjects / person}.")
        if found:
            return found[0]
    raise FileNotFoundError(f"{subjects} has no {person}/surf, so there are no regions to connect.")


def _anatomy(subject: Path) -> dict[str, Path]:
    kinds = "white", "pial", "thickness", "sphere"
    paths = {f"{hemi}.{kind}": find_file(subject, hemi, kind) for hemi in HEMIS for kind in kinds}
    if not (white := paths["lh.white"]) or not paths["rh.white"]:
        raise FileNotFoundError(f"{subject} lacks a white surface, so its reconstruction has not finished.")
    paths["aseg"] = find_image(subject, white, SEGMENTATIONS)
    return {role: path for role, path in paths.items() if path and path.is_file()}
