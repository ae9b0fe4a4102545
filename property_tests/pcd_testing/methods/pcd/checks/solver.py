"""Checks on a solver of the QP."""

from functools import partial
from typing import Any

import numpy as np

from pcd_reference import Problem, farkas_residuals

from ....core.registry import check
from ....core.script import Interpreter
from ....core.vectors import Array, unit
from ....core.verdict import PASS, Verdict, measure, require, skip, worst
from ....core.watchdog import TargetRaised
from .. import tolerances
from ..cases import Call, PCDCase
from ..expectation import ERROR, INFEASIBLE, OPTIMAL
from ..referee import MOST_REFERENCE_ROWS, REFERENCES, rounded_gramian
from ..solver import SolverTrial, per_row
from .properties import shuffled_secondaries


@check("output-form", "solver", core=True)
def output_form(trial: SolverTrial) -> Verdict | None:
    for i, solved in trial.solved.items():
        if not solved.well_formed.value:
            got, wanted = solved.interpreter.read("repr(result)[:200]"), len(solved.weights.value)
            values = {
                "got": got,
                "expected": f"{wanted} weights",
                "well_formed": solved.well_formed,
            }
            return require("well_formed", "the result has the wrong shape", i, **values)
    return PASS if trial.solved else None


@check("input-untouched", "solver", core=True)
def input_untouched(trial: SolverTrial) -> Verdict | None:
    return worst(
        require(
            "equal(got, expected)",
            "the input was changed",
            i,
            got=one.interpreter.read(name),
            expected=given,
            what=f"`{name}` after the call",
        )
        for i, one in trial.solved.items()
        for name, given in (("gramian", trial.gramians[i]), ("tau", trial.expected[i].problem.tau))
    )


@check("finite-output", "solver", core=True)
def finite_output(trial: SolverTrial) -> Verdict | None:
    return trial.ruled("finite-output") or (PASS if trial.solved else None)


for _name in ("infeasible", "direction"):
    check(_name, "solver", core=True)(partial(SolverTrial.ruled, name=_name))


@check("status", "solver", core=True)
def status(trial: SolverTrial) -> Verdict | None:
    verdicts = []
    for i, solved in trial.solved.items():
        got = solved.interpreter.read("getattr(result, 'status', None)")
        if not isinstance(got.value, str) or got.value not in (OPTIMAL, INFEASIBLE, "non_finite"):
            return skip("the solver reports no status in the terms of pcd.Solution")
        fitting = solved.feasible.map("'infeasible' if $it is False else 'optimal'")
        verdicts.append(
            require(
                "got == expected",
                "the status does not fit",
                i,
                got=got,
                expected=fitting,
                what="the status",
            )
        )
    return worst(verdicts)


def _kkt_limit(trial: SolverTrial, i: int, residual: float) -> float:
    expected = trial.expected[i]
    if residual <= expected.least_mark:
        return expected.least_mark
    # Rows that the Gramian cannot tell from cancelling may be taken as doing so.
    return expected.mark(residual, trial.terms[i]) + (
        0.0 if expected.resolved else 2 * expected.must_solve
    )


def _of_the_answer(trial: SolverTrial, i: int, verdict: Verdict) -> Verdict:
    """A claim of accuracy is about the direction, whatever residual shows that it is off."""
    return verdict._replace(error=trial.error(i)) if verdict.failed else verdict


def _condition(name: str, trial: SolverTrial) -> Verdict | None:
    verdicts = []
    for i in trial.offered:
        expected, limit = trial.expected[i], partial(_kkt_limit, trial, i)
        values = {"got": trial.solved[i].weights, "expected": expected.answer.weights}
        residual = f"residuals.{name}"
        verdict = measure(residual, limit, f"{name} residual", i, residuals=trial.kkt[i], **values)  # type: ignore[arg-type]
        verdicts.append(_of_the_answer(trial, i, verdict))
    return worst(verdicts)


for _name, _summary in {
    "stationarity": "The direction is g₁ + Σ μⱼgⱼ: the primary's weight is 1.",
    "primal": "A solution meets every constraint.",
    "dual": "No multiplier is negative.",
    "complementarity": "Only a tight constraint has a multiplier.",
}.items():
    check(f"kkt-{_name}", "solver", core=True, summary=_summary)(partial(_condition, _name))


