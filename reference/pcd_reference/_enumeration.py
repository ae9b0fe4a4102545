"""The exponential method of Varam and AlHajri, in floating point."""

import math
from collections.abc import Iterator
from itertools import combinations, islice

import numpy as np

from ._problem import Answer, NoAnswer, Problem, primary_answer
from ._unit_rows import UnitProblem
from ._working_sets import Choice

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
    choice = Choice(unit)
    for sets in _working_sets(len(unit.normals), problem.rows.shape[1], budget):
        if answer := choice.consider(sets):
            return answer
    if answer := choice.near_miss():
        return answer
    raise NoAnswer(f"no working set meets the KKT conditions; the best is {choice.error:.1e} off")


def _working_sets(count: int, columns: int, budget: int | None) -> Iterator[np.ndarray]:
    left = math.inf if budget is None else budget
    for size in range(1, min(count, columns + 1) + 1):
        sets = combinations(range(count), size)
        while batch := list(islice(sets, int(max(1, min(_BATCH, left))))):
            left -= len(batch)
            if left < 0:
                raise NoAnswer(f"the enumeration used up its budget of {budget} working sets")
            yield np.array(batch)
