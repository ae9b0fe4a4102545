"""The referee against brute force in fractions, and its proof against wrong answers."""

import math
import subprocess
import sys
from fractions import Fraction
from itertools import combinations

import numpy as np
import pytest

from pcd_reference import (
    DTYPES,
    Problem,
    _projection,
    farkas_residuals,
    margin,
    solve_exact,
)
from pcd_reference._projection import Projection, ProofError, prove


def fractions(values):
    return np.vectorize(Fraction, otypes=[object])(values)


def rounded(fraction):
    try:
        return float(fraction)
    except OverflowError:
        return math.inf if fraction > 0 else -math.inf


def gauss(matrix, right):
    """Solve a positive semi-definite system in fractions, or return None if it is singular."""
    table = np.column_stack([matrix, right])
    for i in range(len(table)):
        if not table[i, i]:
            return None
        pivot_row = table[i] / table[i, i]
        table = table - np.outer(table[:, i], pivot_row)
        table[i] = pivot_row
    return table[:, -1]


def brute_force(problem):
    """The nearest feasible one of the projections onto every face. No multiplier is looked at."""
    rows = fractions(problem.rows)
    start, normals = rows[0], rows[1:]
    bounds = fractions(problem.tau) * (normals * normals).sum(axis=1)
    gram, violations = normals @ normals.T, bounds - normals @ start
    moves = [start * 0]
    for size in range(1, min(normals.shape) + 1):
        for face in map(list, combinations(range(len(normals)), size)):
            if (pushes := gauss(gram[np.ix_(face, face)], violations[face])) is not None:
                moves.append(pushes @ normals[face])
    feasible = [move for move in moves if (normals @ move >= violations).all()]
    return start + min(feasible, key=lambda move: move @ move) if feasible else None


def assert_matches_brute_force(problem):
    answer, expected = solve_exact(problem), brute_force(problem)
    assert answer.feasible == (expected is not None)
    if answer.feasible:
        assert answer.direction.tolist() == [rounded(x) for x in expected]
    else:
        assert answer.direction.tolist() == problem.rows[0].tolist()
        assert margin(problem) == 0
    return answer


def test_degenerate_problems_match_brute_force_to_the_last_bit():
    rng = np.random.default_rng(0)
    verdicts = []
    for _ in range(300):
        m, n = rng.integers(2, 8), rng.integers(1, 4)
        problem = Problem(rng.integers(-2, 3, (m, n)), rng.choice([0, 0, 0.25, 0.02, 1], m - 1))
        answer = assert_matches_brute_force(problem)
        verdicts.append(answer.feasible)
        if answer.feasible:
            assert answer.weights @ problem.rows == pytest.approx(answer.direction, abs=1e-12)
            assert answer.active.tolist() == [False, *(answer.weights[1:] > 0)]
        else:
            residuals = farkas_residuals(problem, answer.certificate)
            assert residuals.negativity == 0 and residuals.cancellation < 1e-15 < residuals.demand
    assert 50 < sum(verdicts) < 250


@pytest.mark.parametrize("dtype", DTYPES)
def test_no_bit_of_a_dtype_is_lost(dtype):
    rng = np.random.default_rng(1)
    for _ in range(25):
        rows = rng.normal(size=(4, 3)) * 10 ** rng.uniform(-6, 3, (4, 1))
        assert_matches_brute_force(Problem(rows, 0.3, dtype))


def test_entries_from_the_whole_range_of_float64():
    rng = np.random.default_rng(2)
    sizes = [0, 5e-324, 3e-310, 1e-200, 1, 1e150, 1e300]
    for _ in range(40):
        rows = rng.choice(sizes, (3, 3)) * rng.uniform(-2, 2, (3, 3))
        assert_matches_brute_force(Problem(rows, rng.choice([0, 5e-324, 0.02], 2)))


def test_a_weight_beyond_float64_saturates_and_spares_the_direction():
    answer = solve_exact(Problem([[1e308, 1e308], [-5e-324, 0]], 0))
    assert answer.weights.tolist() == [1, math.inf]
    assert answer.direction.tolist() == [0, 1e308]


def test_a_certificate_spans_rows_of_very_different_size():
    problem = Problem([[0, 1], [1e300, 0], [-1e-300, 0]])
    assert farkas_residuals(problem, solve_exact(problem).certificate).cancellation < 1e-15


