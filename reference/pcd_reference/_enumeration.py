"""The exponential method of Varam and AlHajri, in floating point."""

import math
from collections.abc import Iterator
from itertools import combinations, islice

import numpy as np

from ._problem import Answer, NoAnswer, Problem, primary_answer
from ._unit_rows import UnitProblem
from ._working_sets import NEAR_MISS, NOISE, try_working_sets

_BATCH = 256


def solve_by_enumeration(problem: Problem, budget: int | None = None) -> Answer:
    """Try working sets by increasing size, until one satisfies the KKT conditions.

    The first that does is independent, since a dependent set repeats a smaller one. Dependent sets
    are where a Farkas certificate turns up, and `feasible` is false only when one has. Raises
    `NoAnswer` after `budget` working sets, or if rounding lets no set pass either test.
    """
    if budget is not None and budget < 0:
        raise ValueError(f"budget must be None or a number of working sets ≥ 0; got {budget!r}")
    unit = UnitProblem(problem)
    if (unit.violations <= 0).all():
        return primary_answer(problem)
    least_error, nearest = math.inf, None
    for sets in _working_sets(len(unit.normals), problem.rows.shape[1], budget):
        trials = try_working_sets(unit, sets)
        if trials.rays.any():
            return unit.infeasible(trials.rays[trials.rays.any(axis=1).argmax()])
        best = trials.errors.argmin()
        if trials.errors[best] < least_error:
            least_error = trials.errors[best]
            nearest = trials.moves[best], trials.multipliers[best]
        if least_error <= NOISE:
            break
    if nearest is None or least_error > NEAR_MISS:
        raise NoAnswer(
            f"no working set meets the KKT conditions; the best is {least_error:.1e} off"
        )
    return unit.optimal(*nearest)


def _working_sets(count: int, columns: int, budget: int | None) -> Iterator[np.ndarray]:
    left = math.inf if budget is None else budget
    for size in range(1, min(count, columns + 1) + 1):
        sets = combinations(range(count), size)
        while batch := list(islice(sets, int(max(1, min(_BATCH, left))))):
            left -= len(batch)
            if left < 0:
                raise NoAnswer(f"the enumeration used up its budget of {budget} working sets")
            yield np.array(batch)
