"""DualProj, UPGrad and MGDA in floating point, by cvxpy. Each may raise `NoAnswer`."""

import numpy as np
from numpy.typing import ArrayLike

from ._cones import checked_rows
from ._cvxpy import solve_with_cvxpy
from ._formats import Array
from ._problem import Problem
from ._unit_rows import split_rows


def cvxpy_dualproj(rows: Problem | ArrayLike) -> Array:
    """The projection of the mean row on the cone of directions that conflict with no row."""
    matrix = checked_rows(rows).rows
    return _project((matrix / len(matrix)).sum(axis=0), matrix)


def cvxpy_upgrad(rows: Problem | ArrayLike) -> Array:
    """The mean of the rows' projections on that cone."""
    matrix = checked_rows(rows).rows
    return np.asarray(np.sum([_project(row / len(matrix), matrix) for row in matrix], axis=0))


def cvxpy_mgda(rows: Problem | ArrayLike) -> Array:
    """The shortest vector in the hull: y / ‖y‖² for the shortest y with gᵢ·y ≥ 1, or else 0."""
    units, lengths, exponents = split_rows(checked_rows(rows).rows)
    origin = np.zeros(units.shape[1])
    if not lengths.all():
        return origin
    # In units of the shortest row, every demand is in (0, 1], as a τ must be.
    low = exponents.min()
    demands = np.ldexp(1 / lengths, low - exponents)
    top = demands.max()
    answer = solve_with_cvxpy(Problem([origin, *units], demands / top))
    y = answer.direction
    return np.asarray(np.ldexp(y / (y @ y) / top, low)) if answer.feasible else origin


def _project(start: Array, rows: Array) -> Array:
    return solve_with_cvxpy(Problem([start, *rows], 0.0)).direction
