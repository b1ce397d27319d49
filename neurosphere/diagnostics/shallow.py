"""A shallow ReLU network, and what theory says of its harmonics under gradient descent."""

from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from neurosphere.sphere._arrays import to_numpy
from neurosphere.sphere._tensors import check_tensor
from neurosphere.sphere.grids import Grid, unit_vectors
from neurosphere.sphere.harmonics import check_count, degrees, list_harmonics, real_harmonics

from .relu import CapIntegrals, cap_integrals

__all__ = ["ShallowReluNetwork"]

# Singular values below this fraction of the largest are left out of a fit, to keep amplitudes trainable.
_FIT_CUTOFF = 1e-3


class CoefficientRates(NamedTuple):
    """How fast each coefficient changes through each kind of parameter; each has shape (n_coeffs,)."""

    amplitudes: NDArray[np.float64]
    directions: NDArray[np.float64]
    biases: NDArray[np.float64]

    @property
    def total(self) -> NDArray[np.float64]:
        """The sum of the three."""
        return self.amplitudes + self.directions + self.biases


class ShallowReluNetwork(nn.Module):
    """u(x) = Σ_i a_i max(w_i · x + b_i, 0), from unit vectors, (..., 3), to values, (..., 1).

    Parameters
    ----------
    width : int
        The number of neurons.
    train_directions : bool
        Whether w and b are learned, as well as a. Each w starts at unit length, and is not held there.
    bias : bool
        Whether there is a b. Without it the network has no odd degree above 1.

    Attributes
    ----------
    amplitudes : Parameter, shape (width,)
    directions : Parameter, shape (width, 3)
    biases : Parameter, shape (width,)
        Zero and never learned without ``bias``.

    References
    ----------
    Zhai (2025), Is the Frequency Principle always valid?, arXiv:2508.17323.

    Examples
    --------
    >>> network, grid = ShallowReluNetwork(), Grid.healpix(4)
    >>> network(torch.eye(3)).shape, network.coefficients(4).shape
    (torch.Size([3, 1]), (25,))
    >>> network.coefficient_rates(grid, grid.points[:, 2] ** 2, 4).total.shape
    (25,)
    """

    def __init__(self, width: int = 100, *, train_directions: bool = False, bias: bool = False) -> None:
        super().__init__()
        bound = check_count("width", width, 1) ** -0.5
        self.amplitudes = nn.Parameter(torch.empty(width).uniform_(-bound, bound))
        directions = nn.functional.normalize(torch.randn(width, 3), dim=-1)
        self.directions = nn.Parameter(directions, requires_grad=train_directions)
        biases = torch.empty(width).uniform_(-1, 1) if bias else torch.zeros(width)
        self.biases = nn.Parameter(biases, requires_grad=train_directions and bias)

    def forward(self, points: Tensor) -> Tensor:
        """Evaluate u at unit vectors.

        Parameters
        ----------
        points : Tensor, shape (..., 3)

        Returns
        -------
        Tensor, shape (..., 1)
        """
        check_tensor(points, "points", (3,))
        return torch.relu(points @ self.directions.T + self.biases) @ self.amplitudes[:, None]

    def initialise_high_frequency(self, points: Any, *, frequency: int = 10) -> None:
        """Set the amplitudes so that u follows sin(kθ) cos(kφ) at ``points``, by least squares.

        For an even ``frequency`` k that pattern is odd, so without biases it can be followed only at about as
        many points as there are neurons, such as the training points, and not between them. The amplitudes
        come out large: with learned directions, keep to the paper's learning rate of 0.001.

        Parameters
        ----------
        points : array_like, shape (n, 3)
        frequency : int
        """
        frequency = check_count("frequency", frequency, 1)
        points = unit_vectors(to_numpy(points))
        x, y, z = points.T
        pattern = np.sin(frequency * np.arccos(z)) * np.cos(frequency * np.arctan2(y, x))
        amplitudes = np.linalg.lstsq(self._activations(points), pattern, rcond=_FIT_CUTOFF)[0]
        with torch.no_grad():
            self.amplitudes.copy_(torch.from_numpy(amplitudes))

    def coefficients(self, lmax: int) -> NDArray[np.float64]:
        """Give the network's harmonic coefficients in closed form: no grid aliases them.

        Parameters
        ----------
        lmax : int

        Returns
        -------
        ndarray, shape (n_coeffs,)
        """
        axes, lengths, caps = self._neurons(lmax)
        return (to_numpy(self.amplitudes) * lengths) @ (caps.relu * real_harmonics(axes, lmax))

    def coefficient_rates(self, grid: Grid, target: Any, lmax: int) -> CoefficientRates:
        """Predict d/dt of `coefficients` under gradient flow on ½ Σ weights · (u - target)² over ``grid``.

        A step of plain gradient descent changes them by about its learning rate times this.

        Parameters
        ----------
        grid : Grid
            The training points, perhaps by `Grid.from_points`. Its weights sum to 4π.
        target : ndarray or Tensor, shape (n_points,)
        lmax : int

        Returns
        -------
        named tuple of ndarray, each of shape (n_coeffs,)
            ``amplitudes`` (the paper's C), ``directions`` (its G) and ``biases``, with their sum as
            ``total``. Parameters that are not learned contribute zero.
        """
        d_amplitudes, d_directions, d_biases = self._velocities(grid, to_numpy(target))
        amplitudes, (axes, lengths, caps) = to_numpy(self.amplitudes), self._neurons(lmax)
        basis = real_harmonics(axes, lmax)
        stretch = (d_directions * axes).sum(axis=-1, keepdims=True)
        rotating = _harmonic_slopes(axes, d_directions - stretch * axes, lmax)
        return CoefficientRates(
            (d_amplitudes * lengths) @ (caps.relu * basis),
            amplitudes @ (caps.ramp * basis * stretch + caps.relu * rotating),
            (amplitudes * d_biases) @ (caps.step * basis),
        )

    def extra_repr(self) -> str:
        return f"{len(self.amplitudes)}, train_directions={self.directions.requires_grad}"

    def _activations(self, points: np.ndarray) -> np.ndarray:
        return np.maximum(points @ to_numpy(self.directions).T + to_numpy(self.biases), 0)

    def _neurons(self, lmax: int) -> tuple[np.ndarray, np.ndarray, CapIntegrals]:
        """Give each neuron's axis, the length of its w, and its cap integrals for each coefficient."""
        directions, degree = to_numpy(self.directions), degrees(lmax)
        lengths = np.linalg.norm(directions, axis=-1)
        caps = cap_integrals(lmax, to_numpy(self.biases) / lengths)
        return directions / lengths[:, None], lengths, CapIntegrals(*(cap[:, degree] for cap in caps))

    def _velocities(self, grid: Grid, target: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Give minus the gradient of the loss in a, w and b."""
        if target.shape != (len(grid),):
            raise ValueError(f"Expected target of shape ({len(grid)},) on {grid}, received {target.shape}.")
        amplitudes, activations = to_numpy(self.amplitudes), self._activations(grid.points)
        pull = grid.weights * (target - activations @ amplitudes)
        pull_on_neurons = pull * (activations > 0).T * amplitudes[:, None]
        return (
            pull @ activations * self.amplitudes.requires_grad,
            pull_on_neurons @ grid.points * self.directions.requires_grad,
            pull_on_neurons.sum(axis=-1) * self.biases.requires_grad,
        )


def _harmonic_slopes(points: np.ndarray, tangents: np.ndarray, lmax: int) -> np.ndarray:
    """Differentiate the harmonics along ``tangents``. They are polynomials, so a complex step is exact."""
    step = 1e-30
    x, y, z = (points + 1j * step * tangents).T
    return np.stack(list_harmonics(x, y, z, lmax), axis=-1).imag / step
