"""A solver of the QP, which gets a Gramian and τ and keeps no state."""

import math
import operator
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from pcd_reference import Answer, KKTResiduals, Problem, kkt_residuals

from ...core.script import Factory, Observed, observe, script_of
from ...core.target import Target
from ...core.trial import Output, Party, Trial
from ...core.vectors import Array, relative_error, to_array
from ...core.verdict import (
    NOT_FINITE,
    PASS,
    WRONG_DIRECTION,
    AngleError,
    Verdict,
    require,
    skip,
    worst,
)
from ...core.watchdog import GAVE_UP, Skipped, call
from . import tolerances
from .cases import Call, PCDCase
from .expectation import INFEASIBLE, OPTIMAL, QPExpectation
from .referee import referee, references_for, rounded_gramian, solver_dtype
from .usage import attribute


def solve(target: Factory, gramian: Array, tau: Array) -> object:
    return call(target, gramian, tau)


def has_converged(result: object) -> bool:
    """A result says that its solver gave up by a false `.converged`."""
    stated = to_array(attribute(result, "converged"))
    return stated is None or bool(stated.all())


def read_solution(result: object, m: int) -> tuple[Array, bool | None, bool]:
    """The weights, whether they are called feasible, and whether the result has a right form.

    That is bare weights, None for infeasible, or an object with `.weights` and `.feasible`. Bare
    weights of [1, 0, …] stand for either status. A wrong form gives weights that are all nan.
    """
    fallback = [1.0] + [0.0] * (m - 1)
    given = call(getattr, result, "weights", result)
    stated = to_array(attribute(result, "feasible"))
    feasible = bool(stated) if stated is not None and stated.size == 1 else None
    if given is None and not feasible:
        return np.array(fallback), False, True
    weights = to_array(given)
    if weights is None or weights.shape != (m,):
        return np.full(m, math.nan), feasible, False
    return weights, True if feasible is None and weights.tolist() != fallback else feasible, True


def per_row(result: object, name: str, m: int) -> Array | None:
    """A vector of the result with one entry per row or per secondary, aligned with the rows."""
    vector = to_array(attribute(result, name))
    if vector is None or vector.shape not in ((m,), (m - 1,)):
        return None
    return vector if len(vector) == m else np.concatenate([[0.0], vector])


def kkt(weights: Array, problem: Problem) -> KKTResiduals:
    return kkt_residuals(problem, weights)


def falls_back(got: Array, expected: list[float], feasible: bool | None, may_solve: bool) -> bool:
    return may_solve if feasible else got.tolist() == expected


class Solved(NamedTuple):
    """One call of a solver: the very objects that went in and came out, and what they say."""

    gramian: Observed[Array]
    tau: Observed[Array]
    result: Observed[object]
    weights: Observed[Array]
    feasible: Observed[bool | None]
    well_formed: Observed[bool]
    direction: Observed[Array]


