"""Checks that a computation follows its input off the CPU.

torch's meta device holds shapes but no values. Without a GPU, it stands in for one in all but those.
"""

import copy
from contextlib import nullcontext

import pytest
import torch

from tests.equivariance import TOLERANCES, relative_error

needs_cuda = pytest.mark.skipif(not torch.cuda.is_available(), reason="no CUDA device")
on_other_devices = pytest.mark.parametrize("device", ["meta", pytest.param("cuda", marks=needs_cuda)])


class OneDevice(torch.overrides.TorchFunctionMode):
    """Refuses a table left on the CPU, as CUDA does. The meta device's own products let one pass."""

    def __torch_function__(self, function, types, arguments=(), options=None):
        devices = {a.device for a in arguments if isinstance(a, torch.Tensor) and a.ndim}
        assert len(devices) < 2, f"{function.__name__} mixes {devices}"
        return function(*arguments, **(options or {}))


def assert_same_on(device, function, *inputs):
    """Compare the output, and the gradient in the first input, with those on the CPU."""
    moved = copy.deepcopy(function).to(device) if isinstance(function, torch.nn.Module) else function
    expected = _output_and_gradient(function, *inputs)
    with OneDevice() if device == "meta" else nullcontext():
        actual = _output_and_gradient(moved, *(tensor.to(device) for tensor in inputs))
    for there, here in zip(actual, expected, strict=True):
        assert (there.device.type, there.shape, there.dtype) == (device, here.shape, here.dtype)
        if device != "meta":
            assert relative_error(there, here) < TOLERANCES[inputs[0].dtype]


def _output_and_gradient(function, first, *others):
    first = first.detach().requires_grad_()
    output = function(first, *others)
    return output, torch.autograd.grad(output.abs().square().sum(), first)[0]
