"""``connectome``, and the part of ``bids`` that builds one for each scan."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Annotated

import typer

from neurosphere.cli.options import Force, Output, Quiet, Seed, Threads, Version
from neurosphere.cli.studies import Study
from neurosphere.cli.terminal import first_imports, session
from neurosphere.connectome.options import STREAMLINES, ConnectomeOptions
from neurosphere.fod.options import EngineName
from neurosphere.studies.tasks import Pipeline, Task

NodeAtlases = Annotated[
    list[str] | None,
    typer.Option(
        "--atlas",
        metavar="NAME|FILE",
        help="The nodes: aparc, aparc.a2009s, aparc.DKTatlas, or a label file on fsaverage, fs_LR or the "
        "subject. Repeatable. [default: aparc]",
    ),
]
SubjectsDir = Annotated[
    Path | None,
    typer.Option(
        "--freesurfer",
        "--fs-subjects-dir",
        metavar="FOLDER",
        help="FreeSurfer's subjects: also build each scan's connectome.",
    ),
]
Streamlines = Annotated[int, typer.Option(min=1, metavar="N", help="How many streamlines to keep.")]
Tractogram = Annotated[bool, typer.Option("--tractogram", help="Also save the streamlines, as tracks.tck.")]
Partial = Annotated[bool, typer.Option("--partial", help="Give nodes outside the scan empty rows.")]


def connectome(
    fod: Annotated[
        Path, typer.Argument(metavar="FOD_FOLDER", help="What `predict` or `csd` wrote, or a FOD image.")
    ],
    subject: Annotated[
        Path, typer.Option(metavar="FOLDER", help="The same person's surfaces, such as FreeSurfer's folder.")
    ],
    output: Output,
    atlas: NodeAtlases = None,
    streamlines: Streamlines = STREAMLINES,
    engine: Annotated[
        EngineName, typer.Option(help="Track with dipy, or with MRtrix3's ACT and SIFT2.")
    ] = "builtin",
    tractogram: Tractogram = False,
    seed: Seed = 0,
    transform: Annotated[
        Path | None,
        typer.Option(
            metavar="FILE", help="An affine from the structural scan to the FODs. [default: registered]"
        ),
    ] = None,
    atlas_sphere: Annotated[
        list[Path] | None,
        typer.Option(metavar="FILE", help="An atlas file's sphere. Repeatable. [default: beside it]"),
    ] = None,
    partial: Partial = False,
    threads: Threads = None,
    force: Force = False,
    quiet: Quiet = False,
    version: Version = False,
) -> None:
    """Register FODs to a cortex, track, and count the streamlines between its regions.

    Writes connectome.csv, lengths.csv, nodes.tsv, nodes.nii.gz, 5tt.nii.gz, the transform, connectome.json
    and report.html. The files of further atlases start with their names.

    \b
    Examples:
      neurosphere-fod connectome fods --subject $SUBJECTS_DIR/bert -o out
      neurosphere-fod connectome fods --subject bert --engine mrtrix --streamlines 1000000 -o out
    """
    with session(threads, "cpu", quiet) as terminal:
        with first_imports():
            from neurosphere.connectome.folder import write_folder
            from neurosphere.parallel import Workers

        options = ConnectomeOptions(
            atlases=atlas or ["aparc"],
            atlas_spheres=atlas_sphere or [],
            streamlines=streamlines,
            seed=seed,
            engine=engine,
            transform=transform,
            partial=partial,
            tractogram=tractogram,
        )
        result = write_folder(output, fod, subject, options, Workers(threads, terminal.progress), force)
        terminal.warn(result.warnings)
        for name, each in result.connectomes.items():
            terminal.note(f"{name}: {len(each.matrix)} nodes; {each.assigned:.0%} of streamlines reached two")
        terminal.note(f"Wrote the connectome to {output}; check it in {output / 'report.html'}")


@dataclass(frozen=True)
class StudyConnectomes:
    """The second step of ``bids``."""

    study: Study
    options: ConnectomeOptions
    tasks: Sequence[Task]

    def run_after(self, prediction: Pipeline, scans: Sequence[Task]) -> None:
        """A scan whose prediction fails is listed once, and stops no other."""
        from neurosphere.connectome.bids import ConnectomePipeline
        from neurosphere.studies.state import RunState

        study = self.study
        try:
            study.run_participants(prediction, scans)
        except typer.Exit:
            state = RunState(study.output, study.root, {})
            failed = {scan.name for scan in scans if state.failure(scan)}
            tasks = [task for task in self.tasks if task.name not in failed]
            study.run_participants(ConnectomePipeline(self.options), tasks)
            raise
        study.run_participants(ConnectomePipeline(self.options), self.tasks)

    def summarise(self) -> None:
        from neurosphere.connectome.bids import MEASURES

        self.study.run_group(self.tasks, "connectome_quality", "Connectomes of a study", MEASURES)


def plan_connectomes(
    study: Study, scans: Sequence[Task], subjects: Path | None, extension: str, options: ConnectomeOptions
) -> StudyConnectomes | None:
    """Refuse a wrong folder or atlas before any FOD is predicted."""
    if subjects is None:
        if options != ConnectomeOptions(engine=options.engine):
            raise ValueError("the options of a connectome need the subjects' surfaces; add --freesurfer.")
        return None
    from neurosphere.connectome.bids import connectome_tasks
    from neurosphere.connectome.inputs import read_atlases

    words = [Path(word).absolute() if Path(word).is_file() else word for word in options.atlases]
    options, valid = replace(options, atlases=words), [scan for scan in scans if not scan.fault]
    tasks = connectome_tasks(valid, study.output, extension, subjects.absolute(), options)
    read_atlases(options, subjects / "fsaverage", [])
    return StudyConnectomes(study, options, tasks)
