"""Networks from an image on a grid, (batch, 1, points), to ten logits. They differ only in their operator."""

from collections.abc import Callable, Sequence
from functools import partial
from itertools import pairwise

from torch import Tensor, nn

from neurosphere.nn import GSNO, LocalOperator
from neurosphere.nn.fused import ALL_BRANCHES
from neurosphere.sphere import Grid
from neurosphere.sphere._tensors import Constant

Layer = Callable[[int, int, Grid, Grid, bool], nn.Module]


class _Classifier(nn.Module):
    """Four layers on ever coarser grids, then the mean over the sphere."""

    def __init__(self, layer: Layer, grid: Grid, width: int) -> None:
        super().__init__()
        rings = [max(2, round(grid.shape[0] * fraction)) for fraction in (0.375, 0.25, 0.19, 0.125)]
        grids, widths = [grid, *map(Grid.gauss, rings)], [1, width // 4, width // 2, width // 2, width]
        self.layers = nn.Sequential()
        for channels, (source, target) in zip(pairwise(widths), pairwise(grids), strict=True):
            self.layers.extend(
                [layer(*channels, source, target, source is grid), nn.BatchNorm1d(channels[1]), nn.GELU()]
            )
        self.head, self._areas = nn.Linear(width, 10), Constant(grids[-1].weights / grids[-1].weights.sum())

    def forward(self, images: Tensor) -> Tensor:
        return self.head(self.layers(images) @ self._areas.like(images))


def _green(
    branches: Sequence[str], inputs: int, outputs: int, source: Grid, target: Grid, _: bool
) -> nn.Module:
    lmax = target.shape[0] - 1
    return GSNO(inputs, outputs, lmax, source, out_grid=target, branches=branches, activation=nn.Identity)


class _SphericalFourier(nn.Module):
    """SFNO's layer from torch-harmonics, with a complex weight for each degree."""

    def __init__(self, inputs: int, outputs: int, source: Grid, target: Grid, first: bool) -> None:
        from torch_harmonics import InverseRealSHT, RealSHT
        from torch_harmonics.examples.models._layers import SpectralConvS2

        super().__init__()
        self._shape, modes = source.shape, {"lmax": target.shape[0], "mmax": target.shape[0]}
        analysis = RealSHT(*source.shape, **modes, grid="equiangular" if first else "legendre-gauss").float()
        synthesis = InverseRealSHT(*target.shape, **modes, grid="legendre-gauss").float()
        self.operator = SpectralConvS2(analysis, synthesis, inputs, outputs)
        self.skip = nn.Conv2d(inputs, outputs, 1)

    def forward(self, values: Tensor) -> Tensor:
        filtered, resampled = self.operator(values.unflatten(-1, self._shape))
        return (filtered + self.skip(resampled)).flatten(-2)


def _planar(grid: Grid, width: int) -> nn.Module:
    """An ordinary CNN on the map of latitude and longitude."""
    network = nn.Sequential(nn.Unflatten(-1, grid.shape))
    for inputs, outputs in pairwise([1, width // 4, width // 2, width // 2, width]):
        network.extend(
            [nn.Conv2d(inputs, outputs, 5 if inputs == 1 else 3, 2, 1), nn.BatchNorm2d(outputs), nn.GELU()]
        )
    return network.extend([nn.AdaptiveAvgPool2d(2), nn.Flatten(), nn.Linear(4 * width, 10)])


def _local(grid: Grid, width: int) -> nn.Module:
    """Local operators on ever coarser HEALPix grids, oriented along x, which is smooth where digits lie."""
    grids = [grid, *(Grid.healpix(nside) for nside in (max(4, grid.shape[0] // 4), 4, 4, 2, 1))]
    widths = [1, width // 8, width // 4, width // 2, width // 2, width * 3 // 4]
    network = nn.Sequential()
    for (inputs, outputs), (source, target) in zip(pairwise(widths), pairwise(grids), strict=True):
        operator = LocalOperator(inputs, outputs, source, out_grid=target, order=2, direction=(1, 0, 0))
        network.extend([operator, _PointwiseNorm(outputs), nn.GELU()])
    return network.extend([nn.Flatten(), nn.Linear(len(grids[-1]) * widths[-1], 10)])


class _PointwiseNorm(nn.BatchNorm1d):
    """Keeps the memory order of `LocalOperator`."""

    def forward(self, input: Tensor) -> Tensor:
        by_point = input.movedim(-1, 0)
        return super().forward(by_point.flatten(0, 1)).view_as(by_point).movedim(0, -1)


CLASSIFIERS: dict[str, Callable[[Grid, int], nn.Module]] = {
    "CNN": _planar,
    "Equivariant": partial(_Classifier, partial(_green, ["equivariant"])),
    "SFNO": partial(_Classifier, _SphericalFourier),
    "GSNO": partial(_Classifier, partial(_green, ALL_BRANCHES)),
    "Ours": _local,
}
