"""Sets of points on the unit sphere, with quadrature weights."""

from dataclasses import dataclass
from functools import cached_property
from math import isqrt, prod
from typing import Literal

import numpy as np
from numpy.typing import ArrayLike, NDArray

from .harmonics import check_count

__all__ = ["Grid"]


@dataclass(frozen=True, eq=False)
class Rings:
    """Circles of latitude from north to south, each of evenly spaced points; one entry a ring."""

    colatitudes: NDArray[np.float64]
    sizes: NDArray[np.int64]
    first_longitudes: NDArray[np.float64]
    point_weights: NDArray[np.float64]
    #: For each point of the grid, its place when points are counted ring by ring. None if they are so stored.
    order: NDArray[np.int64] | None = None

    @cached_property
    def n_mirrored(self) -> int:
        """How many there are, once a lone north pole is given a mirror image."""
        return len(self.sizes) + int(not np.isclose(self.colatitudes[0], np.pi - self.colatitudes[-1]))

    @cached_property
    def is_healpix(self) -> bool:
        return bool(self.first_longitudes.any())

    def integrates(self, degree: int) -> bool:
        """Whether the weights are exact for every harmonic up to ``degree``."""
        zonal = np.polynomial.legendre.legvander(np.cos(self.colatitudes), degree)
        errors = (self.sizes * self.point_weights) @ zonal[:, 1:]
        return bool(degree < self.sizes.min() and abs(errors).max(initial=0) < 1e-11)


