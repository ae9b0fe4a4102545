"""quadprog, Turlach's implementation of the method of Goldfarb and Idnani."""

import numpy as np
import quadprog

from ....core.vectors import Array
from . import Result, solve_with


def _project(rows: Array, bounds: Array, _: float) -> Array | None:
    n = rows.shape[1]
    try:
        multipliers: Array = quadprog.solve_qp(np.eye(n), np.zeros(n), rows.T.copy(), bounds)[4]
    except ValueError as error:
        if "inconsistent" in str(error):
            return None
        raise
    return multipliers


def solve(gramian: Array, tau: Array) -> Result:
    """Solve PCD's QP with quadprog, which has no tolerances to set."""
    return solve_with(_project, gramian, tau)
