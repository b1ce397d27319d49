"""Features of a position on the sphere."""

import torch
from torch import Tensor, nn

from neurosphere.sphere._tensors import Constant, check_tensor, flatten_grid
from neurosphere.sphere.grids import Grid, check_grid
from neurosphere.sphere.harmonics import check_count, list_harmonics, n_coefficients

from .scales import ScaledLayer

__all__ = ["HerglotzEncoding", "PositionalInput"]


class HerglotzEncoding(ScaledLayer):
    """Map points, (..., 3), to the real and then the imaginary parts of each atom, (..., 2 * n_atoms).

    An atom is exp(ω₀ (w aᵀx + b)). Its fixed, complex vector a has aᵀa = 0, which makes it harmonic in all of
    space; w and b are complex and learned. On the sphere its power peaks near degree ω₀ |w| / 2.

    Parameters
    ----------
    n_atoms : int
    omega0 : float
        ω₀. An atom's amplitude reaches exp(ω₀ |w| / 2), so raise it with care. It is saved with the weights.

    Attributes
    ----------
    vectors : Tensor, shape (n_atoms, 2, 3)
        The real and imaginary parts of a: at random, at right angles, and each of length 1/2.
    weight, bias : Parameter, shape (n_atoms, 2)
        The real and imaginary parts of w, which start within ±1/3, and of b, which start at zero.
    out_channels : int

    References
    ----------
    Hanon et al. (2025), Herglotz-NET, arXiv:2502.13777.

    Examples
    --------
    >>> HerglotzEncoding(4)(torch.eye(3)).shape
    torch.Size([3, 8])
    """

    vectors: Tensor
    _scale = "omega0"

    def __init__(self, n_atoms: int = 50, *, omega0: float = 10.0) -> None:
        super().__init__()
        self.n_atoms, self.omega0 = check_count("n_atoms", n_atoms, 1), check_omega(omega0)
        self.out_channels = 2 * self.n_atoms
        self.register_buffer("vectors", _at_right_angles(torch.randn(n_atoms, 2, 3)))
        # SIREN's rule for a first layer of three inputs. A real bias of 1/3 would scale an atom by e^(ω₀/3).
        self.weight = nn.Parameter(torch.empty(n_atoms, 2).uniform_(-1 / 3, 1 / 3))
        self.bias = nn.Parameter(torch.zeros(n_atoms, 2))

    def forward(self, points: Tensor) -> Tensor:
        """Evaluate the atoms.

        Parameters
        ----------
        points : Tensor, shape (..., 3)

        Returns
        -------
        Tensor, shape (..., 2 * n_atoms)
        """
        check_tensor(points, "points", (3,))
        # Squaring up again keeps aᵀa = 0 to rounding after float32 vectors are cast to float64.
        a_real, a_imag = _at_right_angles(self.vectors).unbind(1)
        w_real, w_imag = self.weight.T[..., None]
        slopes = torch.cat([w_real * a_real - w_imag * a_imag, w_real * a_imag + w_imag * a_real])
        exponents = nn.functional.linear(points, self.omega0 * slopes, self.omega0 * self.bias.T.flatten())
        growth, phase = exponents.chunk(2, dim=-1)
        amplitude = growth.exp()
        return torch.cat([amplitude * phase.cos(), amplitude * phase.sin()], dim=-1)

    def extra_repr(self) -> str:
        return f"{self.n_atoms}, omega0={self.omega0}"


class HarmonicEncoding(nn.Module):
    """Map unit vectors, (..., 3), to the harmonics up to ``lmax``, (..., n_coeffs), differentiably."""

    def __init__(self, lmax: int) -> None:
        super().__init__()
        self.lmax, self.out_channels = lmax, n_coefficients(lmax)

    def forward(self, points: Tensor) -> Tensor:
        return torch.stack(list_harmonics(points[..., 0], points[..., 1], points[..., 2], self.lmax), dim=-1)

    def extra_repr(self) -> str:
        return f"lmax={self.lmax}"


class AngleEncoding(nn.Module):
    """Map unit vectors, (..., 3), to colatitude in [0, π] and longitude in [0, 2π), (..., 2)."""

    out_channels = 2

    def forward(self, points: Tensor) -> Tensor:
        x, y, z = points.unbind(-1)
        return torch.stack([torch.atan2(torch.hypot(x, y), z), torch.atan2(y, x) % (2 * torch.pi)], dim=-1)


class PositionalInput(nn.Module):
    """Append an encoding of each point to the channels: (..., C, n_points) to (..., C + E, n_points).

    Put before a `GSNO`, it lets the block treat places differently, and so gives up equivariance. No weight
    depends on the grid.

    Parameters
    ----------
    encoding : Module
        Maps points, (n_points, 3), to features, (n_points, E), as `HerglotzEncoding` does.
    grid : Grid

    Examples
    --------
    >>> from neurosphere.nn import GSNO
    >>> grid, encoding = Grid.healpix(4), HerglotzEncoding(4)
    >>> block = nn.Sequential(PositionalInput(encoding, grid), GSNO(3 + encoding.out_channels, 5, 8, grid))
    >>> block(torch.zeros(2, 3, 192)).shape
    torch.Size([2, 5, 192])
    """

    def __init__(self, encoding: nn.Module, grid: Grid) -> None:
        super().__init__()
        self.encoding, self.grid, self._points = encoding, check_grid(grid), Constant(grid.points)

    def forward(self, values: Tensor) -> Tensor:
        """Append the encoding.

        Parameters
        ----------
        values : Tensor, shape (..., C, n_points) or (..., C, nlat, nlon)

        Returns
        -------
        Tensor, shape (..., C + E, n_points)
            With rings and longitudes apart if they came so, and its grid has them.
        """
        if (flat := flatten_grid(values, self.grid.shape)) is not values:
            return self.forward(flat).unflatten(-1, self.grid.shape)
        check_tensor(values, "values", (len(self.grid),), f" on {self.grid}")
        if values.ndim < 2:
            raise ValueError(
                f"Expected values of shape (..., channels, {len(self.grid)}), received {tuple(values.shape)}."
            )
        features = self.encoding(self._points.like(values)).T
        return torch.cat([values, features.expand(*values.shape[:-2], -1, -1)], dim=-2)

    def extra_repr(self) -> str:
        return str(self.grid)


def check_omega(omega0: float) -> float:
    """Return ``omega0`` as a ``float``, or raise if it is not positive and finite."""
    if not 0 < omega0 < torch.inf:
        raise ValueError(f"Expected a positive, finite omega0, received {omega0}.")
    return float(omega0)


def _at_right_angles(pairs: Tensor) -> Tensor:
    """Make each pair of vectors, (n, 2, 3), orthogonal and of length 1/2."""
    first, second = pairs.unbind(1)
    second = torch.linalg.cross(torch.linalg.cross(first, second), first)
    return nn.functional.normalize(torch.stack([first, second], dim=1), dim=-1) / 2
