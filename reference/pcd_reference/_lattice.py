"""Rows of floats as rows of integers, with their exact Gramian."""

import math
from collections.abc import Sequence
from itertools import compress
from operator import mul

import numpy as np
from flint import fmpz_mat

from . import _long_rows
from ._dyadic import dyadic, to_floats
from ._formats import Array

LONG_ROW = 256
"""Beyond this many columns, NumPy does the passes over the rows."""
_BLOCK = 4096
_MANY_ROWS = 12  # From here on, FLINT's product repays the conversions.


class Lattice:
    """Finite rows written as gᵢ = aᵢ · 2^exponents[i] with integer aᵢ, and gram[i][j] = aᵢ·aⱼ."""

    __slots__ = ("_integers", "exponents", "gram", "rows")

    def __init__(self, rows: Array, digits: int) -> None:
        """`digits` bounds the significant bits of an entry. Fewer make for shorter integers."""
        self.rows = rows
        self._integers: list[list[int]] | None = None
        self.gram: list[list[int]] = []
        if rows.shape[1] > LONG_ROW:
            self.exponents, self.gram = _long_rows.integer_gramian(rows)
            return
        floats = rows.tolist()
        # No entry has a bit below the last place of the row's smallest.
        self.exponents = [
            math.frexp(min(filter(None, map(abs, row)), default=0.0))[1] - digits for row in floats
        ]
        self._integers = integers = list(map(_as_integers, floats, self.exponents))
        if len(integers) >= _MANY_ROWS and rows.size:
            matrix = fmpz_mat(integers)
            self.gram = [list(map(int, row)) for row in (matrix * matrix.transpose()).tolist()]
            return
        gram = self.gram
        for i, a in enumerate(integers):
            gram.append([above[i] for above in gram] + [sum(map(mul, a, b)) for b in integers[i:]])

    def combine(self, weights: Sequence[int], exponent: int, denominator: int) -> Array:
        """Σ weights[i] · aᵢ · 2^exponent / denominator, rounded to float64."""
        if self._integers is not None:
            return np.array(_combine(self._integers, weights, exponent, denominator))
        if self._cancelled_bits(weights) <= 60:
            return _long_rows.combine(self.rows, self.exponents, weights, exponent, denominator)
        result = np.zeros(self.rows.shape[1])
        if self.square(weights):
            for start in range(0, len(result), _BLOCK):
                block = self.rows[:, start : start + _BLOCK].tolist()
                integers = list(map(_as_integers, block, self.exponents))
                result[start : start + _BLOCK] = _combine(integers, weights, exponent, denominator)
        return result

    def square(self, weights: Sequence[int]) -> int:
        """‖Σ weights[i] · aᵢ‖²."""
        pairs = zip(weights, self.gram, strict=True)
        return sum(weight * sum(map(mul, row, weights)) for weight, row in pairs if weight)

    def _cancelled_bits(self, weights: Sequence[int]) -> int:
        terms = sum(weight * weight * self.gram[i][i] for i, weight in enumerate(weights))
        return (terms.bit_length() - self.square(weights).bit_length()) // 2


def _as_integers(row: list[float], exponent: int) -> list[int]:
    try:
        return list(map(math.trunc, map(math.ldexp(1.0, -exponent).__mul__, row)))
    except OverflowError:  # The row spans more than a float can.
        return [(top << (power + 2048)) >> (exponent + 2048) for top, power in map(dyadic, row)]


def _combine(
    integers: list[list[int]], weights: Sequence[int], exponent: int, denominator: int
) -> list[float]:
    used = list(filter(None, weights))
    columns = zip(*compress(integers, weights), strict=True)
    sums = [sum(map(mul, used, column)) for column in columns] or [0] * len(integers[0])
    return to_floats(sums, exponent, denominator)
