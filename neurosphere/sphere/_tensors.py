"""What the torch layers share: exact constants, input checks and memory order."""

import numpy as np
import torch
from torch import Tensor, nn
from torch.autograd import forward_ad
from torch.overrides import has_torch_function_unary


class Constant:
    """A fixed array, kept in float64 and cast once for each precision and device that asks for it.

    A module's buffer would do the same until ``.float().double()`` silently cost it eight digits.
    """

    def __init__(self, values: np.ndarray) -> None:
        self.values = np.require(values, requirements=["C", "W"])
        self._exact = real_tensor(self.values)
        self._is_index = self.values.dtype.kind == "i"
        self._casts: dict[tuple[torch.device, torch.dtype | None], Tensor] = {}

    def like(self, tensor: Tensor) -> Tensor:
        """Give the values on the device of ``tensor`` and, unless they are indices, in its precision."""
        key = tensor.device, None if self._is_index else tensor.dtype
        if not _is_real(tensor):
            # What a tracer makes has no values, and must not be kept.
            if torch.compiler.is_dynamo_compiling():
                return self._casts.get(key, self._exact).to(*key)
            return torch.from_numpy(self.values).to(*key)
        if key not in self._casts:
            # A cast first made during validation must still be usable in training.
            with torch.inference_mode(False):
                self._casts[key] = self._exact.to(*key)
        return self._casts[key]

    def __reduce__(self) -> tuple[type, tuple[np.ndarray]]:
        return Constant, (self.values,)


def real_tensor(array: np.ndarray) -> Tensor:
    """Share its memory. Unlike ``torch.from_numpy``, this gives a tensor with values even under a tracer."""
    with torch.inference_mode(False):
        return torch.from_dlpack(array)


def is_traced(tensor: Tensor) -> bool:
    """A tracer sees only torch's operations, and would take a compiled loop's result for a constant."""
    return not _is_real(tensor) or has_torch_function_unary(tensor)


def is_plain(tensor: Tensor) -> bool:
    """Whether it is just an array: not traced, not under vmap, and with no forward derivative."""
    if is_traced(tensor) or torch.func.debug_unwrap(tensor) is not tensor:
        return False
    return forward_ad.unpack_dual(tensor).tangent is None


def _is_real(tensor: Tensor) -> bool:
    is_tracing = torch.compiler.is_compiling() or torch.jit.is_tracing()
    return not is_tracing and type(tensor) in (Tensor, nn.Parameter)


def check_tensor(tensor: Tensor, name: str, trailing: tuple[int, ...], reason: str = "") -> None:
    """Raise unless ``tensor`` is a real floating tensor whose shape ends in ``trailing``."""
    if not isinstance(tensor, Tensor):
        raise TypeError(f"Expected {name} as a torch.Tensor, received {type(tensor).__name__}.")
    if not tensor.is_floating_point():
        raise TypeError(f"Expected {name} of a real floating dtype, received {tensor.dtype}.")
    if tensor.shape[-len(trailing) :] != trailing:
        expected = ", ".join(map(str, trailing))
        raise ValueError(
            f"Expected {name} of shape (..., {expected}){reason}, received {tuple(tensor.shape)}."
        )


def flatten_grid(values: Tensor, shape: tuple[int, ...]) -> Tensor:
    """Join the rings and longitudes of a grid of this ``shape``, if they are the last two axes."""
    if isinstance(values, Tensor) and values.ndim > 1 and values.shape[-2:] == shape and shape[0] > 1:
        return values.flatten(-2)
    return values


def last_axis_is_outermost(tensor: Tensor) -> bool:
    """Tell whether ``tensor`` is a permuted view of memory whose slowest axis is its last."""
    if tensor.ndim < 2 or torch.compiler.is_compiling():  # the compiler chooses the order
        return False
    return not tensor.is_contiguous() and tensor.stride(-1) == max(2, *tensor.stride())


def multiply(tensor: Tensor, matrix: Tensor) -> Tensor:
    """Compute ``tensor @ matrix`` in one product that keeps the memory order of ``tensor``."""
    if not last_axis_is_outermost(tensor):
        return tensor @ matrix
    product = matrix.T @ tensor.movedim(-1, 0).flatten(1)
    return product.unflatten(1, tensor.shape[:-1]).movedim(0, -1)


def take_columns(matrix: Tensor, columns: Constant) -> Tensor:
    """Compute ``matrix[:, columns]``, by the fastest of torch's ways to do so."""
    if matrix.dtype == torch.float32:
        return matrix.index_select(1, columns.like(matrix))
    return matrix.gather(1, columns.like(matrix).expand(matrix.shape[0], -1))
