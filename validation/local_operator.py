"""Time LocalOperator beside torch-harmonics' DISCO convolution, on one thread and by CPU time.

    python -m validation.local_operator

Both get the same equiangular grid, radius, channels, memory order and number of basis functions,
four. The last column is LocalOperator on the HEALPix grid of about the same resolution.
"""

from functools import partial

import numpy as np
import torch
from torch_harmonics import DiscreteContinuousConvS2

from neurosphere.nn import LocalOperator
from neurosphere.sphere import Grid
from validation.common import print_table
from validation.transforms import Stopwatch


def both_ways(layer: torch.nn.Module, values: torch.Tensor) -> None:
    layer(values).sum().backward()


def row(nlat: int, channels: int, batch: int) -> list[str]:
    shape, radius = (nlat, 2 * nlat), 1.75 * np.pi / (nlat - 1)
    healpix = Grid.healpix(nlat // 3)
    disco = DiscreteContinuousConvS2(channels, channels, shape, shape, (3, 3), theta_cutoff=radius)
    ours = LocalOperator(channels, channels, Grid.equiangular(*shape), radius=radius)
    assert disco.weight.numel() == ours.weight.numel()
    cases = [
        (disco, shape),
        (ours, (2 * nlat**2,)),
        (LocalOperator(channels, channels, healpix), healpix.shape),
    ]
    inputs = [(layer, torch.randn(batch, channels, *points, requires_grad=True)) for layer, points in cases]
    stopwatch = Stopwatch(1, torch.device("cpu"), double=False)
    with torch.no_grad():
        forward = stopwatch.compare(*(partial(layer, values) for layer, values in inputs[:2]))
    *training, on_healpix = stopwatch.compare(*(partial(both_ways, *each) for each in inputs))
    cells = [f"{ours:.1f} ({theirs / ours:.1f})" for theirs, ours in (forward, training)]
    return [f"{nlat}×{2 * nlat}", str(channels), str(batch), *cells, f"{on_healpix:.1f}"]


if __name__ == "__main__":
    torch.set_num_threads(1)
    heading = ["Grid", "Channels", "Batch", "Forward, ms (times as fast)", "With backward", "On HEALPix, ms"]
    print_table(heading, (row(*case) for case in [(48, 16, 1), (48, 64, 4), (96, 16, 1), (96, 32, 1)]))
