"""The solver's memory, laid out in one buffer."""

from typing import NamedTuple

import numpy as np

from pcd._kernels.memory import Matrix, Pointer, address, as_matrix, offset, pointer_to
from pcd._kernels.subroutines import inlined

#: The demand of a row that constrains nothing: the primary, and zero secondaries.
FREE = -1e300


class Workspace(NamedTuple):
    """The problem on rows nⱼ of unit length, and what the solver keeps while it works.

    minimise ½‖d − lead·n[primary]‖²  subject to  nⱼ·d ≥ demands[j]
    """

    size: int
    primary: int
    cosines: Matrix  # nᵢ·nⱼ.
    demands: Pointer
    wanted: Pointer  # 1 where the demand is positive, even if it underflows; else 0, or FREE.
    inverse_norms: Pointer  # What made each row a unit row; 0 for a zero row.
    weights: Pointer  # d = Σ weights[j]·nⱼ.
    reach: Pointer  # nⱼ·d.
    unmet: Pointer  # The demands, with FREE in place of those that are active.
    members: Pointer  # The active rows, in the order of the factor.
    lower: Matrix  # The cosines among the active rows are lower · diag(pivots) · lowerᵀ.
    pivots: Pointer
    column: Pointer
    expansion: Pointer
    spare: Pointer


@inlined
def workspace_length(size: int) -> int:
    """Return how many numbers a workspace takes."""
    return (2 * size + 11) * size


@inlined
def lay_out(memory: Pointer, size: int, primary: int) -> Workspace:
    """Return a workspace in `memory`, whose type sets the solver's precision."""
    rows = as_matrix(memory, size)
    squares = rows[11]
    return Workspace(
        size,
        primary,
        as_matrix(squares, size),
        rows[0],
        rows[1],
        rows[2],
        rows[3],
        rows[4],
        rows[5],
        pointer_to(np.int64, address(rows[6])),
        as_matrix(offset(squares, size * size), size),
        rows[7],
        rows[8],
        rows[9],
        rows[10],
    )
