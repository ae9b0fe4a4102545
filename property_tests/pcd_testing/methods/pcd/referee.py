"""The referee's answers to one case, computed on demand and shared by all checks and targets."""

from functools import cached_property

import numpy as np

from pcd_reference import (
    Answer,
    ExactPCD,
    ExactStep,
    NoAnswer,
    Problem,
    float_format,
    round_to,
    solve_by_enumeration,
    solve_with_cvxpy,
)

from ...core.vectors import Array
from .cases import PCDCase
from .expectation import QPExpectation, StepExpectation

REFERENCES = ("enumeration", "cvxpy")
MOST_REFERENCE_ROWS = 20
"""Beyond this many rows the references take too long, and the referee judges alone."""
_WORKING_SETS = 256
"""Enumeration is exponential, and gives up after this many."""


def rounded_gramian(problem: Problem, dtype: str) -> Array | None:
    """The Gramian in a dtype, or None if a finite row's square leaves its normal range."""
    number, squares = float_format(dtype), problem.gramian.diagonal().tolist()
    for i, square in enumerate(squares):
        if not number.smallest_normal <= square <= number.largest / 2 and problem.rows[i].any():
            if np.isfinite(problem.rows).all():
                return None
            break
    return round_to(problem.gramian, dtype)


def solver_dtype(dtype: str) -> str:
    """NumPy's linear algebra has no half types, so their rows are posed to a solver in float64."""
    return "float32" if dtype == "float32" else "float64"


def exact_steps(case: PCDCase) -> list[ExactStep]:
    """The referee's view of a sequence."""
    if case.gaps:
        every = referee(case.unrolled).steps
        return [every[i] for i in case.places]
    exact, steps = ExactPCD(), []
    if case.state:
        exact.set_state(*case.state)
    for problem, exact.beta, exact.eps, before in case.calls:
        if before == "reset":
            exact.reset()
        exact.tau = problem.tau
        steps.append(exact.step(problem))
    return steps


class Referee:
    """Nothing is computed until a check asks for it."""

    def __init__(self, case: PCDCase) -> None:
        self.case = case
        self._expectations: dict[bool, list[StepExpectation]] = {}
        self._references: dict[str, Answer | None] = {}

    @cached_property
    def steps(self) -> list[ExactStep]:
        """See `exact_steps`."""
        return exact_steps(self.case)

    def expectations(self, gramian: bool) -> list[StepExpectation]:
        """For each call of an aggregator, or of a weighting."""
        if gramian not in self._expectations:
            columns = self.case.columns if self.case.layers else 0
            self._expectations[gramian] = [
                StepExpectation(call.problem, step, gramian, columns=columns)
                for call, step in zip(self.case.calls, self.steps, strict=True)
            ]
        return self._expectations[gramian]

    @cached_property
    def programs(self) -> tuple[dict[int, Array], dict[int, QPExpectation]]:
        """By call, the Gramian for a solver and what to expect, wherever the call poses a QP."""
        gramians, expected = {}, {}
        for i, (problem, *_) in enumerate(self.case.calls):
            if len(problem.rows) and np.isfinite(problem.rows).all():
                dtype = solver_dtype(problem.dtype)
                if (gramian := rounded_gramian(problem, dtype)) is not None:
                    gramians[i], expected[i] = gramian.astype(dtype), QPExpectation(problem, dtype)
        return gramians, expected

    def reference(self, name: str) -> Answer | None:
        """One of `REFERENCES` on the last of the programs, or None if it gives up."""
        if name not in self._references:
            *_, last = self.programs[1].values()
            if len(last.problem.rows) > MOST_REFERENCE_ROWS:
                return None
            try:
                self._references[name] = (
                    solve_with_cvxpy(last.problem)
                    if name == "cvxpy"
                    else solve_by_enumeration(last.problem, _WORKING_SETS)
                )
            except NoAnswer:
                self._references[name] = None
        return self._references[name]


def referee(case: PCDCase) -> Referee:
    """The case's own `Referee`, which all targets and checks share."""
    kept = vars(case)
    return kept.get("referee") or kept.setdefault("referee", Referee(case))  # type: ignore[no-any-return]
