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


@pytest.mark.parametrize("solve", FLOAT_SOLVERS)
def test_the_apex_of_a_thin_cone_is_found(solve):
    rows = [
        [0.2582613364808947, -0.04538136465185066],
        [0.7747840094426841, -0.13614409395555196],
        [0.9288043739675818, -0.3705704182725446],
        [-0.46058420271646633, 0.18376186129981065],
    ]
    problem = ref.Problem(rows, 0.0)
    assert np.abs(solve(problem).direction - ref.solve_exact(problem).direction).max() < 1e-15


def test_cvxpy_refutes_what_is_only_just_infeasible():
    rows = [
        [0.0, 0.0],
        [-0.9999999999530385, 9.691393052754338e-06],
        [1.0, 0.0],
        [0.9999999997488658, -2.241134642991862e-05],
    ]
    problem = ref.Problem(rows, [0.28828828827474984, 1.0, 0.9999999997488658])
    assert not ref.solve_exact(problem).feasible and not ref.solve_with_cvxpy(problem).feasible


def test_cvxpy_finds_which_of_several_nearly_equal_rows_are_active():
    rows = [
        [0.0, 0.0, 0.0],
        [-0.0237270303289722, 0.7971599885681098, -0.6033017326826263],
        [0.023726831858266306, -0.7971600370082742, 0.603301676482783],
        [0.023726832424111118, -0.7971600371771479, 0.6033016762373915],
        [0.023726829234563148, -0.7971600365122047, 0.6033016772414399],
        [0.21892539879773026, -0.9598745088210664, 0.17525009864981897],
    ]
    problem = ref.Problem(rows, [0.2003165381813801, 1.0, 1.0, 1.0, 1.0])
    assert (ref.solve_with_cvxpy(problem).active == ref.solve_exact(problem).active).all()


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