@check("certificate", "solver", core=True)
def certificate(trial: SolverTrial) -> Verdict | None:
    """With `infeasible` comes a Farkas certificate: y ≥ 0 with Σ yⱼgⱼ = 0, to the resolution of
    the Gramian, and Σ yⱼτⱼ‖gⱼ‖² > 0."""
    verdicts = []
    for i, solved in trial.solved.items():
        if solved.feasible.value is False:
            expected, read = trial.expected[i], "$per_row(result, 'certificate', $m)"
            ray = solved.interpreter.read(read, per_row=per_row, m=len(expected.norms))
            if ray.value is None:
                return skip("the solver returns no certificate")
            found = ray.map(
                "$farkas($problem, $it)", farkas=farkas_residuals, problem=expected.problem
            )
            values: Any = {
                "got": ray,
                "expected": expected.answer.certificate,
                "residuals": found,
                "what": "the certificate",
            }
            verdicts += [
                measure(
                    "residuals.negativity",
                    expected.least_mark,
                    "a negative multiplier",
                    i,
                    **values,
                ),
                measure(
                    "residuals.cancellation", expected.must_solve, "no cancellation", i, **values
                ),
                require("residuals.demand > 0", "no demand is contradicted", i, **values),
            ]
    return worst(verdicts)


def misplaced(active: Array, weights: Array, rows: Array, tau: Array) -> float:
    """The largest slack of a constraint that is called active, or push of one that is not."""
    units = np.array([unit(row) for row in rows[1:]]).reshape(rows[1:].shape)
    norms = (units * rows[1:]).sum(axis=1)
    slack, pushes = units @ (weights @ rows) - tau * norms, weights[1:] * norms
    return float(np.where(active[1:], slack, pushes).max(initial=0.0))


@check("active-set", "solver")
def active_set(trial: SolverTrial) -> Verdict | None:
    """A reported active set holds each constraint that pushes, and none that is slack."""
    i = trial.last
    if i not in trial.offered or not trial.expected[i].resolved or not trial.expected[i].scale:
        return None
    solved, expected = trial.solved[i], trial.expected[i]
    read, terms = solved.interpreter.read, trial.terms[i]
    is_mask = read("'bool' in str(getattr(getattr(result, 'active', None), 'dtype', ''))").value
    active = read("$per_row(result, 'active', $m)", per_row=per_row, m=len(expected.norms))
    if not is_mask or active.value is None:
        return skip("the solver returns no mask of active constraints")
    return measure(
        "misplaced(got, weights, rows, tau) / scale",
        partial(expected.mark, terms=terms),
        "wrong active set",
        i,
        got=active,
        what="the mask of active constraints",
        expected=expected.answer.active,
        misplaced=misplaced,
        weights=solved.weights,
        rows=expected.problem.rows,
        tau=expected.problem.tau,
        scale=expected.scale * max(terms, 1.0),
    )


def _agrees(name: str, trial: SolverTrial) -> Verdict | None:
    i = trial.last
    if i < 0 or len(trial.gramians[i]) > MOST_REFERENCE_ROWS:
        return None
    if name == "cvxpy" and trial.target.device != "cpu":
        return None
    answer, got, ruling = (
        trial.referee.reference(name),
        trial.solved[i].direction,
        trial.rulings[i][1],
    )
    if answer is None:
        return skip(f"{name} gave no answer")
    if ruling.failed and trial.differ(i, got.value, answer.direction):
        expected = trial.expected[i]
        limit = 2 * max(expected.mark(ruling.residual, trial.terms[i]), tolerances.REFERENCE)
        values: Any = {"got": got, "expected": answer.direction, "scale": expected.scale}
        verdict = measure(ERROR, limit, f"differs from {name}", i, **values)
        return verdict._replace(error=ruling.error) if verdict.failed else PASS
    return PASS if ruling.outcome != "undecidable" else ruling


for _name in REFERENCES:
    _summary = f"The direction is that of the {_name} reference. Where they differ, this fails "
    _summary += "only if the referee finds the solver wrong."
    check(f"agrees-with-{_name}", "solver", always=True, summary=_summary)(partial(_agrees, _name))


def _is_claimed(trial: SolverTrial, problem: Problem) -> bool:
    return trial.target.claim.covers(PCDCase((Call(problem),)))


