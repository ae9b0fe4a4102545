"""Both passes and the plan in one compiled call, for rows so short that Python's share counts."""

from typing import Any

import numpy as np
from numba import types

from pcd._backends.cpu import blocks as b
from pcd._backends.cpu.passes import run_pass
from pcd._backends.interface import LARGEST_SQUARE, SMALLEST_SQUARE
from pcd._native.compiling import entry
from pcd._native.pointers import address, allocate, as_matrix, offset, pointer_to, release
from pcd._solver.precision import FLOAT64_ROUNDOFF
from pcd._solver.verdict import INFEASIBLE, OPTIMAL, UNSOLVED
from pcd._step.plan import RECORDS, plan_in_float64
from pcd._step.settings import Settings
from pcd._step.state import State


@entry(types.int64(*(types.UniTuple(types.int64, n) for n in (7, 2)), types.float64, *RECORDS))
def fused_step(
    layout: tuple[int, int, int, int, int, int, int],
    workers: tuple[int, int],
    unit: float,
    settings: Settings,
    state: State,
    averages: Any,
    plan: Any,
) -> int:
    """Take a step on a matrix. The output is written only if that is OPTIMAL or INFEASIBLE."""
    start, columns, row_stride, stride, itemsize, output, threads = layout
    size = len(plan)
    sums = allocate(2 * size * size + 1 + size + b.FIRST_ROW + size)
    weights = offset(sums, 2 * size * size)
    table = pointer_to(np.int64, address(offset(weights, 1 + size)))
    table[b.COLUMNS], table[b.STRIDE], table[b.OUTPUT] = columns, stride, output
    for i in range(size):
        table[b.FIRST_ROW + i] = start + i * row_stride * itemsize
    run_pass(workers[0], size, threads, table, 1, 0, 0, sums)

    high, low, status = as_matrix(sums, size), as_matrix(offset(sums, size * size), size), OPTIMAL
    for i in range(size):
        if unit == FLOAT64_ROUNDOFF and not SMALLEST_SQUARE <= high[i][i] <= LARGEST_SQUARE:
            status = UNSOLVED
    if status == OPTIMAL:
        status = plan_in_float64(high, low, unit, unit, settings, state, averages, plan)
    if status <= INFEASIBLE:
        weights[0] = 1.0
        for i in range(size):
            weights[1 + i] = plan[i].weight
        run_pass(workers[1], size, threads, table, 1, 0, address(weights), sums)
    release(sums)
    return status
