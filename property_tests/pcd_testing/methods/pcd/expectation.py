"""What the contract allows as the answer to one call, at the resolution of the input."""

import math
from collections.abc import Callable
from functools import cached_property
from itertools import islice
from typing import Any, NamedTuple

import numpy as np

from pcd_reference import ExactStep, Problem, float_format, margin, solve_exact

from ...core.script import Observed
from ...core.trial import Output, Party
from ...core.vectors import Array, distance, norm, relative_error, unit
from ...core.verdict import WRONG_DIRECTION, AngleError, Verdict, by_symptom, measure
from . import tolerances
from .geometry import Geometry

OPTIMAL, INFEASIBLE, ZERO = "optimal", "infeasible", "zero_direction"
BAND = Verdict("undecidable", cause="either status is right at this precision")


class Sizes(NamedTuple):
    """Lengths in the QP, in units of the largest of the primary's and the demands."""

    lead: float
    demands: list[float]
    length: float


class Expectation:
    """The exact answer, the statuses that may stand for it, and the error allowed.

    Everything beyond the exact answer is computed when first needed, and only once.
    """

    status: str
    exact: Array
    scale: float
    """The length that errors are relative to."""

    def __init__(self, problem: Problem, dtype: str, gramian: bool) -> None:
        self.problem, self.dtype, self.gramian = problem, dtype, gramian
        self.format = float_format(dtype)
        self.u = self.format.unit_roundoff
        self.norms = list(map(norm, problem.rows))
        self.must_fail, self.must_solve = tolerances.margin_limits(dtype, gramian)
        self.demanding = any(map(min, problem.tau.tolist(), self.norms[1:]))
        self.grain = 0.0
        """The error that comes of the spacing of subnormal numbers in the target's result."""
        self._spreads: list[float] = []

    # What each kind of question supplies.

    @property
    def sizes(self) -> Sizes:
        """See `Sizes`."""
        raise NotImplementedError

    @property
    def terms(self) -> float:
        """The summed lengths of the terms of d, in the units of `sizes`."""
        raise NotImplementedError

    def _multipliers(self) -> tuple[list[int], Array]:
        """The active rows, and the Farkas multipliers of the raw rows."""
        raise NotImplementedError

    def _solved_statuses(self) -> tuple[str, ...]:
        raise NotImplementedError

    def _yardstick(self) -> float:
        """`scale` in the units of `sizes`."""
        raise NotImplementedError

    def _error_of(self, d: Array) -> float:
        """The error of a direction that is given in the units of `sizes`."""
        raise NotImplementedError

    # The statuses that are allowed.

    @cached_property
    def margin(self) -> float:
        """The margin of the secondaries."""
        return margin(self.problem)

    @cached_property
    def resolved(self) -> bool:
        """Whether the margin reaches the limit from which the problem must be solved."""
        if len(self.norms) < 3:
            return True
        if self.status == INFEASIBLE:
            return False
        # Any feasible d is a witness: the margin is at least the least demand over ‖d‖.
        _, demands, length = self.sizes
        return min(demands[1:]) > self.must_solve * length or self.margin >= self.must_solve

    @cached_property
    def allowed(self) -> tuple[str, ...]:
        """The statuses that are right. More than one makes the case undecidable."""
        if self.status in ("non_finite", "zero_primary"):
            return (self.status,)
        if self.resolved or not self.demanding:
            return self._solved_statuses()
        if self._must_be_infeasible():
            return (INFEASIBLE,)
        return tuple(dict.fromkeys((INFEASIBLE, OPTIMAL, *self._solved_statuses())))

    def _must_be_infeasible(self) -> bool:
        # A demand is well above rounding from the must-solve margin on, as a share of the longest
        # of g̃₁ and the demands. Meeting such demands within the must-be-infeasible margin takes a
        # direction several times longer than anything in the problem.
        demands, real = self.sizes.demands, self.must_solve
        counted = [j for j, demand in enumerate(demands) if demand >= real]
        if len(counted) == len(demands) - 1:
            return self.status == INFEASIBLE or self.margin <= self.must_fail
        if self.status == INFEASIBLE:
            # Rows without demand can take part in an exact contradiction, as long as it is large.
            shares = np.abs(self._multipliers()[1]) * self.norms
            if shares @ demands >= real * shares.sum() > 0:
                return True
        return margin(self.problem.rows[counted]) <= self.must_fail

    # The pass mark.

    @cached_property
    def geometry(self) -> Geometry:
        """The problem without its scales."""
        return Geometry(self.problem.rows, *self.sizes[:2])

    @cached_property
    def d(self) -> Array:
        """The exact direction in the units of `sizes`."""
        return unit(self.exact) * self.sizes.length

    @cached_property
    def floor(self) -> float:
        """Low where the tight secondaries are well apart and the direction is not short."""
        low = self.is_well_conditioned(tolerances.TIGHT)
        return tolerances.LOW_FLOOR if low else tolerances.HIGH_FLOOR

    def is_well_conditioned(self, slack: float) -> bool:
        """Whether d is not short, and the rows within this share of tight are well apart."""
        limit = tolerances.WELL_CONDITIONED
        if self.allowed != (OPTIMAL,) or not self._yardstick() >= limit * self.terms:
            return False
        tight = self.geometry.tight(self.d, slack * self.terms)
        return self.resolved and min(self.geometry.singular_values(tight), default=1.0) >= limit

    @cached_property
    def share(self) -> float:
        """The length of the exact answer over `scale`, which is the error of an answer of zero."""
        return norm(self.exact) / self.scale if 0 < self.scale < math.inf else 0.0

    @property
    def least_mark(self) -> float:
        """The pass mark of a problem that has no spread."""
        return tolerances.pass_mark(self.u) + self.grain

    def plus_floor(self, rounding: float, error: float) -> float:
        """A limit of `rounding` and the floor, which is looked into only if `error` needs it."""
        low = rounding + self.grain + tolerances.LOW_FLOOR
        return low if error <= low else rounding + self.grain + self.floor

    def terms_of(self, weights: Array) -> float:
        """Σ |wᵢ|‖gᵢ‖ / `scale` of a target's own weights."""
        total = sum(abs(w) * size for w, size in zip(weights.tolist(), self.norms, strict=True))
        return total / self.scale if self.scale and total < math.inf else 0.0

    def mark(self, error: float, terms: float = 0.0) -> float:
        """The pass mark, refined only as far as it takes to decide on `error`.

        `terms` is `terms_of` the target's weights, where it returns any.
        """
        least = self.least_mark
        if error <= least or self.allowed != (OPTIMAL,) or not self._yardstick():
            return least
        if self.gramian:
            mark = self._mark_of(self._gramian_spread(terms, exchanging=False))
            # No working set moves d by more than √u · terms.
            most = self._mark_of(math.sqrt(self.u) * max(terms, self.terms / self._yardstick()))
            if mark < error <= mark + most:
                return self._mark_of(self._gramian_spread(terms, exchanging=True))
            return mark
        for stage in range(len(tolerances.SAMPLES)):
            mark = self._mark_of(self._sampled_spread(stage))
            # Where thousands of entries move, the first samples are much like any others.
            if error <= mark or len(self.norms) > 20:
                break
        return mark

    def _mark_of(self, spread: float) -> float:
        return tolerances.pass_mark(self.u, spread, self.floor) + self.grain

    def _sampled_spread(self, stage: int) -> float:
        if stage == len(self._spreads):
            count = sum(tolerances.SAMPLES[: stage + 1])
            moved = islice(self.geometry.after_rounding(self.dtype), count)
            self._spreads.append(max(map(self._error_of, moved)))
        return self._spreads[stage]

    def _gramian_spread(self, claimed: float, exchanging: bool) -> float:
        yardstick, terms = self._yardstick(), self.terms
        if self.must_fail < self.margin < math.inf:
            # Multipliers are not unique at a degenerate vertex, and rounding the Gramian can make
            # any of them the exact ones. Wherever there is a margin, none sum to more than this.
            lead, _, length = self.sizes
            terms = max(terms, min(claimed * yardstick, lead + (lead + length) / self.margin))
        shift = self.geometry.gramian_shift(
            self.u, self.d, terms, self._multipliers()[0], exchanging
        )
        return shift / yardstick + self._rescaling_spread(terms / yardstick)

    def _rescaling_spread(self, terms: float) -> float:
        return 0.0

    @cached_property
    def _neighbours(self) -> list[Array]:
        """The directions of problems that the input's resolution cannot tell from this one."""
        return list(islice(self.geometry.after_tilting(self.must_solve), sum(tolerances.SAMPLES)))

    def is_near(self, got: Observed[Array], expected: Array, cause: str, step: int) -> Verdict:
        """The verdict on an answer that takes no solving, and so has no spread."""
        values: Any = {"got": got, "expected": expected, "scale": self.scale, "grain": self.grain}
        zero = float(self.scale > 0)
        return measure(relative_error, self.least_mark, cause, step, zero=zero, **values)

    def within(
        self,
        got: Observed[Array] | Array,
        expected: Observed[Array] | Array,
        cause: str,
        step: int,
        terms: float = 0.0,
        answers: int = 1,
    ) -> Verdict:
        """The verdict on the distance between two vectors. It is undecidable where the status is.

        `answers` is how many of the two are a target's, since each may be a pass mark off.
        """
        if len(self.allowed) > 1:
            return BAND

        def judged(limit: Callable[[float], float] | float) -> Verdict:
            verdict = measure(
                relative_error,
                limit,
                cause,
                step,
                sensitivity=answers,
                zero=self.share,
                grain=answers * self.grain,
                got=got,
                expected=expected,
                scale=self.scale,
            )
            return by_symptom(verdict) if cause == WRONG_DIRECTION else verdict

        verdict = judged(lambda error: answers * self.mark(error / answers, terms))
        if not verdict.failed or self.allowed != (OPTIMAL,) or self.resolved:
            return verdict
        # Secondaries that cancel, and that demand nothing, may explain more.
        moved = tolerances.FRAGILITY * max(map(self._error_of, self._neighbours))
        verdict = judged(verdict.tolerance + answers * moved)
        return verdict if verdict.failed else BAND

    @cached_property
    def on_the_same_bits(self) -> Verdict:
        """What `within` makes of two of a target's answers that are the same."""
        return self.within(self.exact, self.exact, "", 0, answers=2)

    def differ(self, one: Array, other: Array, terms: float) -> bool:
        """Whether two answers are further apart than a pass mark each."""
        error = relative_error(one, other, self.scale)
        return not error <= 2 * self.mark(error / 2, terms)

    def output(self, got: Array, verdict: Verdict, status: str | None) -> Output:
        """A target's answer with the verdict on it."""
        is_exact = verdict.outcome == "pass" and self.allowed == (self.status,)
        return Output(got, self.exact, verdict, is_exact, status)

    def angle_errors(self, parties: list[Party]) -> list[AngleError]:
        """Each answer's error, where there are two secondaries at an obtuse angle."""
        if len(self.norms) != 3 or self.status != OPTIMAL or not 0 < self.margin < 1:
            return []
        return [
            AngleError(
                name,
                2 * math.asin(self.margin),
                error if error < math.inf else math.inf,
                verdict.outcome,
            )
            for name, outputs, *_ in parties
            for got, _, verdict, *_ in outputs.values()
            if verdict.outcome != "skip"
            for error in [relative_error(got, self.exact, self.scale)]
        ]


