"""Checks on a solver of the QP, which gets a Gramian and τ and keeps no state."""

import math
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from pcd_reference import KKTResiduals, Problem, farkas_residuals, kkt_residuals

from .. import _tolerances as tolerances
from .._expectation import INFEASIBLE, OPTIMAL, QPExpectation
from .._geometry import unit
from .._json import Array
from .._targets import Target
from .._tensors import to_array, unchanged
from .._truth import REFERENCES, Truth, rounded_gramian
from .._verdicts import PASS, Verdict, measure, require, skip, worst
from .._watch import TargetRaised, watch
from ._base import Trial, check
from ._properties import shuffled_secondaries


class Claim(NamedTuple):
    """What a solver returned."""

    weights: Array
    """All nan where the result had the wrong form."""
    feasible: bool | None
    """None for bare weights of [1, 0, …], which stand for either verdict."""
    well_formed: bool
    result: Any


def claim_of(result: Any, m: int) -> Claim:
    """Read bare weights, None for infeasible, or an object with `.weights` and `.feasible`."""
    fallback = np.zeros(m)
    fallback[0] = 1.0
    given = getattr(result, "weights", result)
    stated = to_array(getattr(result, "feasible", None))
    feasible = bool(stated) if stated is not None and stated.size == 1 else None
    if given is None and not feasible:
        return Claim(fallback, False, True, result)
    weights = to_array(given)
    if weights is None or weights.shape != (m,):
        return Claim(np.full(m, math.nan), feasible, False, result)
    if feasible is None and weights.tolist() != fallback.tolist():
        feasible = True
    return Claim(weights, feasible, True, result)


class SolverTrial(Trial):
    """Each call that poses a QP is solved. Variations and references keep to the last."""

    def __init__(self, target: Target, truth: Truth) -> None:
        super().__init__(target, truth)
        self.claims: dict[int, Claim] = {}
        self.expected: dict[int, QPExpectation] = {}
        self.directions: dict[int, Array] = {}
        self.touched: list[int] = []
        for i, (gramian, expected) in truth.programs.items():
            given, tau = gramian.copy(), expected.problem.tau.copy()
            self.claims[i] = claim = claim_of(self.solve(given, tau), len(given))
            self.expected[i] = expected
            self.directions[i] = claim.weights @ expected.problem.rows
            if given.tobytes() != gramian.tobytes() or not unchanged(tau, expected.problem.tau):
                self.touched.append(i)
        self.last = max(self.claims, default=-1)
        self.rulings = {i: self._rule(i) for i in self.claims}
        if not self.claims:
            self.stopped = "the case has no finite Gramian that the dtype can represent"

    def solve(self, gramian: Array, tau: Array) -> Any:
        """Call the target."""
        return watch.call(self.target.load(), gramian, tau)

    def terms(self, i: int) -> float:
        """Σ |wᵢ|‖gᵢ‖ over the length that errors are relative to."""
        expected = self.expected[i]
        total = float(np.abs(self.claims[i].weights) @ expected.norms)
        return total / expected.scale if expected.scale and total < math.inf else 0.0

    def _rule(self, i: int) -> tuple[str, Verdict]:
        (weights, feasible, *_), expected = self.claims[i], self.expected[i]
        got, exact = self.directions[i], expected.exact
        if not math.isfinite(sum(weights.tolist())):
            if not np.isfinite(expected.answer.weights).all():
                return "finite-output", skip("the dtype cannot represent the answer")
            cause = "nan or inf from finite input"
            return "finite-output", require(False, cause, weights, expected.answer.weights, i)
        if expected.allowed == (INFEASIBLE,) or (feasible is False and len(expected.allowed) > 1):
            fallback = [1.0, *[0.0] * (len(weights) - 1)]
            if feasible or weights.tolist() != fallback:
                cause = "called feasible" if feasible else "no fallback to g₁"
                return "infeasible", require(False, cause, weights, fallback, i)
            if len(expected.allowed) == 1:
                return "infeasible", PASS
        if feasible is False and expected.allowed == (OPTIMAL,):
            return "direction", require(False, "called infeasible", "infeasible", exact, i)
        error = expected.error(got, exact)
        terms = self.terms(i) if error > expected.mark(0.0) else 0.0
        return "direction", expected.within(error, "wrong direction", got, exact, i, terms)

    def ruled(self, name: str) -> Verdict | None:
        """The verdict on the calls that fall under this check."""
        return worst([verdict for under, verdict in self.rulings.values() if under == name])

    def answers(self) -> dict[int, tuple[Array, Verdict]]:
        """By call, what the target answered and how the referee ruled on it."""
        return {i: (self.directions[i], ruling) for i, (_, ruling) in self.rulings.items()}

    def exact(self, step: int) -> Array:
        """The referee's answer."""
        return self.expected[step].exact

    def is_exact(self, step: int) -> bool:
        """Whether the answer passed for the exact one, and not for a fallback."""
        expected = self.expected[step]
        return self.rulings[step][1].outcome == "pass" and expected.allowed == (expected.status,)

    def differ(self, step: int, one: Array, other: Array) -> bool:
        """Whether two answers are further apart than rounding explains."""
        expected = self.expected[step]
        error = expected.error(one, other) / 2
        if error <= expected.mark(0.0):
            return False
        return not error <= max(expected.mark(error, self.terms(step)), tolerances.REFERENCE)

    @cached_property
    def kkt(self) -> dict[int, KKTResiduals]:
        """The residuals of each answer that is offered as a solution."""
        return {
            i: kkt_residuals(self.expected[i].problem, claim.weights)
            for i, claim in self.claims.items()
            if self.rulings[i][0] == "direction"
            and (claim.feasible or (claim.feasible is None and len(self.expected[i].allowed) == 1))
        }

    def repeats(self, result: Any, rows: Array, cause: str) -> Verdict:
        """Whether the result for a varied problem with these rows is the last call's direction."""
        got, i = claim_of(result, len(rows)).weights @ rows, self.last
        return self.expected[i].same(got, self.directions[i], cause, i, self.terms(i))


