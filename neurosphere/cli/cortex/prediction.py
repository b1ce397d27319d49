"""``predict`` and ``demo``."""

from contextlib import ExitStack
from pathlib import Path
from typing import Annotated, Any

import typer

from neurosphere.cli.cortex.options import (
    Atlases,
    AtlasSphere,
    Hemi,
    HemiOption,
    ModelFile,
    Registration,
    ShippedAtlas,
)
from neurosphere.cli.options import Device, Force, Output, Quiet, Seed, Threads, Version
from neurosphere.cli.terminal import first_imports, session
from neurosphere.parallel import available_threads


def _other(what: str) -> Any:
    return typer.Option(metavar="FILE", help=f"Another {what}; needs --hemi.")


def predict(
    subject: Annotated[
        Path,
        typer.Argument(
            metavar="SUBJECT",
            help="A folder with ?h.white, or ?h.sphere, ?h.curv and ?h.sulc; or with them in surf/.",
        ),
    ],
    output: Output,
    hemi: HemiOption = Hemi.both,
    atlas: Atlases = None,
    atlas_sphere: AtlasSphere = None,
    model: ModelFile = None,
    lesion: Annotated[
        list[Path] | None,
        typer.Option(
            metavar="FILE",
            help="A volume or vertex mask to leave out of registration and statistics. Repeatable.",
        ),
    ] = None,
    volume: Annotated[
        Path | None,
        typer.Option(metavar="IMAGE", help="Also label this image's grid. It is registered if need be."),
    ] = None,
    transform: Annotated[
        Path | None,
        typer.Option(
            metavar="FILE",
            help="A 4×4, ITK or FSL affine from the structural scan to that image, or `identity`.",
        ),
    ] = None,
    registration: Registration = None,
    white: Annotated[Path | None, _other("white surface")] = None,
    sphere: Annotated[Path | None, _other("sphere")] = None,
    curv: Annotated[Path | None, _other("curvature map")] = None,
    sulc: Annotated[Path | None, _other("sulcal depth map")] = None,
    threads: Threads = None,
    device: Device = "auto",
    force: Force = False,
    quiet: Quiet = False,
    version: Version = False,
) -> None:
    """Register a subject to fsaverage, and label and measure it with any atlas.

    Writes ?h.{sphere.reg,inflated,thickness,area,volume,cortex.label}, ?h.ATLAS.{annot,label.gii,stats},
    regions.tsv, parcellation.json and report.html; and ?h.{sphere,curv,sulc} if it made them.

    \b
    Examples:
      neurosphere-cortex predict $SUBJECTS_DIR/bert -o out/bert
      neurosphere-cortex predict bert --atlas aparc --atlas lh.Schaefer200.annot --volume T1.nii.gz -o out
      neurosphere-cortex predict . --hemi lh --white white.surf.gii --lesion lesion.nii.gz -o out
    """
    with session(threads, device, quiet) as terminal, ExitStack() as stack:
        with first_imports():
            from neurosphere.cortex.analysis.preparation import preparing_ahead
            from neurosphere.cortex.inputs import read_images, read_subject

        parts = {"white": white, "sphere": sphere, "curv": curv, "sulc": sulc}
        given = {name: path for name, path in parts.items() if path}
        if given and hemi is Hemi.both:
            raise ValueError(f"--{next(iter(given))} belongs to one hemisphere; add --hemi lh or --hemi rh.")
        # Reading comes before the slow imports, so that a bad file is refused at once.
        anatomies = read_subject(subject, hemi.hemis, given, registration=registration)
        reference = read_images(anatomies, subject, lesion or [], volume, transform)
        stack.enter_context(preparing_ahead(anatomies, threads or available_threads()))

        with first_imports():
            from neurosphere.cortex.atlases import choose_atlases
            from neurosphere.cortex.outputs.folder import predict_into
            from neurosphere.cortex.pipeline import Options
            from neurosphere.cortex.registration.atlases import AtlasReader
            from neurosphere.cortex.surfaces.layouts import subject_folder
            from neurosphere.cortex.surfaces.standard import folders_near

        reader = AtlasReader(hemi.hemis, atlas_sphere or [], folders_near(subject_folder(subject)))
        options = Options(choose_atlases(atlas or [], model, device, reader), reference)
        terminal.warn(predict_into(output, anatomies, options, force=force, progress=terminal.progress))
        terminal.note(f"Wrote the labels to {output}; check them in {output / 'report.html'}")


def demo(
    output: Output,
    atlas: ShippedAtlas = None,
    seed: Seed = 0,
    threads: Threads = None,
    device: Device = "auto",
    force: Force = False,
    quiet: Quiet = False,
    version: Version = False,
) -> None:
    """Rotate FreeSurfer's average brain at random, and label it.

    Needs no data and no network. Writes what `predict` does, and the rotated subject in subject/.

    \b
    Example:
      neurosphere-cortex demo -o demo
    """
    with session(threads, device, quiet) as terminal:
        from neurosphere.cortex.demo import run_demo

        lines, warnings = run_demo(output, atlas, seed, device, force=force, progress=terminal.progress)
        terminal.warn(warnings)
        terminal.result(lines)
        terminal.note(f"Open {output / 'report.html'} to see them.")
