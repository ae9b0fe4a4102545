"""The exact account of a step, for PCD and for the bare QP alike."""

import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from pcd_reference import ExactPCD, ExactStep, Problem, margin, solve_exact

from ._question import Floats, Question
from ._vectors import length, unit_rows


@dataclass(frozen=True)
class Exact:
    """What is true of the very bits, primary first. `problem` is the QP that is solved."""

    status: str
    output: Floats
    problem: Problem
    norms: Floats
    scales: Floats
    multipliers: Floats
    active: NDArray[np.bool_]
    progress: Floats
    certificate: Floats
    margin: float
    length: float
    step: ExactStep | None


def exact_account(question: Question) -> Exact:
    """Referee the step in question."""
    problem, case = question.call.problem, question.stretches[-1].case
    if question.bare_qp and len(problem.rows) and np.isfinite(problem.rows).all():
        return _bare_qp(problem)
    referee = ExactPCD()
    if case.state is not None:
        referee.set_state(*case.state)
    for call in case.calls:
        referee.tau, referee.beta, referee.eps = call.problem.tau, call.beta, call.eps
        step = referee.step(call.problem)
    vectors = step.norms, step.scales, step.multipliers, step.active, step.progress
    found = step.certificate, step.margin, step.length, step
    return Exact(step.status, step.output, step.problem, *vectors, *found)


def _bare_qp(problem: Problem) -> Exact:
    answer = solve_exact(problem)
    units, norms = unit_rows(problem.rows)
    progress = units @ answer.direction / norms
    progress[0] = math.nan
    status = "optimal" if answer.feasible else "infeasible"
    vectors = norms, np.ones(len(norms)), answer.weights, answer.active, progress
    found = answer.certificate, margin(problem), float(length(answer.direction) / norms[0]), None
    return Exact(status, answer.direction, problem, *vectors, *found)
