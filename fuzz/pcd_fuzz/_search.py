"""The part of a campaign that looks for failures, where the rest draws blindly.

A search runs several episodes side by side, each a series of cases. It lives for one chunk and is
seeded by the chunk's place, so a chunk gives the same result wherever and whenever it runs.
"""

import math
from collections import deque
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import cache
from random import Random

import numpy as np

from pcd_reference import Problem, float_format
from pcd_testing import Call, Case, CosmosCase, Judgement, PCDCase
from pcd_testing.core.vectors import Array
from pcd_testing.methods.pcd.referee import referee

RESIDUAL, BOUNDARY, HISTORY = "search-residual", "search-boundary", "search-history"
"""The families under which searched cases are counted."""

Episode = Iterator[Case]
_Key = tuple[str, str, str]
_Goal = Callable[[Random, Array, Array], None]
"""Changes rows and τ in place into those that a walk heads for."""

_MOST_NUMBERS, _MOST_CALLS, _MOST_ROWS = 120, 4, 6
"""Search keeps to cases this small, which are the quickest to judge."""
_CLIMB = 8
"""The mutations in one climb."""
_APPROACH = 8
"""The most cases on one approach, whose distances to the goal fall in geometric steps."""
_HALVINGS = 4
"""The halvings of a bisection from one judged case to the next."""
_EVENTS = ("nan", "fewer rows", "nan in fewer rows", "zero row", "cancelling rows", "reset")


class Search:
    """Watches the judgements of one chunk, and proposes cases from them."""

    def __init__(self, rng: Random, episodes: int) -> None:
        self._rng = rng
        self._worst: dict[_Key, tuple[float, Case]] = {}
        self._failed: set[_Key] = set()
        self._starts: deque[PCDCase] = deque(maxlen=40)
        self._episodes: list[Episode] = [iter(())] * episodes

    def propose(self) -> list[Case]:
        """The next case of each episode. There are none while there is nothing to start from."""
        cases = []
        with np.errstate(all="ignore"):
            for k in range(len(self._episodes)):
                for _ in range(8):
                    if case := next(self._episodes[k], None):
                        cases.append(case)
                        break
                    self._episodes[k] = self._begin()
        return cases

    def observe(self, judgement: Judgement) -> None:
        """Learn from a judgement, whether its case was drawn or proposed."""
        case = judgement.case
        was_drawn = case.family not in (RESIDUAL, BOUNDARY, HISTORY)
        if was_drawn and isinstance(case, PCDCase) and _can_walk(case):
            self._starts.append(case)
        if not _is_small(case):
            return
        dtype, worst = case.dtype, self._worst
        for verdict in judgement.verdicts:
            if verdict.outcome == "fail":
                self._failed.add((verdict.target, verdict.check, dtype))
            elif verdict.residual and verdict.outcome == "pass":
                key, ratio = (verdict.target, verdict.check, dtype), verdict.ratio
                if key not in worst or ratio > worst[key][0]:
                    worst[key] = ratio, case

    def _begin(self) -> Episode:
        rng, choice = self._rng, self._rng.random()
        if choice < 0.15 or not self._starts:
            return self._climb()
        # The finer the dtype, the more scales there are on the way to a boundary.
        start = min(rng.choices(self._starts, k=2), key=lambda case: _resolution(case.dtype))
        if choice < 0.45:
            return _bisect(rng, start, rng.choice((_turn_row, _turn_row, _demand_more)))
        if choice < 0.7:
            return _approach(rng, start, rng.choice(_SINGULAR))
        return _cross(rng, start)

    def _climb(self) -> Episode:
        """Mutate one of the worst passes, and go on from each mutant that is worse still."""
        keys = [key for key in self._worst if key not in self._failed]
        if not keys:
            return
        rivals = (self._rng.choice(keys) for _ in range(4))
        key = max(rivals, key=lambda one: self._worst[one][0])
        for _ in range(_CLIMB):
            if key not in self._failed:
                yield _mutant(self._rng, self._worst[key][1])


