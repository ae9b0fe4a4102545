"""The worked examples, against every reference."""

import json
from pathlib import Path

import numpy as np
import pytest

import pcd_reference as ref

CASES = json.loads((Path(__file__).parents[1] / "data" / "cases.json").read_text())
SOLVERS = [ref.solve_exact, ref.solve_by_enumeration, ref.solve_with_cvxpy]


def cases(kind):
    chosen = [case for case in CASES if case["kind"] == kind]
    return pytest.mark.parametrize("case", chosen, ids=[case["name"] for case in chosen])


def assert_close(actual, expected, rtol):
    assert np.linalg.norm(np.subtract(actual, expected)) <= rtol * np.linalg.norm(expected)


def last_step(case):
    aggregator = ref.ExactPCD(case["tau"], case["beta"], case["eps"])
    problems = [ref.Problem(rows, dtype=case["dtype"]) for rows in case["jacobians"]]
    return [aggregator.step(problem) for problem in problems][-1]


def test_every_kind_of_case_is_covered():
    assert {case["kind"] for case in CASES} == {"aggregate", "qp", "cosmos"}


@cases("aggregate")
def test_exact_pcd(case):
    step = last_step(case)
    if case["status"] == "infeasible" and step.margin > 0:
        # Opposite only up to rounding: the bits have an answer, which the contract discards.
        assert step.status == "optimal"
        assert step.margin <= ref.float_format(case["dtype"]).unit_roundoff
    else:
        assert step.status == case["status"]
        assert_close(step.output, case["output"], 1e-15)


@cases("aggregate")
@pytest.mark.parametrize("solve", SOLVERS)
def test_solvers_on_the_normalised_problem(case, solve):
    step = last_step(case)
    answer = solve(step.problem)
    assert answer.feasible == (step.status != "infeasible")
    output = answer.direction / np.linalg.norm(answer.direction) * step.norms[0]
    assert_close(output, step.output, 1e-9)


@cases("qp")
@pytest.mark.parametrize("solve", SOLVERS)
def test_qp(case, solve):
    problem = ref.Problem(case["gradients"], case["tau"])
    answer = solve(problem)
    assert answer.feasible == case["feasible"]
    assert_close(answer.direction, case["direction"], 1e-15 if solve is ref.solve_exact else 1e-9)
    assert_close(answer.weights @ problem.rows, case["direction"], case["rtol"])


@cases("cosmos")
def test_cosmos(case):
    values = ref.round_to(case["values"], case["dtype"])
    result = ref.exact_cosmos(values, case["weights"], case["lambda_"])
    assert_close(result.value, case["value"], 1e-15)
    assert_close(result.gradient, case["gradient"], 1e-15)
