"""``predict`` and ``demo``."""

from pathlib import Path
from typing import Annotated, Any

import typer

from neurosphere.cli.cortex.options import Atlases, AtlasSphere, Hemi, Model, ShippedAtlas, Sides
from neurosphere.cli.options import Device, Force, Output, Quiet, Seed, Threads, Version
from neurosphere.cli.terminal import first_imports, session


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
    hemi: Sides = Hemi.both,
    atlas: Atlases = None,
    atlas_sphere: AtlasSphere = None,
    model: Model = None,
    lesion: Annotated[
        list[Path] | None,
        typer.Option(
            metavar="FILE",
            help="A volume or vertex mask to leave out of registration and statistics. Repeatable.",
        ),
    ] = None,
    volume: Annotated[
        Path | None, typer.Option(metavar="REFERENCE", help="Also label the ribbon on this image's grid.")
    ] = None,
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

    Writes ?h.sphere.reg, ?h.ATLAS.{annot,label.gii,confidence.shape.gii,stats}, regions.tsv,
    parcellation.json and report.html; and ?h.{sphere,curv,sulc} if it made them from the white surface.

    \b
    Examples:
      neurosphere-cortex predict $SUBJECTS_DIR/bert -o out/bert
      neurosphere-cortex predict bert --atlas aparc --atlas lh.Schaefer200.annot --volume T1.nii.gz -o out
      neurosphere-cortex predict . --hemi lh --white white.surf.gii --lesion lesion.nii.gz -o out
    """
    with session(threads, device, quiet) as terminal:
        from neurosphere.cortex.surfaces.subjects import find_hemisphere
        from neurosphere.io.meshes.masks import open_mask
        from neurosphere.io.meshes.scanner import open_volume

        parts = {"white": white, "sphere": sphere, "curv": curv, "sulc": sulc}
        given = {name: path for name, path in parts.items() if path}
        if given and hemi is Hemi.both:
            raise ValueError(f"--{next(iter(given))} belongs to one hemisphere; add --hemi lh or --hemi rh.")
        # Reading comes before the slow imports, so that a bad file is refused at once.
        files = [find_hemisphere(subject, side, given=given) for side in hemi.sides]
        prepared = [each.prepare() for each in files]
        lesions = [open_mask(path) for path in lesion or []]
        reference = open_volume(volume) if volume else None

        with first_imports():
            from neurosphere.cortex.outputs.folder import predict_into
            from neurosphere.cortex.outputs.results import Job, choose_atlases
            from neurosphere.cortex.registration.atlases import AtlasReader
            from neurosphere.cortex.surfaces.layouts import subject_folder
            from neurosphere.cortex.surfaces.standard import folders_near

        reader = AtlasReader(hemi.sides, atlas_sphere or [], folders_near(subject_folder(subject)))
        job = Job(choose_atlases(atlas or [], model, device, reader), lesions, reference)
        terminal.warn(predict_into(output, files, prepared, job, force=force, progress=terminal.progress))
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
        from neurosphere.cortex.analysis.metrics import compare
        from neurosphere.cortex.demo import fsaverage5, write_rotated_subject
        from neurosphere.cortex.networks.labelling import parcellate
        from neurosphere.cortex.networks.store import choose_model
        from neurosphere.cortex.outputs.files import write_results
        from neurosphere.cortex.outputs.names import Names
        from neurosphere.cortex.outputs.results import Job, label_subject
        from neurosphere.cortex.surfaces.subjects import find_hemisphere
        from neurosphere.io.outputs import staged_output

        trained, names, lines = choose_model(None, atlas, device), Names(), []
        job = Job({trained.description.atlas: trained})
        with staged_output(output, force=force, names=names.shared()) as staging:
            angles = write_rotated_subject(staging / "subject", seed)
            files = [find_hemisphere(staging / "subject", side) for side in angles]
            results = label_subject(files, [each.prepare() for each in files], job, terminal.progress)
            for result in results:
                sources = result.registered.hemisphere.sources
                sources |= {
                    name: str(output / Path(path).relative_to(staging)) for name, path in sources.items()
                }
            terminal.warn(
                write_results(staging, results, job, "fsaverage5, rotated at random", names)["warnings"]
            )
        for result in results:
            (found,), unrotated = result.parcellations.values(), fsaverage5(result.hemi)
            unrotated.white = result.registered.hemisphere.white
            scores = compare(found.labels, parcellate(unrotated, trained).labels)
            lines.append(
                f"{result.hemi}, rotated by {angles[result.hemi]:.0f}°: {len(scores.regions)} regions, "
                f"Dice {scores.dice:.3f} with the labels of the unrotated sphere"
            )
        terminal.result(lines)
        terminal.note(f"Open {output / names.report} to see them.")
