"""All that a run needs to go on after a kill."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import torch
from torch import nn

from neurosphere.diagnostics import FrequencyMonitor
from neurosphere.errors import suggest
from neurosphere.training.files import read_stored, write_stored


@dataclass(eq=False)
class TrainingState:
    """A run after ``step`` steps. ``identity`` holds whatever must not change when it is resumed."""

    task: str
    identity: dict[str, Any]
    network: nn.Module
    optimiser: torch.optim.Optimizer
    monitor: FrequencyMonitor
    step: int = 0
    history: list[dict[str, float]] = field(default_factory=list)

    def save(self, path: Path) -> None:
        tensors = {f"network/{name}": value for name, value in self.network.state_dict().items()}
        for number, state in self.optimiser.state_dict()["state"].items():
            tensors |= {f"optimiser/{number}/{name}": torch.as_tensor(value) for name, value in state.items()}
        description = {
            "identity": self.identity,
            "step": self.step,
            "history": self.history,
            "monitor": self.monitor.state_dict(),
        }
        arrays = {name: value.cpu().numpy() for name, value in tensors.items()}
        path.parent.mkdir(parents=True, exist_ok=True)
        write_stored(path, "checkpoint", self.task, description, arrays)

    def restore(self, path: Path) -> None:
        stored = read_stored(path, "checkpoint", self.task)
        # Only what the checkpoint knows is compared, so that a setting added later does not orphan it.
        changed = changed_settings(stored.description["identity"], self.identity)
        if changed:
            error = ValueError(
                f"{path} comes from a run with another {', '.join(changed)}; repeat that run's command to "
                "resume it, or force a new start."
            )
            raise suggest(error, "force")
        weights, optimiser = {}, self.optimiser.state_dict()
        for name, array in stored.arrays.items():
            part, *key = name.split("/")
            if part == "network":
                weights[key[0]] = torch.tensor(array)
            else:
                value = torch.tensor(array) if key[1] != "step" else int(array)
                optimiser["state"].setdefault(int(key[0]), {})[key[1]] = value
        self.network.load_state_dict(weights)
        self.optimiser.load_state_dict(optimiser)
        self.monitor.load_state_dict(stored.description["monitor"])
        self.step, self.history = stored.description["step"], stored.description["history"]


def changed_settings(old: dict[str, Any], new: dict[str, Any]) -> list[str]:
    names = []
    for key, value in old.items():
        if isinstance(value, dict) and isinstance(new.get(key), dict):
            names += [f"{key}.{name}" for name in changed_settings(value, new[key])]
        elif value != new.get(key):
            names.append(key)
    return names
