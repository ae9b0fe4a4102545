"""What the shrinking passes of every method share: fewer items, and rounder numbers."""

import math
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from itertools import islice
from typing import Any

import numpy as np

from .vectors import Array

FEW_NUMBERS = 120
"""Beyond this many, numbers are rounded together and not one by one."""


def to_digits(values: Any, digits: int) -> Array:
    """Each number at this many significant digits."""
    array = np.asarray(values, np.float64)
    rounded = [float(f"{value:.{digits}g}") for value in array.ravel().tolist()]
    return np.array(rounded).reshape(array.shape)


def without_runs(count: int, first: int = 0) -> Iterator[list[int]]:
    """What is left of range(count) without a half, a quarter and so on of the part from `first`."""
    width = count - first
    while width > 1:
        width = (width + 1) // 2
        for start in islice(range(first, count, width), 64):
            yield [*range(start), *range(start + width, count)]
    if first and count == first + 1:
        yield list(range(first))


def plainer(value: float, plain: Sequence[float]) -> list[float]:
    """Settings to try in place of `value`, where `plain` lists the plainest first."""
    if value in plain:
        return list(plain[: plain.index(value)])
    return [*plain, *(float(to_digits(value, digits)) for digits in (1, 3))]


def rounder_entries(values: Array) -> Iterator[Callable[[], Array]]:
    """The array with one entry at zero, at ±1 or at fewer digits."""

    def one(index: int, value: float) -> Array:
        changed = values.copy()
        changed.flat[index] = value
        return changed

    for index, value in enumerate(values.ravel().tolist()):
        if value:
            rounded = [float(to_digits(value, digits)) for digits in (1, 2, 4, 8)]
            for other in dict.fromkeys([0.0, math.copysign(1.0, value), *rounded]):
                if other == value:
                    break
                yield partial(one, index, other)
