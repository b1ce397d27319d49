"""``predict`` and ``demo``."""

from pathlib import Path
from typing import Annotated

import typer

from neurosphere.cli.cortex.options import Hemi, Model, ShippedAtlas, Sides
from neurosphere.cli.options import Device, Force, Output, Quiet, Seed, Threads, Version
from neurosphere.cli.terminal import session


def predict(
    subject: Annotated[
        Path,
        typer.Argument(
            metavar="SUBJECT", help="A folder with ?h.sphere, ?h.curv and ?h.sulc, or with them in surf/."
        ),
    ],
    output: Output,
    hemi: Sides = Hemi.both,
    atlas: ShippedAtlas = None,
    model: Model = None,
    sphere: Annotated[Path | None, typer.Option(metavar="FILE", help="Another sphere; needs --hemi.")] = None,
    curv: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Another curvature map, likewise.")
    ] = None,
    sulc: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Another sulcal depth map, likewise.")
    ] = None,
    threads: Threads = None,
    device: Device = "auto",
    force: Force = False,
    quiet: Quiet = False,
    version: Version = False,
) -> None:
    """Label a subject's hemispheres, however their spheres are rotated.

    Writes ?h.ATLAS.annot, ?h.ATLAS.label.gii, ?h.ATLAS.confidence.shape.gii, regions.tsv, parcellation.json
    and report.html. It reads FreeSurfer, GIFTI and VTK files.

    \b
    Examples:
      neurosphere-cortex predict $SUBJECTS_DIR/bert -o out/bert
      neurosphere-cortex predict 100307 --atlas aparc.a2009s -o out/100307
      neurosphere-cortex predict . --hemi lh --sphere s.gii --curv c.gii --sulc d.gii -o out
    """
    with session(threads, device, quiet) as terminal:
        from neurosphere.cortex.surfaces.subjects import find_hemisphere

        given = {name: path for name, path in (("sphere", sphere), ("curv", curv), ("sulc", sulc)) if path}
        if given and hemi is Hemi.both:
            raise ValueError(f"--{next(iter(given))} belongs to one hemisphere; add --hemi lh or --hemi rh.")
        # Reading comes before the slow imports, so that a bad file is refused at once.
        files = [find_hemisphere(subject, side, given=given) for side in hemi.sides]
        hemispheres = [each.read() for each in files]

        from neurosphere.cortex.networks.store import choose_model
        from neurosphere.cortex.outputs.files import label_subject, write_results
        from neurosphere.cortex.outputs.names import OUTPUT_PATTERNS, Names
        from neurosphere.io.outputs import leftovers, staged_output

        trained = choose_model(model, atlas, device)
        names = Names.plain(trained.description.atlas, hemi.sides)
        with staged_output(output, force=force, names=names.all) as staging:
            results = label_subject(files, hemispheres, trained, terminal.progress)
            write_results(staging, results, trained, files[0].subject, names)
        terminal.warn(warning for result in results for warning in result.warnings)
        terminal.warn(leftovers(output, names.all, OUTPUT_PATTERNS) if force else [])
        terminal.note(f"Wrote the labels to {output}; check them in {output / names.report}")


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
        from neurosphere.cortex.networks.store import choose_model
        from neurosphere.cortex.outputs.files import label_subject, write_results
        from neurosphere.cortex.outputs.names import Names
        from neurosphere.cortex.pipeline import parcellate
        from neurosphere.cortex.surfaces.subjects import find_hemisphere
        from neurosphere.io.outputs import staged_output

        trained, sides = choose_model(None, atlas, device), Hemi.both.sides
        names = Names.plain(trained.description.atlas, sides)
        with staged_output(output, force=force, names=names.all) as staging:
            angles = write_rotated_subject(staging / "subject", seed)
            files = [find_hemisphere(staging / "subject", side) for side in sides]
            results = label_subject(files, [each.read() for each in files], trained, terminal.progress)
            for result in results:
                sources = result.parcellation.hemisphere.sources
                sources |= {
                    name: str(output / Path(path).relative_to(staging)) for name, path in sources.items()
                }
            write_results(staging, results, trained, "fsaverage5, rotated at random", names)
        terminal.warn(warning for result in results for warning in result.warnings)
        lines = []
        for result in results:
            scores = compare(result.parcellation.labels, parcellate(fsaverage5(result.hemi), trained).labels)
            lines.append(
                f"{result.hemi}, rotated by {angles[result.hemi]:.0f}°: {len(scores.regions)} regions, "
                f"Dice {scores.dice:.3f} with the labels of the unrotated sphere"
            )
        terminal.result(lines)
        terminal.note(f"Open {output / names.report} to see them.")
