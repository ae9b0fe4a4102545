"""The status and the direction that the accuracy contract asks for, at the input's precision."""

from dataclasses import dataclass

import numpy as np

from pcd_reference import Problem, solve_exact
from pcd_testing.methods.pcd.expectation import QPExpectation, StepExpectation
from pcd_testing.methods.pcd.referee import solver_dtype

from ._answers import Reply
from ._exact import Exact
from ._question import Floats, Question
from ._vectors import unit_rows


@dataclass(frozen=True)
class Ruling:
    """`opposed` lists the secondaries that cancel, wherever the step may be infeasible."""

    status: str
    direction: Floats
    allowed: tuple[str, ...]
    opposed: list[int]

    @property
    def undecidable(self) -> bool:
        return len(self.allowed) > 1


def resolution(question: Question) -> tuple[str, bool]:
    """Return the dtype that limits the verdict, and whether it is that of a Gramian."""
    dtype = question.recording.resolution
    if question.bare_qp and not question.from_gramian:
        return solver_dtype(dtype), True
    return dtype, question.from_gramian


def rule(question: Question, exact: Exact, short: Problem, ours: Reply | None) -> Ruling:
    """Where the contract allows several statuses, take the one that training or our code gave.

    `short` is the step's problem with its rows compacted.
    """
    allowed = _allowed(question, exact, short)
    given = [*question.recorded[-1:], ours and ours.status, exact.status, allowed[0]]
    status = next(status for status in given if status in allowed)
    assert status is not None
    if status == exact.status:
        direction = exact.output
    elif status == "infeasible":
        direction = question.call.problem.rows[0]
    elif status == "optimal" and ours is not None and ours.direction is not None:
        direction = ours.direction
    else:
        direction = np.zeros_like(exact.output)
    opposed = _opposed(exact, short) if "infeasible" in allowed else []
    return Ruling(status, direction, allowed, opposed)


def _allowed(question: Question, exact: Exact, short: Problem) -> tuple[str, ...]:
    if exact.status in ("non_finite", "zero_primary"):
        return (exact.status,)
    expectation = (
        QPExpectation(short, *resolution(question))
        if exact.step is None
        else StepExpectation(short, exact.step, *resolution(question)[::-1])
    )
    # Compacting the rows has rounded them.
    expectation.margin, expectation.status = exact.margin, exact.status
    return expectation.allowed


def _opposed(exact: Exact, short: Problem) -> list[int]:
    """Return the certificate's rows, or else those that span the hull's point nearest zero."""
    shares = exact.certificate > 0
    if not shares.any():
        units = unit_rows(short.rows)[0]
        units[0] = 0
        nearest = solve_exact(Problem(units, 1.0))
        weights = nearest.weights if nearest.feasible else nearest.certificate
        # A row that only tips a near cancellation into an exact one is no part of the conflict.
        shares = weights > weights[1:].max() * min(2 * exact.margin, 0.1)
        shares[0] = False
    return [int(j) for j in np.flatnonzero(shares)]
