"""Registration that finds and leaves out tissue that is not folded like cortex, or not like the template.

Masks lie on HEALPix, on the subject's own sphere.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import torch
from scipy.sparse import csr_array
from scipy.sparse.csgraph import connected_components
from scipy.spatial import KDTree
from torch import Tensor

from neurosphere.cortex.registration import folding
from neurosphere.cortex.registration.alignment import Registration
from neurosphere.cortex.registration.fields import Field, healpix_points
from neurosphere.cortex.registration.rigid import best_rotations
from neurosphere.cortex.registration.template import LOBES, Fsaverage, fsaverage_template
from neurosphere.cortex.surfaces.hemisphere import HEMIS, Hemisphere
from neurosphere.errors import Advice

_NSIDE = 32
_FEATURELESS = 0.06  # of the texture of well folded cortex
_OUTLIER_ERROR = 3.6  # squared error, in the template's variances; healthy cortex has about 1
_LEAST_KEPT = 0.2  # of the sphere; with less, there is nothing to register
_SMALLEST_PATCH = 0.015  # of the sphere
_LEAST_CORRELATION, _TYPICAL_CORRELATION = 0.5, 0.72  # after the warp
_MOST_STRAIN = 0.62  # the logarithm of a ratio of areas; half of all hemispheres have under 0.4
_SURE_MATCH, _LEAST_MATCH = 0.7, 0.45  # after the rotation


@dataclass(frozen=True, eq=False)
class TemplateFit:
    """``correlation`` is that of the kept cortex. ``origins`` are the pixels' places on fsaverage."""

    warp: Registration
    origins: Tensor
    excluded: Tensor
    correlation: float


def fit_template(
    maps: np.ndarray, outside: np.ndarray, template: Fsaverage, align: Callable[[Field, Field], Registration]
) -> TemplateFit:
    """Register sulc and curv ``outside`` a lesion, without featureless tissue, and again if more misfits.

    ``align`` registers the folding, given where it is included.
    """

    def fit_without(excluded: Tensor) -> tuple[TemplateFit, Tensor]:
        kept = outside & (_field(excluded)(healpix_points(folding.NSIDE))[0] < 0.5).numpy()
        kept = kept if kept.mean() > _LEAST_KEPT else outside
        inclusion = _field(torch.from_numpy(kept))
        warp = align(folding.folding_from(maps, kept), inclusion)
        origins = warp.origins(points := healpix_points(_NSIDE))
        outliers, correlation = _find_outliers(warp.folding(points), origins, inclusion(points)[0], template)
        return TemplateFit(warp, origins, excluded, correlation), outliers

    known = _smooth(torch.from_numpy(~outside), 2) > 0.1
    featureless = _find_featureless(folding.folding_from(maps, outside), known)
    fit, outliers = fit_without(_add_flat_rim(featureless, maps))
    return fit_without(fit.excluded | outliers)[0] if outliers.any() else fit


def find_misfit(
    fit: TemplateFit, hemisphere: Hemisphere, vertices: Tensor
) -> tuple[np.ndarray, tuple[str, ...]]:
    """Give each vertex's misfit, from 0 to 1, and the warnings."""
    template = fsaverage_template(hemisphere.hemi)
    cortex = template.cortex(fit.origins)[0] > 0.5
    patches = _cortical_patches(fit.excluded, cortex)
    if not patches.any():
        return np.zeros(len(vertices), dtype=np.float32), ()
    sizes = template.lobes(fit.origins[patches]).sum(dim=1)
    lobes = [LOBES[row] for row in sizes.argsort(descending=True) if sizes[row] > 0.3 * sizes.max()]
    warning = (
        f"{(patches & cortex).sum() / cortex.sum():.0%} of the {HEMIS[hemisphere.hemi]} cortex, in the "
        f"{' and the '.join(lobes)}, does not fit the template's folding: a lesion, or a fault in the "
        "surface. It was left out of the registration, so its labels follow from the tissue around it."
    )
    misfit = (1.2 * _field(patches).blur(2)(vertices)[0] - 0.1).clamp(0, 1)
    return misfit.numpy(), (Advice(warning, "lesion"),)


def find_strain(warp: Registration, hemi: str) -> tuple[float, tuple[str, ...]]:
    """Give the warp's greatest change of area against that of the cortex around it, and the warnings.

    To match a sulcus with the template's next one, a warp must squeeze one fold and stretch another.
    """
    template, points = fsaverage_template(hemi), healpix_points(_NSIDE)
    east = torch.linalg.cross(points, torch.tensor([[0.0, 0.0, 1.0]]))
    east *= 0.02 / east.norm(dim=1, keepdim=True)
    places, first, second = (
        warp.places(points + step) for step in (0, east, torch.linalg.cross(points, east))
    )
    changes = torch.linalg.cross(first - places, second - places).norm(dim=1).clamp(min=1e-6).log()
    field = _field((changes - changes.mean()) * (template.cortex(points)[0] > 0.9))
    strains = Field(field.blur(6).coefficients - field.blur(30).coefficients)(points)[0].abs()
    lobe = LOBES[int(template.lobes(points[strains.argmax(), None]).argmax())]
    warning = (
        f"The registration of the {HEMIS[hemi]} {lobe} is uncertain: its folds are unusual, and one may have "
        "been matched with its neighbour. Check its labels against the sulci."
    )
    return float(strains.max()), (warning,) if strains.max() > _MOST_STRAIN else ()


