"""Registration to fsaverage, which every atlas and every shipped model shares."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from pathlib import Path

import numpy as np
import torch
from numpy.typing import ArrayLike
from scipy.spatial.transform import Rotation

from neurosphere.cortex.registration.alignment import Registration, rough_rotation
from neurosphere.cortex.registration.atlases import AtlasReader, HemisphereAtlas
from neurosphere.cortex.registration.fields import Field
from neurosphere.cortex.registration.folding import NSIDE
from neurosphere.cortex.registration.misfit import find_failure, find_misfit, find_strain, fit_template
from neurosphere.cortex.registration.nonrigid import fit_warp
from neurosphere.cortex.registration.targets import smooth_on_target
from neurosphere.cortex.registration.template import fsaverage_template
from neurosphere.cortex.surfaces.hemisphere import Hemisphere, unit_sphere, validate_values
from neurosphere.cortex.surfaces.resample import Resampler, find_blank_wall, vote
from neurosphere.cortex.surfaces.standard import target_sphere
from neurosphere.cortex.surfaces.topology import check_shape, outward_faces, remove_folds, signed_volumes
from neurosphere.io.files import PathLike
from neurosphere.io.meshes.labels import Labels
from neurosphere.io.meshes.surfaces import Mesh, read_mesh, write_mesh
from neurosphere.sphere import Grid, MeshResampler
from neurosphere.training.devices import one_thread

__all__ = ["RegisteredSphere", "register_to_fsaverage"]

RADIUS = 100  # of FreeSurfer's spheres, in mm
_IN_REGISTER = 0.58  # registered folding correlates at 0.64 or more, and that on a ?h.sphere at under 0.5
_MOST_DISTORTION = 0.45  # the SD of log areas over a few degrees; FreeSurfer's spheres have under half of it


@dataclass(frozen=True, eq=False)
class RegisteredSphere:
    """A hemisphere's sphere in register with fsaverage: what FreeSurfer calls ``?h.sphere.reg``.

    Attributes
    ----------
    hemisphere : Hemisphere
        What was registered.
    sphere : Mesh
        Its ``vertices`` (n, 3), of unit radius, and ``faces``, wound outwards.
    misfit : ndarray, shape (n,)
        1 where tissue was left out, for being a lesion or unlike the template, and 0 where it was used.
    quality : dict
        The figures that ``parcellation.json`` records.
    warnings : tuple of str
        Of misfit tissue, an uncertain fold, the wrong hemisphere or a failed registration.
    failure : str or None
        The warning, if it means that the whole registration is wrong.
    """

    hemisphere: Hemisphere
    sphere: Mesh
    misfit: np.ndarray
    quality: dict[str, float | bool] = field(default_factory=dict)
    warnings: tuple[str, ...] = ()
    failure: str | None = None

    @classmethod
    def load(cls, hemisphere: Hemisphere, path: PathLike) -> "RegisteredSphere":
        """Read a registration that `save` or FreeSurfer wrote, and measure its fit.

        Parameters
        ----------
        hemisphere : Hemisphere
            Whose vertices the file has, in their order.
        path : path
            Such as ``lh.sphere.reg``. It is refused unless it is in register with fsaverage.

        Returns
        -------
        RegisteredSphere
        """
        return cls.from_sphere(hemisphere, read_mesh(path), path)

    @classmethod
    @one_thread()
    def from_sphere(cls, hemisphere: Hemisphere, mesh: Mesh, path: object) -> "RegisteredSphere":
        """As `load`, for a sphere that has been read.

        Parameters
        ----------
        hemisphere : Hemisphere
        mesh : Mesh
            In register with fsaverage.
        path : object
            What messages call it.

        Returns
        -------
        RegisteredSphere
        """
        mesh, template = unit_sphere(mesh, path), fsaverage_template(hemisphere.hemi)
        validate_values(hemisphere, mesh.vertices[:, 0], path)
        sphere = Mesh(mesh.vertices, outward_faces(mesh))

        def keep(folding: Field, _: Field) -> Registration:
            folding, _rotation, match, negated = rough_rotation(folding, template.mean)
            return Registration(folding, torch.eye(3), None, match, negated)

        found = _register(hemisphere, sphere, _to_grid(sphere), keep)
        if (correlation := found.quality["registered_correlation"]) < _IN_REGISTER:
            raise ValueError(
                f"{path} does not put this {hemisphere.hemi} in register with fsaverage: its folding "
                f"correlates at only {correlation:.2f} with the template's."
            )
        return found

    @cached_property
    def cortex(self) -> np.ndarray:
        """Which vertices, (n,), lie outside fsaverage's medial wall."""
        cortex = fsaverage_template(self.hemisphere.hemi).cortex
        return cortex(torch.from_numpy(self.sphere.vertices))[0].numpy() > 0.5

    def save(self, path: PathLike) -> None:
        """Write the sphere, with FreeSurfer's radius of 100 mm.

        Parameters
        ----------
        path : path
            GIFTI if it ends in ``.gii``, and otherwise FreeSurfer's format.
        """
        write_mesh(
            Path(path),
            Mesh(RADIUS * self.sphere.vertices, self.sphere.faces),
            self.hemisphere.hemi,
            self.hemisphere.geometry,
        )

    def resample(
        self, values: ArrayLike, target: PathLike, *, method: str = "interpolate", fwhm: float = 0
    ) -> np.ndarray:
        """Resample a map to a standard mesh.

        Parameters
        ----------
        values : array_like, shape (n,)
            One for each of the hemisphere's vertices.
        target : str or path
            ``"fsaverage"``, ``"fsaverage6"``, ``"fsaverage5"``, ``"fs_LR_32k"``, or the file of a sphere in
            register with fsaverage. Only fsaverage5 needs no FreeSurfer or HCP files.
        method : {"interpolate", "adaptive", "area"}
            Barycentric; the mean weighted by area; or keeping the sum, for areas and volumes.
        fwhm : float
            Then smooth along the white surface, inside the cortex, by a Gaussian this wide in mm.

        Returns
        -------
        ndarray, shape (n_target,)
        """
        values = validate_values(self.hemisphere, np.asarray(values, dtype=float), "values")
        _, mesh = target_sphere(str(target), self.hemisphere.hemi, [])
        resampler, cortex = (
            Resampler(self.sphere, mesh, self.hemisphere.white),
            ~find_blank_wall(values, self.sphere),
        )
        found = resampler.apply(values, method, cortex)
        return smooth_on_target(found, resampler, cortex, fwhm, self.hemisphere.hemi) if fwhm else found

    def project(self, atlas: PathLike, *, sphere: PathLike | None = None) -> Labels:
        """Project an atlas from fsaverage or fs_LR onto the hemisphere.

        Parameters
        ----------
        atlas : path
            An annot, label GIFTI or CIFTI dlabel file, of either hemisphere.
        sphere : path, optional
            The atlas's sphere, in register with fsaverage. By default it is looked for beside the atlas,
            and in FreeSurfer's folders.

        Returns
        -------
        Labels
            With ``indices`` (n,) into its ``names`` and ``colours``.
        """
        hemi = self.hemisphere.hemi
        return project_atlas(
            AtlasReader([hemi], [Path(sphere)] if sphere else []).read(Path(atlas)).hemis[hemi], self
        )


