"""General QP solvers, put in the form of `pcd.solve_qp`. Each is imported only when named."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from ....core.vectors import Array

Projector = Callable[[Array, Array, float], Array | None]
"""From A, b and the Gramian's machine epsilon to the multipliers of min ½‖x‖² subject to Ax ≥ b,
or None if that is infeasible."""


class Result(NamedTuple):
    """What the harness needs of a solver."""

    weights: Array
    feasible: bool


def solve_with(project: Projector, gramian: Array, tau: Array) -> Result:
    """Pose the QP in the form that suits a solver with absolute tolerances.

    The unknown is d − g₁ over the largest violation, and the constraints are unit rows that have
    the given inner products. Eigenvalues at the Gramian's rounding level are taken as zero.
    """
    resolution = float(np.finfo(gramian.dtype).eps)
    matrix = gramian.astype(np.float64)
    weights = np.eye(len(matrix))[0]
    kept = np.flatnonzero(matrix.diagonal()[1:] > 0) + 1
    norms = np.sqrt(matrix.diagonal()[kept])
    gaps = tau[kept - 1] * norms - matrix[kept, 0] / norms
    largest = gaps.max(initial=0.0)
    if largest <= 0:
        return Result(weights, True)
    values, vectors = np.linalg.eigh(matrix[np.ix_(kept, kept)] / norms / norms[:, None])
    real = values > 4 * len(kept) * resolution
    rows = np.ascontiguousarray(vectors[:, real] * np.sqrt(values[real]))
    multipliers = project(rows, np.maximum(gaps / largest, -1e30), resolution)
    if multipliers is None:
        return Result(weights, False)
    weights[kept] = multipliers * largest / norms
    return Result(weights, True)
