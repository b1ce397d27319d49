"""The compiled gate, against the transform and torch's own SiLU in float64."""

import pytest
import torch
from torch.fx.experimental.proxy_tensor import make_fx

from neurosphere.fod.networks import gate
from neurosphere.sphere import SphericalTransform
from tests.equivariance import relative_error

SPHERE = SphericalTransform(gate.GRID, 8, even=True)


@pytest.mark.parametrize("shape", [(1,), (5, 16), (2, 9, 24)], ids=str)
@pytest.mark.parametrize("size", [0.01, 1, 100])
def test_it_gives_the_values_and_gradients_of_the_plain_operations(shape, size, monkeypatch):
    monkeypatch.setattr(gate, "_MOST_THREADS", torch.get_num_threads())
    torch.manual_seed(0)
    *given, gradient = size * torch.randn(3, 45, *shape)
    given.append(torch.randn(4, *shape))
    results = []
    for dtype in torch.float32, torch.float64:
        inputs = [each.to(dtype).requires_grad_() for each in given]
        output = gate.apply_gate(SPHERE, *inputs)
        assert ("Compiled" in output.grad_fn.name()) == (dtype == torch.float32)
        results.append([output.detach(), *torch.autograd.grad(output, inputs, gradient.to(dtype))])
    for compiled, plain in zip(*results, strict=True):
        assert relative_error(compiled.double(), plain) < 1e-5


def test_nan_stays_in_its_own_voxel():
    value, opening = torch.randn(2, 45, 7, 24)
    opening[3, 2, 5] = torch.nan
    spoilt = gate.apply_gate(SPHERE, value, opening, torch.ones(4, 7, 24)).isnan().any(dim=0)
    assert spoilt.nonzero().tolist() == [[2, 5]]


def test_shapes_that_the_loops_would_overrun_are_refused():
    for shapes in [(45, 90), (45, 1), (4, 90)], [(15, 3), (15, 3), (4, 3)], [(45, 3), (45, 3), (4, 2)]:
        with pytest.raises(ValueError, match="two tensors of shape"):
            gate.apply_gate(SPHERE, *map(torch.ones, shapes))


def test_a_traced_gate_follows_its_input():
    example, other = ([*torch.randn(2, 45, 7), torch.randn(4, 7)] for _ in range(2))
    traced = make_fx(lambda *given: gate.apply_gate(SPHERE, *given))(*example)
    assert relative_error(traced(*other), gate.apply_gate(SPHERE, *other)) < 1e-5