def project_atlas(atlas: HemisphereAtlas, registered: RegisteredSphere) -> Labels:
    indices = vote(atlas.labels.indices, atlas.sphere, registered.sphere.vertices)
    return replace(atlas.labels, indices=indices, warnings=atlas.warnings)


@one_thread()
@torch.inference_mode(False)
def register_to_fsaverage(hemisphere: Hemisphere) -> RegisteredSphere:
    """Register a hemisphere's folding to fsaverage, leaving out its ``lesion`` and tissue that does not fit.

    Parameters
    ----------
    hemisphere : Hemisphere
        With a ``white`` surface, the result depends little on how its sphere was made.

    Returns
    -------
    RegisteredSphere

    References
    ----------
    Fischl, Sereno, Tootell and Dale (1999). High-resolution intersubject averaging and a coordinate system
    for the cortical surface. Human Brain Mapping 8, 272-284.

    Examples
    --------
    >>> from neurosphere.cortex.demo import fsaverage5
    >>> registered = register_to_fsaverage(fsaverage5("lh"))
    >>> registered.resample(registered.hemisphere.sulc, "fsaverage5").shape
    (10242,)
    """
    sphere = Mesh(hemisphere.sphere.vertices, outward_faces(hemisphere.sphere))
    to_grid, white, remade = _to_grid(sphere), None, False
    if hemisphere.white is not None:
        validate_values(hemisphere, hemisphere.white.vertices[:, 0], "white")
        check_shape(surface := Mesh(hemisphere.white.vertices, sphere.faces), f"{hemisphere.hemi}.white")
        if (
            remade := "sphere" not in hemisphere.made
            and _distortion(sphere, surface, to_grid) > _MOST_DISTORTION
        ):
            from neurosphere.cortex.surfaces.inflation import inflate, spherical_map

            points = spherical_map(surface, inflate(surface)[0])
            if remade := bool((signed_volumes(points, sphere.faces) > 0).all()):
                to_grid = _to_grid(sphere := Mesh(points, sphere.faces))
        white = Field.from_healpix(torch.from_numpy(to_grid.values(surface.vertices.T)).float())
    align = partial(fit_warp, white=white, template=fsaverage_template(hemisphere.hemi))
    return _register(hemisphere, sphere, to_grid, align, remade)


