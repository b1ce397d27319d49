"""Analysis and synthesis on every kind of grid."""

import copy
import pickle

import numpy as np
import pytest
import torch
from scipy.spatial.transform import Rotation
from torch.fx.experimental.proxy_tensor import make_fx

from neurosphere.sphere import Grid, SphericalTransform, _compiled, _legendre, real_harmonics, rotate
from tests.equivariance import TOLERANCES, relative_error
from tests.sphere.devices import assert_same_on, on_other_devices

SCATTERED = Grid.from_points(np.random.default_rng(0).normal(size=(400, 3)))
# Between them these take every route: dense, short and long rings, one block of orders and several, an
# equator, a lone pole, and HEALPix in both orders.
CASES = [
    (Grid.gauss(1), 0, False),
    (Grid.gauss(9), 8, False),
    (Grid.gauss(17), 16, False),
    (Grid.gauss(24, 130), 20, True),
    (Grid.gauss(34, 131), 33, False),
    (Grid.equiangular(20), 18, False),
    (Grid.equiangular(37, 72), 35, False),
    (Grid.equiangular(20, kind="centred"), 19, False),
    (Grid.equiangular(20, 40, kind="driscoll-healy"), 18, False),
    (Grid.equiangular(35, 132, kind="driscoll-healy"), 33, False),
    (Grid.healpix(1), 2, False),
    (Grid.healpix(4).hemisphere(), 8, True),
    (Grid.healpix(7), 14, False),
    (Grid.healpix(8, nested=True), 16, False),
    (Grid.healpix(9), 15, False),
    (Grid.healpix(18), 34, True),
    (Grid.icosahedral(2), 8, False),
    (SCATTERED, 8, False),
]


def name(case):
    return "{}-{}-even={}".format(*case)


def build(case):
    return SphericalTransform(case[0], case[1], even=case[2])


@pytest.fixture(scope="module", params=CASES, ids=name)
def transform(request):
    return build(request.param)


@pytest.fixture(scope="module", params=[CASES[i] for i in (1, 2, 4, 13)], ids=name)
def typical(request):
    return build(request.param)


@pytest.mark.parametrize("dtype", TOLERANCES, ids=str)
def test_round_trip(transform, dtype):
    coefficients = torch.randn(2, 3, transform.n_coefficients, dtype=dtype)
    recovered = transform.analysis(transform.synthesis(coefficients))
    assert recovered.dtype == dtype
    assert relative_error(recovered, coefficients) < TOLERANCES[dtype]


def test_synthesis_sums_the_series_and_analysis_is_least_squares(transform):
    grid = transform.grid
    basis = torch.from_numpy(real_harmonics(grid.points, transform.lmax, even=transform.even))
    coefficients = torch.randn(3, transform.n_coefficients).double()
    assert relative_error(transform.synthesis(coefficients), coefficients @ basis.T) < 1e-11

    noise, weighted = torch.randn(3, len(grid)).double(), basis * torch.from_numpy(grid.weights)[:, None]
    assert relative_error(transform.analysis(noise) @ basis.T @ weighted, noise @ weighted) < 1e-10


@pytest.mark.parametrize("dtype", TOLERANCES, ids=str)
def test_sampling_a_turned_function_turns_its_coefficients(transform, dtype):
    rotation, even = Rotation.random(rng=1), transform.even
    coefficients = torch.randn(transform.n_coefficients).double().numpy()
    turned = (
        real_harmonics(rotation.inv().apply(transform.grid.points), transform.lmax, even=even) @ coefficients
    )
    recovered = transform.analysis(torch.from_numpy(turned).to(dtype))
    assert relative_error(recovered, rotate(coefficients, rotation, even=even)) < TOLERANCES[dtype]


def test_gradcheck(transform):
    for function, size in (
        (transform.analysis, len(transform.grid)),
        (transform.synthesis, transform.n_coefficients),
    ):
        tensor = torch.randn(2, size, dtype=torch.float64, requires_grad=True)
        assert torch.autograd.gradcheck(function, tensor, fast_mode=True, check_forward_ad=True)
        assert torch.autograd.gradgradcheck(function, tensor, fast_mode=True)


@pytest.mark.parametrize(("grid", "lmax"), [(Grid.gauss(256), 255), (Grid.healpix(64), 128)], ids=str)
def test_round_trip_on_large_grids(grid, lmax):
    transform = SphericalTransform(grid, lmax)
    for dtype, tolerance in TOLERANCES.items():
        coefficients = torch.randn(2, transform.n_coefficients, dtype=dtype)
        assert relative_error(transform.analysis(transform.synthesis(coefficients)), coefficients) < tolerance


