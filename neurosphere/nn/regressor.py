"""A scikit-learn regressor for scattered values on a sphere."""

import warnings
from collections.abc import Callable, Iterator
from itertools import islice
from typing import Any, Self

import numpy as np
import torch
from numpy.typing import ArrayLike, NDArray
from sklearn.base import BaseEstimator, MultiOutputMixin, RegressorMixin
from sklearn.utils import check_random_state
from sklearn.utils.validation import check_is_fitted, validate_data
from torch import Tensor, nn

from neurosphere.sphere.grids import unit_vectors
from neurosphere.sphere.harmonics import check_count

from .bandwidth import measure_scales
from .implicit import HerglotzNet

__all__ = ["SphericalRegressor"]

_POINTS_PER_PREDICTION = 8192


class SphericalRegressor(MultiOutputMixin, RegressorMixin, BaseEstimator):
    """Fit an implicit network to values at scattered directions, by Adam on the squared error.

    Parameters
    ----------
    network : callable
        Builds the network from the number of outputs: `HerglotzNet`, `SphericalSiren`, `Siren`, or a
        ``functools.partial`` of one that sets its options.
    n_steps : int
        How many batches to train on.
    batch_size : int
    learning_rate : float
        The first step's; it falls to zero along a cosine.
    device : str
        Where to train. The fitted network lies on the CPU.
    random_state : int, RandomState or None
        Seeds the initial weights and the batches. torch's own generator is left as it was.

    Attributes
    ----------
    network_ : Module
        Maps directions, (..., 3), to (..., n_outputs) in the units of ``y``, in float64. `spherical_gradient`
        and `spherical_laplacian` take it.
    loss_curve_ : ndarray, shape (n_steps,)
        The mean squared error of each batch, over the variance of ``y``.

    Examples
    --------
    >>> from neurosphere.sphere import Grid
    >>> train, test = Grid.icosahedral(3).points, Grid.healpix(4).points
    >>> regressor = SphericalRegressor(n_steps=100, random_state=0).fit(train, train[:, 0] * train[:, 2])
    >>> regressor.score(test, test[:, 0] * test[:, 2]) > 0.95
    True
    """

    def __init__(
        self,
        network: Callable[[int], nn.Module] = HerglotzNet,
        *,
        n_steps: int = 2000,
        batch_size: int = 2048,
        learning_rate: float = 1e-3,
        device: str = "cpu",
        random_state: Any = None,
    ) -> None:
        self.network = network
        self.n_steps = n_steps
        self.batch_size = batch_size
        self.learning_rate = learning_rate
        self.device = device
        self.random_state = random_state

    def fit(self, X: ArrayLike, y: ArrayLike, sample_weight: ArrayLike | None = None) -> Self:
        """Train a new network.

        Parameters
        ----------
        X : array_like, shape (n_samples, 3)
            Directions, of any non-zero length.
        y : array_like, shape (n_samples,) or (n_samples, n_outputs)
            In any units: it is standardised for training.
        sample_weight : array_like, shape (n_samples,), optional
            On a grid, pass its ``weights``.

        Returns
        -------
        self

        Warns
        -----
        UserWarning
            Before training, if the ``omega0`` that you gave a `HerglotzNet` is too high for the spacing of
            ``X``. The default network lowers its own.
        """
        self._check_settings()
        points, targets = validate_data(self, X, y, dtype=np.float64, multi_output=True, y_numeric=True)
        points, weights = self._directions(points), _check_weights(sample_weight, len(points))
        columns = targets.reshape(len(targets), -1).astype(np.float64)
        mean = np.average(columns, axis=0, weights=weights)
        scale = np.sqrt(np.average((columns - mean) ** 2, axis=0, weights=weights))
        standardised = (columns - mean) / np.where(scale > 0, scale, 1)
        with torch.random.fork_rng(devices=[]), torch.enable_grad():
            torch.default_generator.manual_seed(int(check_random_state(self.random_state).randint(2**31 - 1)))
            network = self._build(points[weights > 0], standardised[weights > 0]).to(
                self.device, torch.float32
            )
            self.loss_curve_ = self._train(network, points, standardised, weights)
        # In float64 a large mean cannot swallow the detail, nor the batch size change a prediction.
        self.network_ = _InOriginalUnits(network.cpu().double(), mean, scale).eval().requires_grad_(False)
        self._output_shape = targets.shape[1:]
        return self

    def predict(self, X: ArrayLike) -> NDArray[np.float64]:
        """Evaluate the fit, in the units of ``y``.

        Parameters
        ----------
        X : array_like, shape (n_samples, 3)

        Returns
        -------
        ndarray, shape (n_samples,) or (n_samples, n_outputs)
        """
        check_is_fitted(self, "network_")
        points = torch.from_numpy(self._directions(validate_data(self, X, dtype=np.float64, reset=False)))
        with torch.no_grad():
            values = torch.cat([self.network_(part) for part in points.split(_POINTS_PER_PREDICTION)])
        return values.numpy().reshape(len(points), *self._output_shape)

    def _build(self, points: np.ndarray, columns: np.ndarray) -> nn.Module:
        """The loss cannot show aliasing: a network may fit every sample, and nothing between them."""
        network = self.network(columns.shape[1])
        if not isinstance(network, HerglotzNet) or network.activation is not torch.sin:
            return network
        omega0, scales = network.encoding.omega0, measure_scales(points, columns)
        if scales is None or omega0 <= scales.highest_omega:
            return network
        if self.network is HerglotzNet:
            network.encoding.omega0 = scales.best_omega
        else:
            warnings.warn(
                f"Expected omega0 of at most {scales.highest_omega} for these {len(points)} samples, "
                f"received {omega0:g}, at which the network varies faster than they can resolve; "
                f"use omega0={scales.best_omega}, which choose_omega0 gives.",
                stacklevel=3,
            )
        return network

    def _directions(self, points: np.ndarray) -> np.ndarray:
        return unit_vectors(points, "X")

    def _check_settings(self) -> None:
        if isinstance(self.network, nn.Module) or not callable(self.network):
            raise TypeError(
                "Expected network as a class such as HerglotzNet, or a functools.partial of one, "
                f"received an instance of {type(self.network).__name__}."
            )
        check_count("n_steps", self.n_steps, 1)
        check_count("batch_size", self.batch_size, 1)
        if not self.learning_rate > 0:
            raise ValueError(f"Expected a positive learning_rate, received {self.learning_rate}.")

    def _train(self, network: nn.Module, *arrays: np.ndarray) -> NDArray[np.float64]:
        points, targets, weights = (torch.tensor(a, dtype=torch.float32, device=self.device) for a in arrays)
        optimiser = torch.optim.Adam(network.parameters(), lr=self.learning_rate)
        schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimiser, self.n_steps)
        losses = points.new_empty(self.n_steps)
        for step, batch in enumerate(islice(_batches(len(points), self.batch_size), self.n_steps)):
            loss = ((network(points[batch]) - targets[batch]).square() * weights[batch, None]).mean()
            optimiser.zero_grad()
            loss.backward()
            optimiser.step()
            schedule.step()
            losses[step] = loss.detach()
        if not losses.isfinite().all():
            raise ValueError(
                f"Expected a finite loss, received {losses[-1]}; lower learning_rate or the network's omega0."
            )
        return losses.cpu().double().numpy()


