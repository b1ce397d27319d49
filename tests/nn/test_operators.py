"""The operators on coefficients, alone and fused."""

from functools import partial

import pytest
import torch
from torch.func import functional_call

from neurosphere.nn import (
    AnisotropicOperator,
    Coupling,
    EquivariantOperator,
    FusedOperator,
    GreenOperator,
    InvariantOperator,
    Pattern,
    PerDegree,
)
from neurosphere.nn.kernels import OutputPattern, mix_outputs
from neurosphere.sphere import degrees
from tests.equivariance import (
    TOLERANCES,
    assert_equivariant,
    coefficients,
    even_coefficients,
    relative_error,
    scalars,
)

EQUIVARIANT = {
    "equivariant": EquivariantOperator,
    "isotropic invariant": partial(InvariantOperator, isotropic=True),
    "anisotropic": AnisotropicOperator,
    "anisotropic per degree": partial(AnisotropicOperator, per_degree=True),
    "isotropic fused": partial(FusedOperator, isotropic=True),
}
ALL = EQUIVARIANT | {"invariant": InvariantOperator, "fused": FusedOperator}


@pytest.mark.parametrize("dtype", TOLERANCES, ids=str)
@pytest.mark.parametrize("even", [False, True])
@pytest.mark.parametrize("build", EQUIVARIANT.values(), ids=EQUIVARIANT)
def test_equivariance(build, even, dtype):
    operator = build(3, 4, 8, even=even).to(dtype)
    signals = torch.randn(2, 3, operator.n_coefficients, dtype=dtype)
    assert_equivariant(operator, signals, actions=[even_coefficients if even else coefficients])


@pytest.mark.parametrize("dtype", TOLERANCES, ids=str)
def test_the_invariant_operator_ignores_rotation(dtype):
    operator, signals = InvariantOperator(3, 4, 8).to(dtype), torch.randn(2, 3, 81, dtype=dtype)
    assert_equivariant(operator, signals, output_action=scalars)


def turn_about_the_pole(signals):
    """What a complex weight for each degree does. Turns about the pole alone would not show it up."""
    return torch.cat([signals[..., :1], signals[..., [3]], signals[..., [2]], -signals[..., [1]]], -1)


@pytest.mark.parametrize(
    "build",
    [
        lambda: InvariantOperator(3, 3, 1),
        lambda: FusedOperator(3, 3, 1),
        lambda: torch.nn.Linear(4, 4),
        lambda: turn_about_the_pole,
        lambda: lambda signals: signals * torch.tensor([1, 1, 1.001, 1]),
        lambda: lambda signals: signals * torch.nan,
    ],
    ids=["pattern", "fused pattern", "linear", "complex weight", "slightly off", "nan"],
)
def test_the_assertion_fails_what_is_not_equivariant(build):
    with pytest.raises(AssertionError, match="not equivariant"):
        assert_equivariant(build(), torch.randn(2, 3, 4))


@pytest.mark.parametrize("build", ALL.values(), ids=ALL)
def test_gradcheck(build):
    operator = build(2, 2, 2).double()
    names, weights = zip(*operator.named_parameters(), strict=True)

    def apply(signals, *weights):
        return functional_call(operator, dict(zip(names, weights, strict=True)), signals)

    signals = torch.randn(2, 9, dtype=torch.float64, requires_grad=True)
    assert torch.autograd.gradcheck(apply, (signals, *weights))


def test_the_axis_learns_from_its_start_but_not_from_the_pole():
    operator, signals = AnisotropicOperator(2, 2, 4), torch.randn(2, 25)
    assert torch.autograd.grad(operator(signals).sum(), operator.axes)[0].norm() > 0.1
    operator.axes.data = torch.tensor([[0.0, 0.0, 1.0]])
    assert torch.autograd.grad(operator(signals).sum(), operator.axes)[0].norm() == 0


@pytest.mark.parametrize("channels", [3, 120], ids=["one product", "a product for each degree"])
def test_each_degree_has_its_own_matrix(channels):
    operator, signals = EquivariantOperator(channels, channels + 1, 8), torch.randn(2, channels, 81)
    expected = torch.einsum("noi,bin->bon", operator.weight[degrees(8)], signals)
    assert relative_error(operator(signals), expected) < 1e-5


@pytest.mark.parametrize("even", [False, True])
def test_fusing_is_concatenating_and_mixing(even):
    branches = ["equivariant", "invariant", partial(AnisotropicOperator, per_degree=True)]
    fused = FusedOperator(3, 4, 6, branches=branches, even=even).double()
    signals = torch.randn(2, 5, 3, fused.n_coefficients).double()
    expected = fused.mix @ torch.cat([branch(signals) for branch in fused.branches], dim=-2)
    assert relative_error(fused(signals), expected) < 1e-12


