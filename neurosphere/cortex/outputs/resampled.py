"""One map's file, resampled to another."""

from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from neurosphere.cortex.analysis.morphometry import measure
from neurosphere.cortex.surfaces import resample, standard
from neurosphere.cortex.surfaces.anatomy import MEASURES, read_anatomy
from neurosphere.cortex.surfaces.hemisphere import unit_sphere
from neurosphere.cortex.surfaces.layouts import find_file, hemi_of, plain_stem, subject_folder
from neurosphere.cortex.surfaces.subjects import find_hemisphere
from neurosphere.errors import Advice, mended_by
from neurosphere.io.meshes.labels import MOST_REGIONS, Labels, is_label_file, read_labels, write_labels
from neurosphere.io.meshes.maps import read_vertex_map, write_vertex_map
from neurosphere.io.meshes.surfaces import Mesh, checked_map, is_gifti, is_vtk, read_mesh
from neurosphere.io.outputs import staged_file
from neurosphere.sphere import Grid
from neurosphere.sphere.meshes import triangulate

_IN_REGISTER = 0.65  # the least correlation of a registered sulc with fsaverage's


@dataclass(frozen=True)
class Request:
    """``source`` lies on ``sphere``, or on ``subject``. ``target`` is a mesh's name or file, or an nside."""

    source: Path
    array: str
    subject: Path | None
    sphere: Path | None
    hemi: str | None
    target: str | int
    method: str


@dataclass(frozen=True, eq=False)
class _Source:
    sphere: Mesh
    values: np.ndarray
    statement: str
    warnings: list[str]
    white: Mesh | None = None


def resample_file(
    request: Request, output: Path, fitting: resample.Fitting, *, force: bool
) -> tuple[list[str], list[str]]:
    """Give the lines that say what was done, and the warnings."""
    source = request.source
    hemi = request.hemi or hemi_of(source) or (request.sphere and hemi_of(request.sphere)) or None
    request = replace(request, hemi=hemi)
    measured = request.subject and str(source) in MEASURES and not source.exists()
    labels = read_labels(source, hemi) if not measured and is_label_file(source) else None
    _check_output(request, labels, output)
    values = None if measured else labels.indices if labels else read_vertex_map(source, request.array, hemi)
    target_path, target = _target(request)
    with staged_file(output, force=force, inputs=[source, request.sphere, target_path]) as staging:
        found = _on_sphere(request, values, target_path) if request.sphere else _on_subject(request, values)
        resampled, lines = _resampled(found, target, request.method, fitting, bool(labels))
        if labels:
            write_labels(staging, replace(labels, indices=resampled), hemi)
        else:
            write_vertex_map(staging, resampled, hemi)
    warnings = [*(labels.warnings if labels else ()), *found.warnings]
    if (
        not labels
        and request.method != "area"
        and {"area", "volume"} & set(plain_stem(source).replace("_", ".").split("."))
    ):
        text = (
            f"{source} seems to hold an amount at each vertex, whose sum went from "
            f"{found.values.sum():,.0f} to {resampled.sum():,.0f}; the method area keeps it."
        )
        warnings.append(Advice(text, "method"))
    return [found.statement, *lines], warnings


def _check_output(request: Request, labels: Labels | None, output: Path) -> None:
    name = output.name.lower()
    for_labels = name.endswith((".annot", ".label.gii", ".label.gii.gz"))
    if labels and (request.method != "interpolate" or not (for_labels or is_gifti(output))):
        raise ValueError(
            f"{request.source} holds labels, which go by interpolation to an .annot or .label.gii file."
        )
    if is_vtk(output) or name.endswith((".nii", ".nii.gz")) or (for_labels and not labels):
        raise ValueError(f"{output} cannot hold this map; end it in .shape.gii, .npy or .mgh.")


def _target(request: Request) -> tuple[Path | None, Mesh]:
    if isinstance(request.target, int):
        points = Grid.healpix(request.target).points
        return None, Mesh(
            points, triangulate(points) if request.method in ("adaptive", "area") else np.empty((0, 3))
        )
    if request.sphere and Path(request.target).is_file():
        return (path := Path(request.target)), unit_sphere(read_mesh(path), path)
    if request.hemi is None:
        raise mended_by(ValueError(f"{request.source} does not say which hemisphere it is."), "hemi")
    near = [
        request.source.parent,
        *standard.folders_near(subject_folder(request.subject or request.source.parent)),
    ]
    return standard.target_sphere(request.target, request.hemi, near)


