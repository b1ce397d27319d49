"""One map's file, resampled to another."""

import re
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np

from neurosphere.cortex.analysis.morphometry import measure
from neurosphere.cortex.surfaces import checks, resample, standard
from neurosphere.cortex.surfaces.anatomy import MEASURES, read_anatomy
from neurosphere.cortex.surfaces.hemisphere import unit_sphere
from neurosphere.cortex.surfaces.layouts import find_file, find_files, hemi_of, plain_stem, subject_folder
from neurosphere.cortex.surfaces.resample import Resampler
from neurosphere.cortex.surfaces.spaces import (
    Space,
    find_space,
    follows_sulci,
    is_fs_lr_mesh,
    is_fsaverage_mesh,
    misses_wall,
)
from neurosphere.cortex.surfaces.subjects import find_hemisphere, find_registration
from neurosphere.errors import suggest
from neurosphere.io.meshes.labels import MOST_REGIONS, is_label_file, read_labels, write_labels
from neurosphere.io.meshes.maps import read_vertex_map, write_vertex_map
from neurosphere.io.meshes.surfaces import Mesh, is_gifti, is_vtk, read_mesh, validate_map
from neurosphere.io.outputs import staged_file
from neurosphere.io.records import run_that_wrote
from neurosphere.sphere import Grid
from neurosphere.sphere.meshes import triangulate

