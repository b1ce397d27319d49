"""``resample``."""

from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer

from neurosphere.cli.options import Device, Force, Quiet, Seed, Threads, Version
from neurosphere.cli.terminal import session


class Method(StrEnum):
    interpolate = "interpolate"
    herglotz = "herglotz"


def resample(
    source: Annotated[Path, typer.Argument(metavar="MAP", help="A value or a label for each vertex.")],
    sphere: Annotated[Path, typer.Option(metavar="FILE", help="The sphere that MAP belongs to.")],
    output: Annotated[
        Path,
        typer.Option(
            "--output", "-o", metavar="FILE", help="Its ending sets the format: .gii, .npy, .mgh, .annot."
        ),
    ],
    target: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="The sphere to resample to, in register with --sphere."),
    ] = None,
    nside: Annotated[
        int | None, typer.Option(min=1, max=256, metavar="N", help="Or the HEALPix grid, in RING order.")
    ] = None,
    method: Annotated[
        Method, typer.Option(help="Within triangles, or through a fitted Herglotz-NET.")
    ] = Method.interpolate,
    array: Annotated[str, typer.Option(metavar="NAME", help="Which array of a VTK file.")] = "",
    steps: Annotated[
        int, typer.Option(min=1, max=10**6, metavar="N", help="To fit the Herglotz-NET.")
    ] = 1500,
    seed: Seed = 0,
    threads: Threads = None,
    device: Device = "auto",
    force: Force = False,
    quiet: Quiet = False,
    version: Version = False,
) -> None:
    """Resample a cortical map to another sphere or to HEALPix.

    Prints the error of both methods on 5% of the vertices, which neither was shown. Labels go by vote.

    \b
    Examples:
      neurosphere-cortex resample lh.thickness --sphere lh.sphere.reg --target lh.average -o lh.thickness.gii
      neurosphere-cortex resample lh.sulc --sphere lh.sphere --nside 64 --method herglotz -o sulc.npy
    """
    with session(threads, device, quiet) as terminal:
        from neurosphere.cortex.surfaces.hemisphere import unit_sphere
        from neurosphere.cortex.surfaces.subjects import hemi_of
        from neurosphere.io.meshes.labels import is_label_file, read_labels, write_labels
        from neurosphere.io.meshes.surfaces import (
            checked_map,
            is_gifti,
            is_vtk,
            read_mesh,
            read_vertex_map,
            write_vertex_map,
        )
        from neurosphere.io.outputs import staged_file
        from neurosphere.sphere import Grid

        if (target is None) == (nside is None):
            raise ValueError("give either --target or --nside, to say where the map should go.")
        if is_label_file(source) and (
            method is Method.herglotz or not (is_label_file(output) or is_gifti(output))
        ):
            raise ValueError(
                f"{source} holds labels, which go by interpolation to an .annot or .label.gii file."
            )
        if is_vtk(output) or (is_label_file(output) and not is_label_file(source)):
            raise ValueError(f"{output} cannot hold this map; end it in .shape.gii, .npy or .mgh.")
        mesh = unit_sphere(read_mesh(sphere), sphere)
        points = (
            unit_sphere(read_mesh(target), target).vertices if target else Grid.healpix(nside or 1).points
        )
        labels = read_labels(source) if is_label_file(source) else None
        values = labels.indices if labels else read_vertex_map(source, array)
        checked_map(values, source, len(mesh.vertices), sphere)
        with staged_file(output, force=force, inputs=[source, sphere, target]) as staging:
            from neurosphere.cortex.surfaces.resample import Fitting, resample_labels, resample_values
            from neurosphere.training.devices import choose_device

            side = hemi_of(source) or hemi_of(sphere)
            if labels:
                labels, wrong = resample_labels(labels, mesh, points, seed)
                write_labels(staging, labels, side)
                lines = [f"A vote gets {wrong:.2%} of held-out vertices wrong."]
            else:
                fitting = Fitting(steps, seed, str(choose_device(device)))
                resampled, errors = resample_values(
                    values, mesh, points, fitting, herglotz=method is Method.herglotz
                )
                write_vertex_map(staging, resampled, side)
                lines = [f"RMS error on held-out vertices, beside the map's SD of {values.std():.4g}:"]
                lines += [
                    f"  {name:12}{error:.4g}{'  (written)' * (name == method)}"
                    for name, error in errors.items()
                ]
        terminal.result(lines)
        terminal.note(f"Wrote {output}")
