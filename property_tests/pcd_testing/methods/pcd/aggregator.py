"""An aggregator or a weighting on a sequence of calls, each held to what the contract allows."""

import math
import operator
from collections.abc import Callable, Container, Sequence
from functools import cached_property
from typing import Any

import numpy as np

from pcd_reference import Answer

from ...core.script import Observed
from ...core.target import Target
from ...core.trial import Output, Party, Trial
from ...core.vectors import Array, all_nan, all_zero, equal, norm, relative_error, unit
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
from . import tolerances, usage
from .cases import Call, PCDCase
from .driver import Aftermath, Driver, Response
from .expectation import INFEASIBLE, OPTIMAL, ZERO, StepExpectation
from .referee import ask_reference, referee, references_for

KINDS = ("aggregator", "weighting")
SHORT_CASE = 11
"""Checks that replay a case with one thing changed keep to cases of at most this many calls."""
_FLAWS = (
    "holds no numbers",
    "has the wrong shape",
    "has the wrong dtype",
    "is on the wrong device",
)


def judge_form(seen: Response, step: int) -> Verdict:
    """The verdict on a result's type, shape, dtype and device."""
    if seen.is_well_formed:
        return PASS
    k = next(k for k, part in enumerate(seen.form.value) if part != seen.right_form[k])
    got, expected = seen.form.map(operator.getitem, k).map(str), str(seen.right_form[k])
    return require(operator.eq, f"the result {_FLAWS[k]}", step, got=got, expected=expected)


def judge_input(left: Aftermath, step: int) -> Verdict:
    """The verdict on what a call did to its input."""
    cause, what = "the input was changed", "the input after the call"
    return require(equal, cause, step, got=left.given_after, expected=left.given, what=what)


def unclaimable(verdict: Verdict | None) -> Verdict | None:
    """State that is lost or kept wrongly is no rounding error, so no `rtol` lets it pass."""
    return verdict and verdict._replace(error=math.inf)


