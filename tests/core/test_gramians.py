"""`solve_qp` and `PCDWeighting` where the Gramian's rounding is as large as what is asked of it."""

from itertools import combinations

import numpy as np
import pytest
import torch

import pcd
from pcd import _solve
from pcd_reference import ExactPCD, Problem, farkas_residuals
from pcd_testing import Call, PCDCase, built_in, judge
from pcd_testing.methods.pcd.expectation import QPExpectation

U = 2.0**-24


def rounded_gramian(rows, dtype=np.float32):
    rows = np.array(rows, float)
    return (rows @ rows.T).astype(dtype)


def wedge(angle):
    """A primary that leans against the gap between two secondaries."""
    return np.array([[0.3, -1, 1], [1, 0, 0], [-1, angle, 0]])


@pytest.mark.parametrize("dtype", [np.float64, np.float32])
@pytest.mark.parametrize(
    ("angle", "tau", "feasible"), [(0.5, 0.0, True), (0.01, 0.5, True), (0.0, 0.5, False)]
)
def test_an_ordinary_verdict_is_proved_in_float64(angle, tau, feasible, dtype):
    with pytest.MonkeyPatch.context() as patch:
        patch.delattr(_solve, "solve_in_double_double")
        assert pcd.solve_qp(rounded_gramian(wedge(angle), dtype), tau).feasible == feasible


@pytest.mark.parametrize("angle", [0.5, 0.01])
def test_a_wedge_that_the_gramian_resolves_takes_no_ridge(angle):
    gramian = rounded_gramian(wedge(angle))
    exact = np.linalg.solve(gramian[1:, 1:].astype(float), -gramian[0, 1:].astype(float))
    np.testing.assert_allclose(pcd.solve_qp(gramian, 0.0).weights[1:], exact, 1e-10)


def test_a_wedge_that_it_does_not_resolve_takes_the_least_ridge_that_outweighs_the_rounding():
    gramian = rounded_gramian(wedge(2.0**-9))
    ridged = gramian[1:, 1:] + np.diag(8 * U * gramian.diagonal()[1:].astype(float))
    exact = np.linalg.solve(ridged, -gramian[0, 1:].astype(float))
    np.testing.assert_allclose(pcd.solve_qp(gramian, 0.0).weights[1:], exact, 1e-7)


def test_a_demand_beside_such_a_wedge_is_met():
    rows = np.vstack([wedge(2.0**-11), [0, 0, -1]])
    solution = pcd.solve_qp(rounded_gramian(rows), [0, 0, 0.5])
    assert solution.feasible and solution.weights @ rows @ rows[3] == pytest.approx(0.5, 1e-5)


def test_a_faint_demand_beside_an_equality_is_met():
    rows = [*wedge(0.02), [0, 0, 1], [0, 0, -1]]
    assert pcd.solve_qp(rounded_gramian(rows), [0, 1e-6, 0, 0]).feasible


def test_a_demand_beside_an_indefinite_pair_is_met():
    gramian = np.eye(4, dtype=np.float32)
    gramian[1, 2] = gramian[2, 1] = -1 - 2 * U
    gramian[[1, 3], [3, 1]], gramian[[2, 3], [3, 2]] = -0.999, 0.999
    assert pcd.solve_qp(gramian, [0, 0, 0.5]).feasible


@pytest.mark.parametrize(("taus", "row"), [([0.1, 0.2], 4), ([0.2, 0.1], 3)])
def test_where_rounding_hides_the_verdict_the_certificate_still_contradicts_a_demand(taus, row):
    # Beside the thin wedge, rounding could hide the margin of 1/256 that the last two rows have.
    rows = np.array([[1, 1, -1], [1, 0, 0], [-1, 0, 2.0**-9], [0, 1, 2.0**-8], [0, -1, 2.0**-8]])
    solution = pcd.solve_qp(rounded_gramian(rows), [0, 0, *taus])
    expected = np.array([0, 0.5, 0.5, 0, 0]) + U * np.eye(5)[row]
    np.testing.assert_allclose(solution.certificate, expected, 1e-5)
    assert farkas_residuals(Problem(rows, [0, 0, *taus]), solution.certificate).demand > 0


def test_a_batch_solves_its_hard_problems_as_single_calls_do():
    gramians = np.stack([rounded_gramian(wedge(angle)) for angle in (0.5, 0.01, 2.0**-11, 0)])
    taus = np.array([[0.1, 0], [0, 0], [0, 0], [0.5, 0]])
    batch = pcd.solve_qp(gramians, taus)
    singles = list(map(pcd.solve_qp, gramians, taus))
    assert (
        batch.status.tolist() == [one.status for one in singles] == ["optimal"] * 3 + ["infeasible"]
    )
    assert np.array_equal(batch.weights, [one.weights for one in singles])


def test_a_coarse_gramian_of_many_rows_gets_its_ridge():
    gramian = torch.zeros(130, 130, dtype=torch.bfloat16)
    gramian[:3, :3] = torch.tensor([[1, -0.5, 0.5], [-0.5, 1, -1.01], [0.5, -1.01, 1]])
    weights = pcd.solve_qp(gramian, 0.0).weights
    assert float(weights[1] - weights[2]) == pytest.approx(0.5, abs=0.02) and weights.max() <= 1