def test_round_trip_at_the_limit_of_random_ring_grids():
    random = np.random.default_rng(0)
    for _ in range(40):
        nlat, nlon = map(int, random.integers(2, [70, 200]))
        kind = random.choice(["gauss", "poles", "centred", "driscoll-healy"])
        grid = Grid.gauss(nlat, nlon) if kind == "gauss" else Grid.equiangular(nlat, nlon, kind=str(kind))
        transform = SphericalTransform(grid, grid.max_degree(), even=bool(random.integers(2)))
        coefficients = torch.randn(int(random.integers(1, 5)), transform.n_coefficients).double()
        assert relative_error(transform(transform.synthesis(coefficients)), coefficients) < 1e-9, transform


def test_a_large_batch_equals_its_rows(typical):
    values = torch.randn(701, len(typical.grid))
    coefficients = typical.analysis(values)
    synthesised = typical.synthesis(coefficients)
    for row in 0, 350, 700:
        assert relative_error(coefficients[row], typical.analysis(values[row])) < 1e-5
        assert relative_error(synthesised[row], typical.synthesis(coefficients[row])) < 1e-5


def test_maps_side_by_side_in_the_lanes_give_the_series_and_its_fit(transform):
    grid = transform.grid
    basis = real_harmonics(grid.points, transform.lmax, even=transform.even)
    coefficients, noise = torch.randn(11, transform.n_coefficients), torch.randn(11, len(grid))
    coefficients[3], noise[3], others = torch.nan, torch.nan, np.arange(11) != 3
    series = coefficients[others].double().numpy() @ basis.T
    assert relative_error(transform.synthesis(coefficients)[others], series) < 1e-6
    assert relative_error(transform(noise)[others], transform(noise[others].double())) < 1e-5


@pytest.mark.parametrize(("nside", "lmax", "even"), [(6, 12, False), (11, 21, False), (13, 26, True)])
def test_corrected_quadrature_on_healpix_is_least_squares_and_so_is_its_gradient(
    nside, lmax, even, monkeypatch
):
    monkeypatch.setattr(_legendre, "_MAX_FITTED_DEGREE", 0)
    monkeypatch.setattr(_compiled, "_MAX_DEGREE_WITHOUT_FFT", 0)
    monkeypatch.setattr("neurosphere.sphere.transform._MAX_DENSE_COEFFICIENTS", 0)
    transform = SphericalTransform(grid := Grid.healpix(nside), lmax, even=even)
    inverse = torch.from_numpy(np.linalg.pinv(real_harmonics(grid.points, lmax, even=even)))
    noise = torch.randn(2, len(grid), dtype=torch.float64, requires_grad=True)
    fit = transform(noise)
    assert relative_error(fit.detach(), noise.detach() @ inverse.T) < 1e-10
    gradient = torch.randn_like(fit)
    assert relative_error(torch.autograd.grad(fit, noise, gradient)[0], gradient @ inverse) < 1e-10


def test_an_empty_batch_passes(typical):
    assert typical.synthesis(typical.analysis(torch.zeros(0, 2, len(typical.grid)))).shape[:2] == (0, 2)


def test_any_memory_order_gives_the_same_and_is_kept(typical):
    for function, size in (typical.analysis, len(typical.grid)), (typical.synthesis, typical.n_coefficients):
        permuted = torch.randn(size, 2, 3).movedim(0, -1)
        assert function(permuted).movedim(-1, 0).is_contiguous()
        assert function(permuted.contiguous()).is_contiguous()
        views = (
            permuted,
            torch.randn(3, 2 * size)[:, ::2],
            torch.randn(size).expand(2, -1),
            torch.randn(size + 1)[1:],
        )
        for view in views:
            before = view.clone()
            assert relative_error(function(view), function(before.contiguous())) < 1e-5
            assert torch.equal(view, before)


def test_a_result_may_be_changed_in_place(typical):
    coefficients = torch.randn(2, typical.n_coefficients, requires_grad=True)
    typical.analysis(typical.synthesis(coefficients).mul_(2)).mul_(3).sum().backward()
    assert relative_error(coefficients.grad, torch.full_like(coefficients, 6)) < 1e-4


def test_vmap(typical):
    values = torch.randn(len(typical.grid), 3)
    assert relative_error(torch.vmap(typical.analysis, in_dims=1)(values), typical(values.T)) < 1e-5


@pytest.mark.parametrize("dtype", TOLERANCES, ids=str)
def test_the_compiled_loops_agree_with_what_runs_on_a_gpu(transform, dtype):
    def results():
        torch.manual_seed(0)
        for function, size in (
            (transform, len(transform.grid)),
            (transform.synthesis, transform.n_coefficients),
        ):
            given = torch.randn(3, size, dtype=dtype, requires_grad=True)
            yield (found := function(given)).detach()
            yield torch.autograd.grad(found, given, torch.randn_like(found))[0]

    compiled = list(results())
    with torch.device("cpu"):  # as any mode that watches torch's functions, this rules the loops out
        plain = list(results())
    for one, other in zip(compiled, plain, strict=True):
        assert relative_error(one, other) < TOLERANCES[dtype]


