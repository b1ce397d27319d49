"""Networks that are themselves a function on the sphere: Herglotz-NET and its two baselines."""

import math
from collections.abc import Callable, Sequence
from itertools import pairwise

import torch
from torch import Tensor, nn

from neurosphere.sphere._tensors import check_tensor
from neurosphere.sphere.harmonics import check_count

from .encodings import AngleEncoding, HarmonicEncoding, HerglotzEncoding, check_omega
from .scales import ScaledLayer

__all__ = ["HerglotzNet", "Siren", "SphericalSiren"]

Activation = Callable[[Tensor], Tensor]


class _ImplicitNetwork(ScaledLayer):
    """An encoding, then a perceptron with SIREN's initialisation.

    With ``first_omega`` the first layer is SIREN's first: it starts within ±1/fan-in, and its output is
    multiplied by that factor.
    """

    _scale = "first_omega"

    def __init__(
        self,
        encoding: AngleEncoding | HarmonicEncoding | HerglotzEncoding,
        hidden: Sequence[int],
        out_channels: int,
        activation: Activation,
        *,
        first_omega: float | None = None,
        output_bias: bool = True,
    ) -> None:
        super().__init__()
        if not isinstance(hidden, Sequence) or not hidden:
            raise ValueError(
                f"Expected hidden as one width or more, such as (100, 100), received {hidden!r}."
            )
        widths = [encoding.out_channels, *(check_count("a hidden width", width, 1) for width in hidden)]
        self.encoding, self.activation = encoding, activation
        self.first_omega = 1.0 if first_omega is None else check_omega(first_omega)
        layers = [nn.Linear(fan_in, fan_out) for fan_in, fan_out in pairwise(widths)]
        self.hidden = nn.ModuleList(layers)
        self.output = nn.Linear(widths[-1], check_count("out_channels", out_channels, 1), bias=output_bias)
        for layer in *layers, self.output:
            is_first = first_omega is not None and layer is layers[0]
            bound = 1 / layer.in_features if is_first else math.sqrt(6 / layer.in_features)
            nn.init.uniform_(layer.weight, -bound, bound)

    def forward(self, points: Tensor) -> Tensor:
        """Evaluate the network.

        Parameters
        ----------
        points : Tensor, shape (..., 3)
            Directions, of any non-zero length.

        Returns
        -------
        Tensor, shape (..., out_channels)
        """
        check_tensor(points, "points", (3,))
        first, *others = self.hidden
        features = self.encoding(points / points.norm(dim=-1, keepdim=True))
        features = self.activation(self.first_omega * first(features))
        for layer in others:
            features = self.activation(layer(features))
        return self.output(features)


class HerglotzNet(_ImplicitNetwork):
    """A sine network on a `HerglotzEncoding`: smooth everywhere, the poles included.

    The defaults are the paper's.

    Parameters
    ----------
    out_channels : int
    n_atoms : int
    omega0 : float
        As for `HerglotzEncoding`. The network's bandwidth doubles with each 3.3 that it rises; see
        `choose_omega0`.
    hidden : sequence of int
        The width of each hidden layer.
    activation : callable
        Applied to each hidden layer's output.

    References
    ----------
    Hanon et al. (2025), Herglotz-NET, arXiv:2502.13777.

    Examples
    --------
    >>> network = HerglotzNet()
    >>> network(torch.eye(3)).shape, sum(p.numel() for p in network.parameters())
    (torch.Size([3, 1]), 30601)
    """

    encoding: HerglotzEncoding

    def __init__(
        self,
        out_channels: int = 1,
        *,
        n_atoms: int = 50,
        omega0: float = 10.0,
        hidden: Sequence[int] = (100, 100, 100),
        activation: Activation = torch.sin,
    ) -> None:
        super().__init__(HerglotzEncoding(n_atoms, omega0=omega0), hidden, out_channels, activation)


class Siren(_ImplicitNetwork):
    """A sine network on colatitude and longitude: the baseline that ignores the sphere.

    It has a seam at longitude 0, and no derivative at the poles. The defaults are Hanon et al.'s, whose
    parameter count leaves the output without a bias.

    Parameters
    ----------
    out_channels : int
    omega0 : float
        The factor on the first hidden layer, which the paper calls the encoding.
    hidden : sequence of int
    activation : callable
        As for `HerglotzNet`.

    References
    ----------
    Sitzmann et al. (2020), Implicit Neural Representations with Periodic Activation Functions,
    arXiv:2006.09661; as a baseline in Hanon et al. (2025), Herglotz-NET, arXiv:2502.13777.

    Examples
    --------
    >>> sum(p.numel() for p in Siren().parameters())
    30700
    """

    def __init__(
        self,
        out_channels: int = 1,
        *,
        omega0: float = 10.0,
        hidden: Sequence[int] = (100, 100, 100, 100),
        activation: Activation = torch.sin,
    ) -> None:
        super().__init__(
            AngleEncoding(), hidden, out_channels, activation, first_omega=omega0, output_bias=False
        )


class SphericalSiren(_ImplicitNetwork):
    """SPH-SIREN: a sine network on the spherical harmonics of a point. The defaults are Hanon et al.'s.

    Parameters
    ----------
    out_channels : int
    lmax : int
        The highest degree of the encoding, inclusive.
    omega0 : float
        The factor on the first hidden layer.
    hidden : sequence of int
    activation : callable
        As for `HerglotzNet`.

    References
    ----------
    Rußwurm et al. (2024), Geographic Location Encoding with Spherical Harmonics and Sinusoidal Representation
    Networks, arXiv:2310.06743; as a baseline in Hanon et al. (2025), Herglotz-NET, arXiv:2502.13777.

    Examples
    --------
    >>> sum(p.numel() for p in SphericalSiren().parameters())
    22401
    """

    def __init__(
        self,
        out_channels: int = 1,
        *,
        lmax: int = 10,
        omega0: float = 3.0,
        hidden: Sequence[int] = (100, 100),
        activation: Activation = torch.sin,
    ) -> None:
        super().__init__(HarmonicEncoding(lmax), hidden, out_channels, activation, first_omega=omega0)