@pytest.mark.parametrize("dtype", [torch.float64, torch.float32])
@pytest.mark.parametrize(("squares", "status"), [(12, "zero_direction"), (24, "optimal")])
def test_a_direction_is_zero_below_twice_the_root_of_the_error(squares, status, dtype):
    # The terms are 2, so the limit on ‖d‖² is 16 times the error. Float64 adds its own u to that.
    error = U if dtype == torch.float32 else 2.0**-52
    module = pcd.PCDWeighting(0.0, eps=0.0)
    weights = module(torch.tensor([[1 + squares * error, -1], [-1, 1]], dtype=dtype))
    assert (module.last_step.status, bool(weights.any())) == (status, status == "optimal")
    assert module.last_step.precision == ("float64" if error == U else "double-double")


def weighed(gramian, tau=0.0):
    module = pcd.PCDWeighting(tau, eps=0.0)
    module(torch.tensor(gramian, dtype=torch.float32))
    return module.last_step


def shut_wedge(copies, angle, against):
    """A wedge with repeated sides, and a primary that it shuts out. Both numbers count in √u."""
    sides = [[1, angle * U**0.5, 0], [-1, angle * U**0.5, 0]]
    return np.array([[0, -against * U**0.5, -1], [0, 0, 1], *sides * copies])


@pytest.mark.parametrize(
    "shape", [(2, 1 / 8, 24), (2, 1 / 4, 64), (4, 1 / 8, 32), (4, 1 / 8, 64), (8, 1 / 8, 48)]
)
def test_a_ridge_does_not_open_a_wedge_that_the_gramian_shows_to_be_shut(shape):
    rows = shut_wedge(*shape)
    assert ExactPCD(0.0).step(Problem(rows, 0.0)).status == "zero_direction"
    assert weighed(rows @ rows.T).status == "zero_direction"


def test_a_demand_keeps_the_direction_that_a_ridge_leaves():
    rows = shut_wedge(4, 1 / 8, 64)
    assert weighed(rows @ rows.T, [1e-3] + [0.0] * 8).status == "optimal"


@pytest.mark.parametrize("shift", [1, 2])
@pytest.mark.parametrize(
    ("length", "status", "precision"),
    [
        (8, "zero_direction", "double-double"),
        (17, "optimal", "double-double"),
        (64, "optimal", "float64"),
    ],
)
def test_rounding_that_inflates_the_terms_makes_no_zero_direction(shift, length, status, precision):
    # An equality is given six times, and its copies round alike. ‖d‖ is `length` times √u·terms.
    rows = np.array([[-1, 2 * length * U**0.5], *[[1, 0], [-1, 0]] * 6])
    gramian = rows @ rows.T
    gramian[1:, 1:] -= 2 * U * (gramian[1:, 1:] < 0)
    gramian[0, 2::2] = gramian[2::2, 0] = 1 - shift * U
    step = weighed(gramian)
    assert (step.status, step.precision) == (status, precision)


def test_no_weighting_is_asked_to_tell_rows_with_the_same_gramian_apart():
    # Two equalities are each given twice, the second time turned by 1e-12 rad or not at all.
    def problem(angle):
        sides = [[1, 0, 0], [1, 1, 0], [1, 0, angle], [1, 1, angle]]
        factors = np.array([1, -1, 2, -2])[:, None, None]
        return Problem([[1.4, 0.8, 2e-5], *(factors * sides).reshape(-1, 3)], 0.0)

    shut, wide = problem(1e-12), problem(0.0)
    assert np.array_equal(shut.gramian, wide.gramian)
    assert [ExactPCD(0.0).step(x).status for x in (shut, wide)] == ["zero_direction", "optimal"]
    for one in (shut, wide):
        case = PCDCase((Call(one),))
        assert not judge(case, built_in("pcd.PCDWeighting"), thorough=False).failures


def vertex(rng):
    """All secondaries are tight at d = 0, and the first two are nearly opposite to the primary."""
    angles = np.array([0, *(np.pi + rng.uniform(-8, 8, 2) * U**0.5), rng.uniform(1, 2)])
    rows = np.stack([np.cos(angles + 1), np.sin(angles + 1)], axis=1).astype(np.float32)
    return Problem([*rows, -2 * rows[1]], 0.0, "float32")


def test_the_pass_mark_admits_every_exact_solution_of_the_rounded_gramian():
    rng, far = np.random.default_rng(0), 0
    for problem in (vertex(rng) for _ in range(300)):
        gramian = rounded_gramian(problem.rows).astype(float)
        expected = QPExpectation(problem, "float32")
        for pair in map(list, combinations(range(1, 5), 2)):
            weights = np.eye(5)[0]
            weights[pair] = -np.linalg.pinv(gramian[np.ix_(pair, pair)]) @ gramian[pair, 0]
            slacks = (gramian @ weights)[1:]
            if weights.min() >= 0 and slacks.min() > -1e-13 and weights.sum() < 16:
                error = np.linalg.norm(weights @ problem.rows - expected.exact)
                assert error <= expected.mark(error)
                far += error > 400 * U
    assert far > 10


def test_the_pass_mark_ignores_tight_rows_that_cannot_be_active():
    # The last two are nearly parallel, but the primary is not between them.
    rows = [[1, 0], [-1, 1], [-1, -1], [0, 1], [4 * U**0.5, 1]]
    expected = QPExpectation(Problem(rows, 0.0, "float32"), "float32")
    assert expected.mark(1000 * U) < 400 * U
