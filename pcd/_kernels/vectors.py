"""The two vector operations of the solver, in lanes where the numbers are plain floats."""

from numba import types

from pcd._kernels.lanes import LANES, load, multiply_add, spread, store, total
from pcd._kernels.memory import Pointer, Real
from pcd._kernels.subroutines import define


def dot(x: Pointer, y: Pointer, count: int) -> Real:
    """Return the sum of `x[i] * y[i]`."""
    result = 0.0
    for i in range(count):
        result += x[i] * y[i]
    return result


def _dot_in_lanes(x: Pointer, y: Pointer, count: int) -> Real:
    result = 0.0
    whole = count & -LANES
    if whole:
        sums = spread(0.0)
        for i in range(0, whole, LANES):
            sums = multiply_add(load(x, i), load(y, i), sums)
        result = total(sums)
    for i in range(count & (LANES - 1)):
        result = multiply_add(x[whole + i], y[whole + i], result)
    return result


def add_multiple(target: Pointer, factor: Real, x: Pointer, count: int) -> None:
    """Add `factor * x[i]` to each `target[i]`."""
    for i in range(count):
        target[i] += factor * x[i]


def _add_multiple_in_lanes(target: Pointer, factor: Real, x: Pointer, count: int) -> None:
    whole = count & -LANES
    for i in range(0, whole, LANES):
        store(target, i, multiply_add(spread(factor), load(x, i), load(target, i)))
    for i in range(count & (LANES - 1)):
        target[whole + i] = multiply_add(factor, x[whole + i], target[whole + i])


define(dot, lambda x, *_: _dot_in_lanes if x.dtype == types.float64 else dot)
define(
    add_multiple, lambda x, *_: _add_multiple_in_lanes if x.dtype == types.float64 else add_multiple
)