@pytest.mark.parametrize("dtype", TOLERANCES, ids=str)
@pytest.mark.parametrize("grid", [Grid.gauss(71, 144), Grid.equiangular(70, 131), Grid.healpix(21)], ids=str)
def test_without_tables_and_on_several_threads_it_is_still_the_series(grid, dtype, monkeypatch):
    monkeypatch.setattr(_compiled, "_MAX_TABLE_BYTES", 0)
    monkeypatch.setattr(_compiled, "_POINTS_PER_THREAD", 1)
    monkeypatch.setattr(_compiled, "_MAX_DEGREE_WITHOUT_FFT", 60)
    monkeypatch.setattr(torch, "get_num_threads", lambda: 3)
    transform = SphericalTransform(
        grid, grid.max_degree(), even=dtype == torch.float32 and grid.shape[0] == 70
    )
    coefficients = torch.randn(5, transform.n_coefficients, dtype=dtype)
    values, basis = (
        transform.synthesis(coefficients),
        real_harmonics(grid.points[::37], transform.lmax, even=transform.even),
    )
    assert relative_error(values[:, ::37], coefficients.double().numpy() @ basis.T) < TOLERANCES[dtype] / 100
    assert relative_error(transform(values), coefficients) < TOLERANCES[dtype] / 100


def test_a_map_of_nan_leaves_the_others_alone(transform):
    coefficients = torch.randn(3, transform.n_coefficients)
    coefficients[1] = torch.nan
    assert relative_error(transform(transform.synthesis(coefficients))[::2], coefficients[::2]) < 1e-4


@pytest.mark.filterwarnings("ignore")  # of the tracers' own
@pytest.mark.parametrize(
    "trace",
    [
        torch.jit.trace,
        lambda module, example: make_fx(module)(example),
        lambda module, example: torch.export.export(module, (example,)).module(),
    ],
    ids=["jit", "fx", "export"],
)
def test_a_traced_transform_follows_its_input(trace):
    transform = SphericalTransform(Grid.gauss(17), 16)
    example, other = torch.randn(2, 3, len(transform.grid))
    assert relative_error(trace(transform, example)(other), transform(other)) < 1e-5


def test_half_precision_and_autocast(typical):
    coefficients = torch.randn(2, typical.n_coefficients)
    values = typical.synthesis(coefficients.bfloat16())
    assert values.dtype == torch.bfloat16
    assert relative_error(typical.analysis(values).float(), coefficients) < 0.03
    with torch.autocast("cpu", torch.bfloat16):
        assert relative_error(typical(typical.synthesis(coefficients)).float(), coefficients) < 0.03


def test_copies_and_casts_lose_nothing(typical):
    values = torch.randn(len(typical.grid)).double()
    for twin in copy.deepcopy(typical).float().double(), pickle.loads(pickle.dumps(typical)):
        assert torch.equal(twin(values), typical(values))
        assert not twin.state_dict()


def test_training_can_follow_inference_mode():
    transform = SphericalTransform(Grid.gauss(5, 11), 3)
    with torch.inference_mode():
        transform(torch.ones(55))
    values = torch.ones(55, requires_grad=True)
    transform(values)[0].backward()
    assert relative_error(values.grad, transform.grid.weights / np.sqrt(4 * np.pi)) < 1e-6


@on_other_devices
@pytest.mark.parametrize("dtype", TOLERANCES, ids=str)
def test_follows_the_device(transform, dtype, device):
    assert_same_on(device, transform.analysis, torch.randn(3, len(transform.grid), dtype=dtype))
    assert_same_on(device, transform.synthesis, torch.randn(3, transform.n_coefficients, dtype=dtype))


@pytest.mark.parametrize("grid", [case[0] for case in CASES], ids=str)
def test_a_degree_beyond_the_grid_is_refused(grid):
    limit = grid.max_degree()
    with pytest.raises(ValueError, match=f"at most {limit} on Grid.*received {limit + 1}"):
        SphericalTransform(grid, limit + 1)


def test_points_that_leave_a_gap_are_refused():
    cap = Grid.from_points(SCATTERED.points[SCATTERED.points[:, 2] > 0.3])
    with pytest.raises(ValueError, match=r"condition number below 1000.*lower lmax"):
        SphericalTransform(cap, 8)


def test_wrong_input_is_refused():
    transform = SphericalTransform(Grid.gauss(4), 2)
    with pytest.raises(ValueError, match=r"\(\.\.\., 32\) on Grid.gauss\(4, 8\), received \(8, 4\)"):
        transform.analysis(torch.zeros(8, 4))
    with pytest.raises(ValueError, match=r"\(\.\.\., 9\) for lmax=2.*received \(6,\)"):
        transform.synthesis(torch.zeros(6))
    with pytest.raises(TypeError, match="Tensor, received ndarray"):
        transform.analysis(np.zeros(32))
    with pytest.raises(TypeError, match=r"floating dtype, received torch\.int64"):
        transform.analysis(torch.arange(32))
    with pytest.raises(TypeError, match=r"Expected a Grid.*received ndarray"):
        SphericalTransform(SCATTERED.points, 2)