def _register(
    hemisphere: Hemisphere,
    sphere: Mesh,
    to_grid: MeshResampler,
    align: Callable[[Field, Field], Registration],
    remade: bool = False,
) -> RegisteredSphere:
    lesion, vertices = _lesion_mask(hemisphere), torch.from_numpy(sphere.vertices)
    maps = to_grid.values(np.array([hemisphere.sulc, hemisphere.curv], dtype=float))
    outside = to_grid.values(lesion.astype(float)) < 0.5
    fit = fit_template(maps, outside, fsaverage_template(hemisphere.hemi), align)
    if fit.warp.displacement is not None:
        sphere = Mesh(remove_folds(fit.warp.origins(vertices).numpy(), sphere.faces), sphere.faces)
    misfit, warnings = find_misfit(fit, hemisphere, vertices)
    strain, doubts = find_strain(fit.warp, hemisphere.hemi)
    warnings = warnings or doubts
    if failure := find_failure(fit, hemisphere):
        misfit, warnings = np.ones_like(misfit), (failure,)
    quality = {
        "template_correlation": float(fit.warp.match or 0),
        "registered_correlation": fit.correlation,
        "strain": strain,
        "rotation_deg": float(np.degrees(Rotation.from_matrix(fit.warp.rotation.numpy()).magnitude())),
        "sulc_negated": fit.warp.negated,
        "sphere_remade": remade,
        "misfit_fraction": float(misfit[~lesion].mean()),
    }
    return RegisteredSphere(hemisphere, sphere, np.maximum(misfit, lesion), quality, warnings, failure)


def _to_grid(sphere: Mesh) -> MeshResampler:
    return MeshResampler(sphere.vertices, Grid.healpix(NSIDE), faces=sphere.faces)


def _lesion_mask(hemisphere: Hemisphere) -> np.ndarray:
    if hemisphere.lesion is None:
        return np.zeros(len(hemisphere), dtype=bool)
    lesion = validate_values(hemisphere, np.asarray(hemisphere.lesion), "lesion") != 0
    if lesion.mean() > 0.8:
        raise ValueError(
            f"the lesion covers {lesion.mean():.0%} of {hemisphere.hemi}; check that it is not inverted."
        )
    return lesion


def _distortion(sphere: Mesh, white: Mesh, to_grid: MeshResampler) -> float:
    """How unevenly the sphere spreads the white surface's area."""
    density = to_grid.values(white.vertex_areas()) / to_grid.values(sphere.vertex_areas()).clip(1e-15)
    smooth = Field.from_healpix(torch.from_numpy(density[None]).float()).blur(4)
    weights = smooth(torch.from_numpy(sphere.vertices[:: 1 + len(sphere.vertices) // 20_000]))[0]
    return float(weights.clamp(min=1e-3 * density.mean()).log().std())