@dataclass(frozen=True, eq=False, repr=False)
class Grid:
    """Points on the unit sphere. Build one with a class method.

    Values on any grid lie on one last axis of length ``len(grid)``.

    Attributes
    ----------
    points : ndarray, shape (n_points, 3)
        Unit vectors.
    weights : ndarray, shape (n_points,)
        Each point's area in steradians; ``values @ weights`` approximates the integral over the sphere.
    shape : tuple of int
        ``(nlat, nlon)`` for Gauss and equiangular grids, whose rows run from north to south and whose
        columns run east from longitude 0; otherwise ``(n_points,)``.
    faces : ndarray, shape (n_faces, 3), or None
        Outward-facing triangles, on an icosahedral grid.

    Examples
    --------
    >>> grid = Grid.gauss(16)
    >>> grid.shape, grid.points.shape, grid.max_degree()
    ((16, 32), (512, 3), 15)
    >>> float((grid.points[:, 2] ** 2 @ grid.weights / np.pi).round(12))  # 4π/3
    1.333333333333
    """

    points: NDArray[np.float64]
    weights: NDArray[np.float64]
    shape: tuple[int, ...]
    _name: str
    _band_limit: int | None = None
    _rings: Rings | None = None
    _is_hemisphere: bool = False
    faces: NDArray[np.int64] | None = None

    def __len__(self) -> int:
        return prod(self.shape)

    def __repr__(self) -> str:
        return f"Grid.{self._name}"

    def __eq__(self, other: object) -> bool:
        return (
            isinstance(other, Grid)
            and self._name == other._name
            and np.array_equal(self.points, other.points)
            and np.array_equal(self.weights, other.weights)
        )

    def __hash__(self) -> int:
        return hash(self._name)

    @classmethod
    def gauss(cls, nlat: int, nlon: int | None = None) -> "Grid":
        """Build a Gauss-Legendre grid, exact to degree ``nlat - 1``.

        Parameters
        ----------
        nlat : int
        nlon : int, optional
            ``2 * nlat`` by default.

        Returns
        -------
        Grid
        """
        from scipy.special import roots_legendre

        nlat, nlon = _check_shape(nlat, nlon, 1)
        heights, weights = roots_legendre(nlat)
        return _rectangular(f"gauss({nlat}, {nlon})", np.arccos(-heights), weights, nlon, nlat - 1)

    @classmethod
    def equiangular(
        cls,
        nlat: int,
        nlon: int | None = None,
        *,
        kind: Literal["poles", "centred", "driscoll-healy"] = "poles",
    ) -> "Grid":
        """Build a grid evenly spaced in latitude and longitude.

        Parameters
        ----------
        nlat : int
        nlon : int, optional
            ``2 * nlat`` by default.
        kind : {"poles", "centred", "driscoll-healy"}
            Row j lies at colatitude πj / (nlat - 1), π(j + ½) / nlat or πj / nlat radians, in that order.

        Returns
        -------
        Grid

        Examples
        --------
        >>> Grid.equiangular(3, 4).points[::4, 2].round(12)
        array([ 1.,  0., -1.])
        """
        nlat, nlon = _check_shape(nlat, nlon, 2)
        steps = {"poles": (0, nlat - 1), "centred": (0.5, nlat), "driscoll-healy": (0, nlat)}
        if kind not in steps:
            raise ValueError(f"Expected kind to be one of {list(steps)}, received {kind!r}.")
        offset, intervals = steps[kind]
        colatitudes = np.pi * (np.arange(nlat) + offset) / intervals
        # Driscoll and Healy give their lone pole no weight, which keeps the rule symmetric.
        unused = int(kind == "driscoll-healy")
        weights = np.pad(_interpolatory_weights(colatitudes[unused:]), (unused, 0))
        band_limit = nlat - 1 if kind == "centred" else nlat - 2
        return _rectangular(f"equiangular({nlat}, {nlon}, {kind=})", colatitudes, weights, nlon, band_limit)

    @classmethod
    def healpix(cls, nside: int, *, nested: bool = False) -> "Grid":
        """Build the centres of 12 nside² equal-area pixels; good to degree 2 nside.

        Parameters
        ----------
        nside : int
        nested : bool
            NESTED order, not RING.

        Returns
        -------
        Grid

        References
        ----------
        Górski et al. (2005), ApJ 622, 759.

        Examples
        --------
        >>> len(Grid.healpix(8))
        768
        """
        nside = check_count("nside", nside, 1)
        order = None
        if nested:
            if nside & (nside - 1):
                raise ValueError(f"Expected a power of two for the nside of a NESTED grid, received {nside}.")
            import healpy  # slow to import, and RING grids do without it

            order = healpy.nest2ring(nside, np.arange(12 * nside**2))
        ring = np.arange(1, 4 * nside)
        quarter = np.minimum(np.minimum(ring, 4 * nside - ring), nside)
        in_cap = quarter < nside
        cap_heights = np.sign(2 * nside - ring) * (1 - quarter**2 / (3 * nside**2))
        heights = np.where(in_cap, cap_heights, (4 * nside - 2 * ring) / (3 * nside))
        first_longitudes = (in_cap | ((ring - nside) % 2 == 0)) * np.pi / (4 * quarter)
        weights = np.full(len(ring), np.pi / (3 * nside**2))
        rings = Rings(np.arccos(heights), 4 * quarter, first_longitudes, weights, order)
        name = f"healpix({nside}, nested=True)" if nested else f"healpix({nside})"
        return _from_rings(name, rings, (12 * nside**2,), 2 * nside)

    @classmethod
    def icosahedral(cls, order: int) -> "Grid":
        """Build the 10 · 4^order + 2 vertices of a subdivided icosahedron; good to degree 2^(order + 1).

        Each order begins with the vertices of the order below. Order 5 has as many as FreeSurfer's
        fsaverage5, but they are other points: move its data here with `MeshResampler`.

        Parameters
        ----------
        order : int

        Returns
        -------
        Grid

        Examples
        --------
        >>> grid = Grid.icosahedral(2)
        >>> len(grid), grid.faces.shape
        (162, (320, 3))
        """
        from .meshes import icosphere, vertex_areas

        points, faces = icosphere(check_count("order", order, 0))
        weights = vertex_areas(points, faces)
        return cls(points, weights, (len(points),), f"icosahedral({order})", 2 ** (order + 1), faces=faces)

    @classmethod
    def from_points(cls, points: ArrayLike, *, weights: ArrayLike | None = None) -> "Grid":
        """Build a grid of scattered points.

        Parameters
        ----------
        points : array_like, shape (n_points, 3)
            Directions, of any non-zero length.
        weights : array_like, shape (n_points,), optional
            Positive weights, rescaled to sum to 4π. Equal by default.

        Returns
        -------
        Grid

        Examples
        --------
        >>> Grid.from_points([[0, 0, 2], [3, 4, 0]]).points
        array([[0. , 0. , 1. ],
               [0.6, 0.8, 0. ]])
        """
        points = unit_vectors(points)
        weights = np.ones(len(points)) if weights is None else np.asarray(weights, dtype=np.float64)
        if weights.shape != (len(points),):
            raise ValueError(f"Expected weights of shape ({len(points)},), received {weights.shape}.")
        if n_bad := np.count_nonzero(~(np.isfinite(weights) & (weights > 0))):
            raise ValueError(f"Expected positive, finite weights, received {n_bad} that are not.")
        weights = weights * (4 * np.pi / weights.sum())
        return cls(points, weights, (len(points),), f"from_points(<{len(points)} points>)")

    def hemisphere(self) -> "Grid":
        """Keep the first point of each antipodal pair, with the weight of both: enough for even degrees.

        Returns
        -------
        Grid

        Examples
        --------
        >>> len(Grid.healpix(4).hemisphere())
        96
        """
        from scipy.spatial import KDTree

        # Copies of one point, as at a pole, all name the same neighbour and are merged.
        tree = KDTree(self.points.round(12))
        distances, opposite = tree.query(-tree.data)
        if n_alone := np.count_nonzero(distances > 1e-6):
            raise ValueError(
                f"Expected every point of {self} to have an antipode, received {n_alone} without one."
            )
        kept, pair = np.unique(np.minimum(opposite, opposite[opposite]), return_inverse=True)
        weights = np.bincount(pair, self.weights).astype(np.float64)
        name = f"{self._name}.hemisphere()"
        return Grid(self.points[kept], weights, (len(kept),), name, self._band_limit, _is_hemisphere=True)

    def max_degree(self, *, even: bool = False) -> int:
        """Give the highest degree that values on this grid determine.

        For scattered points this only counts them; a transform also checks how evenly they are spread.

        Parameters
        ----------
        even : bool
            Even degrees only.

        Returns
        -------
        int
        """
        if self._is_hemisphere and not even:
            return 0
        if self._band_limit is not None:
            return self._band_limit
        return (isqrt(8 * len(self) + 1) - 3) // 4 * 2 if even else isqrt(len(self)) - 1