#: Names by which `find_space` knows a standard frame.
_NAMES = {Space.FSAVERAGE: "?h.sphere.reg", Space.FS_LR: "?h.sphere.reg_LR"}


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
    method: str | None = None
    fwhm: float = 0
    registration: Path | None = None
    array: str = ""
    steps: int = 1500
    seed: int = 0
    device: str = "cpu"
    lines: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    _in_fsaverage: bool = True

    def write(self, output: Path, *, force: bool) -> None:
        source, values, labels = self.source, None, None
        hemi = self.hemi = self.hemi or hemi_of(source) or hemi_of(self.sphere or source)
        if hemi_of(source) not in (None, hemi):
            raise suggest(ValueError(f"{source} is named as {hemi_of(source)}, not as {hemi}."), "hemi")
        named = self.subject and str(source) in MEASURES and not source.exists()
        if named and self.subject and not find_files(self.subject, self._known_hemi(), "white"):
            # Without a white surface, as among what predict wrote, only its file can give it.
            source = self.source = find_file(self.subject, self._known_hemi(), str(source)) or source
            named = not source.exists()
        if not named:
            labels = read_labels(source, hemi) if is_label_file(source) else None
            values = labels.indices if labels else read_vertex_map(source, self.array, hemi)
        self._check_output(output, bool(labels))
        if self.method is None:
            self.method = "area" if self._kind in ("area", "volume") and not labels else "interpolate"
        with staged_file(output, force=force) as staging:
            self._reuse_registration()
            if self.sphere and values is not None:
                resampler = self._read_spheres(self.sphere, values, bool(labels))
            else:
                values, resampler = self._register(values)
            resampled = self._resample(values, resampler, bool(labels))
            if labels:
                self.warnings += labels.warnings
                write_labels(staging, replace(labels, indices=resampled), hemi)
            else:
                write_vertex_map(staging, resampled, hemi)

    @property
    def _kind(self) -> str | None:
        """Which of `MEASURES` the map's name says that it is, as in lh.area.pial and sub-1_thickness.gii."""
        word = re.split(r"[._]", re.sub(r"\.(native|pial|mid)$", "", plain_stem(self.source)))[-1]
        return word if word in MEASURES else None

    def _reuse_registration(self) -> None:
        """Take the sphere.reg that predict wrote beside the map. Without a subject, it is the sphere."""
        if self.sphere:
            return
        hemi, folder = self._known_hemi(), self.subject or self.source.parent
        has_white = find_files(self.subject or subject_folder(folder), hemi, "white")
        for path in find_files(folder, hemi, "sphere.reg")[:1] if not self.registration else ():
            if (record := run_that_wrote(path)) and (not has_white or record.has_same_inputs()):
                self.registration = path
        if self.registration:
            self.registration = find_registration(self.registration, hemi)
            self.sphere = None if has_white else self.registration

    def _find_white(self, sphere: Path, count: int) -> Mesh | None:
        """Beside the sphere or the map, or among the unchanged inputs of the sphere's run."""
        if not self.hemi or not (self.fwhm or self.registration):
            return None
        paths = [
            path for each in (self.source, sphere) for path in find_files(each.parent, self.hemi, "white")
        ]
        if (record := run_that_wrote(sphere)) and record.has_same_inputs():
            paths += [
                path
                for path in map(Path, record.inputs)
                if "white" in path.name and hemi_of(path) == self.hemi
            ]
        for path in paths:
            if len((white := read_mesh(path)).vertices) == count:
                checks.check_units(white, path)
                return white
        return None

    def _known_hemi(self) -> str:
        if self.hemi is None:
            raise suggest(ValueError(f"{self.source} does not say which hemisphere it is."), "hemi")
        return self.hemi

    def _check_output(self, output: Path, labelled: bool) -> None:
        for_labels = output.name.lower().endswith((".annot", ".label.gii", ".label.gii.gz"))
        if labelled and (
            self.fwhm or self.method not in (None, "interpolate") or not (for_labels or is_gifti(output))
        ):
            raise ValueError(
                f"{self.source} holds labels, which go by a plain vote to an .annot or .label.gii file."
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
                points,
                triangulate(points) if self.fwhm or self.method in ("adaptive", "area") else points[:0],
            )
        return standard.target_sphere(self.target, self._known_hemi(), self._near)

    @property
    def _near(self) -> list[Path]:
        subjects = standard.folders_near(subject_folder(self.subject or self.source.parent))
        return [self.source.parent, *([self.sphere.parent] if self.sphere else []), *subjects]

    def _read_spheres(self, path: Path, values: np.ndarray, labelled: bool) -> Resampler:
        """The map's sphere and the target's, in one frame."""
        sphere, hemi = unit_sphere(read_mesh(path), path), self.hemi
        validate_map(values, self.source, len(sphere.vertices), path)
        if hemi and hemi_of(path) not in (None, hemi) and not is_fsaverage_mesh(sphere):
            raise suggest(ValueError(f"{path} is named as {hemi_of(path)}, but the map as {hemi}."), "sphere")
        space, white = find_space(path, sphere, hemi), self._find_white(path, len(values))
        if isinstance(self.target, int):
            self.lines.append(f"Nothing was registered: the grid has the axes of {path}.")
            self._in_fsaverage = space is Space.FSAVERAGE
            return Resampler(sphere, self._read_target()[1], white)
        other, target = self._read_target_in(space, path, sphere)
        wanted = space if other.samefile(path) else find_space(other, target, hemi)
        if space is Space.NATIVE is wanted and not other.parent.samefile(path.parent):
            raise suggest(
                ValueError(f"neither {path} nor {other} is registered; give the subject."), "subject"
            )
        if space and wanted and space != wanted:
            path, sphere = standard.in_fsaverage(path, sphere, self._known_hemi(), self._near, "subject")
            other, target = standard.in_fsaverage(other, target, self._known_hemi(), self._near, "target")
            space = wanted = Space.FSAVERAGE
        blank = values == 0 if labelled else resample.find_blank_wall(values, sphere)
        if hemi and wanted is Space.FSAVERAGE and not other.samefile(path):
            if misses_wall(blank, sphere, hemi):
                cause = f"On {path}, the medial wall of {self.source} misses fsaverage's for {hemi}"
                raise suggest(ValueError(f"{cause}, so that sphere is not in register with it."), "subject")
            space = space or (wanted if follows_sulci(values, sphere, hemi) else None)
        # A medial wall in its place proves nothing: that of an unregistered sphere often is.
        if not space and wanted in _NAMES:
            cause = f"nothing shows that {path} is {wanted}; if it is, name it as {_NAMES[wanted]}"
            raise suggest(ValueError(f"{cause}, and otherwise give the subject."), "subject")
        verb = "is" if space and wanted else "is assumed to be"
        self.lines.append(f"Nothing was registered: {path} {verb} in register with {other}.")
        self._in_fsaverage = Space.FSAVERAGE in (space, wanted)
        return Resampler(sphere, target, white)

    def _read_target_in(self, space: Space | None, path: Path, sphere: Mesh) -> tuple[Path, Mesh]:
        """For the sphere at ``path``, which is in that ``space``."""
        target, count = str(self.target), standard.MESHES["fs_LR_32k"]
        if not (name := standard.mesh_name(target)):
            if self.hemi:
                return standard.read_given_sphere(Path(target), self.hemi, "target")
            return Path(target), unit_sphere(read_mesh(target), target)
        if name == "fs_LR_32k" and space is Space.FS_LR:
            if is_fs_lr_mesh(sphere) and len(sphere.vertices) == count:
                return path, sphere
            if found := standard.find_sphere(self._known_hemi(), count, True, self._near, space):
                return found
            cause = f"{path} is {space}, and HCP's sphere.32k_fs_LR was not found nearby; give its file."
            raise suggest(FileNotFoundError(cause), "target")
        return standard.target_sphere(target, self._known_hemi(), self._near)

    def _register(self, values: np.ndarray | None) -> tuple[np.ndarray, Resampler]:
        hemi, folder = self._known_hemi(), self.subject or subject_folder(self.source.parent)
        target = self._read_target()[1]
        try:
            files = find_hemisphere(folder, hemi)
        except FileNotFoundError as error:
            raise suggest(error, "subject", "sphere") from None
        files.paths.update({"sphere.reg": self.registration} if self.registration else {})
        anatomy = read_anatomy(files)
        if values is None and (values := measure(anatomy).get(str(self.source))) is None:
            raise FileNotFoundError(f"{folder} has no {hemi}.{self.source}, nor the surfaces that give it.")
        validate_map(values, self.source, *anatomy.mesh)
        from neurosphere.cortex.pipeline import register

        if (registered := register(anatomy, anatomy.complete())).failure:
            raise ValueError(registered.failure)
        done = f"Kept {self.registration}" if self.registration else f"Registered {hemi} of {files.subject}"
        correlation = registered.quality["registered_correlation"]
        self.lines.append(f"{done}, with a correlation of {correlation:.2f} with fsaverage.")
        self.warnings += [*anatomy.warnings, *registered.warnings]
        return values, Resampler(registered.sphere, target, anatomy.surfaces.get("white"))

    def _resample(self, values: np.ndarray, resampler: Resampler, labelled: bool) -> np.ndarray:
        method, lines = self.method or "interpolate", self.lines
        sphere, target = resampler.source, resampler.target
        whole = (values == values.round()).all() and len(np.unique(values)) <= MOST_REGIONS
        if labelled or (whole and method == "interpolate" and not self.fwhm):
            if not labelled:
                lines.append("Its values are whole numbers, so they were taken as labels.")
            wrong = resample.held_out_error(values, sphere, self.seed, by_vote=True)
            lines.append(f"A vote gets {wrong:.2%} of held-out vertices wrong.")
            return resample.vote(values, sphere, target.vertices)
        errors, cortex = {}, ~resample.find_blank_wall(values, sphere)
        if self._kind == "thickness" and not checks.measure_fault("thickness", values):
            cortex = values >= checks.LEAST_THICKNESS
        if method in ("interpolate", "herglotz"):
            errors["interpolate"] = resample.held_out_error(values, sphere, self.seed, by_vote=False)
            lines.append(
                f"The method's RMS error on held-out vertices, beside the map's SD of {values.std():.4g}:"
            )
        if method == "herglotz":
            resampled, errors[method] = resample.fit_herglotz(
                values[cortex], sphere.vertices[cortex], target.vertices, self.steps, self.seed, self.device
            )
            resampled *= resample.vote(cortex, sphere, target.vertices)
        else:
            resampled = resampler.apply(values, method, cortex)
        lines += [
            f"  {name:12}{error:.4g}{'  (written)' if name == method else ''}"
            for name, error in errors.items()
        ]
        if method == "area":
            lines.append(f"The sum was {values.sum():.6g}, and is {resampled.sum():.6g}.")
        if self.fwhm:
            from neurosphere.cortex.registration.targets import smooth_on_target

            resampled = smooth_on_target(
                resampled, resampler, cortex, self.fwhm, self.hemi if self._in_fsaverage else None
            )
            whose = "the subject's" if resampler.white else "fsaverage's"
            lines.append(f"Smoothed by a FWHM of {self.fwhm:g} mm along {whose} white surface.")
        return resampled
