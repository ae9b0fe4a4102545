"""An aggregator or a weighting on a sequence of calls, each ruled on by the verdict table."""

import math
from collections.abc import Callable, Sequence
from functools import cached_property

import numpy as np

from .. import _tolerances as tolerances
from .._cases import Call, PCDCase
from .._driver import Driver, Run, Seen
from .._expectation import INFEASIBLE, OPTIMAL, ZERO, StepExpectation
from .._geometry import norm
from .._json import Array
from .._targets import Target
from .._truth import Truth
from .._verdicts import Verdict, measure, require, skip, worst
from ._base import Trial

SHORT_CASE = 11
"""Checks that replay a case with one thing changed keep to cases of at most this many calls."""


class PCDTrial(Trial):
    """`rulings` has, for each call, the id of the check that it falls under and the verdict."""

    def __init__(self, target: Target, truth: Truth) -> None:
        super().__init__(target, truth)
        assert isinstance(truth.case, PCDCase)
        self.case, self.calls = truth.case, truth.case.calls
        self.driver = Driver(target)
        self.seen, self.stopped, self.instance = self.driver.run(self.calls, self.case.state)
        self.expected = truth.expectations(self.driver.gramian)[: len(self.seen)]
        self.terms = [_terms(*pair) for pair in zip(self.seen, self.expected, strict=True)]
        self.rulings = [self._rule(i) for i in range(len(self.seen))]
        self.by_check: dict[str, list[Verdict | None]] = {}
        for name, verdict in self.rulings:
            self.by_check.setdefault(name, []).append(verdict)

    def _rule(self, i: int) -> tuple[str, Verdict]:
        expected, got = self.expected[i], self.seen[i].direction
        exact, rows = expected.exact, expected.problem.rows
        if expected.status == "non_finite":
            return "non-finite", require(np.isnan(got).all(), "not all nan", got, exact, i)
        if not self._is_representable(i):
            return "finite-output", skip("the dtype cannot represent the answer")
        length = norm(got)
        if not length < math.inf:
            return "finite-output", require(False, "nan or inf from finite input", got, exact, i)
        if len(rows) < 2:
            error = expected.error(got, exact)
            return "few-rows", measure(error, expected.mark(0.0), "not g₁", got, exact, i)
        if expected.status == "zero_primary":
            return "zero-primary", require(not length, "not zero", got, exact, i)
        if expected.allowed == (ZERO,):
            cause = "rounding noise is rescaled into a step"
            return "zero-direction", require(not length, cause, got, exact * 0.0, i)
        if expected.allowed == (INFEASIBLE,):
            error, cause = expected.error(got, rows[0]), "no fallback to g₁"
            return "infeasible", measure(error, expected.mark(0.0), cause, got, rows[0], i)
        name = "moving-average" if i or self.case.state else "direction"
        return name, self._rule_on_direction(i, length)

    def _rule_on_direction(self, i: int, length: float) -> Verdict:
        expected, got = self.expected[i], self.seen[i].direction
        exact = expected.exact
        vanished = not length and expected.grain < 0.5 and ZERO not in expected.allowed
        if vanished and not expected.may_vanish():
            return require(False, "a zero step where there is a direction", got, exact, i)
        error = expected.error(got, exact)
        verdict = expected.within(error, "wrong direction", got, exact, i, self.terms[i])
        if error > expected.mark(0.0) and verdict.outcome != "undecidable":
            fell_back = expected.error(got, expected.problem.rows[0]) <= 4 * expected.u
            if fell_back and (verdict.failed or expected.rules_out_primary()):
                return require(False, "g₁ is returned though it breaks a constraint", got, exact, i)
        return verdict

    def _is_representable(self, i: int) -> bool:
        """Near the top of the range, an answer within the pass mark may itself overflow."""
        expected, (got, weights, *_) = self.expected[i], self.seen[i]
        largest = expected.format.largest
        if weights is not None:
            if not np.isinf(weights).any() or expected.status != OPTIMAL:
                return True
            shortest = min(filter(None, expected.norms))
            return expected.terms / expected.sizes.length * expected.scale / shortest < largest / 2
        if expected.scale < largest / 2:
            return True
        room = largest * (1 - tolerances.pass_mark(expected.u))
        if len(expected.allowed) > 1 or expected.scale == math.inf:
            return expected.scale < room
        return bool(np.abs(expected.exact).max() < (room if np.isinf(got).any() else largest))

    def answers(self) -> dict[int, tuple[Array, Verdict]]:
        """By call, what the target answered and how the referee ruled on it."""
        return {i: (self.seen[i].direction, ruled) for i, (_, ruled) in enumerate(self.rulings)}

    def exact(self, step: int) -> Array:
        """The referee's answer."""
        return self.truth.expectations(self.driver.gramian)[step].exact

    def is_exact(self, step: int) -> bool:
        """Whether the answer passed for the exact one, and not for a fallback."""
        expected = self.expected[step]
        return self.rulings[step][1].outcome == "pass" and expected.allowed == (expected.status,)

    def differ(self, step: int, one: Array, other: Array) -> bool:
        """Whether two answers are further apart than rounding explains."""
        expected = self.expected[step]
        error = expected.error(one, other) / 2
        if not error < math.inf and not (np.isfinite(one).all() or np.isfinite(other).all()):
            return False
        return not error <= expected.mark(error, self.terms[step])

    @cached_property
    def replayable(self) -> bool:
        """Whether the case is short, starts afresh, and went to the target whole."""
        return len(self.calls) <= SHORT_CASE and not self.case.state and not self.stopped

    def repeats(
        self,
        run: Run,
        cause: str,
        steps: Sequence[int] | None = None,
        undo: Callable[[Array], Array] | None = None,
    ) -> Verdict | None:
        """Whether a varied run, once `undo` maps it back, answers as this one did at `steps`."""
        verdicts: list[Verdict | None] = []
        for i, seen in zip(steps or range(len(self.seen)), run.seen, strict=False):
            if i >= len(self.seen) or self.rulings[i][1].outcome == "skip":
                continue
            if seen.flaw and not self.seen[i].flaw:
                return require(False, *seen.flaw, i)
            if seen.weights is not None and np.isinf(seen.weights).any():
                continue  # Whether weights may overflow is for `finite-output` to say.
            got = undo(seen.direction) if undo else seen.direction
            verdicts.append(
                self.expected[i].same(got, self.seen[i].direction, cause, i, self.terms[i])
            )
        return worst(verdicts)

    def rerun(self, calls: Sequence[Call]) -> Run:
        """Other calls, on a fresh instance."""
        return self.driver.run(calls)


def _terms(seen: Seen, expected: StepExpectation) -> float:
    """Σ |wᵢ|‖gᵢ‖ / ‖g₁‖ of a weighting's answer."""
    if seen.weights is None or not expected.scale:
        return 0.0
    total = sum(
        abs(w) * size for w, size in zip(seen.weights.tolist(), expected.norms, strict=True)
    )
    return total / expected.scale if total < math.inf else 0.0
