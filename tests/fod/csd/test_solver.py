"""The constrained solver, against scipy and against the conditions that define its answer."""

import json
import os
import subprocess
import sys

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.optimize import minimize, nnls

from neurosphere.fod.csd.solver import ConstrainedLeastSquares
from neurosphere.parallel import Workers


def random_problem(unknowns, constraints, seed=0):
    """Give a design, constraints that leave a cone about the first unknown, and signals."""
    rng = np.random.default_rng([seed, unknowns, constraints])
    rows = rng.normal(size=(constraints, unknowns))
    rows[:, 0] = rng.uniform(0.5, 1.5, constraints)
    design = rng.normal(size=(2 * unknowns + 3, unknowns))
    return design, rows, (rng.normal(size=(12, unknowns)) + np.eye(unknowns)[0]) @ design.T


@pytest.mark.parametrize("unknowns", [1, 2, 7, 8, 9, 31, 48])
def test_non_negative_least_squares_agrees_with_scipy(unknowns):
    design, _, signals = random_problem(unknowns, 1)
    found = ConstrainedLeastSquares(design, np.eye(unknowns)).solve(signals)
    assert_allclose(found, [nnls(design, signal)[0] for signal in signals], atol=1e-7)


def test_general_constraints_agree_with_scipy():
    design, rows, signals = random_problem(5, 20)
    for signal, found in zip(signals, ConstrainedLeastSquares(design, rows).solve(signals), strict=True):
        expected = minimize(
            lambda x, signal=signal: np.mean((design @ x - signal) ** 2),
            np.eye(5)[0],
            constraints={"type": "ineq", "fun": lambda x: rows @ x},
            tol=1e-13,
        )
        assert_allclose(found, expected.x, atol=1e-5)


@pytest.mark.parametrize("unknowns", [3, 17, 47, 48])
@pytest.mark.parametrize("constraints", [5, 79, 80, 81, 302, 5000])
def test_solutions_meet_the_optimality_conditions(unknowns, constraints):
    design, rows, signals = random_problem(unknowns, constraints)
    problem = ConstrainedLeastSquares(design, rows)
    solutions, bound = problem.solve(signals), 0
    for signal, x, tolerance in zip(signals, solutions, problem.tolerances(signals), strict=True):
        slack = rows @ x
        assert slack.min() > -1.5 * tolerance
        # The gradient must be a non-negative mixture of the constraints that hold with equality.
        active = np.vstack([rows[np.abs(slack) < 1e-8], np.zeros(unknowns)])
        residual = nnls(active.T, design.T @ (design @ x - signal), maxiter=10**5)[1]
        assert residual < 1e-7 * np.linalg.norm(design.T @ signal)
        bound += len(active) > 1
    assert bound >= 6


def test_what_the_data_leave_open_is_as_small_as_it_can_be():
    problem = ConstrainedLeastSquares(np.array([[1.0, 1, 0]]), np.array([[-2.0, 1, 0], [0, -1, 1]]))
    assert_allclose(problem.solve(np.array([[3.0]])), [[1, 2, 2]], atol=1e-4)


def test_repeated_empty_and_opposed_constraints_are_harmless():
    design, rows, signals = random_problem(9, 40)
    expected = ConstrainedLeastSquares(design[:, :-1], rows[:, :-1]).solve(signals)
    pinned = np.eye(9)[-1]
    redundant = np.vstack([rows, rows, 3 * rows, rows[:20] + rows[20:], np.zeros(9), pinned, -pinned])
    found = ConstrainedLeastSquares(design, redundant).solve(signals)
    assert_allclose(found, np.pad(expected, ((0, 0), (0, 1))), atol=1e-4)


@pytest.mark.parametrize("scale", [1e-20, 1e-3, 1e6, 1e20])
def test_the_units_do_not_matter(scale):
    design, rows, signals = random_problem(20, 100)
    problem = ConstrainedLeastSquares(design, rows)
    expected = problem.solve(signals)
    assert_allclose(ConstrainedLeastSquares(scale * design, rows).solve(scale * signals), expected, atol=1e-6)
    assert_allclose(problem.solve(scale * signals) / scale, expected, atol=1e-6)


