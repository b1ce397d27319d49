"""The direction-selective operator, against its formula on a grid."""

import numpy as np
import pytest
import torch
from scipy.special import eval_legendre

from neurosphere.nn import DirectionSelectiveOperator
from neurosphere.sphere import Grid, degrees, real_harmonics
from tests.equivariance import (
    TOLERANCES,
    assert_equivariant,
    coefficients,
    even_coefficients,
    relative_error,
    scalars,
    vectors,
)


def example(even=False, dtype=torch.float64):
    operator = DirectionSelectiveOperator(3, 2, 4, kernel_lmax=4 if even else 3, heads=2, even=even).to(dtype)
    signals = torch.randn(2, 5, 3, operator.n_coefficients, dtype=dtype)
    directions = torch.nn.functional.normalize(torch.randn(2, 5, 3, dtype=dtype), dim=-1)
    return operator, signals, directions, torch.rand(2, 5, 2, dtype=dtype)


@pytest.mark.parametrize("even", [False, True])
def test_agrees_with_its_formula(even):
    operator, *inputs = example(even)
    signals, directions, gates = (tensor.numpy() for tensor in inputs)
    grid, step = Grid.gauss(8), 2 if even else 1
    basis, kernel_degrees = (
        real_harmonics(grid.points, 4, even=even),
        range(0, operator.kernel_lmax + 1, step),
    )
    kernels = np.stack([eval_legendre(j, directions @ grid.points.T) for j in kernel_degrees])
    terms = np.einsum("bkh,jbkp,bkip->bjhip", gates, kernels, signals @ basis.T) * grid.weights @ basis
    weight = operator.weight.detach().numpy()[degrees(4, even=even) // step]
    expected = np.einsum("nof,bfn->bon", weight, terms.reshape(2, -1, basis.shape[1]))
    assert relative_error(operator(*inputs), expected) < 1e-12


@pytest.mark.parametrize("dtype", TOLERANCES, ids=str)
@pytest.mark.parametrize("even", [False, True])
def test_equivariant_only_if_the_directions_turn_too(even, dtype):
    action, case = even_coefficients if even else coefficients, example(even, dtype)
    assert_equivariant(*case, actions=[action, vectors, scalars])
    with pytest.raises(AssertionError, match="not equivariant"):
        assert_equivariant(*case, actions=[action, scalars, scalars])


def test_it_can_keep_the_fibre_that_points_its_way():
    operator = DirectionSelectiveOperator(1, 1, 8, even=True).double()
    operator.weight.data[:] = torch.tensor([1 / 3, 2 / 3])  # (u · d)²
    axes = torch.from_numpy(real_harmonics(np.eye(3)[:2], 8, even=True))
    along, across = axes @ operator(axes.sum(0)[None, None], torch.tensor([[1.0, 0, 0]]).double())[0]
    assert along > 10 * abs(across)


def test_the_order_of_the_signals_does_not_matter():
    operator, *inputs = example()
    shuffled = [tensor[:, [3, 0, 4, 1, 2]] for tensor in inputs]
    assert relative_error(operator(*shuffled), operator(*inputs)) < 1e-12


def test_the_length_of_a_direction_does_not_matter():
    operator, signals, directions, gates = example()
    stretched = directions * torch.arange(1, 6)[:, None]
    assert relative_error(operator(signals, stretched, gates), operator(signals, directions, gates)) < 1e-12


def test_directions_broadcast_and_gates_default_to_a_mean():
    operator, signals, directions, gates = example()
    expected = operator(signals, directions[:1].expand(2, -1, -1), torch.full_like(gates, 0.2))
    assert relative_error(operator(signals, directions[0]), expected) < 1e-12


def test_a_batch_may_be_empty():
    operator, *inputs = example()
    assert operator(*(tensor[:0] for tensor in inputs)).shape == (0, 2, 25)


def test_gradcheck():
    operator, signals, directions, gates = example()

    def apply(signals, gates, weight):
        return torch.func.functional_call(operator, {"weight": weight}, (signals, directions, gates))

    inputs = signals.requires_grad_(), gates.requires_grad_(), operator.weight
    assert torch.autograd.gradcheck(apply, inputs, fast_mode=True)


def test_wrong_shapes_are_refused():
    operator, signals, directions, gates = example()
    with pytest.raises(ValueError, match=r"directions of shape \(\.\.\., 5, 3\), received \(2, 4, 3\)"):
        operator(signals, directions[:, :4])
    with pytest.raises(ValueError, match=r"gates of shape \(\.\.\., 5, 2\), received \(2, 5, 1\)"):
        operator(signals, directions, gates[..., :1])
    with pytest.raises(ValueError, match=r"directions whose.*to \(1,\), received \(2, 5, 3\)"):
        operator(signals[:1], directions)
    with pytest.raises(ValueError, match=r"gates whose.*to \(2,\), received \(1, 2, 5, 2\)"):
        operator(signals, directions, gates[None])
    with pytest.raises(ValueError, match=r"K signals, received \(2, 0, 3, 25\)"):
        operator(signals[:, :0], directions[:, :0])
    with pytest.raises(ValueError, match="an axis of K signals"):
        operator(signals[0, 0], directions)
