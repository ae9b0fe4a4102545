"""One step of PCD, from the Gramian to the weights."""

import math

from numba import types

from pcd._kernels import record as r
from pcd._kernels.average import refine_lengths, update_average
from pcd._kernels.cosines import inspect_gramian, load_cosines
from pcd._kernels.factor import inverse_trace
from pcd._kernels.jit import entry
from pcd._kernels.memory import Matrix, Pointer, allocate, as_matrix, floats, offset, release
from pcd._kernels.precision import (
    Precision,
    allowed_error,
    is_zero_direction,
    of_gramian,
    of_rows,
    of_rows_twofold,
    twofold_error,
)
from pcd._kernels.raw_qp import Floats, given
from pcd._kernels.subroutines import inlined, inner
from pcd._kernels.twofold import as_twofolds, number_like, remainder, rounded
from pcd._kernels.verdict import (
    INFEASIBLE,
    NEEDS_TWOFOLD,
    NON_FINITE,
    OPTIMAL,
    UNSOLVED,
    ZERO_DIRECTION,
    ZERO_PRIMARY,
    is_accurate,
    measure,
    ridge_bias,
    solve,
)
from pcd._kernels.workspace import FREE, Workspace, lay_out, workspace_length


@inlined
def _plan(
    work: Workspace, high: Matrix, low: Matrix, precision: Precision, record: Pointer
) -> tuple[int, int, float]:
    """Solve the normalised problem, and write weights that give d̃. Returns what `solve` does."""
    fields, primary = r.fields_of(record), work.primary
    load_cosines(work, high, low)
    for j in range(work.size):
        free = j == primary or high[j][j] == 0.0
        length = fields[r.LENGTH][j]
        refined = number_like(work.demands, length, length * fields[r.LENGTH_ERROR][j])
        work.demands[j] = FREE if free else refined * fields[r.TAU][j]
        work.wanted[j] = FREE if free else 1.0 if fields[r.TAU][j] > 0.0 else 0.0
        fields[r.COSINE][j] = rounded(work.cosines[primary][j])
    if work.size == 0 or high[primary][primary] == 0.0:
        return ZERO_PRIMARY, 0, 0.0
    record[r.LEAD] = fields[r.LENGTH][primary]
    status, count, ridge = solve(work, record[r.LEAD], precision)
    for j in range(work.size):
        weight = work.weights[j] * work.inverse_norms[j]
        fields[r.WEIGHT][j], fields[r.WEIGHT_LOW][j] = rounded(weight), remainder(weight)
        fields[r.SHARE][j], fields[r.REACH][j] = rounded(work.weights[j]), rounded(work.reach[j])
    return status, count, ridge


@inner
def _rescale(record: Pointer, status: int, count: int, square: float) -> None:
    """Turn the weights of d̃, whose squared length is `square`, into those of the output."""
    fields, primary = r.fields_of(record), int(record[r.PRIMARY])
    for j in range(int(record[r.SIZE])):
        if status == OPTIMAL and count > 0:
            fields[r.WEIGHT][j] *= fields[r.NORM][primary] / math.sqrt(square)
        else:
            fields[r.WEIGHT][j] = j == primary and status in (OPTIMAL, INFEASIBLE)


@inner
def plan_from_rows(
    gramian: Pointer,
    unit: float,
    finest: float,
    settings: Pointer,
    last: Pointer,
    record: Pointer,
    memory: Pointer,
) -> int:
    """Plan from the float64 pass over the rows, or return NEEDS_TWOFOLD.

    Of rows in several dtypes, `unit` is the largest unit roundoff and `finest` the smallest.
    """
    size = int(record[r.SIZE])
    high = as_matrix(gramian, size)
    for i in range(size):
        if not math.isfinite(high[i][i]):
            return NON_FINITE
    update_average(high, settings, last, record)
    work, precision = lay_out(memory, size, int(record[r.PRIMARY])), of_rows(unit)
    status, count, ridge = _plan(work, high, high, precision, record)
    if status == UNSOLVED or (
        status == OPTIMAL
        and (
            ridge > 0.0
            or not is_accurate(work, count, 2.0 * precision.noise, allowed_error(finest))
        )
    ):
        return NEEDS_TWOFOLD
    square = measure(work)[0]
    if status == OPTIMAL:
        demand = 0.0
        for j in range(size):
            demand = max(demand, work.demands[j])
        if is_zero_direction(math.sqrt(square), record[r.LEAD], 0.0, demand, unit):
            status = ZERO_DIRECTION
    _rescale(record, status, count, square)
    return status


_RECORDS = (given(1), given(1), types.float64[::1])


@entry(types.int64(given(3), types.float64, types.float64, *_RECORDS))
def plan_float64(
    gramian: Floats, unit: float, finest: float, settings: Floats, last: Floats, record: Floats
) -> int:
    """Call `plan_from_rows` on a Gramian of shape (2, m, m): its high and its low part."""
    memory = allocate(workspace_length(gramian.shape[1]))
    status = plan_from_rows(
        floats(gramian),
        unit,
        finest,
        floats(settings),
        floats(last),
        floats(record),
        memory,
    )
    release(memory)
    return status


@entry(types.int64(given(3), types.float64, *_RECORDS))
def plan_twofold(
    gramian: Floats, unit: float, settings: Floats, last: Floats, record: Floats
) -> int:
    """Plan from the twofold pass. Where optimal the weights give d̃, which is yet to be measured."""
    size = gramian.shape[1]
    memory = allocate(2 * workspace_length(size))
    high = as_matrix(floats(gramian), size)
    low = as_matrix(offset(floats(gramian), size * size), size)
    update_average(high, floats(settings), floats(last), floats(record))
    refine_lengths(high, low, floats(settings), floats(last), floats(record))
    work = lay_out(as_twofolds(memory), size, int(record[r.PRIMARY]))
    status, count, ridge = _plan(work, high, low, of_rows_twofold(unit), floats(record))
    record[r.SOLVE_ERROR] = 0.0
    if status != OPTIMAL or count == 0:
        _rescale(floats(record), status, 0, 0.0)
    else:
        terms, trace = measure(work)[1], inverse_trace(work, count)
        bias = ridge_bias(work, count, ridge)
        record[r.SOLVE_ERROR] = twofold_error(record[r.LEAD], terms, trace, bias)
    release(memory)
    return status


@entry(types.int64(given(2), types.float64, types.float64, *_RECORDS))
def plan_from_gramian(
    entries: Floats, unit: float, smallest: float, settings: Floats, last: Floats, record: Floats
) -> int:
    """Plan from a Gramian that the user rounded to a dtype with these limits."""
    size = len(entries)
    memory = allocate(workspace_length(size))
    gramian = as_matrix(floats(entries), size)
    work, precision = lay_out(memory, size, int(settings[r.PRIMARY_ROW])), of_gramian(unit)
    status = inspect_gramian(work, gramian, unit, smallest)
    if status == OPTIMAL:
        update_average(gramian, floats(settings), floats(last), floats(record))
        status, count, _ = _plan(work, gramian, gramian, precision, floats(record))
        square, terms = measure(work)
        # Rounding the Gramian moves ‖d̃‖² by up to u·terms²; the rest is for its maker's sums.
        if status == OPTIMAL and not square > 4.0 * precision.noise * terms * terms:
            status = ZERO_DIRECTION
        _rescale(floats(record), status, count, square)
    release(memory)
    return status