def _on_sphere(request: Request, values: np.ndarray | None, target: Path | None) -> _Source:
    assert request.sphere and values is not None
    sphere = unit_sphere(read_mesh(request.sphere), request.sphere)
    checked_map(values, request.source, len(sphere.vertices), request.sphere)
    if target is None:
        return _Source(
            sphere, values, f"Nothing was registered: the grid has the axes of {request.sphere}.", []
        )
    statement = f"Nothing was registered: {request.sphere} is assumed to be in register with {target}."
    warnings = (
        [] if target.samefile(request.sphere) else _unregistered(request.sphere, sphere, request.hemi, target)
    )
    return _Source(sphere, values, statement, warnings)


def _unregistered(path: Path, sphere: Mesh, hemi: str | None, target: Path) -> list[str]:
    """Judge a sphere by the sulc beside it, or else by its name."""
    if standard.is_fs_lr(path) and standard.is_fs_lr(target):
        return []
    if hemi and (beside := find_file(path.parent, hemi, "sulc")):
        sulc = read_vertex_map(beside, "sulc", hemi)
        if len(sulc) == len(sphere.vertices):
            import torch

            from neurosphere.cortex.registration.template import fsaverage_template

            average = fsaverage_template(hemi).mean(torch.from_numpy(sphere.vertices))[0].numpy()
            if (match := abs(np.corrcoef(sulc, average)[0, 1])) > _IN_REGISTER:
                return []
            text = f"{path} is not in register with fsaverage: its sulc correlates at only {match:.2f}."
            return [Advice(f"{text} If {target} is, the result is wrong.", "subject")]
    if plain_stem(path) == "sphere" and len(sphere.vertices) not in standard.MESHES.values():
        return [
            Advice(
                f"{path} is named as a sphere that is not registered, so the result may be wrong.", "subject"
            )
        ]
    return []


def _on_subject(request: Request, values: np.ndarray | None) -> _Source:
    if request.hemi is None:
        raise mended_by(ValueError(f"{request.source} does not say which hemisphere it is."), "hemi")
    folder = request.subject or subject_folder(request.source.parent)
    try:
        files = find_hemisphere(folder, request.hemi)
    except FileNotFoundError as error:
        raise mended_by(error, "subject", "sphere") from None
    hemisphere = (anatomy := read_anatomy(files)).complete()
    if values is None:
        values = measure(anatomy).get(str(request.source))
    if values is None:
        raise FileNotFoundError(
            f"{folder} has no {request.hemi}.{request.source}, nor the surfaces that give it."
        )
    checked_map(values, request.source, len(hemisphere), hemisphere.sources["sphere"])
    from neurosphere.cortex.registration.fsaverage import register_to_fsaverage

    registered = register_to_fsaverage(hemisphere)
    statement = (
        f"Registered {request.hemi} of {files.subject} to fsaverage, with a correlation of "
        f"{registered.quality['registered_correlation']:.2f}."
    )
    return _Source(
        registered.sphere, values, statement, [*anatomy.warnings, *registered.warnings], hemisphere.white
    )


def _resampled(
    source: _Source, target: Mesh, method: str, fitting: resample.Fitting, labelled: bool
) -> tuple[np.ndarray, list[str]]:
    values, sphere = source.values, source.sphere
    if method in ("adaptive", "area"):
        resampled = resample.resample_values(values, sphere, target, method, source.white)
        return resampled, [f"The sum was {values.sum():.6g}, and is {resampled.sum():.6g}."] * (
            method == "area"
        )
    whole = (values == values.round()).all() and len(np.unique(values)) <= MOST_REGIONS
    if labelled or (whole and method == "interpolate"):
        wrong = resample.held_out_error(values, sphere, fitting.seed, vote=True)
        lines = ["Its values are whole numbers, so they were taken as labels."] * (not labelled)
        return resample.voted(values, sphere, target.vertices), [
            *lines,
            f"A vote gets {wrong:.2%} of held-out vertices wrong.",
        ]
    errors = {"interpolate": resample.held_out_error(values, sphere, fitting.seed, vote=False)}
    if method == "herglotz":
        resampled, errors[method] = resample.through_herglotz(values, sphere, target.vertices, fitting)
    else:
        resampled = resample.resample_values(values, sphere, target, method)
    heading = (
        f"RMS error of the method alone on held-out vertices, beside the map's SD of {values.std():.4g}:"
    )
    return resampled, [
        heading,
        *(f"  {name:12}{error:.4g}{'  (written)' * (name == method)}" for name, error in errors.items()),
    ]