class _InOriginalUnits(nn.Module):
    mean: Tensor
    scale: Tensor

    def __init__(self, network: nn.Module, mean: np.ndarray, scale: np.ndarray) -> None:
        super().__init__()
        self.network = network
        self.register_buffer("mean", torch.from_numpy(mean))
        self.register_buffer("scale", torch.from_numpy(scale))

    def forward(self, points: Tensor) -> Tensor:
        return self.network(points.to(self.mean.dtype)) * self.scale + self.mean


def _batches(n_samples: int, batch_size: int) -> Iterator[Tensor]:
    """Shuffle for ever, in batches of even size, so that no remainder of a few points takes a whole step."""
    while True:
        yield from torch.randperm(n_samples).tensor_split(-(-n_samples // batch_size))


def _check_weights(sample_weight: ArrayLike | None, n_samples: int) -> np.ndarray:
    """Give weights whose mean is one."""
    weights = np.ones(n_samples) if sample_weight is None else np.asarray(sample_weight, dtype=np.float64)
    if weights.shape != (n_samples,):
        raise ValueError(f"Expected sample_weight of shape ({n_samples},), received {weights.shape}.")
    if not (np.isfinite(weights).all() and weights.min() >= 0 and weights.any()):
        raise ValueError(
            "Expected sample_weight to be finite, non-negative and not all zero, "
            f"received {weights.min()} to {weights.max()}."
        )
    return weights / weights.mean()
