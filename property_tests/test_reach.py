"""The families reach what the checks need: a check that no case meets proves nothing."""

from collections import Counter
from functools import cache
from itertools import pairwise, product

import numpy as np
import pytest

from pcd_reference import DTYPES, ExactPCD
from pcd_testing import CHECKS, Plan, built_in
from pcd_testing.core.judging import Task, checks_for, judge_all

STATUSES = ["optimal", "infeasible", "zero_primary", "zero_direction", "non_finite"]


@cache
def drawn(seed=0):
    plan = Plan(built_in("pcd.PCD"), seed)
    return [plan.draw(index) for index in range(1000)]


@cache
def first_steps(seed=0):
    return [
        (case, ExactPCD(call.problem.tau, call.beta, call.eps).step(call.problem))
        for case in drawn(seed)
        if not case.large
        for call in case.calls[:1]
    ]


@pytest.mark.parametrize("status", STATUSES)
def test_each_status_comes_up_in_each_dtype(status):
    assert {case.dtype for case, step in first_steps() if step.status == status} == set(DTYPES)


def test_each_family_comes_up_in_each_dtype():
    families = [family.name for family in Plan(built_in("pcd.PCD")).drawn]
    assert {(case.family, case.dtype) for case in drawn()} == set(product(families, DTYPES))


@pytest.mark.parametrize("m", [2, 3, 4, 5])
def test_each_size_of_active_set_comes_up(m):
    solved = (step for _, step in first_steps() if step.status == "optimal")
    assert {int(step.active.sum()) for step in solved if len(step.active) == m} == set(range(m))


def test_large_active_sets_come_up():
    assert max(step.active.sum() for _, step in first_steps()) >= 8


def test_constraints_have_to_be_dropped():
    """The most violated constraint, which a dual method takes in first, is slack at the answer."""
    dropped = Counter()
    for case, step in (*first_steps(), *first_steps(1)):  # One seed has about two in a half type.
        if step.status == "optimal" and step.active.any():
            rows, tau = step.problem.rows, step.problem.tau
            norms = np.hypot.reduce(rows[1:], axis=1)
            if norms.min() > 1e-3:
                first = 1 + np.argmax(tau * norms - rows[1:] @ rows[0] / norms)
                dropped[case.dtype] += step.progress[first] > tau[first - 1] + 1e-3
    assert min(dropped[dtype] for dtype in DTYPES) >= 1
    assert dropped.total() >= 20


def test_sequences_hold_each_event_and_setting():
    calls = [call for case in drawn() for call in case.calls[1:]]
    assert {call.before for call in calls} == {"", "reset", "restore"}
    changed = {
        name
        for case in drawn()
        for old, new in pairwise(case.calls)
        for name, differs in {
            "m": len(old.problem.rows) != len(new.problem.rows),
            "n": old.problem.rows.shape[1] != new.problem.rows.shape[1],
            "tau": set(old.problem.tau) != set(new.problem.tau),
            "beta": old.beta != new.beta,
            "eps": old.eps != new.eps,
        }.items()
        if differs
    }
    assert changed == {"m", "n", "tau", "beta", "eps"}
    assert any(len(set(call.problem.tau)) > 1 for call in calls)


def test_every_family_is_drawn_and_every_check_is_made_of_our_code():
    plan = Plan(built_in("pcd"))
    lacking = {one.name: {check.id for check in checks_for(one)} for one in plan.targets}
    families = set()
    for case in map(plan.draw, range(1000)):
        families.add(case.family)
        if case.large and not (case.gaps and case.steps < 3000):
            continue
        for target in (one for one in plan.targets if lacking[one.name] and one.takes(case)):
            work = [(target, [CHECKS[name] for name in sorted(lacking[target.name])])]
            verdicts = judge_all([Task(case, work, references=False)])[0].verdicts
            lacking[target.name] -= {one.check for one in verdicts if one.outcome == "pass"}
    assert families == {family.name for family in plan.drawn}
    assert not any(lacking.values())
