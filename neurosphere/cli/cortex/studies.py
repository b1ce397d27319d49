"""``bids``."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from neurosphere.cli.cortex.options import Atlases, AtlasSphere, Fwhm, Hemi, HemiOption, ModelFile
from neurosphere.cli.studies import AnalysisLevel, Study, bids_app

if TYPE_CHECKING:
    from neurosphere.cortex.bids.group import Participant
    from neurosphere.studies.tasks import Task

_MEASURES = {
    f"{hemi}_{key}": f"{label}, {word}"
    for key, label in (
        ("vertices", "Vertices"),
        ("registered_correlation", "Correlation with the template"),
        ("template_correlation", "The same before the warp"),
        ("misfit_fraction", "Fraction that misfits"),
        ("mean_confidence", "Mean confidence"),
    )
    for hemi, word in (("lh", "left"), ("rh", "right"))
}


@bids_app("FreeSurfer's derivatives, or a study that holds them.")
def bids(
    study: Study,
    hemi: HemiOption = Hemi.both,
    atlas: Atlases = None,
    atlas_sphere: AtlasSphere = None,
    model: ModelFile = None,
    target: Annotated[
        list[str] | None,
        typer.Option(
            metavar="NAME|FILE",
            help="The maps' mesh: fsaverage[5|6], fs_LR_32k or a sphere. Repeatable. [default: fsaverage5]",
        ),
    ] = None,
    fwhm: Fwhm = 0,
    keep_registration: Annotated[
        bool, typer.Option("--keep-registration", help="Use each subject's own ?h.sphere.reg, and make none.")
    ] = False,
) -> None:
    """Register, label and measure every FreeSurfer subject of a BIDS study, or tabulate them.

    A bad subject is listed at the end and stops no other. Running the command again does only what failed,
    was killed or is outdated. The group level writes tables of quality and of regions to OUT/group,
    and stacks the maps for a vertex-wise analysis; with --fwhm, smoothed too.

    \b
    Examples:
      neurosphere-cortex bids derivatives/freesurfer derivatives/neurosphere participant --jobs 4
      neurosphere-cortex bids derivatives/freesurfer derivatives/neurosphere participant --target fsaverage
      neurosphere-cortex bids derivatives/freesurfer derivatives/neurosphere group --fwhm 10
    """
    from neurosphere.cortex.atlases import choose_atlases
    from neurosphere.cortex.bids.participant import CortexPipeline
    from neurosphere.cortex.bids.tasks import TaskMaker, find_subjects, template_folders
    from neurosphere.cortex.outputs.names import atlas_label
    from neurosphere.cortex.registration.atlases import AtlasReader, FileAtlas
    from neurosphere.studies.state import RunState

    if fwhm and study.level is not AnalysisLevel.GROUP:
        raise ValueError("--fwhm is an option of the group level, which smooths the stacks.")
    reader = AtlasReader(
        hemi.hemis, [path.absolute() for path in atlas_sphere or []], template_folders(study.root)
    )
    targets = [
        str(Path(each).absolute()) if Path(each).is_file() else each for each in target or ["fsaverage5"]
    ]
    atlases, failed = choose_atlases(atlas or [], model, "cpu", reader), False
    with suppress(ValueError, OSError):  # a subject may have finished the other hemisphere earlier
        both = replace(reader, hemis=Hemi.both.hemis)
        atlases, reader = (
            (atlases if hemi is Hemi.both else choose_atlases(atlas or [], model, "cpu", both)),
            both,
        )
    if len(set(map(atlas_label, atlases))) < len(atlases):
        raise ValueError(f"two of {', '.join(atlases)} are one label in BIDS; rename one.")
    shared = None
    for name, each in atlases.items():
        maker = TaskMaker(
            study.output, name, hemi.hemis, study.level is AnalysisLevel.GROUP, keep_registration
        )
        tasks, warnings = find_subjects(study.root, study.selection("t1w", "anat"), maker)
        study.terminal.warn(warnings)
        if study.level is AnalysisLevel.GROUP:
            participants = _tabulate(study, tasks, name, hemi.hemis)
            if name == next(iter(atlases)) and not study.dry_run:
                _stack(study, participants, targets, fwhm)
            continue
        if isinstance(each, FileAtlas):
            own, source, reading = None, str(each.hemis[hemi.hemis[0]].path.absolute()), reader
        else:
            own = model.absolute() if model and name == next(iter(atlases)) else None
            source, reading = name, AtlasReader(reader.hemis, near=reader.near)
        pipeline = CortexPipeline(own, each.checksum, study.device, name, source, reading, targets, shared)
        shared = shared or (RunState(study.output.absolute(), study.root, pipeline.settings), name)
        for asked in hemi.hemis:
            pipeline.spheres(asked)  # a missing one is refused before any subject
        try:
            study.run_participants(pipeline, tasks)
        except typer.Exit:
            failed = True
    if failed:
        raise typer.Exit(1)


def _tabulate(study: Study, tasks: Sequence["Task"], atlas: str, hemis: Sequence[str]) -> list["Participant"]:
    from neurosphere.cortex.bids.group import Participant, write_tables
    from neurosphere.cortex.outputs.names import REGIONS, CortexNames, atlas_label

    stem = f"seg-{atlas_label(atlas)}"
    records = study.run_group(tasks, f"{stem}_quality", "Parcellations of a study", _MEASURES)
    by_output = {name: record for record in records for name in record["Outputs"]}
    # A hemisphere that has been stacked stays so, since both share one table of participants.
    stacked = {path.name[5] for path in study.output.glob("group/hemi-[LR]_*.func.gii")}
    marks = [f"_hemi-{letter}_" for letter in stacked | {hemi[0].upper() for hemi in hemis}]
    participants = [
        Participant(
            task.name,
            study.output / task.sidecar.parent,
            record["Hemispheres"],
            [name for name in record["Outputs"] if any(mark in name for mark in marks)],
        )
        for task in tasks
        if (record := by_output.get(CortexNames(task.name).shared(REGIONS, atlas)))
    ]
    if not study.dry_run:
        with study.group_output(f"{stem}_tables") as staging:
            study.terminal.warn(write_tables(staging, atlas, participants))
        study.terminal.note(f"Wrote the tables of regions to {study.output / 'group'}")
    return participants


def _stack(study: Study, participants: list["Participant"], targets: Sequence[str], fwhm: float) -> None:
    from neurosphere.cortex.bids.stacks import write_stacks

    with study.group_output("cortex_maps") as staging:
        study.terminal.warn(write_stacks(staging, participants, study.root, fwhm, targets))
        tables = sorted(path.name for path in staging.glob("*.tsv"))
    for name in tables:
        study.terminal.note(f"Stacked the maps in the order of {study.output / 'group' / name}")
