"""DualProj, UPGrad and MGDA: the references, the pass mark, and what the harness says of them."""

import math
from dataclasses import replace
from random import Random

import numpy as np
import pytest

from pcd_reference import DTYPES, Problem, float_format
from pcd_testing import FAMILIES, Call, Claim, PCDCase, Target, built_in, judge
from pcd_testing.core.target import METHODS
from pcd_testing.core.vectors import distance, norm
from pcd_testing.methods.cones.expectation import ConeExpectation
from pcd_testing.methods.cones.trial import DEFINITIONS
from pcd_testing.methods.pcd.tolerances import FACTOR

pytestmark = pytest.mark.parametrize("method", ["dualproj", "upgrad", "mgda"])
CONFLICT = [[4.0, 0.0, 1.0], [-1.0, 1.0, 0.0], [0.0, -1.0, 1.0]]


def exact_target(method, factor=1.0, **options):
    """The referee's answer, times a factor."""

    def aggregate(jacobian):
        answer = DEFINITIONS[method].exact(Problem(jacobian.double().numpy(force=True)))
        return jacobian.new_tensor(answer.direction * factor)

    return Target("aggregator", lambda: aggregate, "referee", method=method, **options)


def drawn(method, rounds):
    """Cases of every family that the method is judged on, with the dtypes in turn."""
    families = [one for one in FAMILIES.values() if one.weight and one.serves(exact_target(method))]
    for k, family in enumerate(families):
        for seed in range(rounds):
            case = family(Random(seed), DTYPES[(k + seed) % len(DTYPES)])
            if not case.large:
                yield case


def last_problems(method, rounds):
    for case in drawn(method, rounds):
        problem = case.calls[-1].problem
        if problem.rows.size and np.isfinite(problem.rows).all():
            yield case.family, problem


def case_of(*steps, dtype="float64", family="custom"):
    return PCDCase(tuple(Call(Problem(rows, dtype=dtype)) for rows in steps), family)


def outcomes(case, target):
    return {verdict.check: verdict.outcome for verdict in judge(case, [target]).verdicts}


def test_cvxpy_agrees_with_the_exact_answer_on_every_family(method, thorough):
    families, decided = set(), set()
    for family, problem in last_problems(method, 100 if thorough else 8):
        families.add(family)
        with np.errstate(all="ignore"):
            expected = ConeExpectation(DEFINITIONS[method], Problem(problem.rows))
            got = DEFINITIONS[method].oracle(problem)
            assert distance(got, expected.exact) <= expected.mark, (family, problem.rows)
        if expected.mark < 1e-4 * expected.size:  # In a nearly flat cone the mark says little.
            decided.add(family)
    assert decided == families and len(families) >= 20


def test_the_exact_answer_passes_every_check(method, thorough, device):
    target = exact_target(method, device=device)
    for case in drawn(method, 100 if thorough else 2):
        assert [str(one) for one in judge(case, [target]).failures] == []


def test_the_derived_spread_bounds_what_one_rounding_does(method, thorough):
    rng, shares = np.random.default_rng(0), []
    for family, problem in last_problems(method, 100 if thorough else 4):
        u = max(float_format(problem.dtype).unit_roundoff, 2.0**-52)
        with np.errstate(all="ignore"):
            expected = ConeExpectation(DEFINITIONS[method], problem)
            for _ in range(0 if expected.doubt else 3):
                moved = problem.rows * (1 + u * rng.choice((-1, 1), problem.rows.shape))
                shift = distance(
                    DEFINITIONS[method].exact(Problem(moved)).direction, expected.exact
                )
                # One rounding can shut a flat cone, and take each part to the origin.
                fall = expected.flat * sum(map(norm, expected.answer.parts))
                assert shift <= 2 * expected.mark / FACTOR + fall, (family, problem.rows)
                assert shift <= expected.mark / 3, (family, problem.rows)
                if family == "gaussian" and problem.dtype != "float64":
                    shares.append(shift / (expected.mark / FACTOR))
    assert max(shares) > 0.2, "on ordinary rows the bound is near what happens"


def test_a_claim_is_relative_to_the_answer(method):
    case, off = case_of(CONFLICT), exact_target(method, 1.001)
    assert outcomes(case, off)["direction"] == "fail"
    assert outcomes(case, replace(off, claim=Claim(rtol=0.0009)))["direction"] == "fail"
    assert set(outcomes(case, replace(off, claim=Claim(rtol=0.0011))).values()) == {"pass"}


def test_a_flat_cone_leaves_the_direction_open_and_still_forbids_a_conflict(method):
    rows = [[1.0, 0.0, 0.0], [-1.0, 1e-9, 0.0], [0.0, 1.0, 1.0]]
    for factor in (1.0, 0.0):
        found = outcomes(case_of(rows), exact_target(method, factor))
        assert "fail" not in found.values()
        # Whichever way the rows tilt, the hull passes within 1e-9 of the origin.
        assert found["direction"] == ("pass" if method == "mgda" else "undecidable")
    first_row = Target("aggregator", lambda: lambda jacobian: jacobian[0], "g₁", method=method)
    assert outcomes(case_of(rows), first_row)["no-conflict"] == "fail"


def test_a_short_answer_in_a_flat_cone_may_fall_to_zero(method):
    case = case_of([[0.0625, -0.03125], [0.0234375, 1.0], [-0.0625, -2.6875]], dtype="float16")
    for factor in (1.0, 0.0):
        assert outcomes(case, exact_target(method, factor))["direction"] == "pass"


def test_rows_that_surround_the_origin_must_give_zero(method):
    case = case_of([[1.0, 0.0], [-1.0, 1.0], [-1.0, -2.0]])
    mean = Target("aggregator", lambda: lambda jacobian: jacobian.mean(0), "mean", method=method)
    assert outcomes(case, mean)["direction"] == "fail"
    assert outcomes(case, exact_target(method))["direction"] == "pass"


@pytest.mark.parametrize("rows", [np.zeros((0, 3)), [[1.0], [math.nan]], [[math.inf]]])
def test_rows_without_an_answer_are_skipped(method, rows):
    assert outcomes(case_of(rows), exact_target(method)) == {"completes": "skip"}
    assert outcomes(case_of(rows, CONFLICT), exact_target(method))["direction"] == "pass"


@pytest.mark.parametrize(("family", "count"), [("sequence", 4), ("custom", 30)])
def test_a_drawn_sequence_is_sampled_and_a_users_is_judged_whole(method, family, count):
    case = case_of(*(np.array(CONFLICT) + k for k in range(30)), family=family)
    outputs = METHODS[method].trials["aggregator"](exact_target(method), case).outputs()
    assert len(outputs) == count and max(outputs) == 29


def test_torchjd_is_built_in_and_is_near_on_ordinary_rows(method):
    pytest.importorskip("torchjd", reason="not run: torchjd is not installed")
    targets = built_in("torchjd", method=method)
    assert [one.role for one in targets] == [f"{method} aggregator", f"{method} weighting"]
    assert not set(targets) & set(built_in("torchjd"))
    for target in targets:
        (error,) = [
            verdict.error
            for verdict in judge(case_of(CONFLICT), [target]).failures
            if verdict.check == "direction"
        ]
        assert 1e-6 < error < 0.05
