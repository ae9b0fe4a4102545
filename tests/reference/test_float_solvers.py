"""The enumeration and the cvxpy oracle, against the referee."""

from dataclasses import astuple

import numpy as np
import pytest

import pcd_reference as ref
from pcd_reference import _cvxpy

FLOAT_SOLVERS = [ref.solve_by_enumeration, ref.solve_with_cvxpy]
KINDS = ["integers", "low rank", "opposite", "wedge", "parallel", "cancelling", "scales"]


def draw(rng, kind):
    m, n = rng.integers(4, 8), rng.integers(2, 9)
    rows = rng.normal(size=(m, n))
    if kind == "integers":
        rows = rng.integers(-2, 3, (m, n))
    elif kind == "low rank":
        rows = rng.integers(-5, 6, (m, 2)) @ rng.integers(-5, 6, (2, n))
    elif kind == "opposite":
        rows[2] = -2 * rows[1]
    elif kind == "wedge":
        rows[2] = 10 ** rng.uniform(-4, -1) * rows[2] - rows[1]
    elif kind == "parallel":
        rows[2] = 10 ** rng.uniform(-12, -1) * rows[2] + rows[1]
    elif kind == "cancelling":
        rows[3] = 10 ** rng.uniform(-4, -1) * rows[3] - rows[1] - rows[2]
    elif kind == "scales":
        rows *= 10 ** rng.uniform(-3, 3, (m, 1)) * rng.choice([1e-250, 1, 1e250])
    return ref.Problem(rows, rng.choice([0, 0.02, 1], m - 1) * rng.choice([0, 1, 1]))


@pytest.mark.parametrize("solve", FLOAT_SOLVERS)
@pytest.mark.parametrize("kind", KINDS)
def test_hard_problems(solve, kind):
    rng = np.random.default_rng(0)
    for _ in range(50):
        problem = draw(rng, kind)
        answer, exact = solve(problem), ref.solve_exact(problem)
        assert answer.feasible == exact.feasible
        size = np.abs([exact.direction, problem.rows[0]]).max()
        assert np.abs(answer.direction - exact.direction).max() <= 1e-9 * size
        if answer.feasible:
            assert max(astuple(ref.kkt_residuals(problem, answer.weights, answer.direction))) < 1e-9
        else:
            residuals = ref.farkas_residuals(problem, answer.certificate)
            assert residuals.negativity == 0 and residuals.cancellation < 1e-11
            assert residuals.demand > 0


@pytest.mark.parametrize("solve", [ref.solve_exact, *FLOAT_SOLVERS])
class TestEverySolver:
    @pytest.mark.parametrize("shape", [(0, 0), (0, 3), (3, 0), (1, 2), (3, 2)])
    def test_nothing_to_solve(self, solve, shape):
        answer = solve(ref.Problem(np.zeros(shape)))
        assert answer.feasible and answer.direction.tolist() == [0] * shape[1]
        assert answer.weights.tolist() == [1, 0, 0][: shape[0]]

    def test_a_zero_primary_still_moves(self, solve):
        assert solve(ref.Problem([[0, 0], [0, 4]], 0.5)).direction == pytest.approx([0, 2])

    def test_nan_is_refused(self, solve):
        with pytest.raises(ValueError, match="got nan in row 1, column 0"):
            solve(ref.Problem([[1, 0], [np.nan, 0]]))


def test_the_budget_counts_working_sets():
    problem = ref.Problem(np.eye(5))  # Only the last of the 15 sets will do.
    assert ref.solve_by_enumeration(problem, budget=15).active.sum() == 4
    with pytest.raises(ref.NoAnswer, match="budget of 14"):
        ref.solve_by_enumeration(problem, budget=14)


def test_cvxpy_is_asked_again_and_then_given_up_on(monkeypatch):
    asked = []
    monkeypatch.setattr(_cvxpy, "_clarabel", lambda *a: (asked.append(a[2]) or "failed", None))
    with pytest.raises(ref.NoAnswer, match="failed, failed"):
        ref.solve_with_cvxpy(ref.Problem(np.eye(2)))
    assert asked[0]["tol_feas"] == 1e-12 and asked[1] == {}