class AggregatorTrial(Trial):
    """`rulings` has, for each call, the id of the check that it falls under and the verdict."""

    case: PCDCase
    samples_references = True

    def __init__(self, target: Target, case: PCDCase) -> None:
        super().__init__(target, case)
        self.calls = case.calls
        self.driver = Driver(target).run(case)
        self.seen, self.stopped = self.driver.seen, self.driver.stopped
        self.expected = referee(case).expectations(target.kind == "weighting")[: len(self.seen)]
        self.terms = list(map(_terms, self.seen, self.expected))
        self.rulings = list(map(self._rule, range(len(self.seen))))
        self.by_check: dict[str, list[Verdict]] = {}
        for name, verdict in self.rulings:
            self.by_check.setdefault(name, []).append(verdict)
        self.solved = [
            i for i, one in enumerate(self.rulings) if one[0] in ("direction", "moving-average")
        ]
        """The calls that had a finite answer and a QP to solve."""
        if target.strict:
            step = usage.attribute(self.driver.instance.value, "last_step")
            self.precision = usage.attribute(step, "precision") or ""

    @classmethod
    def prepare(cls, target: Target, case: Any) -> None:
        for expected in referee(case).expectations(target.kind == "weighting"):
            expected.allowed  # noqa: B018

    @classmethod
    def rehearse(cls, target: Target, case: Any) -> None:
        driver = Driver(target)
        for _, given in driver.inputs(case):
            driver.instance.do(usage.answer, given.arg)

    def _rule(self, i: int) -> tuple[str, Verdict]:
        expected, got = self.expected[i], self.seen[i].got
        exact, rows = expected.exact, expected.problem.rows
        if not self.seen[i].is_readable:
            return "output-form", judge_form(self.seen[i], i)
        if expected.status == "non_finite":
            return "non-finite", require(all_nan, "not all nan", i, got=got, expected=exact)
        if not self._is_representable(i):
            return "finite-output", skip("the dtype cannot represent the answer")
        length = norm(got.value)
        if not length < math.inf:
            return "finite-output", require(
                lambda got, _: norm(got) < math.inf, NOT_FINITE, i, got=got, expected=exact
            )
        if len(rows) < 2:
            return "few-rows", expected.is_near(got, exact, "not g₁", i)
        if expected.status == "zero_primary":
            return "zero-primary", require(all_zero, "not zero", i, got=got, expected=exact)
        if expected.allowed == (ZERO,):
            cause = "a step where the direction vanishes"
            return "zero-direction", require(all_zero, cause, i, got=got, expected=exact * 0)
        if expected.allowed == (INFEASIBLE,):
            return "infeasible", expected.is_near(got, rows[0], "no fallback to g₁", i)
        name = "moving-average" if i or self.case.state else "direction"
        return name, self._rule_on_direction(i, length)

    def _rule_on_direction(self, i: int, length: float) -> Verdict:
        expected, got = self.expected[i], self.seen[i].got
        exact, primary = expected.exact, expected.problem.rows[0]
        vanished = not length and expected.grain < 0.5 and ZERO not in expected.allowed
        if vanished and not expected.may_vanish():
            cause = "a zero step where there is a direction"
            return require(lambda got, _: got.any(), cause, i, got=got, expected=exact)
        verdict = expected.within(got, exact, WRONG_DIRECTION, i, self.terms[i])
        if verdict.residual > expected.least_mark and (
            verdict.failed or expected.rules_out_primary()
        ):
            apart = require(
                lambda got, _, primary, scale, u: relative_error(got, primary, scale) > 4 * u,
                "g₁ is returned though it breaks a constraint",
                i,
                got=got,
                expected=exact,
                primary=primary,
                scale=expected.scale,
                u=expected.u,
            )
            if apart.failed:
                return apart._replace(error=verdict.residual)
        return verdict

    def _is_representable(self, i: int) -> bool:
        """Near the top of the range, an answer within the pass mark may itself overflow."""
        expected, seen = self.expected[i], self.seen[i]
        largest = expected.format.largest
        if seen.weights is not None:
            if not np.isinf(seen.weights.value).any() or expected.status != OPTIMAL:
                return True
            shortest = min(filter(None, expected.norms))
            return expected.terms / expected.sizes.length * expected.scale / shortest < largest / 2
        if expected.scale < largest / 2:
            return True
        room = largest * (1 - tolerances.pass_mark(expected.u))
        if len(expected.allowed) > 1 or expected.scale == math.inf:
            return expected.scale < room
        return bool(
            np.abs(expected.exact).max() < (room if np.isinf(seen.direction).any() else largest)
        )

    def outputs(self) -> dict[int, Output]:
        return {
            i: self.expected[i].output(seen.direction, self.rulings[i][1], left.status.value)
            for i, (seen, left) in enumerate(zip(self.seen, self.driver.left, strict=True))
        }

    def differ(self, step: int, one: Array, other: Array) -> bool:
        return self.expected[step].differ(one, other, self.terms[step])

    def references(self) -> list[Party]:
        """They solve the last call's QP as the referee normalises it, and are held to float64."""
        i = len(self.seen) - 1
        if i < 0 or ZERO in (expected := self.expected[i]).allowed or len(expected.norms) < 2:
            return []
        if expected.status not in (OPTIMAL, INFEASIBLE) or not 0 < expected.scale < math.inf:
            return []
        fine = StepExpectation(expected.problem, expected.step, False, "float64")

        def party(name: str, answer: Answer) -> Party:
            got = unit(answer.direction) * expected.scale
            is_exact = relative_error(got, fine.exact, fine.scale) <= tolerances.REFERENCE
            is_right = is_exact or (not answer.feasible and INFEASIBLE in fine.allowed)
            verdict = PASS if is_right else fine.within(got, fine.exact, "", i)
            return Party(name, {i: Output(got, fine.exact, verdict, is_exact)}, differ)

        def differ(_: int, one: Array, other: Array) -> bool:
            return not relative_error(one, other, fine.scale) <= 2 * tolerances.REFERENCE

        names, problem = references_for(self.target.device), expected.step.problem
        return [party(name, found) for name in names if (found := ask_reference(name, problem))]

    def angles(self, parties: list[Party]) -> list[AngleError]:
        charted = self.case.family == "nearly-opposite" and len(self.calls) == 1
        return referee(self.case).expectations(False)[0].angle_errors(parties) if charted else []

    @cached_property
    def replayable(self) -> bool:
        """Whether the case is short, starts afresh, and went to the target whole."""
        case = self.case
        plain = not (case.state or case.layers or case.gaps)
        return len(self.calls) <= SHORT_CASE and plain and not self.stopped

    @property
    def has_history(self) -> bool:
        """Whether the case is a short sequence, which the checks on state replay."""
        return len(self.calls) > 1 and self.replayable

    def rerun(
        self,
        calls: Sequence[Call] | None = None,
        *,
        answer: usage.Answer = usage.answer,
        at: Container[int] | None = None,
        build: Callable[..., usage.Instance] = usage.build,
        **options: object,
    ) -> list[Response]:
        """These calls or others on a fresh instance, which is built with any further `options`.

        `answer(instance, given)` makes each call, or those whose index is in `at`. Other calls are
        not made where they leave the target's claim.
        """
        case = self.case if calls is None else PCDCase(tuple(calls), layers=self.case.layers)
        if not self.target.claim.covers(case):
            return []
        driver = Driver(self.target, build, **options)
        for i, given in driver.inputs(case):
            driver.answer(given, answer if at is None or i in at else usage.answer)
        return driver.seen

    def repeats(
        self,
        responses: Sequence[Response],
        cause: str,
        steps: Sequence[int] | None = None,
        undo: Callable[[Observed[Array]], Observed[Array]] | None = None,
    ) -> Verdict | None:
        """Whether a varied run, once `undo` maps it back, answers as this one did at `steps`."""
        verdicts = []
        for i, seen in zip(steps or range(len(self.seen)), responses, strict=False):
            if i >= len(self.seen) or self.rulings[i][1].outcome == "skip":
                continue
            if not self.seen[i].is_readable:
                continue
            if self.seen[i].is_well_formed and not seen.is_well_formed:
                return judge_form(seen, i)
            if seen.weights is not None and np.isinf(seen.weights.value).any():
                continue  # Whether weights may overflow is for `finite-output` to say.
            got, plain = undo(seen.got) if undo else seen.got, self.seen[i].got
            if got.value.tobytes() == plain.value.tobytes():  # This is by far the commonest.
                verdicts.append(self.expected[i].on_the_same_bits)
            else:
                verdicts.append(self.expected[i].within(got, plain, cause, i, self.terms[i], 2))
        return worst(verdicts)

    def identical(self, responses: Sequence[Response], cause: str) -> Verdict | None:
        """Whether a varied run gives the same bits as this one."""
        return worst(
            require(equal, cause, i, got=seen.got, expected=plain.got)
            for i, (seen, plain) in enumerate(zip(responses, self.seen, strict=False))
        )


def _terms(seen: Response, expected: StepExpectation) -> float:
    """Σ |wᵢ|‖gᵢ‖ / ‖g₁‖ of a weighting's answer."""
    return 0.0 if seen.weights is None else expected.terms_of(seen.weights.value)
