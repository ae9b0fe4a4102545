"""From a Gramian to the cosines between its rows, and the test that it is one."""

import math

from pcd._kernels.memory import Matrix, offset
from pcd._kernels.subroutines import inlined, inner
from pcd._kernels.twofold import number_like, square_root
from pcd._kernels.vectors import add_multiple
from pcd._kernels.verdict import NON_FINITE, NOT_A_GRAMIAN, OPTIMAL
from pcd._kernels.workspace import Workspace


@inlined
def load_cosines(work: Workspace, high: Matrix, low: Matrix) -> None:
    """Scale the lower triangle of the Gramian `high + low` to unit rows.

    A float64 workspace ignores `low`.
    """
    inverse = work.inverse_norms
    for i in range(work.size):
        square = number_like(inverse, high[i][i], low[i][i])
        inverse[i] = 1.0 / square_root(square) if high[i][i] > 0.0 else 0.0
        for j in range(i):
            cosine = number_like(inverse, high[i][j], low[i][j]) * inverse[i] * inverse[j]
            work.cosines[i][j] = work.cosines[j][i] = cosine
        work.cosines[i][i] = 1.0 if high[i][i] > 0.0 else 0.0


@inlined
def entry_slack(unit: float) -> float:
    """Return how far a cosine may be off. It lets pass a product taken in TF32 and then widened."""
    return max(8.0 * unit, 2e-3)


@inlined
def inspect_gramian(work: Workspace, gramian: Matrix, unit: float, smallest: float) -> int:
    """Return OPTIMAL if the matrix is a Gramian up to rounding, else NON_FINITE or NOT_A_GRAMIAN.

    `smallest` is its dtype's smallest normal number: squares below it may have been lost.
    """
    slack = entry_slack(unit)
    scales, scaled = work.spare, work.lower
    sound = True
    for i in range(work.size):
        sound &= 0.0 <= gramian[i][i] < math.inf
        scales[i] = 1.0 / math.sqrt(gramian[i][i] + smallest)
        for j in range(i):
            below = gramian[i][j] * scales[i] * scales[j]
            above = gramian[j][i] * scales[i] * scales[j]
            sound &= (abs(below) <= 1.0 + slack) & (abs(below - above) <= slack)
            scaled[j][i] = below
    shift = max(slack * math.sqrt(work.size), 2.0 * unit * work.size)
    if sound and (work.size < 3 or _is_definite(scaled, work.size, 1.0 + shift)):
        return OPTIMAL
    for i in range(work.size * work.size):
        if not math.isfinite(gramian.data[i]):
            return NON_FINITE
    return NOT_A_GRAMIAN


@inner
def _is_definite(upper: Matrix, size: int, diagonal: float) -> bool:
    """Eliminate in the upper triangle, with `diagonal` on the diagonal, while pivots are positive."""
    for i in range(size):
        upper[i][i] = diagonal
    for i in range(size):
        row = upper[i]
        if not row[i] > 0.0:
            return False
        inverse = -1.0 / row[i]
        for j in range(i + 1, size):
            add_multiple(offset(upper[j], j), row[j] * inverse, offset(row, j), size - j)
    return True