class StepExpectation(Expectation):
    """For an aggregator, or with `gramian` for the w @ J of a weighting.

    `dtype` is for rows that resolve no more than a dtype which is coarser than their own, and
    `columns` for rows that stand for longer ones.
    """

    def __init__(
        self, problem: Problem, step: ExactStep, gramian: bool, dtype: str = "", columns: int = 0
    ) -> None:
        super().__init__(problem, dtype or problem.dtype, gramian)
        self.step, self.status, self.exact = step, step.status, step.output
        self.scale = self.norms[0] if self.norms else 0.0
        if 0 < self.scale < math.inf and step.status != "non_finite":
            # A weight's spacing counts by its row's length; the float64 answer has its own.
            spacings = sum(self.norms) if gramian else math.sqrt(columns or len(self.exact))
            self.grain = (self.format.smallest_subnormal + 5e-324) / self.scale * spacings / 2

    @cached_property
    def sizes(self) -> Sizes:
        """See `Sizes`."""
        demands = self.step.demands.tolist()
        top = max(1.0, *demands)
        if top < 1e200:
            return Sizes(1 / top, [demand / top for demand in demands], self.step.length / top)
        # The primary is nothing beside the demands, and ratios to it may have overflowed.
        normalised = self.step.problem
        wanted = [0.0, *(normalised.tau * list(map(norm, normalised.rows[1:]))).tolist()]
        demands = [demand / max(*wanted, 5e-324) for demand in wanted]
        return Sizes(0.0, demands, norm(Geometry(self.problem.rows, 0.0, demands).solve()[0]))

    @cached_property
    def terms(self) -> float:
        """The summed lengths of the terms of d̃, in the units of `sizes`."""
        lead = self.sizes.lead
        return self.step.terms * lead if lead else self.geometry.solve()[1]

    def _multipliers(self) -> tuple[list[int], Array]:
        return np.flatnonzero(self.step.active).tolist(), self.step.certificate

    def _solved_statuses(self) -> tuple[str, ...]:
        lead, demands, length = self.sizes
        if not self.gramian and max(demands) >= tolerances.SHORT * lead and self.demanding:
            return (OPTIMAL,)
        vanished = tolerances.VANISHED * self.u * lead
        if length <= vanished and not self.problem.tau.any():
            if self.resolved:
                return (ZERO,)
            # Secondaries within `must_fail` of cancelling may be taken to cancel exactly.
            # That takes one solve, and the neighbours take many.
            stays = norm(self.geometry.after_opening(self.must_fail)) <= vanished and all(
                norm(d) <= vanished for d in self._neighbours
            )
            if stays and self.gramian:
                # These rows have the same Gramian, to a quarter of a rounding. If their direction
                # stands out from that rounding, no target can know that this one is zero.
                d, terms = self.geometry.after_lifting(height := math.sqrt(self.u) / 2)
                stays = norm(d) <= height * terms / 2
            return (ZERO,) if stays else (ZERO, OPTIMAL)
        long = length > tolerances.cancellation_limit(self.u, self.gramian) * self.terms
        if long and (self.resolved or not self.demanding):
            return (OPTIMAL,)
        return (OPTIMAL, ZERO)

    def rules_out_primary(self) -> bool:
        """Whether g₁ is wrong however sensitive the answer: it plainly opposes a secondary."""
        lead, _, length = self.sizes
        units, mark = self.geometry.units, self.least_mark + tolerances.HIGH_FLOOR
        return length >= tolerances.WELL_CONDITIONED * lead and (units @ units[0]).min() < -mark

    def may_vanish(self) -> bool:
        """Whether a problem that cannot be told from this one has a far shorter direction."""
        limit = self.sizes.length / tolerances.FRAGILITY
        return not self.resolved and min(map(norm, self._neighbours)) <= limit

    def _yardstick(self) -> float:
        return self.sizes.length

    def _error_of(self, d: Array) -> float:
        return distance(unit(d), unit(self.exact))

    def _rescaling_spread(self, terms: float) -> float:
        return tolerances.gramian_norm_shift(self.u, terms)


