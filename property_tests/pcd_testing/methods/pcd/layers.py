"""Long rows that pose exactly the problem of short ones.

A layer (width, depth, zeros) takes the next `width` columns of the short rows, divides them by
2^depth and lays them out 4^depth times with varied signs, each copy followed by `zeros` zero
columns. That keeps every inner product, so the answer is the short answer, laid out likewise.
The short rows end in one more column, of zeros, which takes what an output has beyond that.
"""

import math

import numpy as np
import torch

from pcd_reference import round_to

from ...core.vectors import Array, norm, to_vector

Layer = tuple[int, int, int]
Layers = tuple[Layer, ...]

DEEPEST = 12
"""Every dtype holds 2^−depth up to here."""


def length_of(layers: Layers) -> int:
    """The number of columns of the long rows."""
    return sum(4**depth * (width + zeros) for width, depth, zeros in layers)


def fit(rows: Array, layers: Layers, dtype: str) -> Array:
    """The nearest short rows whose long rows the dtype holds exactly."""
    factors = np.array([2.0**depth for width, depth, _ in layers for _ in range(width)])
    fitted = round_to(round_to(rows[:, : len(factors)], dtype) / factors, dtype) * factors
    return np.hstack([round_to(fitted, dtype), np.zeros((len(rows), 1))])


def signs_of(depth: int) -> Array:
    """The sign of each copy, as a column. Its period is a prime, which no block size shares."""
    return np.where(np.arange(4**depth) ** 2 % 1009 > 750, -1.0, 1.0)[:, None]


def lengthen(short: torch.Tensor, layers: Layers) -> torch.Tensor:
    """The long rows."""
    rows, start = short.new_empty(len(short), length_of(layers)), 0
    for width, depth, zeros in layers:
        end = start + 4**depth * (width + zeros)
        copies = rows[:, start:end].view(len(short), 4**depth, width + zeros)
        factors = torch.from_numpy(signs_of(depth) / 2**depth).to(short)
        torch.mul(short[:, None, :width], factors, out=copies[..., :width])
        copies[..., width:] = 0
        short, start = short[:, width:], end
    return rows


def fold(output: object, layers: Layers) -> Array:
    """A long vector as a short one, with the same norm and the same distance from the answer.

    The last entry is the norm of all that no short vector stands for. The result is all nan only
    where the output is all nan, or is no vector of the right length.
    """
    vector, start, parts, rests = to_vector(output, length_of(layers)), 0, [], []
    all_nan = np.isnan(vector[:1]).all() and np.isnan(vector).all()
    for width, depth, zeros in layers:
        end = start + 4**depth * (width + zeros)
        block = vector[start:end].reshape(4**depth, width + zeros)
        copies, first = block[:, :width], block[0, :width].copy()
        copies *= signs_of(depth)
        copies -= first  # Equal copies then fold with no rounding.
        if copies.any():
            first += (mean := copies.mean(axis=0))
            copies -= mean
        parts.append(first * 2**depth)
        rests.append(norm(block) if block.any() else 0.0)
        start = end
    folded = np.concatenate([*parts, [math.hypot(*rests)]])
    if not np.isfinite(folded).all():
        folded[-1] = math.nan if all_nan else math.inf
    return folded


def fold_rows(given: torch.Tensor, layers: Layers) -> Array:
    """Each row folded."""
    return np.array([fold(row, layers) for row in given])
