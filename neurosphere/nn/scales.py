"""Layers whose weights have a meaning only together with a radius or a frequency."""

import math
from typing import Any, ClassVar

import torch
from torch import nn


class ScaledLayer(nn.Module):
    """Keeps the number that ``_scale`` names in its ``state_dict``, and takes it over from one that it loads.

    It is no buffer, which ``.half()`` would round. Weights that come without it keep the layer's own.
    """

    _scale: ClassVar[str]

    def _set_scale(self, value: float) -> None:
        setattr(self, self._scale, value)

    def _save_to_state_dict(self, destination: dict[str, Any], prefix: str, keep_vars: bool) -> None:
        super()._save_to_state_dict(destination, prefix, keep_vars)
        value = torch.tensor(getattr(self, self._scale), dtype=torch.float64, device="cpu")
        destination[f"{prefix}stored_{self._scale}"] = value

    def _load_from_state_dict(self, state: dict[str, Any], prefix: str, *others: Any) -> None:
        if (stored := state.pop(f"{prefix}stored_{self._scale}", None)) is not None:
            if not 0 < (value := float(stored)) < math.inf:
                raise ValueError(f"Expected weights with a positive, finite {self._scale}, received {value}.")
            if stored != stored.new_tensor(getattr(self, self._scale)):  # in the precision of the file
                self._set_scale(value)
        super()._load_from_state_dict(state, prefix, *others)
