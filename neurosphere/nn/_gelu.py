"""GELU in float32 on a CPU by rational functions, at a third of the cost of erf and exp."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from neurosphere.compiling import kernel
from neurosphere.sphere._tensors import is_plain

from ._per_degree import as_array

_LIMIT, _HALF = np.float32(5.5), np.float32(0.5)
# Minimax fits of 1/2 + z P(z²) / Q(z²) within the limit, highest power first; each errs by under 3e-7.
_NORMAL_CDF = np.array(
    [
        [2.27493303e-08, 6.35212299e-06, 1.68826575e-4, 4.67726612e-3, 0.0338527361, 0.398942235],
        [1.19750328e-06, 7.36477852e-05, 1.88444995e-3, 0.0286459228, 0.251522144, 1],
    ],
    np.float32,
)
_SLOPE = np.array(
    [
        [1.90872493e-07, 3.58032253e-05, 2.05933182e-05, 0.0142190399, -0.0309439052, 0.79788532],
        [8.88712933e-06, 1.92060482e-4, 3.5218208e-3, 0.040988524, 0.294558754, 1],
    ],
    np.float32,
)
_KEEPS_NAN = {"contract"}


class CompiledGelu(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, values: Tensor) -> Tensor:
        ctx.save_for_backward(values)
        result = values.new_empty(values.shape)
        _activate(as_array(values).ravel(), result.numpy().ravel())
        return result

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> Tensor:
        (values,) = ctx.saved_tensors
        if torch.is_grad_enabled() or not is_plain(gradient):  # for higher derivatives, or under vmap
            return torch.ops.aten.gelu_backward(gradient, values)
        result = values.new_empty(values.shape)
        _differentiate(as_array(values).ravel(), as_array(gradient).ravel(), result.numpy().ravel())
        return result


@kernel(fastmath=_KEEPS_NAN, forceinline=True)
def _fit(z: Any, terms: np.ndarray) -> Any:
    top, bottom = terms[0, 0], terms[1, 0]
    for k in range(1, 6):
        top, bottom = top * (z * z) + terms[0, k], bottom * (z * z) + terms[1, k]
    fit = _HALF + z * top / bottom
    return np.float32(z > 0) if abs(z) > _LIMIT else fit


@kernel(fastmath=_KEEPS_NAN)
def _activate(values: np.ndarray, result: np.ndarray) -> None:
    for k in range(len(values)):
        result[k] = values[k] * _fit(values[k], _NORMAL_CDF)


@kernel(fastmath=_KEEPS_NAN)
def _differentiate(values: np.ndarray, gradient: np.ndarray, result: np.ndarray) -> None:
    for k in range(len(values)):
        result[k] = gradient[k] * _fit(values[k], _SLOPE)