def _last(trial: SolverTrial, rows: int = 1) -> tuple[Array, Problem] | None:
    if trial.last < 0 or len(trial.gramians[trial.last]) < rows:
        return None
    return trial.gramians[trial.last], trial.expected[trial.last].problem


@check("scale-problem", "solver", always=True)
def scale_problem(trial: SolverTrial) -> Verdict | None:
    """Scaling the whole problem scales the direction, and leaves the weights as they are."""
    if not (last := _last(trial)):
        return None
    (gramian, problem), rng, dtype = last, trial.case.rng("scale"), trial.expected[trial.last].dtype
    factor = tolerances.power_of_two(rng, dtype, trial.target.claim)
    scaled = Problem(problem.rows * factor, problem.tau)
    if rounded_gramian(scaled, dtype) is None or not _is_claimed(trial, scaled):
        return None
    solved = trial.solve(gramian * factor * factor, problem.tau, problem.rows)
    return trial.repeats(solved.direction, "the result depends on the scale")


def _with_rows(trial: SolverTrial, order: Any, cause: str, zero: bool = False) -> Verdict | None:
    """Solve for the rows in this order, where `zero` blanks the last."""
    gramian, problem = trial.gramians[trial.last], trial.expected[trial.last].problem
    varied, rows = gramian[np.ix_(order, order)], problem.rows[order]
    if zero:
        varied[-1], varied[:, -1], rows[-1] = 0.0, 0.0, 0.0
    tau = problem.tau[np.array(order[1:]) - 1]
    if not _is_claimed(trial, Problem(rows, tau)):
        return None
    return trial.repeats(trial.solve(varied, tau, rows).direction, cause)


@check("reorder-secondaries", "solver")
def reorder_secondaries(trial: SolverTrial) -> Verdict | None:
    if not (last := _last(trial, 3)):
        return None
    order = shuffled_secondaries(trial.case.rng("order"), len(last[0]))
    return _with_rows(trial, order, "the result depends on the order of the secondaries")


@check("duplicate-secondary", "solver")
def duplicate_secondary(trial: SolverTrial) -> Verdict | None:
    if not (last := _last(trial, 2)):
        return None
    m = len(last[0])
    order = [*range(m), trial.case.rng("duplicate").randrange(1, m)]
    return _with_rows(trial, order, "a duplicate changes the result")


@check("zero-secondary", "solver")
def zero_secondary(trial: SolverTrial) -> Verdict | None:
    if not (last := _last(trial, 2)):
        return None
    order = [*range(len(last[0])), 1]
    return _with_rows(trial, order, "a zero secondary changes the result", zero=True)


_BATCH = """gramian = $gramian
signs = np.ones((len(gramian) + 2, len(gramian)), gramian.dtype)
np.fill_diagonal(signs, -1)  # Each but the last two has one row reversed.
result = target(signs[:, :, None] * gramian * signs[:, None, :], $tau)"""


@check("batch", "solver")
def batch(trial: SolverTrial) -> Verdict | None:
    """In a batch of different Gramians, each gets the answer that it gets alone."""
    if trial.case.large or not (last := _last(trial, 2)):
        return None
    (gramian, problem), alone = last, trial.solved[trial.last]
    interpreter, m, cause = Interpreter(trial.target), len(gramian), "a batch changes the result"
    if not alone.interpreter.read(
        "hasattr(result, 'weights') and hasattr(result, 'feasible')"
    ).value:
        return skip("the solver takes no batch")
    try:
        interpreter.do(_BATCH, gramian=gramian, tau=problem.tau)
        weights, flags = (
            interpreter.read(f"to_array(result.{one})") for one in ("weights", "feasible")
        )
    except TargetRaised:
        return skip("the solver takes no batch")
    if weights.value is None or weights.value.shape != (m + 2, m):
        return skip("the solver takes no batch")
    verdicts = [
        trial.repeats(weights.map(f"$it[{k}] @ $rows", rows=problem.rows), cause) for k in (-2, -1)
    ]
    if len(trial.expected[trial.last].allowed) == 1 and alone.feasible.value is not None:
        holds = f"got is not None and got.ravel()[{m}:].tolist() == [expected] * 2"
        verdicts.insert(
            0,
            require(
                holds,
                cause,
                trial.last,
                got=flags,
                what="`feasible` for the batch",
                expected=alone.feasible,
            ),
        )
    return worst(verdicts)