@check("output-form", "solver", core=True)
def output_form(trial: SolverTrial) -> Verdict | None:
    for i, claim in trial.claims.items():
        if not claim.well_formed:
            got, wanted = watch.call(repr, claim.result)[:200], f"{len(claim.weights)} weights"
            return require(False, "the result has the wrong shape", got, wanted, i)
    return PASS if trial.claims else None


@check("input-untouched", "solver", core=True)
def input_untouched(trial: SolverTrial) -> Verdict | None:
    for i in trial.touched:
        return require(False, "the input was changed", "other numbers", "the same", i)
    return PASS if trial.claims else None


@check("finite-output", "solver", core=True)
def finite_output(trial: SolverTrial) -> Verdict | None:
    return trial.ruled("finite-output") or (PASS if trial.claims else None)


@check("infeasible", "solver", core=True)
def infeasible(trial: SolverTrial) -> Verdict | None:
    return trial.ruled("infeasible")


@check("direction", "solver", core=True)
def direction(trial: SolverTrial) -> Verdict | None:
    return trial.ruled("direction")


@check("status", "solver", core=True)
def status(trial: SolverTrial) -> Verdict | None:
    verdicts: list[Verdict | None] = []
    for i, claim in trial.claims.items():
        named = getattr(claim.result, "status", None)
        if not isinstance(named, str) or named not in (OPTIMAL, INFEASIBLE, "non_finite"):
            return skip("the solver reports no status in the terms of pcd.Solution")
        fitting = INFEASIBLE if claim.feasible is False else OPTIMAL
        verdicts.append(require(named == fitting, "the status does not fit", named, fitting, i))
    return worst(verdicts)


_CONDITIONS = {
    "stationarity": "The direction is g₁ + Σ μⱼgⱼ: the primary's weight is 1.",
    "primal": "A solution meets every constraint.",
    "dual": "No multiplier is negative.",
    "complementarity": "Only a tight constraint has a multiplier.",
}