@pytest.mark.parametrize("columns", [4, 12, 30])
@pytest.mark.parametrize("tau", [0, 0.5])
def test_the_guess_changes_no_answer(monkeypatch, columns, tau):
    rng = np.random.default_rng(columns)
    rows = [*rng.integers(-1, 2, (3, 20, columns)), *rng.normal(size=(3, 20, columns))]
    guessed = [solve_exact(Problem(r, tau)) for r in rows]
    for bad_guess in (None, ({1: 1}, 1), ({1: 1}, 0)):
        monkeypatch.setattr(_projection, "guess", lambda *_, bad=bad_guess: bad)
        for r, expected in zip(rows, guessed, strict=True):
            answer = solve_exact(Problem(r, tau))
            assert answer.feasible == expected.feasible
            assert answer.direction.tolist() == expected.direction.tolist()


def test_eighty_objectives():
    problem = Problem(np.random.default_rng(3).normal(size=(80, 90)), 0.3)
    answer = solve_exact(problem)
    progress = problem.rows[1:] @ answer.direction / np.diag(problem.gramian)[1:]
    assert progress.min() > 0.3 - 1e-12
    assert progress[answer.active[1:]] == pytest.approx(0.3) and answer.active.sum() > 20


# The rows (2, 0), (−1, 1), (0, 1) and (0, −1).
GRAM = [[4, -2, 0, 0], [-2, 2, 1, -1], [0, 1, 1, -1], [0, -1, -1, 1]]
FEASIBLE, EMPTY = {1: 0, 2: 0, 3: -5}, {1: 0, 2: 1, 3: 0}


def test_the_proof_accepts_the_truth_and_nothing_next_to_it():
    for bounds, weights, denominator in [(FEASIBLE, [1, 1, 0, 0], 1), (EMPTY, [0, 0, 1, 1], 0)]:
        prove(GRAM, [1, 0, 0, 0], bounds, Projection(weights, denominator))
        for change in [*np.eye(4, dtype=int), *-np.eye(4, dtype=int)]:
            with pytest.raises(ProofError):
                prove(GRAM, [1, 0, 0, 0], bounds, Projection(list(weights + change), denominator))


@pytest.mark.parametrize(
    ("bounds", "weights", "denominator", "cause"),
    [
        (FEASIBLE, [1, 0, 0, 0], 1, "violated"),
        (FEASIBLE, [1, 2, 0, 0], 1, "both slack and a multiplier"),
        (FEASIBLE, [1, 0, -2, 0], 1, "violated"),
        ({1: -4, 2: -9, 3: -9}, [1, -1, 0, 0], 1, "negative"),
        (FEASIBLE, [0, 0, 0, 0], 1, "weight moved"),
        (FEASIBLE, [-1, -1, 0, 0], -1, "malformed"),
        (FEASIBLE, [0, 0, 1, 1], 0, "demands nothing"),
        (EMPTY, [0, 0, 0, 0], 0, "demands nothing"),
    ],
)
def test_the_proof_names_what_is_wrong(bounds, weights, denominator, cause):
    with pytest.raises(ProofError, match=cause):
        prove(GRAM, [1, 0, 0, 0], bounds, Projection(weights, denominator))


def test_a_faulty_search_cannot_return(monkeypatch):
    monkeypatch.setattr(_projection, "search", lambda *_: ({1: 3}, 1))
    with pytest.raises(ProofError):
        solve_exact(Problem([[1, 0], [-1, 1]]))


@pytest.mark.parametrize("slope", [1.0, 1e-3, 1e-8, 1e-17, 1e-200])
def test_the_margin_of_a_wedge_is_half_its_angle(slope):
    expected = math.sin(math.atan(slope) / 2)
    assert margin([[3e50, 0], [0, 0], [-1, slope]]) == pytest.approx(expected, rel=1e-15, abs=0)


def test_special_margins():
    assert margin(np.zeros((0, 3))) == margin([[0, 0]]) == math.inf
    assert margin([[1e-300, 2e-300]]) == margin([[1, 2], [2, 4]]) == 1
    assert margin(np.eye(9)) == pytest.approx(1 / 3, rel=1e-15)
    assert margin([[1, 3], [-7, -21]]) == margin([[1, 2], [3, -1], [-4, -1]]) == 0
    assert margin([[1e308, 5e-324], [-1, 0]]) == 5e-324
    assert margin(Problem([[-1, 0], [1, 0]])) == 1


def test_the_import_is_light():
    heavy = "{'cvxpy', 'scipy', 'torch', 'numba', 'pcd'}"
    code = f"import sys, pcd_reference; print({heavy} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "set()"
