"""The GSNO that labels one hemisphere's registered folding."""

from collections.abc import Sequence
from functools import cached_property
from itertools import pairwise

import torch
from torch import Tensor, nn

from neurosphere.cortex.networks.config import Architecture
from neurosphere.cortex.registration.alignment import Registration
from neurosphere.cortex.registration.fields import LMAX, Field, healpix_points
from neurosphere.cortex.registration.template import Template
from neurosphere.cortex.registration.warps import displace
from neurosphere.nn import GSNO, GreenOperator, HerglotzEncoding, Pattern
from neurosphere.nn.kernels import Kernel
from neurosphere.sphere import Grid, n_coefficients
from neurosphere.sphere._tensors import Constant

_REGISTERED_INPUTS = 13
_DISPLACEMENT_UNIT = 0.02  # radians
_PRIOR_FLOOR = 0.003


class SeparableInvariant(GreenOperator):
    """The invariant operator with one pattern for each output, and not for each pair of channels.

    At these degrees the full one would hold nearly all of a network's weights.
    """

    def __init__(self, in_channels: int, out_channels: int, lmax: int, *, even: bool = False) -> None:
        super().__init__(in_channels, out_channels, lmax, even=even)
        self.weight = self._channel_weights()
        self.pattern = nn.Parameter(
            torch.randn(self.n_coefficients, out_channels, 1) / self.n_coefficients**0.5
        )

    def kernels(self) -> Sequence[Kernel]:
        return [Pattern(0.1 * self.pattern * self.weight)]


class _Positions(nn.Module):
    """Mixes the inputs at each point, with gains and offsets that Herglotz features of the point set."""

    def __init__(self, inputs: int, channels: int, atoms: int, grid: Grid) -> None:
        super().__init__()
        self.encoding, self._points = HerglotzEncoding(atoms), Constant(grid.points)
        self.mix, self.steer = nn.Linear(inputs, channels, bias=False), nn.Linear(2 * atoms, 2 * channels)

    def forward(self, inputs: Tensor) -> Tensor:
        gain, offset = (0.3 * self.steer(self.encoding(self._points.like(inputs)))).chunk(2, dim=-1)
        return (self.mix(inputs.mT) * (1 + gain) + offset).mT.contiguous()


class HemisphereNetwork(nn.Module):
    """Maps what `describe` gives, (batch, inputs, pixels), to logits (batch, pixels, regions).

    With a prior, which is each region's fraction of the registered training labels at each place, the network
    says where to read that and what to add to it.
    """

    prior: Tensor

    def __init__(self, sizes: Architecture, regions: int, *, registered: bool) -> None:
        super().__init__()
        self.nside, grid = sizes.nside, Grid.healpix(sizes.nside)
        self.template = Template() if registered else None
        inputs = _REGISTERED_INPUTS if registered else 2
        self.positions = (
            _Positions(inputs, sizes.channels, sizes.atoms, grid) if sizes.atoms else nn.Identity()
        )
        widths = [sizes.channels if sizes.atoms else inputs] + [sizes.channels] * len(sizes.degrees)
        branches = [SeparableInvariant if name == "invariant" else name for name in sizes.branches]
        self.blocks = nn.ModuleList(
            GSNO(*pair, lmax, grid, branches=branches)
            for pair, lmax in zip(pairwise(widths), sizes.degrees, strict=True)
        )
        self.head = nn.Linear(sizes.channels, regions)
        self.steer = nn.Linear(sizes.channels, 4) if sizes.prior else None
        if self.steer is not None:
            self.register_buffer("prior", torch.zeros(regions, n_coefficients(LMAX), dtype=torch.float16))
            for parameter in (*self.head.parameters(), *self.steer.parameters()):
                nn.init.zeros_(parameter)

    def describe(self, registration: Registration) -> Tensor:
        """The folding, the template, their difference along the template's slopes, and the warp so far."""
        points = healpix_points(self.nside)
        folding = registration.folding(registration.places(points))
        if self.template is None:
            return folding
        mean, slopes = self._landscape
        pulls = ((folding - mean)[:, None] * slopes).flatten(0, 1)
        displacement = (registration.places(points) @ registration.rotation.T - points).T
        return torch.cat([folding, mean, 0.2 * pulls, 10 * displacement])

    def forward(self, inputs: Tensor) -> Tensor:
        first, *others = self.blocks
        state = first(self.positions(inputs))
        for block in others:
            state = state + block(state)
        logits = self.head(state.mT).float()
        if self.steer is None:
            return logits
        displacement, trust = self.steer(state.mT).float().split([3, 1], dim=-1)
        places = displace(
            healpix_points(self.nside).to(displacement.device), _DISPLACEMENT_UNIT * displacement
        )
        fractions = self.prior_field(places.flatten(0, 1)).T.unflatten(0, places.shape[:2])
        return logits + (1 + 0.3 * trust) * torch.log(fractions.clamp(min=0) + _PRIOR_FLOOR)

    @cached_property
    def prior_field(self) -> Field:
        # The blur quiets the ringing at the regions' edges.
        return Field(self.prior.float().cpu()).blur(0.8)

    @cached_property
    def _landscape(self) -> tuple[Tensor, Tensor]:
        """The template's mean (2, pixels) and its slopes (2, 3, pixels)."""
        assert self.template is not None
        points, mean = healpix_points(self.nside), self.template.fields[0]
        steps = _DISPLACEMENT_UNIT * torch.eye(3)
        slopes = [mean(displace(points, step)) - mean(displace(points, -step)) for step in steps]
        return mean(points), torch.stack(slopes, dim=1) / (2 * _DISPLACEMENT_UNIT)


class CortexNetwork(nn.ModuleDict):
    """A `SideNetwork` under ``"lh"``, ``"rh"`` or both, trained in step on a batch for each."""

    def forward(self, *inputs: Tensor) -> list[Tensor]:
        return [network(batch) for network, batch in zip(self.values(), inputs, strict=True)]

    def by_hemi(self) -> dict[str, HemisphereNetwork]:
        return {hemi: network for hemi, network in self.items() if isinstance(network, HemisphereNetwork)}