class SolverTrial(Trial):
    """Each call that poses a QP is solved. Variations and references keep to the last."""

    question = "qp"
    case: PCDCase

    def __init__(self, target: Target, case: PCDCase) -> None:
        super().__init__(target, case)
        self.referee = referee(case)
        self.gramians, self.expected = self.referee.programs
        # These calls share one script, since a solver may wrongly keep something of an earlier one.
        solver = observe(target)
        self.solved = {
            i: self.solve(
                self.gramians[i], one.problem.tau, one.problem.rows, solver.about(case, i)
            )
            for i, one in self.expected.items()
        }
        self.terms = {
            i: self.expected[i].terms_of(one.weights.value) for i, one in self.solved.items()
        }
        self.rulings = {i: self._rule(i) for i in self.solved}
        self.last = max(self.solved, default=-1)
        if not self.solved:
            self.stopped = "the case has no finite Gramian that the dtype can represent"

    @classmethod
    def prepare(cls, target: Target, case: Any) -> None:
        referee(case).programs  # noqa: B018

    @classmethod
    def rehearse(cls, target: Target, case: Any) -> None:
        for problem, *_ in case.calls:
            gramian = rounded_gramian(problem, dtype := solver_dtype(problem.dtype))
            if gramian is not None and gramian.size and np.isfinite(gramian).all():
                observe(target).about(case).do(solve, gramian.astype(dtype), problem.tau)

    def varied(self, problem: Problem) -> Observed[Factory] | None:
        """A new script for a variation of the last problem, unless that is outside the claim."""
        case = PCDCase((Call(problem),))
        return observe(self.target).about(case) if self.target.claim.covers(case) else None

    def solve(self, gramian: Array, tau: Array, rows: Array, solver: Observed[Factory]) -> Solved:
        """Call the target on the Gramian of these rows, in the script of `solver`."""
        matrix, shares = solver.given(gramian), solver.given(tau)
        result = solver.do(solve, matrix.arg, shares.arg)
        if not (converged := result.map(has_converged)).value:
            gave_up = Skipped(GAVE_UP, "its result has converged=False")
            gave_up.script = script_of(converged.statement)
            raise gave_up
        solution = result.map(read_solution, len(rows))
        weights = solution.map(lambda solution: solution[0]).labelled("the weights")
        feasible = solution.map(lambda solution: solution[1])
        well_formed = solution.map(lambda solution: solution[2])
        direction = weights.map(operator.matmul, rows).labelled("the direction w @ J")
        return Solved(matrix, shares, result, weights, feasible, well_formed, direction)

    def _rule(self, i: int) -> tuple[str, Verdict]:
        solved, expected = self.solved[i], self.expected[i]
        weights, feasible, got = solved.weights, solved.feasible, solved.direction
        if not solved.well_formed.value:
            said, cause = call(repr, solved.result.value)[:200], "the result has the wrong shape"
            wanted = f"{len(weights.value)} weights"
            return "output-form", require(solved.well_formed, cause, i, got=said, expected=wanted)
        if not math.isfinite(sum(weights.value.tolist())):
            right = expected.answer.weights
            if not np.isfinite(right).all():
                return "finite-output", skip("the dtype cannot represent the answer")
            return "finite-output", require(
                lambda got, _: np.isfinite(got.sum()), NOT_FINITE, i, got=weights, expected=right
            )
        undecided = len(expected.allowed) > 1
        if expected.allowed == (INFEASIBLE,) or (feasible.value is False and undecided):
            cause = "called feasible" if feasible.value else "no fallback to g₁"
            fallback = [1.0] + [0.0] * (len(weights.value) - 1)
            more: Any = {"feasible": feasible, "may_solve": undecided}
            verdict = require(falls_back, cause, i, got=weights, expected=fallback, **more)
            if verdict.failed or not undecided:
                return "infeasible", verdict
        if feasible.value is False and not undecided:
            holds, cause = feasible.map(operator.is_not, False), "called infeasible"
            return "direction", require(holds, cause, i, got="infeasible", expected=expected.exact)
        return "direction", expected.within(got, expected.exact, WRONG_DIRECTION, i, self.terms[i])

    def ruled(self, name: str) -> Verdict | None:
        """The verdict on the calls that fall under this check."""
        return worst(verdict for under, verdict in self.rulings.values() if under == name)

    def error(self, i: int) -> float:
        """The relative error of a call's direction."""
        expected = self.expected[i]
        return relative_error(self.solved[i].direction.value, expected.exact, expected.scale)

    @cached_property
    def offered(self) -> list[int]:
        """The calls whose answers are offered as solutions."""
        return [
            i
            for i, one in self.solved.items()
            for feasible in [one.feasible.value]
            if self.rulings[i][0] == "direction"
            and (feasible or (feasible is None and len(self.expected[i].allowed) == 1))
        ]

    @cached_property
    def kkt(self) -> dict[int, Observed[KKTResiduals]]:
        """The residuals of each answer that is offered as a solution."""
        return {i: self.solved[i].weights.map(kkt, self.expected[i].problem) for i in self.offered}

    def repeats(self, got: Observed[Array], cause: str) -> Verdict:
        """Whether the direction for a varied problem is that of the last call."""
        i = self.last
        return self.expected[i].within(
            got, self.solved[i].direction, cause, i, self.terms[i], answers=2
        )

    def outputs(self) -> dict[int, Output]:
        statuses = {True: OPTIMAL, False: INFEASIBLE, None: None}
        return {
            i: self.expected[i].output(
                one.direction.value, self.rulings[i][1], statuses[one.feasible.value]
            )
            for i, one in self.solved.items()
        }

    def differ(self, step: int, one: Array, other: Array) -> bool:
        expected = self.expected[step]
        return expected.differ(one, other, self.terms[step]) and _beyond_reference(
            expected, one, other
        )

    def references(self) -> list[Party]:
        """They see the rows in float64, and are judged at that resolution."""
        if not self.solved:
            return []
        step, expected = self.last, self.expected[self.last]

        def party(name: str, answer: Answer) -> Party:
            got, verdict = answer.direction, PASS
            exact = relative_error(got, expected.exact, expected.scale) <= tolerances.REFERENCE
            if not exact:
                fine = QPExpectation(expected.problem, "float64", gramian=False)
                if answer.feasible or fine.allowed != (INFEASIBLE,):
                    verdict = fine.within(got, fine.exact, "", step)
            output = Output(got, expected.exact, verdict, exact)
            return Party(name, {step: output}, lambda _, *both: _beyond_reference(expected, *both))

        names = references_for(self.target.device)
        return [party(name, answer) for name in names if (answer := self.referee.reference(name))]

    def angles(self, parties: list[Party]) -> list[AngleError]:
        charted = self.case.family == "nearly-opposite" and list(self.solved) == [0]
        return self.expected[0].angle_errors(parties) if charted else []


def _beyond_reference(expected: QPExpectation, one: Array, other: Array) -> bool:
    return not relative_error(one, other, expected.scale) <= 2 * tolerances.REFERENCE