def _is_small(case: Case) -> bool:
    if isinstance(case, CosmosCase):
        return case.size <= _MOST_NUMBERS
    if not isinstance(case, PCDCase) or case.large:
        return False
    short = len(case.calls) <= _MOST_CALLS and case.size <= _MOST_NUMBERS
    return short and len(case.calls[-1].problem.rows) <= _MOST_ROWS


def _can_walk(case: PCDCase) -> bool:
    rows = case.calls[-1].problem.rows
    return min(rows.shape) >= 2 and _is_small(case) and 0 < np.abs(rows).max() < math.inf


def _with_last(case: PCDCase, rows: Array, tau: Array, family: str) -> PCDCase:
    *earlier, last = case.calls
    problem = Problem(rows, np.clip(tau, 0.0, 1.0), last.problem.dtype)
    return PCDCase((*earlier, last._replace(problem=problem)), family, case.state)


def _noise(rng: Random, like: Array) -> Array:
    return np.array([rng.uniform(-1, 1) for _ in range(like.size)]).reshape(like.shape)


def _resolution(dtype: str) -> float:
    return float_format(dtype).unit_roundoff


def _top(values: Array) -> float:
    return float(np.abs(values).max(initial=0.0)) or 1.0


# Climbing.


def _moved(rng: Random, values: Array) -> Array:
    """The values scaled, shaken, or with one of them scaled."""
    move = rng.randrange(3)
    if move == 0:
        return values * 10 ** rng.uniform(-2, 2)
    if move == 1:
        return values + _noise(rng, values) * (_top(values) * 10 ** rng.uniform(-4, 0))
    moved = np.array(values)
    if moved.size:
        moved.flat[rng.randrange(moved.size)] *= rng.choice((-1, 1, 1)) * 10 ** rng.uniform(-2, 1)
    return moved


def _mutant(rng: Random, case: Case) -> Case:
    if isinstance(case, CosmosCase):
        name = rng.choice(("values", "values", "weights", "lambda_"))
        if name == "lambda_":
            lambda_ = min(case.lambda_ * 10 ** rng.uniform(-1, 1), 100.0)
            return replace(case, lambda_=lambda_, family=RESIDUAL)
        name = "values" if case.weights is None else name
        mutant = replace(case, **{name: _moved(rng, getattr(case, name))}, family=RESIDUAL)  # type: ignore[arg-type]
        return mutant if _in_scope(mutant) else replace(case, family=RESIDUAL)
    assert isinstance(case, PCDCase)
    problem = case.calls[-1].problem
    rows, tau, m = problem.rows.copy(), problem.tau.copy(), len(problem.rows)
    move = rng.randrange(6)
    if m < 2 or move == 0:
        rows = rows * 10 ** rng.uniform(-2, 2)
    elif move == 1:
        tau[rng.randrange(m - 1)] *= 10 ** rng.uniform(-1, 1)
    elif move == 2:
        # Shrink or grow what one row has beyond a multiple of another.
        i, j = rng.sample(range(m), 2)
        axis = rows[j] / _top(rows[j])
        along = axis * (rows[i] @ axis / (axis @ axis or 1.0))
        rows[i] = along + (rows[i] - along) * 10 ** rng.uniform(-1.5, 0.5)
    else:
        i = rng.randrange(m)
        rows[i] = _moved(rng, rows[i])
    return _with_last(case, rows, tau, RESIDUAL)


def _in_scope(case: CosmosCase) -> bool:
    """COSMOS makes its promise for losses from 1e-30 to 1e30, and a preference that is not zero."""
    if case.weights is not None and not 1e-3 <= np.abs(case.weights).max(initial=0.0) <= 1e3:
        return False
    return bool(1e-30 <= _top(case.values) <= 1e30)


# Goals that usually lie beyond a change of status or of active set.


def _turn_row(rng: Random, rows: Array, tau: Array) -> None:
    i = rng.randrange(len(rows))
    rows[i] = _noise(rng, rows[i]) * _top(rows[i]) - rows[i]


def _demand_more(rng: Random, rows: Array, tau: Array) -> None:
    tau[:] = [rng.choice((0.0, 1.0)) for _ in tau]


# Goals that lie on a boundary.