def _enter_condition(name: str, summary: str) -> None:
    def rule(trial: SolverTrial) -> Verdict | None:
        verdicts: list[Verdict | None] = []
        for i, residuals in trial.kkt.items():
            expected, residual = trial.expected[i], getattr(residuals, name)
            mark = expected.mark(0.0)
            if residual > mark:
                # Rows that the Gramian cannot tell from cancelling may be taken as doing so.
                blur = 0.0 if expected.resolved else 2 * expected.must_solve
                mark = expected.mark(residual, trial.terms(i)) + blur
            weights, right = trial.claims[i].weights, expected.answer.weights
            verdicts.append(measure(residual, mark, f"{name} residual", weights, right, i))
        return worst(verdicts)

    rule.__doc__ = summary
    check(f"kkt-{name}", "solver", core=True)(rule)


for _name, _summary in _CONDITIONS.items():
    _enter_condition(_name, _summary)


def _per_row(result: Any, name: str, m: int) -> Array | None:
    """A vector of the result with one entry per row or per secondary, aligned with the rows."""
    vector = to_array(getattr(result, name, None))
    if vector is None or vector.shape not in ((m,), (m - 1,)):
        return None
    return vector if len(vector) == m else np.concatenate([[0.0], vector])


@check("certificate", "solver", core=True)
def certificate(trial: SolverTrial) -> Verdict | None:
    """With `infeasible` comes a Farkas certificate: y ≥ 0 with Σ yⱼgⱼ = 0, to the resolution of
    the Gramian, and Σ yⱼτⱼ‖gⱼ‖² > 0."""
    verdicts: list[Verdict | None] = []
    for i, claim in trial.claims.items():
        if claim.feasible is False:
            expected = trial.expected[i]
            ray = _per_row(claim.result, "certificate", len(claim.weights))
            if ray is None:
                return skip("the solver returns no certificate")
            found, right = farkas_residuals(expected.problem, ray), expected.answer.certificate
            verdicts += [
                measure(
                    found.negativity, expected.mark(0.0), "a negative multiplier", ray, right, i
                ),
                measure(found.cancellation, expected.must_solve, "no cancellation", ray, right, i),
                require(found.demand > 0, "no demand is contradicted", ray, right, i),
            ]
    return worst(verdicts)


@check("active-set", "solver")
def active_set(trial: SolverTrial) -> Verdict | None:
    """A reported active set holds each constraint that pushes, and none that is slack."""
    i = trial.last
    if i not in trial.kkt or not trial.expected[i].resolved or not trial.expected[i].scale:
        return None
    (weights, _, _, result), expected = trial.claims[i], trial.expected[i]
    is_mask = "bool" in str(getattr(getattr(result, "active", None), "dtype", ""))
    active = _per_row(result, "active", len(weights)) if is_mask else None
    if active is None:
        return skip("the solver returns no mask of active constraints")
    rows, norms = expected.problem.rows[1:], np.array(expected.norms[1:])
    along = np.array([unit(row) @ trial.directions[i] for row in rows])
    slack, pushes = along - expected.problem.tau * norms, weights[1:] * norms
    misplaced = float(np.where(active[1:], slack, pushes).max(initial=0.0))
    error = misplaced / expected.scale / max(trial.terms(i), 1.0)
    mark = expected.mark(error, trial.terms(i))
    return measure(error, mark, "wrong active set", active, expected.answer.active, i)


def _enter_reference(name: str) -> None:
    def rule(trial: SolverTrial) -> Verdict | None:
        i = trial.last
        if i < 0 or (name == "cvxpy" and trial.target.device != "cpu"):
            return None
        answer, got, ruling = trial.truth.reference(name), trial.directions[i], trial.rulings[i][1]
        if answer is None:
            return skip(f"{name} gave no answer")
        if ruling.failed and trial.differ(i, got, answer.direction):
            return require(False, f"differs from {name}", got, answer.direction, i)
        return PASS if ruling.outcome != "undecidable" else ruling

    rule.__doc__ = f"""The direction is that of the {name} reference. Where they differ, this fails
    only if the referee finds the solver wrong."""
    check(f"agrees-with-{name}", "solver")(rule)


