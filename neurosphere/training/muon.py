"""Muon (Jordan et al. 2024) for stacks of matrices, such as an operator's one for each degree."""

from collections.abc import Iterable

import torch
from torch import Tensor

_SHORTEST_AXIS = 8


class Muon(torch.optim.Optimizer):
    """Steps along the orthogonalised momentum of each weight matrix, and as Adam does for all else.

    Both kinds of step have about the same size for an element, so one learning rate serves.
    """

    def __init__(self, parameters: Iterable[Tensor], lr: float, weight_decay: float = 0.0) -> None:
        super().__init__(parameters, {"lr": lr, "weight_decay": weight_decay})

    @torch.no_grad()
    def step(self) -> None:  # type: ignore[override]
        for group in self.param_groups:
            shapes: dict[tuple[int, ...], list[tuple[Tensor, Tensor]]] = {}
            for weight in (weight for weight in group["params"] if weight.grad is not None):
                state = self.state[weight]
                if not state:
                    state.update(step=0, mean=torch.zeros_like(weight), square=torch.zeros_like(weight))
                state["step"] += 1
                state["mean"].lerp_(weight.grad, 0.07)
                if weight.ndim in (2, 3) and min(weight.shape[-2:]) >= _SHORTEST_AXIS:
                    ahead = weight.grad.lerp(state["mean"], 0.93).reshape(-1, *weight.shape[-2:])
                    shapes.setdefault(weight.shape[-2:], []).append((weight, ahead))
                    continue
                state["square"].lerp_(weight.grad.square(), 0.01)
                size = (state["square"] / (1 - 0.99 ** state["step"])).sqrt_().add_(1e-8)
                weight.addcdiv_(state["mean"], size, value=-group["lr"] / (1 - 0.93 ** state["step"]))
            for shape, members in shapes.items():
                weights, momenta = zip(*members, strict=True)
                steps = _orthogonalise(torch.cat(momenta)).split([len(each) for each in momenta])
                for weight, step in zip(weights, steps, strict=True):
                    weight.mul_(1 - group["lr"] * group["weight_decay"])
                    weight.add_(step.reshape(weight.shape), alpha=-0.2 * max(shape) ** 0.5 * group["lr"])


def _orthogonalise(matrices: Tensor) -> Tensor:
    """Bring every singular value near 1 by a Newton-Schulz iteration."""
    if matrices.shape[1] > matrices.shape[2]:
        return _orthogonalise(matrices.mT).mT
    result = matrices / (matrices.norm(dim=(1, 2), keepdim=True) + 1e-12)
    for _ in range(5):
        gram = result @ result.mT
        result = torch.baddbmm(
            result, torch.baddbmm(gram, gram, gram, beta=-4.775, alpha=2.0315), result, beta=3.4445
        )
    return result