def _combination(rng: Random, rows: Array, i: int) -> Array:
    """A positive combination of some secondaries other than row i, at the size of row i."""
    others = [j for j in range(1, len(rows)) if j != i] or [0]
    chosen = rng.sample(others, rng.randint(1, len(others)))
    total: Array = np.sum([rows[j] * (rng.uniform(0.2, 1) / _top(rows[j])) for j in chosen], axis=0)
    return total * (_top(rows[i]) / _top(total))


def _cancel_secondaries(rng: Random, rows: Array, tau: Array) -> None:
    i = rng.randrange(1, len(rows))
    rows[i] = -_combination(rng, rows, i)


def _repeat_secondaries(rng: Random, rows: Array, tau: Array) -> None:
    i = rng.randrange(1, len(rows))
    rows[i] = _combination(rng, rows, i)


def _cancel_primary(rng: Random, rows: Array, tau: Array) -> None:
    rows[0] = -_combination(rng, rows, 0)
    tau[:] = 0.0


def _fade_row(rng: Random, rows: Array, tau: Array) -> None:
    rows[rng.randrange(len(rows))] = 0.0


_SINGULAR = (*[_cancel_secondaries] * 2, _repeat_secondaries, _cancel_primary, _fade_row)


def _path(rng: Random, start: PCDCase, goal: _Goal) -> Callable[[float], PCDCase]:
    """The cases on the line from the goal, at 0, to the start, at 1."""
    problem = start.calls[-1].problem
    rows, tau = problem.rows.copy(), problem.tau.copy()
    goal(rng, rows, tau)
    row_span, tau_span = problem.rows - rows, problem.tau - tau
    return lambda t: _with_last(start, rows + t * row_span, tau + t * tau_span, BOUNDARY)


def _approach(rng: Random, start: PCDCase, goal: _Goal) -> Episode:
    """Close in on a goal through every scale that the dtype resolves."""
    at = _path(rng, start, goal)
    decades = -math.log10(_resolution(start.dtype))
    count, offset = min(_APPROACH, math.ceil(decades)), rng.random()
    for step in range(count):
        yield at(10 ** (-decades * (step + offset) / count))


def _region(case: PCDCase) -> tuple[str, list[bool]]:
    """The exact status and active set of the last call."""
    step = referee(case).steps[-1]
    return step.status, step.active.tolist()


def _bisect(rng: Random, start: PCDCase, goal: _Goal) -> Episode:
    """Halve the way to where the status or the active set changes, judging each side in turn."""
    at, home = cache(_path(rng, start, goal)), _region(start)
    if _region(at(0.0)) == home:
        return
    away, near, side = 0.0, 1.0, rng.random() < 0.5
    for halving in range(round(-math.log2(_resolution(start.dtype)))):
        middle = (away + near) / 2
        away, near = (away, middle) if _region(at(middle)) == home else (middle, near)
        if halving % _HALVINGS == _HALVINGS - 1:
            side = not side
            yield at(near if side else away)


def _cross(rng: Random, start: PCDCase) -> Episode:
    """Go out to a call of another status or shape and back again, which tests the state."""
    last = start.calls[-1]._replace(beta=rng.choice((0.5, 0.9)), before="")
    problem, (m, n) = last.problem, last.problem.rows.shape

    def rescaled(rows: Array, tau: Array) -> Call:
        factors = np.array([[2.0 ** rng.randint(-3, 3)] for _ in rows])
        return last._replace(problem=Problem(rows * factors, tau, problem.dtype))

    for event in rng.sample(_EVENTS, 2):
        rows, tau = problem.rows.copy(), problem.tau.copy()
        if "fewer rows" in event:
            rows, tau = rows[:-1], tau[:-1]
        if "nan" in event:
            rows[rng.randrange(len(rows)), rng.randrange(n)] = rng.choice((math.nan, math.inf))
        elif event == "zero row":
            rows[rng.choice((0, rng.randrange(m)))] = 0.0
        elif event == "cancelling rows":
            rows[-1] = -rows[-2]
        between = rescaled(rows, tau)._replace(before="reset" if event == "reset" else "")
        yield PCDCase((rescaled(problem.rows, problem.tau), between, last), HISTORY)
