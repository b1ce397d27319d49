"""Several Green's functions in one operator."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import cast

import torch
from torch import nn

from .kernels import Kernel, PerDegree, mix_outputs
from .operators import AnisotropicOperator, EquivariantOperator, GreenOperator, InvariantOperator

__all__ = ["FusedOperator"]

#: The name of a built-in operator, or anything called as ``(in_channels, out_channels, lmax, even=even)``.
Branch = str | Callable[..., GreenOperator]

ALL_BRANCHES = ("equivariant", "invariant", "anisotropic")


class FusedOperator(GreenOperator):
    """Operators side by side, their outputs concatenated and mixed linearly: the spectral half of `GSNO`.

    The mix is folded into the per-degree weights, and all per-degree branches are summed before any data is
    touched, so together they cost as much as one.

    Parameters
    ----------
    in_channels, out_channels, lmax : int
    even : bool
        As for `GreenOperator`.
    branches : sequence of str or callable
        Any of ``"equivariant"``, ``"invariant"`` and ``"anisotropic"``, and any `GreenOperator` subclass, or
        a ``functools.partial`` of one that sets its options.
    isotropic : bool
        Restrict the ``"invariant"`` branch to l = 0, which makes all three branches equivariant.

    Attributes
    ----------
    branches : ModuleList
    mix : Parameter, shape (out_channels, n_branches * out_channels)

    References
    ----------
    Tang et al. (2026), Green's-Function Spherical Neural Operators, arXiv:2601.03561.

    Examples
    --------
    >>> operator = FusedOperator(3, 4, 8, even=True, branches=["equivariant", "anisotropic"])
    >>> operator(torch.zeros(2, 3, 45)).shape
    torch.Size([2, 4, 45])
    """

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        lmax: int,
        *,
        branches: Sequence[Branch] = ALL_BRANCHES,
        even: bool = False,
        isotropic: bool = False,
    ) -> None:
        super().__init__(in_channels, out_channels, lmax, even=even)
        if isinstance(branches, str) or not branches:
            raise ValueError(f"Expected a non-empty sequence of branches, received {branches!r}.")
        self.branches = nn.ModuleList(self._build(branch, isotropic) for branch in branches)
        self.mix = nn.Parameter(nn.init.orthogonal_(torch.empty(out_channels, len(branches) * out_channels)))
        with torch.no_grad():
            # Branches pass different fractions of the spectrum, so measure the gain. The floor spares an
            # operator that passes next to nothing from being blown up.
            noise = torch.randn(max(1, 1024 // self.n_coefficients), in_channels, self.n_coefficients)
            self.mix.div_(self(noise).square().mean().sqrt().clamp(min=0.25))

    def _build(self, branch: Branch, isotropic: bool) -> GreenOperator:
        named: dict[str, Callable[..., GreenOperator]] = {
            "equivariant": EquivariantOperator,
            "invariant": partial(InvariantOperator, isotropic=isotropic),
            "anisotropic": AnisotropicOperator,
        }
        if isinstance(branch, nn.Module):
            raise TypeError(f"Expected a branch as a name or a class, received the instance {branch!r}.")
        if isinstance(branch, str):
            if branch not in named:
                raise ValueError(f"Expected a branch among {list(named)} or a class, received {branch!r}.")
            branch = named[branch]
        operator = branch(self.in_channels, self.out_channels, self.lmax, even=self.even)
        if not isinstance(operator, GreenOperator):
            raise TypeError(f"Expected a branch to be a GreenOperator, received {type(operator).__name__}.")
        return operator

    def kernels(self) -> Sequence[Kernel]:
        mixed = [
            mix_outputs(kernel, mix)
            for branch, mix in zip(self.branches, self.mix.split(self.out_channels, dim=1), strict=True)
            for kernel in cast(GreenOperator, branch)._valid_kernels()
        ]
        per_degree = [kernel.weight for kernel in mixed if isinstance(kernel, PerDegree)]
        others = [kernel for kernel in mixed if not isinstance(kernel, PerDegree)]
        return [PerDegree(sum(per_degree[1:], per_degree[0])), *others] if per_degree else others
