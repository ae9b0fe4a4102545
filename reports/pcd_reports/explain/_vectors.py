"""Lengths and angles that survive rows of 1e±200, and rows of millions of columns."""

import numpy as np
from scipy.linalg import norm

from ._question import Floats

LONG_ROW = 256
_BLOCK = 1 << 14


def length(vector: Floats) -> float:
    """Return the Euclidean norm, without overflow or underflow in the squares."""
    return float(norm(vector, check_finite=False))


def unit_rows(rows: Floats) -> tuple[Floats, Floats]:
    """Return the rows at length 1, zero rows left as they are, and their lengths."""
    with np.errstate(all="ignore"):
        largest = np.maximum(rows.max(axis=1, initial=0), -rows.min(axis=1, initial=0))
        units = rows / np.where(largest > 0, largest, 1)[:, None]
        norms = np.sqrt(np.einsum("ij,ij->i", units, units))
        units /= np.where(norms > 0, norms, 1)[:, None]
        return units, norms * largest


def compact(rows: Floats) -> Floats:
    """Return long rows in an orthonormal basis of their span, and short ones as they are."""
    m, n = rows.shape
    if n <= max(m, LONG_ROW):
        return rows
    units, norms = unit_rows(rows)
    blocks = [np.linalg.qr(units[:, i : i + _BLOCK].T, "r") for i in range(0, n, _BLOCK)]
    short: Floats = np.asarray(np.linalg.qr(np.concatenate(blocks), "r")).T * norms[:, None]
    return short
