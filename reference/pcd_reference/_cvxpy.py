"""The QP posed on the rows and handed to cvxpy, with the care that makes it an oracle."""

import threading
import warnings
from collections.abc import Iterator
from contextlib import suppress
from functools import lru_cache
from itertools import combinations
from typing import Any

import numpy as np

from ._formats import Array
from ._problem import Answer, NoAnswer, Problem, primary_answer
from ._unit_rows import UnitProblem
from ._working_sets import Choice, refutes, try_working_sets

_TIGHT = dict.fromkeys(
    ("tol_gap_abs", "tol_gap_rel", "tol_feas", "tol_infeas_abs", "tol_infeas_rel"), 1e-12
)
_LOCK = threading.Lock()  # The cached models hold their parameters' values.


def solve_with_cvxpy(problem: Problem) -> Answer:
    """Solve with Clarabel, at tolerances of 1e-12, then at its defaults, then on the dual.

    Its status is not believed. Its multipliers rank the constraints, least squares on the leading
    ones polishes the answer, and that must pass the KKT conditions or Farkas's. Raises `NoAnswer`
    if nothing does.
    """
    unit = UnitProblem(problem)
    if (unit.violations <= 0).all():
        return primary_answer(problem)
    # With the largest violation at 1 the move is at least 1 long, and tolerances are relative.
    largest = unit.violations.max()
    violations = np.maximum(unit.violations, -1e9 * largest) / largest
    statuses = []
    for settings, dual in ((_TIGHT, False), ({}, False), (_TIGHT, True)):
        status, duals = _clarabel(unit.normals, violations, settings, dual)
        statuses.append(status)
        if duals is not None and (answer := _polish(unit, duals)):
            return answer
    raise NoAnswer(f"no answer of Clarabel's passed its check (statuses: {', '.join(statuses)})")


def _polish(unit: UnitProblem, duals: Array) -> Answer | None:
    choice = Choice(unit)
    for sets in _likely_working_sets(unit, duals):
        if answer := choice.consider(sets):
            return answer
    ray = np.maximum(duals, 0.0)
    return choice.near_miss() or (unit.infeasible(ray) if refutes(unit, ray, 1e-11) else None)


def _likely_working_sets(unit: UnitProblem, duals: Array) -> Iterator[np.ndarray]:
    """The constraints with the largest multipliers, and then sets that differ a little."""
    ranking = np.argsort(-duals, kind="stable")
    leaders = [ranking[:size] for size in range(1, len(ranking) + 1)]
    for leading in leaders:
        yield leading[None]
    from scipy.optimize import nnls

    # An interior-point method shares a multiplier among constraints that nearly coincide, and
    # at a degenerate vertex among more of them than are independent.
    for leading in leaders[1:]:
        yield np.array(list(combinations(leading, len(leading) - 1)))
        yield np.array([[*leading[:-1], other] for other in ranking[len(leading) - 1 :]])
        move = try_working_sets(unit, leading[None]).moves[0]
        columns = unit.normals[leading].T
        dual = np.vstack([columns, unit.violations[leading]]), np.append(0 * move, 1.0)
        for system in ((columns, move), dual):
            with suppress(RuntimeError):  # nnls ran out of iterations.
                if len(needed := leading[nnls(*system)[0] > 0]):
                    yield needed[None]


def _clarabel(
    normals: Array, violations: Array, settings: dict[str, float], dual: bool
) -> tuple[str, Array | None]:
    import cvxpy

    with _LOCK, warnings.catch_warnings(), np.errstate(all="ignore"):
        warnings.simplefilter("ignore")  # Inaccuracy is for the polish to judge.
        model = _model(*normals.shape, dual)
        model.param_dict["normals"].value = normals
        model.param_dict["violations"].value = violations
        try:
            model.solve(solver=cvxpy.CLARABEL, warm_start=False, **settings)
        except cvxpy.SolverError:
            return "solver_error", None
        duals = model.variables()[0].value if dual else model.constraints[0].dual_value
        if duals is None or not np.isfinite(duals).all():
            return model.status, None
        return model.status, np.array(duals, dtype=np.float64).ravel()


@lru_cache(maxsize=256)
def _model(count: int, columns: int, dual: bool) -> Any:
    """A parametrised problem, which cvxpy compiles once.

    The dual is Lawson and Hanson's for least-distance programming. Its solution is a multiple of
    the multipliers or a Farkas ray, and stays bounded where the QP is only just feasible.
    """
    import cvxpy

    normals = cvxpy.Parameter((count, columns), name="normals")
    violations = cvxpy.Parameter(count, name="violations")
    if dual:
        y = cvxpy.Variable(count, nonneg=True)
        misfit = cvxpy.sum_squares(y @ normals) + cvxpy.square(y @ violations - 1)
        return cvxpy.Problem(cvxpy.Minimize(misfit))
    move = cvxpy.Variable(columns)
    return cvxpy.Problem(
        cvxpy.Minimize(cvxpy.sum_squares(move) / 2), [normals @ move >= violations]
    )
