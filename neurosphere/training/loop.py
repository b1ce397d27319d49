"""The one training loop."""

import math
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Protocol

import numpy as np
import torch
from torch import Tensor, nn

from neurosphere.parallel import Progress
from neurosphere.training.checkpoints import TrainingState
from neurosphere.training.processes import ProcessGroup
from neurosphere.training.settings import Schedule

CHECKPOINT_SECONDS = 30.0
_VALIDATIONS = 12


class TrainingTask(Protocol):
    """What is particular to a task."""

    def batch(self, rng: np.random.Generator) -> tuple[Sequence[Any], Any]:
        """Draw a network's arguments and the targets."""

    def loss(self, output: Any, targets: Any) -> Tensor: ...

    def validate(self, network: nn.Module) -> tuple[dict[str, float], np.ndarray | None]:
        """Give figures on held-out data and, for the monitor, any errors (..., n_coeffs) of harmonics."""


def fit(
    state: TrainingState,
    task: TrainingTask,
    schedule: Schedule,
    checkpoint: Path,
    group: ProcessGroup,
    progress: Progress,
) -> None:
    """Train from ``state.step`` on. A step's batch depends on the seed and its number alone, so a resumed run
    ends where an unbroken one would. Each process draws its own, and the gradients are averaged."""
    fabric = group.fabric
    # Loading its own state again brings a restored optimiser's to the device of the weights.
    network, optimiser = fabric.setup(state.network.to(group.device), state.optimiser)
    state.optimiser.load_state_dict(state.optimiser.state_dict())
    # Low degrees are learned within the first few steps, so the monitor looks most often then.
    validations = {*np.linspace(0, schedule.steps, _VALIDATIONS + 1).astype(int), 3, 10, 30, 100}
    losses: list[float] = []
    saved = time.monotonic()

    def validate() -> None:
        with torch.no_grad():
            figures, errors = task.validate(state.network.eval())
        state.network.train()
        if errors is not None:
            state.monitor.record(state.step, errors)
        state.history.append(
            {"step": state.step, **figures} | ({"loss": float(np.mean(losses))} if losses else {})
        )
        losses.clear()

    if group.is_rank_zero and not state.history:
        validate()
    while state.step < schedule.steps:
        arguments, targets = fabric.to_device(
            task.batch(np.random.default_rng([schedule.seed, state.step, fabric.global_rank]))
        )
        loss = task.loss(network(*arguments), targets)
        losses.append(float(fabric.strategy.all_reduce(loss.detach().clone())))
        if not math.isfinite(losses[-1]):
            raise ValueError(f"training diverged at step {state.step}; lower the learning rate.")
        optimiser.zero_grad()
        fabric.backward(loss)
        nn.utils.clip_grad_norm_(state.network.parameters(), 1.0)
        for parameters in optimiser.param_groups:
            parameters["lr"] = schedule.rate_at(state.step)
        optimiser.step()
        state.step += 1
        if not group.is_rank_zero:
            continue
        if state.step in validations:
            validate()
        if time.monotonic() - saved > CHECKPOINT_SECONDS or state.step == schedule.steps:
            state.save(checkpoint)
            saved = time.monotonic()
        progress("Training", state.step, schedule.steps)
