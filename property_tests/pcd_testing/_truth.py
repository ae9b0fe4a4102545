"""The referee's answers to one case, computed on demand and shared by all checks and targets."""

from functools import cached_property

import numpy as np

from pcd_reference import (
    Answer,
    ExactCosmos,
    ExactPCD,
    ExactStep,
    NoAnswer,
    Problem,
    exact_cosmos,
    float_format,
    round_to,
    solve_by_enumeration,
    solve_with_cvxpy,
)

from ._cases import Case, CosmosCase, PCDCase
from ._expectation import QPExpectation, StepExpectation
from ._json import Array

REFERENCES = ("enumeration", "cvxpy")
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


class Truth:
    """Nothing is computed until a check asks for it."""

    def __init__(self, case: Case) -> None:
        self.case = case
        self._expectations: dict[bool, list[StepExpectation]] = {}
        self._references: dict[str, Answer | None] = {}

    @cached_property
    def _steps(self) -> list[ExactStep]:
        assert isinstance(self.case, PCDCase)
        referee, steps = ExactPCD(), []
        if self.case.state:
            referee.set_state(*self.case.state)
        for problem, beta, eps, before in self.case.calls:
            if before == "reset":
                referee.reset()
            referee.tau, referee.beta, referee.eps = problem.tau, beta, eps
            steps.append(referee.step(problem))
        return steps

    def expectations(self, gramian: bool) -> list[StepExpectation]:
        """For each call of an aggregator, or of a weighting."""
        if gramian not in self._expectations:
            assert isinstance(self.case, PCDCase)
            self._expectations[gramian] = [
                StepExpectation(call.problem, step, gramian)
                for call, step in zip(self.case.calls, self._steps, strict=True)
            ]
        return self._expectations[gramian]

    @cached_property
    def programs(self) -> dict[int, tuple[Array, QPExpectation]]:
        """By call, the Gramian for a solver and what to expect, wherever the call poses a QP."""
        assert isinstance(self.case, PCDCase)
        found = {}
        for i, (problem, *_) in enumerate(self.case.calls):
            if len(problem.rows) and np.isfinite(problem.rows).all():
                dtype = solver_dtype(problem.dtype)
                if (gramian := rounded_gramian(problem, dtype)) is not None:
                    found[i] = gramian.astype(dtype), QPExpectation(problem, dtype)
        return found

    def reference(self, name: str) -> Answer | None:
        """One of `REFERENCES` on the last of the programs, or None if it gives up."""
        if name not in self._references:
            problem = self.programs[max(self.programs)][1].problem
            try:
                self._references[name] = (
                    solve_with_cvxpy(problem)
                    if name == "cvxpy"
                    else solve_by_enumeration(problem, _WORKING_SETS)
                )
            except NoAnswer:
                self._references[name] = None
        return self._references[name]

    @cached_property
    def cosmos(self) -> ExactCosmos:
        """The value and the gradient of a COSMOS case."""
        assert isinstance(self.case, CosmosCase)
        return exact_cosmos(self.case.values, self.case.weights, self.case.lambda_)
