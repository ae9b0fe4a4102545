"""A short cut for many constraints: guess the active set in floats, and solve it in integers.

Nothing here needs to be right. The referee proves the guess or discards it.
"""

import numpy as np
from flint import fmpz_mat

from ._dyadic import split


def guess(gram: list[list[int]], slacks: dict[int, int]) -> tuple[dict[int, int], int] | None:
    """Multipliers and their denominator (0 for Farkas's), given each constraint's first slack."""
    support = _support(gram, slacks)
    if not support:
        return None
    matrix = fmpz_mat([[gram[i][j] for j in support] for i in support])
    try:
        column, denominator = matrix.solve(fmpz_mat([[-slacks[i]] for i in support])).numer_denom()
    except ZeroDivisionError:
        null, _ = matrix.nullspace()
        return {j: abs(int(null[k, 0])) for k, j in enumerate(support)}, 0
    return dict(zip(support, map(int, column.entries()), strict=True)), int(denominator)


def _support(gram: list[list[int]], slacks: dict[int, int]) -> list[int]:
    """The least-distance problem as non-negative least squares (Lawson and Hanson, 1974)."""
    from scipy.optimize import nnls

    index = [j for j in slacks if gram[j][j]]
    # Over these powers of two every row is between 1 and 2 long, which is even enough.
    halves = {j: (gram[j][j].bit_length() - 1) // 2 for j in index}
    products = [[gram[i][j] / (1 << halves[i] + halves[j]) for j in index] for i in index]
    parts = [split(-slacks[j], -halves[j]) for j in index]
    top = max((power for value, power in parts if value > 0), default=None)
    if top is None:
        return []
    violations = [value * 2.0 ** min(power - top, 20) for value, power in parts]
    values, vectors = np.linalg.eigh(products)
    normals = vectors * np.sqrt(np.where(values > 1e-13, values, 0.0))
    target = np.append(np.zeros(len(index)), 1.0)
    try:
        shares, _ = nnls(np.vstack([normals.T, violations]), target)
    except RuntimeError:  # nnls ran out of iterations.
        return []
    return [index[k] for k in np.flatnonzero(shares > 1e-12 * shares.max())]
