"""torchjd 0.18.0 as a target: the families alone find its faults, and pass its ordinary work."""

from functools import cache

import numpy as np
import pytest

from pcd_reference import margin
from pcd_testing import CHECKS, Plan, built_in, run_chunk

pytest.importorskip("torchjd", reason="not run: torchjd is not installed")
TARGETS = built_in("torchjd")
PCD, WEIGHTING, COSMOS = TARGETS


@cache
def drawn(seed):
    """The problems of `pcd verify --target torchjd --problems 3000`."""
    plan = Plan(TARGETS, seed)
    return [plan.draw(index) for index in range(3000)]


def rows(case):
    return case.calls[0].problem.rows


def norms(case):
    return np.hypot.reduce(rows(case), axis=1, initial=0)


def is_single(case, *dtypes):
    if case.family.startswith("cosmos") or len(case.calls) > 1 or case.dtype not in dtypes:
        return False
    return len(rows(case)) > 1 and np.isfinite(rows(case)).all()


FINDINGS = {
    "nan on float16 rows of hundreds": (
        (PCD, "finite-output", "nan"),
        lambda case: is_single(case, "float16") and np.abs(rows(case)).max(initial=0) < 1000,
    ),
    "zero steps in bfloat16": (
        (PCD, "direction", "a zero step"),
        lambda case: is_single(case, "bfloat16") and 0.1 < min(norms(case)) <= max(norms(case)) < 9,
    ),
    "false infeasibility near 1e-3 rad in float32": (
        (PCD, "direction", "g₁ is returned"),
        lambda case: (
            is_single(case, "float32")
            and case.family == "nearly-opposite"
            and 1e-4 < 2 * margin(rows(case)[1:]) < 2e-3
        ),
    ),
    "a faint secondary is ignored": (
        (PCD, "direction", "g₁ is returned"),
        lambda case: (
            is_single(case, "float64", "float32")
            and case.family == "faint-row"
            and min(norms(case)[1:]) < 1e-8
        ),
    ),
    "the state does not load": (
        (PCD, "state-round-trip", "does not load"),
        lambda case: case.family == "lifecycle",
    ),
    "COSMOS below 1e-8": (
        (COSMOS, "cosmos-value", "wrong value"),
        lambda case: case.family == "cosmos-extreme" and np.abs(case.values).max() < 1e-8,
    ),
}


@pytest.mark.parametrize("seed", [0, 1, 2])
@pytest.mark.parametrize("finding", FINDINGS)
def test_the_families_find(finding, seed):
    (target, check, cause), shows_it = FINDINGS[finding]
    verdicts = (CHECKS[check](target, case) for case in drawn(seed) if shows_it(case))
    assert any(verdict.failed and cause in verdict.cause for verdict in verdicts)


def test_ordinary_problems_pass(thorough):
    plan = Plan(TARGETS, dtypes=("float64", "float32"), families=("gaussian", "cosmos"))
    tally = run_chunk(plan, range(3000 if thorough else 150))
    assert list(tally.findings.values()) == []
    assert {key[-1] for key in tally.outcomes} == {"pass"}
