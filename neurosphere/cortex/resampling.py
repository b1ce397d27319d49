"""One map's file, resampled to another."""

from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np

from neurosphere.cortex.analysis.morphometry import measure
from neurosphere.cortex.surfaces import resample, standard
from neurosphere.cortex.surfaces.anatomy import MEASURES, read_anatomy
from neurosphere.cortex.surfaces.hemisphere import unit_sphere
from neurosphere.cortex.surfaces.layouts import find_file, hemi_of, plain_stem, subject_folder
from neurosphere.cortex.surfaces.subjects import find_hemisphere
from neurosphere.errors import Advice, mended_by
from neurosphere.io.meshes.labels import MOST_REGIONS, is_label_file, read_labels, write_labels
from neurosphere.io.meshes.maps import read_vertex_map, write_vertex_map
from neurosphere.io.meshes.surfaces import Mesh, checked_map, is_gifti, is_vtk, read_mesh
from neurosphere.io.outputs import staged_file
from neurosphere.sphere import Grid
from neurosphere.sphere.meshes import triangulate

_IN_REGISTER = 0.65  # the least correlation of a registered sulc with fsaverage's


@dataclass(eq=False)
class Resampling:
    """``source`` lies on ``sphere``, or on ``subject``. ``target`` is a mesh's name or file, or an nside.

    Writing it fills ``lines``, which say what was done, and ``warnings``.
    """

    source: Path
    target: str | int
    subject: Path | None = None
    sphere: Path | None = None
    hemi: str | None = None
    method: str = "interpolate"
    array: str = ""
    steps: int = 1500
    seed: int = 0
    device: str = "cpu"
    lines: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)

    def write(self, output: Path, *, force: bool) -> None:
        source, values, labels = self.source, None, None
        hemi = self.hemi = self.hemi or hemi_of(source) or hemi_of(self.sphere or source)
        if not (self.subject and str(source) in MEASURES and not source.exists()):
            labels = read_labels(source, hemi) if is_label_file(source) else None
            values = labels.indices if labels else read_vertex_map(source, self.array, hemi)
        self._check_output(output, bool(labels))
        target_path, target = self._read_target()
        with staged_file(output, force=force) as staging:
            values, sphere, white = (
                self._on_sphere(values, target_path) if self.sphere else self._register(values)
            )
            resampled = self._resample(values, sphere, white, target, bool(labels))
            if labels:
                self.warnings += labels.warnings
                write_labels(staging, replace(labels, indices=resampled), hemi)
            else:
                write_vertex_map(staging, resampled, hemi)
        words = plain_stem(source).replace("_", ".").split(".")
        if not labels and self.method != "area" and {"area", "volume"} & set(words):
            text = (
                f"{source} seems to hold an amount at each vertex, whose sum went from "
                f"{values.sum():,.0f} to {resampled.sum():,.0f}; the method area keeps it."
            )
            self.warnings.append(Advice(text, "method"))

    def _known_hemi(self) -> str:
        if self.hemi is None:
            raise mended_by(ValueError(f"{self.source} does not say which hemisphere it is."), "hemi")
        return self.hemi

    def _check_output(self, output: Path, labelled: bool) -> None:
        for_labels = output.name.lower().endswith((".annot", ".label.gii", ".label.gii.gz"))
        if labelled and (self.method != "interpolate" or not (for_labels or is_gifti(output))):
            raise ValueError(
                f"{self.source} holds labels, which go by interpolation to an .annot or .label.gii file."
            )
        if (
            is_vtk(output)
            or output.name.lower().endswith((".nii", ".nii.gz"))
            or (for_labels and not labelled)
        ):
            raise ValueError(f"{output} cannot hold this map; end it in .shape.gii, .npy or .mgh.")

    def _read_target(self) -> tuple[Path | None, Mesh]:
        if isinstance(self.target, int):
            points = Grid.healpix(self.target).points
            return None, Mesh(
                points, triangulate(points) if self.method in ("adaptive", "area") else points[:0]
            )
        if self.sphere and (path := Path(self.target)).is_file():
            return path, unit_sphere(read_mesh(path), path)
        near = [
            self.source.parent,
            *standard.folders_near(subject_folder(self.subject or self.source.parent)),
        ]
        return standard.target_sphere(self.target, self._known_hemi(), near)

    def _on_sphere(self, values: np.ndarray | None, target: Path | None) -> tuple[np.ndarray, Mesh, None]:
        assert self.sphere and values is not None
        sphere = unit_sphere(read_mesh(self.sphere), self.sphere)
        checked_map(values, self.source, len(sphere.vertices), self.sphere)
        frame = f"is assumed to be in register with {target}" if target else "gives the grid its axes"
        self.lines.append(f"Nothing was registered: {self.sphere} {frame}.")
        if target and not target.samefile(self.sphere):
            self.warnings += _unregistered(self.sphere, sphere, self.hemi, target)
        return values, sphere, None

    def _register(self, values: np.ndarray | None) -> tuple[np.ndarray, Mesh, Mesh | None]:
        hemi, folder = self._known_hemi(), self.subject or subject_folder(self.source.parent)
        try:
            anatomy = read_anatomy(find_hemisphere(folder, hemi))
        except FileNotFoundError as error:
            raise mended_by(error, "subject", "sphere") from None
        if values is None and (values := measure(anatomy).get(str(self.source))) is None:
            raise FileNotFoundError(f"{folder} has no {hemi}.{self.source}, nor the surfaces that give it.")
        checked_map(values, self.source, *anatomy.mesh)
        from neurosphere.cortex.pipeline import register

        registered = register(anatomy)
        self.lines.append(
            f"Registered {hemi} of {anatomy.files.subject} to fsaverage, with a correlation of "
            f"{registered.quality['registered_correlation']:.2f}."
        )
        self.warnings += [*anatomy.warnings, *registered.warnings]
        return values, registered.sphere, anatomy.surfaces.get("white")

    def _resample(
        self, values: np.ndarray, sphere: Mesh, white: Mesh | None, target: Mesh, labelled: bool
    ) -> np.ndarray:
        method, lines = self.method, self.lines
        whole = (values == values.round()).all() and len(np.unique(values)) <= MOST_REGIONS
        if labelled or (whole and method == "interpolate"):
            if not labelled:
                lines.append("Its values are whole numbers, so they were taken as labels.")
            wrong = resample.held_out_error(values, sphere, self.seed, by_vote=True)
            lines.append(f"A vote gets {wrong:.2%} of held-out vertices wrong.")
            return resample.vote(values, sphere, target.vertices)
        errors = {}
        if method in ("interpolate", "herglotz"):
            errors["interpolate"] = resample.held_out_error(values, sphere, self.seed, by_vote=False)
            lines.append(
                f"The method's RMS error on held-out vertices, beside the map's SD of {values.std():.4g}:"
            )
        if method == "herglotz":
            resampled, errors[method] = resample.fit_herglotz(
                values, sphere, target.vertices, self.steps, self.seed, self.device
            )
        else:
            resampled = resample.resample_values(values, sphere, target, method, white)
        lines += [
            f"  {name:12}{error:.4g}{'  (written)' if name == method else ''}"
            for name, error in errors.items()
        ]
        if method == "area":
            lines.append(f"The sum was {values.sum():.6g}, and is {resampled.sum():.6g}.")
        return resampled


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