class QPExpectation(Expectation):
    """For a solver, whose direction is its weights times the rows, with no rescaling."""

    def __init__(self, problem: Problem, dtype: str, gramian: bool = True) -> None:
        super().__init__(problem, dtype, gramian)
        self.answer = solve_exact(problem)
        self.status = OPTIMAL if self.answer.feasible else INFEASIBLE
        self.exact = self.answer.direction
        wanted = [0.0, *map(float.__mul__, problem.tau.tolist(), self.norms[1:])]
        self._base = base = max(self.norms[0], *wanted) or 1.0
        length = norm(self.exact)
        self.scale = max(length, self.norms[0])
        self._sizes = Sizes(self.norms[0] / base, [one / base for one in wanted], length / base)

    @property
    def sizes(self) -> Sizes:
        """See `Sizes`."""
        return self._sizes

    @cached_property
    def terms(self) -> float:
        """The summed lengths of the terms of d, in the units of `sizes`."""
        return float(self.answer.weights @ self.norms) / self._base

    def _multipliers(self) -> tuple[list[int], Array]:
        return np.flatnonzero(self.answer.active).tolist(), self.answer.certificate

    def _solved_statuses(self) -> tuple[str, ...]:
        return (OPTIMAL,)

    def _yardstick(self) -> float:
        return self.scale / self._base

    def _error_of(self, d: Array) -> float:
        return distance(d, self.d) / (self._yardstick() or 1.0)