def test_a_fused_operator_starts_with_unit_gain():
    assert FusedOperator(16, 8, 8)(torch.randn(50, 16, 81)).std().item() == pytest.approx(1, rel=0.1)


def test_memory_order_is_kept_and_batches_may_be_empty():
    operator, permuted = FusedOperator(3, 4, 2), torch.randn(9, 5, 3).movedim(0, -1)
    assert operator(permuted).movedim(-1, 0).is_contiguous()
    torch.testing.assert_close(operator(permuted), operator(permuted.contiguous()))
    assert operator(torch.zeros(0, 3, 9)).shape == (0, 4, 9)


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (
            lambda: EquivariantOperator(3, 4, 8)(torch.zeros(3, 45)),
            ValueError,
            r"3, 81\), received \(3, 45\)",
        ),
        (lambda: EquivariantOperator(0, 4, 8), ValueError, "in_channels of at least 1, received 0"),
        (lambda: FusedOperator(1, 1, 2, branches=[]), ValueError, r"non-empty.*received \[\]"),
        (lambda: FusedOperator(1, 1, 2, branches="invariant"), ValueError, "sequence.*received 'invariant'"),
        (lambda: FusedOperator(1, 1, 2, branches=["zonal"]), ValueError, "'anisotropic'.*received 'zonal'"),
        (lambda: FusedOperator(1, 1, 2, branches=[InvariantOperator(1, 1, 2)]), TypeError, "the instance"),
        (lambda: FusedOperator(1, 1, 2, branches=[torch.nn.Identity]), TypeError, "received Identity"),
    ],
)
def test_mistakes_are_refused(call, error, message):
    with pytest.raises(error, match=message):
        call()


@pytest.mark.parametrize(
    ("kernel", "message"),
    [
        (PerDegree(torch.ones(9, 2, 1)), r"PerDegree.weight of shape \(3, 2, 1\), received \(9, 2, 1\)"),
        (Pattern(torch.ones(9, 1, 2)), r"Pattern.weight of shape \(9, 2, 1\), received \(9, 1, 2\)"),
        (Coupling(torch.ones(2, 1), torch.eye(3)), r"Coupling.matrix of shape \(9, 9\), received \(3, 3\)"),
    ],
)
def test_a_closed_form_of_the_wrong_shape_is_refused(kernel, message):
    class Mistaken(GreenOperator):
        def kernels(self):
            return [kernel]

    with pytest.raises(ValueError, match=message):
        Mistaken(1, 2, 2)(torch.ones(1, 9))
    with pytest.raises(ValueError, match=message):
        FusedOperator(1, 2, 2, branches=["equivariant", Mistaken])


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64], ids=str)
@pytest.mark.parametrize(
    ("sizes", "even", "batch"),
    [((3, 5, 14), False, 11), ((9, 2, 20), True, 1), ((1, 1, 140), False, 2), ((16, 8, 14), False, 3)],
)
def test_the_compiled_loops_agree_with_the_plain_products_to_second_order(
    sizes, even, batch, dtype, monkeypatch
):
    monkeypatch.setattr(torch, "get_num_threads", lambda: 1)
    operator = FusedOperator(*sizes, even=even).to(dtype)
    given = torch.randn(batch, sizes[0], operator.n_coefficients, dtype=dtype, requires_grad=True)

    def results():
        leaves, output = [given, *operator.parameters()], operator(given)
        (slope,) = torch.autograd.grad(output.square().sum(), given, create_graph=True)
        first = torch.autograd.grad(output.square().sum(), leaves, retain_graph=True)
        return output, *first, *torch.autograd.grad(slope.square().sum(), leaves)

    compiled = results()
    with torch.device("cpu"):  # as any mode that watches torch's functions, this rules the loops out
        plain = results()
    for one, other in zip(compiled, plain, strict=True):
        assert relative_error(one.detach(), other.detach()) < 2000 * torch.finfo(dtype).eps


@pytest.mark.parametrize("mixes", [0, 1, 2])
def test_a_pattern_for_each_output_is_the_full_pattern_of_that_form(mixes):
    weight, pattern, given = torch.randn(4, 3), torch.randn(4, 9), torch.randn(2, 3, 9)
    kernels = OutputPattern(weight, pattern), Pattern(pattern.T[..., None] * weight)
    for mix in torch.randn(mixes, 4, 4):
        kernels = [mix_outputs(kernel, mix) for kernel in kernels]
    expected = kernels[1](given.movedim(-1, 0), False)
    assert relative_error(kernels[0](given.movedim(-1, 0), False), expected) < 1e-6
    assert relative_error(kernels[0]._by_channel(given, False), expected.movedim(0, -1)) < 1e-6