@pytest.mark.filterwarnings("ignore:invalid value")
@pytest.mark.parametrize("value", [0.0, np.nan, np.inf, 1e100])
def test_a_wild_voxel_leaves_the_others_alone(value):
    design, rows, signals = random_problem(47, 300)
    problem = ConstrainedLeastSquares(design, rows)
    expected = problem.solve(signals)
    signals[3] = value
    assert_array_equal(np.delete(problem.solve(signals), 3, axis=0), np.delete(expected, 3, axis=0))


@pytest.mark.parametrize(("unknowns", "constraints"), [(49, 10), (2, 70_000)])
def test_a_problem_past_the_limits_is_refused(unknowns, constraints):
    with pytest.raises(ValueError, match="at most 48 unknowns"):
        ConstrainedLeastSquares(np.eye(unknowns), np.ones((constraints, unknowns)))


@pytest.mark.parametrize("threads", [1, 3])
def test_workers_cover_every_row_once_and_report_in_order(threads):
    visits, reports = np.zeros(25, dtype=int), []

    def work(rows):
        visits[rows] += 1

    Workers(threads, lambda *report: reports.append(report)).run("task", work, 25, chunk=10)
    assert_array_equal(visits, 1)
    assert reports == [("task", 10, 25), ("task", 20, 25), ("task", 25, 25)]


def test_an_interruption_abandons_the_remaining_chunks():
    started = []

    def interrupt(*_):
        raise KeyboardInterrupt

    def work(rows):
        started.append(rows)
        np.sort(np.random.default_rng(0).random(200_000))

    with pytest.raises(KeyboardInterrupt):
        Workers(2, interrupt).run("task", work, 1000, chunk=1)
    assert len(started) < 1000


SOLVE_SAVED_PROBLEM = """
import json, sys
import numpy as np
from neurosphere.fod.csd import active_set, deconvolve, dhollander, normalise, solver
design, rows, signals = np.load(sys.argv[1]).values()
solutions = solver.ConstrainedLeastSquares(design, rows).solve(signals).tolist()
hits = sum(active_set.project_rows.stats.cache_hits.values())
print(json.dumps({"solutions": solutions, "hits": hits, "torch": "torch" in sys.modules}))
"""


def test_code_for_the_plainest_processor_agrees_and_is_cached(tmp_path):
    design, rows, signals = random_problem(47, 302)
    np.savez(tmp_path / "problem.npz", design, rows, signals)
    environment = os.environ | {"NUMBA_CPU_NAME": "generic", "NUMBA_CACHE_DIR": str(tmp_path)}
    command = [sys.executable, "-c", SOLVE_SAVED_PROBLEM, tmp_path / "problem.npz"]
    for hits in (0, 1):
        result = json.loads(subprocess.check_output(command, env=environment))
        assert_allclose(result["solutions"], ConstrainedLeastSquares(design, rows).solve(signals), atol=1e-6)
        assert result["hits"] == hits
        assert not result["torch"]


@pytest.mark.parametrize("value", [np.nan, -np.inf, 1e100])
def test_a_wild_voxel_never_enters_the_kernels_and_gives_nan(value):
    design, rows, signals = random_problem(5, 20)
    problem, signals[3, 0] = ConstrainedLeastSquares(design, rows), value
    for found in problem.solve(signals), *problem.alternate(signals, design, design[:, :2] ** 2, 2):
        assert_array_equal(np.isnan(found).T, np.tile(np.arange(12) == 3, (found.shape[1], 1)))
    with pytest.raises(ValueError, match="expected finite"):
        ConstrainedLeastSquares(design, rows * np.nan)


def test_without_constraints_it_is_least_squares():
    design, rows, signals = random_problem(5, 0)
    found = ConstrainedLeastSquares(design, rows).solve(signals)
    assert_allclose(found, np.linalg.lstsq(design, signals.T)[0].T, atol=1e-7)
