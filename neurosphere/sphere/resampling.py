"""Moves values and labels from one set of points to another."""

from typing import Any, cast

import numpy as np
from numpy.typing import ArrayLike, NDArray

from ._arrays import Array, as_floating, like, namespace
from ._locate import locate
from .grids import Grid
from .harmonics import n_coefficients, real_harmonics
from .meshes import check_faces, triangulate

__all__ = ["MeshResampler", "resample"]

# How many basis values are held at once when a series is evaluated at arbitrary points.
_BATCH = 2**23


def resample(values: Array, source: Grid, target: Grid, *, lmax: int | None = None) -> Array:
    """Move values between any two grids through their harmonics: exact up to ``lmax``, zero beyond.

    Tables are built on each call unless a `SphericalTransform` on the same grid and degree is alive, so in a
    loop, hold two of those instead. Imports torch.

    Parameters
    ----------
    values : ndarray or Tensor, shape (..., len(source))
    source, target : Grid
        Values on a `Grid.hemisphere` are taken to be antipodally symmetric.
    lmax : int, optional
        At most ``source.max_degree()``. The default is the highest degree that both grids support, so that
        nothing aliases. Scattered points have no such degree, and need ``lmax`` when they are the source.

    Returns
    -------
    ndarray or Tensor, shape (..., len(target))

    Examples
    --------
    >>> source, target = Grid.gauss(8), Grid.healpix(4)
    >>> np.allclose(resample(source.points[:, 0] ** 3, source, target), target.points[:, 0] ** 3)
    True
    """
    import torch

    from .transform import SphericalTransform

    even = source._is_hemisphere
    if lmax is None:
        if source._band_limit is None:
            raise ValueError(f"Expected an lmax for values on {source}, received None.")
        lmax = (
            source._band_limit if target._band_limit is None else min(source._band_limit, target._band_limit)
        )
    values = as_floating(values)
    is_numpy = namespace(values) is np
    tensor = torch.from_numpy(values.astype(values.dtype.newbyteorder("="))) if is_numpy else values
    coefficients = SphericalTransform(source, lmax, even=even).analysis(tensor)
    if target._rings is not None and lmax <= target.max_degree():
        result = SphericalTransform(target, lmax, even=even).synthesis(coefficients)
    else:
        parts = np.array_split(target.points, 1 + len(target) * n_coefficients(lmax, even=even) // _BATCH)
        bases = (like(real_harmonics(part, lmax, even=even), coefficients) for part in parts)
        result = torch.cat([coefficients @ basis.T for basis in bases], -1)
    return cast(Array, result.numpy() if is_numpy else result)


class MeshResampler:
    """Interpolates within the triangles of a spherical mesh: values barycentrically, labels by vote.

    Parameters
    ----------
    source, target : Grid, or array_like of shape (n, 3)
        Vertices about the origin, at any radius.
    faces : array_like, shape (n_faces, 3), optional
        The triangles of ``source``. By default those of an icosahedral grid, or else Delaunay's.

    Attributes
    ----------
    vertices : ndarray, shape (n_target, 3)
        The corners of the source triangle that holds each target point.
    weights : ndarray, shape (n_target, 3)
        The point's barycentric coordinates in it.

    Examples
    --------
    >>> mesh, healpix = Grid.icosahedral(3), Grid.healpix(4)
    >>> to_healpix = MeshResampler(mesh.points, healpix, faces=mesh.faces)
    >>> np.allclose(to_healpix.values(mesh.points[:, 2]), healpix.points[:, 2], atol=0.01)
    True
    >>> np.unique(MeshResampler(healpix, mesh.points).labels(np.where(healpix.points[:, 2] > 0, 7, 2)))
    array([2, 7])
    """

    def __init__(
        self, source: Grid | ArrayLike, target: Grid | ArrayLike, *, faces: ArrayLike | None = None
    ) -> None:
        source, target = (
            grid if isinstance(grid, Grid) else Grid.from_points(grid) for grid in (source, target)
        )
        if faces is None:
            faces = triangulate(source.points) if source.faces is None else source.faces
        self._n_source = len(source)
        self.vertices, self.weights = locate(source.points, check_faces(faces, len(source)), target.points)

    def values(self, values: Array) -> Array:
        """Interpolate barycentrically. Gradients flow through.

        Parameters
        ----------
        values : ndarray or Tensor, shape (..., n_source)

        Returns
        -------
        ndarray or Tensor, shape (..., n_target)
        """
        corners = self._corners(as_floating(values), "values")
        return (corners * like(self.weights, corners)).sum(-1)

    def labels(self, labels: ArrayLike) -> NDArray[Any]:
        """Let each corner vote for its label with its weight.

        Parameters
        ----------
        labels : array_like, shape (..., n_source)

        Returns
        -------
        ndarray, shape (..., n_target)
        """
        corners = self._corners(np.asarray(labels), "labels")
        votes = ((corners[..., None] == corners[..., None, :]) * self.weights[:, None]).sum(-1)
        return np.take_along_axis(corners, votes.argmax(-1)[..., None], -1)[..., 0]

    def _corners(self, array: Any, name: str) -> Any:
        if array.shape[-1:] != (self._n_source,):
            raise ValueError(
                f"Expected {name} of shape (..., {self._n_source}), received {tuple(array.shape)}."
            )
        return array[..., self.vertices]