for _name in REFERENCES:
    _enter_reference(_name)


def _last(trial: SolverTrial, rows: int = 1) -> tuple[Array, Problem] | None:
    if trial.last < 0 or len(trial.claims[trial.last].weights) < rows:
        return None
    return trial.truth.programs[trial.last][0], trial.expected[trial.last].problem


@check("scale-problem", "solver")
def scale_problem(trial: SolverTrial) -> Verdict | None:
    """Scaling the Gramian leaves the direction's weights as they are."""
    if not (last := _last(trial)):
        return None
    (gramian, problem), rng = last, trial.truth.case.rng("scale")
    dtype = trial.expected[trial.last].dtype
    factor = 2.0 ** (rng.choice((-1, 1)) * rng.randint(1, 20 if dtype == "float32" else 60))
    if rounded_gramian(Problem(problem.rows * factor), dtype) is None:
        return None
    result = trial.solve(gramian * factor * factor, problem.tau.copy())
    return trial.repeats(result, problem.rows, "the result depends on the scale")


def _with_rows(trial: SolverTrial, order: Any, cause: str, zero: bool = False) -> Verdict:
    """Solve for the rows in this order, where `zero` blanks the last."""
    gramian, problem = trial.truth.programs[trial.last][0], trial.expected[trial.last].problem
    varied, rows = gramian[np.ix_(order, order)], problem.rows[order]
    if zero:
        varied[-1], varied[:, -1], rows[-1] = 0.0, 0.0, 0.0
    return trial.repeats(trial.solve(varied, problem.tau[np.array(order[1:]) - 1]), rows, cause)


@check("reorder-secondaries", "solver")
def reorder_secondaries(trial: SolverTrial) -> Verdict | None:
    if not (last := _last(trial, 3)):
        return None
    order = shuffled_secondaries(trial.truth.case.rng("order"), len(last[0]))
    return _with_rows(trial, order, "the result depends on the order of the secondaries")


@check("duplicate-secondary", "solver")
def duplicate_secondary(trial: SolverTrial) -> Verdict | None:
    if not (last := _last(trial, 2)):
        return None
    m = len(last[0])
    order = [*range(m), trial.truth.case.rng("duplicate").randrange(1, m)]
    return _with_rows(trial, order, "a duplicate changes the result")


@check("zero-secondary", "solver")
def zero_secondary(trial: SolverTrial) -> Verdict | None:
    if not (last := _last(trial, 2)):
        return None
    order = [*range(len(last[0])), 1]
    return _with_rows(trial, order, "a zero secondary changes the result", zero=True)


@check("batch", "solver")
def batch(trial: SolverTrial) -> Verdict | None:
    """In a batch of different Gramians, each gets the answer that it gets alone."""
    if not (last := _last(trial, 2)):
        return None
    (gramian, problem), claim = last, trial.claims[trial.last]
    m = len(gramian)
    if not (hasattr(claim.result, "weights") and hasattr(claim.result, "feasible")):
        return skip("the solver takes no batch")
    signs = np.ones((m + 2, m), gramian.dtype)  # Each but the last two has one row reversed.
    signs[range(m), range(m)] = -1
    try:
        result = trial.solve(signs[:, :, None] * gramian * signs[:, None, :], problem.tau.copy())
    except TargetRaised:
        result = None
    weights = to_array(getattr(result, "weights", None))
    if weights is None or weights.shape != signs.shape:
        return skip("the solver takes no batch")
    flags, cause = to_array(getattr(result, "feasible", None)), "a batch changes the result"
    decided = len(trial.expected[trial.last].allowed) == 1 and claim.feasible is not None
    if decided and (flags is None or flags.ravel()[m:].tolist() != [claim.feasible] * 2):
        return require(False, cause, flags, claim.feasible, trial.last)
    return worst([trial.repeats(one, problem.rows, cause) for one in weights[-2:]])
