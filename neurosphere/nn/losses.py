"""Errors integrated over the sphere."""

from typing import Literal

import torch
from torch import Tensor, nn

from neurosphere.sphere._tensors import Constant, check_tensor, flatten_grid
from neurosphere.sphere.grids import Grid, check_grid

__all__ = ["AreaWeightedLoss"]


class AreaWeightedLoss(nn.Module):
    """The mean of |prediction - target|^power over the sphere, in which each point counts by its area.

    Parameters
    ----------
    grid : Grid
    power : float
        2 for the squared error, 1 for the absolute one.
    relative : bool
        Give each map's norm of the error over its norm of the target instead.
    reduction : {"mean", "none"}
        Average over the maps, or keep one value for each.

    Examples
    --------
    >>> grid = Grid.equiangular(9, 16)
    >>> height = torch.from_numpy(grid.points[:, 2]).view(1, 1, 9, 16)
    >>> round(AreaWeightedLoss(grid)(height, 0 * height).item(), 6)
    0.333333
    """

    def __init__(
        self,
        grid: Grid,
        *,
        power: float = 2,
        relative: bool = False,
        reduction: Literal["mean", "none"] = "mean",
    ) -> None:
        super().__init__()
        if not 1 <= power < torch.inf:
            raise ValueError(f"Expected a finite power of at least 1, received {power}.")
        if reduction not in ("mean", "none"):
            raise ValueError(f"Expected reduction 'mean' or 'none', received {reduction!r}.")
        self.grid, self.power, self.relative, self.reduction = check_grid(grid), power, relative, reduction
        self._areas = Constant(grid.weights / grid.weights.sum())
        self._roots = Constant(self._areas.values ** (1 / power))

    def forward(self, prediction: Tensor, target: Tensor) -> Tensor:
        """Compute the loss.

        Parameters
        ----------
        prediction, target : Tensor, shape (..., n_points) or (..., nlat, nlon)

        Returns
        -------
        Tensor, shape (), or (...) without a reduction
        """
        prediction, target = (flatten_grid(each, self.grid.shape) for each in (prediction, target))
        check_tensor(prediction, "prediction", (len(self.grid),))
        if prediction.shape != target.shape:
            raise ValueError(
                f"Expected a target of shape {tuple(prediction.shape)}, received {tuple(target.shape)}."
            )
        errors = (prediction - target).to(torch.promote_types(prediction.dtype, torch.float32))
        if self.relative:  # a norm, unlike a root of a sum, has a gradient at zero
            roots = self._roots.like(errors)
            losses = (errors * roots).norm(self.power, -1) / (target * roots).norm(self.power, -1)
        else:
            losses = (errors.abs() ** self.power * self._areas.like(errors)).sum(-1)
        return losses.mean() if self.reduction == "mean" else losses

    def extra_repr(self) -> str:
        return f"{self.grid}, power={self.power}, relative={self.relative}"
