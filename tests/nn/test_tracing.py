"""Exported and compiled layers give what the layers give, and leave nothing behind."""

import io

import pytest
import torch

from neurosphere.diagnostics import ShallowReluNetwork
from neurosphere.nn import (
    GSNO,
    DirectionSelectiveOperator,
    GSNONetwork,
    HerglotzEncoding,
    HerglotzNet,
    IntegralOperator,
    LocalOperator,
    PositionalInput,
    Siren,
    SphericalSiren,
    SphericalUNet,
    spherical_laplacian,
)
from neurosphere.sphere import Grid, SphericalTransform, VectorTransform
from tests.equivariance import relative_error

pytestmark = pytest.mark.filterwarnings("ignore")  # of the tracers' own


class Blur(IntegralOperator):
    def green(self, points, rotations):
        return (1 + rotations[:, :, 2] @ points.T) ** 2


def on(grid, layer):
    return layer, [(3, len(grid))]


def gsno(grid, lmax, **options):
    return on(grid, GSNO(3, 4, lmax, grid, **options))


# Each is built anew, so that it is traced before it has ever run.
LAYERS = {
    "equiangular": lambda: gsno(Grid.equiangular(33, 64), 16),
    "healpix": lambda: gsno(Grid.healpix(8), 16),
    "nested to a lone pole": lambda: gsno(
        Grid.healpix(8, nested=True), 15, out_grid=Grid.equiangular(18, kind="driscoll-healy")
    ),
    "two blocks of orders": lambda: gsno(Grid.gauss(35, 71), 34, even=True, isotropic=True),
    "dense": lambda: gsno(Grid.icosahedral(1), 2, branches=["invariant", Blur]),
    "positions": lambda: on(Grid.healpix(1), PositionalInput(HerglotzEncoding(2), Grid.healpix(1))),
    "local on rings": lambda: on(Grid.gauss(8), LocalOperator(3, 4, Grid.gauss(8))),
    "u-net": lambda: on(Grid.healpix(2), SphericalUNet(3, 2, [Grid.healpix(2), Grid.healpix(1)], [2, 4])),
    "vectors": lambda: (VectorTransform(Grid.gauss(4), 3), [(2, 4, 8)]),
    "network": lambda: (
        GSNONetwork(3, 2, 2, Grid.gauss(3), width=2, blocks=2, branches=["invariant"]),
        [(3, 3, 6)],
    ),
    "directional": lambda: (DirectionSelectiveOperator(3, 2, 2, kernel_lmax=1), [(5, 3, 9), (5, 3)]),
    "herglotz": lambda: (HerglotzNet(n_atoms=3, hidden=[4]), [(3,)]),
    "siren": lambda: (Siren(hidden=[4]), [(3,)]),
    "spherical siren": lambda: (SphericalSiren(lmax=1, hidden=[4]), [(3,)]),
    "shallow": lambda: (ShallowReluNetwork(), [(3,)]),
}


def never_run():
    """On grids whose tables no other test has cast."""
    grid = Grid.healpix(7)
    return on(grid, torch.nn.Sequential(GSNO(3, 4, 13, grid), LocalOperator(4, 1, grid)))


def inputs(shapes, batch):
    return tuple(torch.randn(batch, *shape) for shape in shapes)


def assert_same(traced, layer, given, gradients):
    results = []
    for function in traced, layer:
        copies = [each.clone().requires_grad_(gradients) for each in given]
        with torch.set_grad_enabled(gradients):
            output = function(*copies)
        leaves = {name: each for name, each in function.named_parameters() if each.requires_grad}
        leaves = [*copies, *(leaves[name] for name in sorted(leaves))]
        results.append([output, *(torch.autograd.grad(output.square().sum(), leaves) if gradients else ())])
    for found, expected in zip(*results, strict=True):
        assert type(expected) is torch.Tensor
        assert relative_error(found.detach(), expected.detach()) < 1e-4


@pytest.mark.parametrize(
    ("name", "gradients", "strict"),
    [(name, False, False) for name in LAYERS] + [("healpix", True, False), ("strict", True, True)],
)
def test_an_exported_layer_takes_any_batch(name, gradients, strict):
    layer, shapes = LAYERS.get(name, never_run)()
    batch = [{0: torch.export.Dim.DYNAMIC} for _ in shapes]
    with torch.set_grad_enabled(gradients):
        program = torch.export.export(layer, inputs(shapes, 2), dynamic_shapes=batch, strict=strict)
    assert "neurosphere" not in {getattr(node.target, "namespace", "") for node in program.graph.nodes}
    for differentiate in False, True:
        assert_same(program.module(), layer, inputs(shapes, 7), differentiate)


def test_a_program_is_saved_and_lowered_whole():
    layer, shapes = LAYERS["equiangular"]()
    torch.export.save(torch.export.export(layer, inputs(shapes, 2)), file := io.BytesIO())
    assert_same(torch.export.load(file).run_decompositions().module(), layer, inputs(shapes, 2), False)


@pytest.mark.parametrize(
    ("name", "gradients", "backend"),
    [(name, True, "aot_eager") for name in LAYERS] + [("equiangular", False, "inductor")],
)
def test_a_layer_compiles_to_one_graph(name, gradients, backend):
    torch.compiler.reset()
    layer, shapes = LAYERS[name]()
    assert_same(torch.compile(layer, backend=backend, fullgraph=True), layer, inputs(shapes, 2), gradients)


def test_one_compiled_graph_tells_grids_of_one_size_apart():
    torch.compiler.reset()
    analyse = torch.compile(lambda transform, values: transform(values), backend="aot_eager", fullgraph=True)
    for lmax in 4, 16:
        for grid in Grid.gauss(20), Grid.equiangular(20):
            transform, values = SphericalTransform(grid, lmax), torch.randn(800)
            assert relative_error(analyse(transform, values), transform(values)) < 1e-5


@pytest.mark.parametrize("name", ["healpix", "local on rings", "u-net"])
def test_vmap_and_forward_derivatives(name):
    layer, shapes = LAYERS[name]()
    values, step = (inputs(shapes, 2)[0].double() for _ in range(2))
    layer = layer.double().requires_grad_(False)
    assert relative_error(torch.vmap(layer)(values), layer(values)) < 1e-12
    slope = (layer(values + 1e-7 * step) - layer(values - 1e-7 * step)) / 2e-7
    assert relative_error(torch.func.jvp(layer, (values,), (step,))[1], slope) < 1e-6


def test_derivatives_are_right_inside_a_compiled_function():
    transform, network = SphericalTransform(Grid.gauss(15), 14), HerglotzNet(n_atoms=3, hidden=[4])
    for function, given in (
        (lambda values: torch.func.jvp(transform, (values,), (values,))[1], torch.randn(450)),
        (lambda points: spherical_laplacian(network, points), torch.randn(5, 3)),
    ):
        found = torch.compile(function, backend="aot_eager")(given)
        assert relative_error(found.detach(), function(given).detach()) < 1e-4
