"""Checks that a computation follows its input off the CPU.

torch's meta device holds shapes but no values. Without a GPU, it still shows up a table left on the CPU.
"""

import copy

import pytest
import torch

from tests.equivariance import TOLERANCES, relative_error

needs_cuda = pytest.mark.skipif(not torch.cuda.is_available(), reason="no CUDA device")
on_other_devices = pytest.mark.parametrize("device", ["meta", pytest.param("cuda", marks=needs_cuda)])


def assert_same_on(device, function, *inputs):
    """Compare the output, and the gradient in the first input, with those on the CPU."""
    moved = copy.deepcopy(function).to(device) if isinstance(function, torch.nn.Module) else function
    expected = _output_and_gradient(function, *inputs)
    actual = _output_and_gradient(moved, *(tensor.to(device) for tensor in inputs))
    for there, here in zip(actual, expected, strict=True):
        assert (there.device.type, there.shape, there.dtype) == (device, here.shape, here.dtype)
        if device != "meta":
            assert relative_error(there, here) < TOLERANCES[inputs[0].dtype]


def _output_and_gradient(function, first, *others):
    first = first.detach().requires_grad_()
    output = function(first, *others)
    return output, torch.autograd.grad(output.abs().square().sum(), first)[0]
