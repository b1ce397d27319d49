"""Flows from torch-harmonics' shallow-water solver, many at a time."""

import math
from collections.abc import Callable

import torch
from torch import Tensor
from torch_harmonics.examples import ShallowWaterSolver

_TIME_STEP, _STEPS_A_LEAD, _MACH = 150.0, 120, 0.2
_SOLVED_TOGETHER = 2**17  # points


class BatchSolver(ShallowWaterSolver):
    """Takes spectra (3, batch, l, m). It keeps a third of the degrees, as its makers' data set does."""

    def __init__(self, nlat: int) -> None:
        super().__init__(nlat, 2 * nlat, _TIME_STEP, lmax=math.ceil(nlat / 3), mmax=math.ceil(nlat / 3))

    def vrtdivspec(self, winds: Tensor) -> Tensor:
        return super().vrtdivspec(winds.movedim(0, -3)).movedim(-3, 0)

    def getuv(self, spectra: Tensor) -> Tensor:
        return super().getuv(spectra.movedim(0, -3)).movedim(-3, 0)

    def advance(self, spectra: Tensor, steps: int) -> Tensor:
        """By the third-order Adams-Bashforth rule, with hyperdiffusion on vorticity and divergence."""
        damping = torch.stack([torch.ones_like(self.hyperdiff), self.hyperdiff, self.hyperdiff])[:, None]
        now = old = self.dudtspec(spectra)
        for step in range(steps):
            new = self.dudtspec(spectra)
            old = new if step == 1 else old  # as the library starts up
            spectra = damping * (spectra + _TIME_STEP * (23 * new - 16 * now + 5 * old) / 12)
            now, old = new, now
        return spectra


def solve_flows(flows: Tensor, nlat: int, seed: int, progress: Callable[[int, int], None]) -> None:
    """Fill (count, times, 3, points), five hours apart, with geopotential, vorticity and divergence.

    What is filled already is kept: the geopotential of a solved flow is nowhere zero.
    """
    solver, done = BatchSolver(nlat).float(), 0
    torch.manual_seed(seed)
    for part in flows.split(max(1, _SOLVED_TOGETHER // (2 * nlat**2))):
        states = [torch.stack([solver.random_initial_condition(mach=_MACH) for _ in part], dim=1)]
        if not part[:, :, 0].all():
            for _ in range(flows.shape[1] - 1):
                states.append(solver.advance(states[-1], _STEPS_A_LEAD))
            solved = solver.spec2grid(torch.stack(states).movedim(2, 0)).flatten(-2)
            part[:, :, 1:] = solved[:, :, 1:]
            part[:, :, 0] = solved[:, :, 0]  # last, as it marks the part as done
        progress(done := done + len(part), len(flows))