def find_failure(fit: TemplateFit, hemisphere: Hemisphere) -> str | None:
    """Say why the whole registration is wrong, if it is."""
    name, match = hemisphere.sources["sphere"], fit.warp.match or 0
    other = next(hemi for hemi in HEMIS if hemi != hemisphere.hemi)
    if match < _SURE_MATCH:
        best = max(score for score, _ in best_rotations(fit.warp.folding, fsaverage_template(other).mean))
        if best > max(match, _LEAST_MATCH):
            return (
                f"{name} was given as the {HEMIS[hemisphere.hemi]} hemisphere but looks like a "
                f"{HEMIS[other]} one (correlation {best:.2f} against {match:.2f}), so its labels are wrong. "
                "The files may be swapped, or the surface mirrored."
            )
    if fit.correlation < _LEAST_CORRELATION:
        return (
            f"{name} has a poor registration to the template (correlation {fit.correlation:.2f}, where "
            f"{_TYPICAL_CORRELATION} is typical), so its labels may be wrong. Check that "
            f"{hemisphere.sources['sulc']} belongs to it."
        )
    return None


def _find_featureless(maps: Field, known: Tensor) -> Tensor:
    """Wide patches, beyond those ``known``, where sulc and curv do not vary together as they do in any fold.

    This needs no registration, which such a patch would lead astray.
    """
    sulc, curv = Field(maps.coefficients - maps.blur(4).coefficients)(healpix_points(_NSIDE))
    texture = _smooth(sulc * curv, 3)
    cores = _smooth((texture < _FEATURELESS * texture[~known].quantile(0.75)) & ~known, 6) > 0.6
    # The step at a patch's edge looks like a fold, and hides its rim.
    return _smooth(cores, 6) > 0.05


def _add_flat_rim(patches: Tensor, maps: np.ndarray) -> Tensor:
    """Add what is flat from pixel to pixel near the ``patches``: their corners and narrow arms."""
    if not patches.any():
        return patches
    points = healpix_points(_NSIDE).numpy()
    nearest = KDTree(healpix_points(folding.NSIDE).numpy()).query(points, 4)[1]
    spreads = np.ptp(maps[:, nearest], axis=-1)
    flat = (spreads < _FEATURELESS * np.quantile(spreads, 0.75, axis=1, keepdims=True)).all(axis=0)
    rim = torch.from_numpy(flat) & (_smooth(patches, 10) > 0.02)
    return patches | (_smooth(rim, 2) > 0.25)


def _find_outliers(found: Tensor, origins: Tensor, used: Tensor, template: Fsaverage) -> tuple[Tensor, float]:
    """Where registered cortex departs far from the template; and the correlation of all that is ``used``."""
    expected = template.mean(origins)
    weights = (used > 0.5) * (template.cortex.blur(3)(origins)[0] > 0.9)
    errors = ((found - expected).square() / (template.variance.blur(3)(origins) + 0.1)).mean(dim=0)
    # Where there is little to judge by, the error leans towards none.
    cores = _smooth(weights * errors, 12) / _smooth(weights, 12).clamp(min=0.8) > _OUTLIER_ERROR
    found, expected = found * weights, expected * weights
    correlation = (found * expected).sum() / (found.norm() * expected.norm()).clamp(min=1e-9)
    return _smooth(cores, 5) > 0.1, float(correlation)


def _cortical_patches(mask: Tensor, cortex: Tensor) -> Tensor:
    """Without specks, and without the medial wall, which HCP's files leave blank."""
    inside, pixels = mask.numpy(), np.flatnonzero(mask.numpy())
    pairs = KDTree(healpix_points(_NSIDE).numpy()[pixels]).query_pairs(1.6 / _NSIDE, output_type="ndarray")
    links = csr_array((np.ones(len(pairs)), tuple(pixels[pairs.T])), shape=(len(mask),) * 2)
    patch = connected_components(links, directed=False)[1]
    cortical = np.bincount(patch, inside & cortex.numpy())
    wanted = (cortical > _SMALLEST_PATCH * len(mask)) & (cortical > 0.55 * np.bincount(patch))
    return torch.from_numpy(wanted[patch])


def _field(values: Tensor) -> Field:
    return Field.from_healpix(values[None].float()) if values.any() else Field(torch.zeros(1, 1))


def _smooth(values: Tensor, sigma: float) -> Tensor:
    """Blur a map (pixels,) by ``sigma`` degrees."""
    points = healpix_points(_NSIDE)
    return _field(values).blur(sigma)(points)[0] if values.any() else torch.zeros(len(points))