def check_grid(grid: Grid) -> Grid:
    if not isinstance(grid, Grid):
        raise TypeError(f"Expected a Grid, such as Grid.from_points(xyz), received {type(grid).__name__}.")
    return grid


def unit_vectors(points: ArrayLike, name: str = "points") -> NDArray[np.float64]:
    """Check an (n, 3) array of directions and scale each to length one."""
    points = np.asarray(points, dtype=np.float64)
    if points.ndim != 2 or points.shape[1] != 3 or not len(points):
        raise ValueError(f"Expected {name} of shape (n, 3) with n > 0, received {points.shape}.")
    lengths = np.linalg.norm(points, axis=1, keepdims=True)
    if n_bad := np.count_nonzero(~(np.isfinite(lengths) & (lengths > 0))):
        raise ValueError(f"Expected finite, non-zero {name}, received {n_bad} that are not.")
    return points / lengths


def _check_shape(nlat: int, nlon: int | None, min_nlat: int) -> tuple[int, int]:
    nlat = check_count("nlat", nlat, min_nlat)
    return nlat, 2 * nlat if nlon is None else check_count("nlon", nlon, 1)


def _interpolatory_weights(colatitudes: np.ndarray) -> np.ndarray:
    """Solve for the weights that integrate cos(kθ) sin θ exactly for as many k as there are nodes."""
    k = np.arange(len(colatitudes))
    integrals = np.zeros(len(k))
    integrals[::2] = 2 / (1 - k[::2] ** 2)
    return np.linalg.solve(np.cos(np.outer(k, colatitudes)), integrals)


def _rectangular(name: str, colatitudes: np.ndarray, weights: np.ndarray, nlon: int, band_limit: int) -> Grid:
    nlat = len(colatitudes)
    rings = Rings(colatitudes, np.full(nlat, nlon), np.zeros(nlat), weights * (2 * np.pi / nlon))
    return _from_rings(name, rings, (nlat, nlon), min(band_limit, (nlon - 1) // 2))


def _from_rings(name: str, rings: Rings, shape: tuple[int, ...], band_limit: int) -> Grid:
    ring = np.repeat(np.arange(len(rings.sizes)), rings.sizes)
    place = np.arange(len(ring)) - (np.cumsum(rings.sizes) - rings.sizes)[ring]
    if rings.order is not None:
        ring, place = ring[rings.order], place[rings.order]
    longitudes = rings.first_longitudes[ring] + 2 * np.pi * place / rings.sizes[ring]
    radii, heights = np.sin(rings.colatitudes)[ring], np.cos(rings.colatitudes)[ring]
    points = np.stack([radii * np.cos(longitudes), radii * np.sin(longitudes), heights], axis=-1)
    return Grid(points, rings.point_weights[ring], shape, name, band_limit, rings)
