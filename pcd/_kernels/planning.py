"""One step of PCD, from the Gramian to the weights."""

import math

from numba import types

from pcd._kernels import record as r
from pcd._kernels.cosines import inspect_gramian, load_cosines
from pcd._kernels.jit import entry
from pcd._kernels.memory import Matrix, Pointer, allocate, as_matrix, floats, offset, release
from pcd._kernels.precision import (
    Precision,
    allowed_error,
    is_zero_direction,
    of_gramian,
    of_rows,
    of_rows_twofold,
)
from pcd._kernels.raw_qp import Floats, given
from pcd._kernels.subroutines import inlined, inner
from pcd._kernels.twofold import as_twofolds, remainder, rounded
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
    solve,
)
from pcd._kernels.wide import narrow, over, plus, root, times, wide
from pcd._kernels.workspace import FREE, Workspace, lay_out, workspace_length


@inner
def _update_average(gramian: Matrix, settings: Pointer, last: Pointer, record: Pointer) -> None:
    """Advance the moving average, and derive each row's scale and normalised length from it."""
    size, primary = int(record[r.SIZE]), int(settings[r.PRIMARY_ROW])
    before, fields = r.fields_of(last), r.fields_of(record)
    fresh = last[r.SIZE] != size
    record[r.COUNT] = 1.0 if fresh else last[r.COUNT] + 1.0
    record[r.PRIMARY] = primary
    beta = settings[r.BETA]
    kept, taken, eps = wide(beta, 0), wide(1.0 - beta, 0), wide(settings[r.EPS], 0)
    correction = (-math.expm1(record[r.COUNT] * math.log(beta)), 0)
    exponents = fields[r.REACH]  # Free until the solve.
    top = -(2**62)
    for i in range(size):
        square = wide(gramian[i][i], 2 * int(fields[r.SHIFT][i]))
        old = (0.0, 0) if fresh else (before[r.MANTISSA][i], int(before[r.EXPONENT][i]))
        average = plus(times(kept, old), times(taken, square))
        fields[r.MANTISSA][i], fields[r.EXPONENT][i] = average[0], average[1]
        divisor = root(plus(over(average, correction), eps))
        scale = over((1.0, 0), divisor) if divisor[0] > 0.0 else (0.0, 0)
        length = times(root(square), scale)
        tau = settings[r.FIRST_TAU + int(settings[r.TAU_STEP]) * max(i - (i >= primary), 0)]
        fields[r.TAU][i] = 1.0 if i == primary else tau
        fields[r.NORM][i], fields[r.SCALE][i] = math.sqrt(gramian[i][i]), narrow(scale, 0)
        fields[r.LENGTH][i], exponents[i] = length[0], length[1]
        if fields[r.TAU][i] > 0.0 and length[0] > 0.0:
            top = max(top, wide(fields[r.TAU][i], length[1])[1])
    for i in range(size):
        # The cap keeps a row with τ = 0 finite, however long it is beside the others.
        exponent = min(int(exponents[i]) - top, 1020)
        fields[r.LENGTH][i] = narrow((fields[r.LENGTH][i], exponent), 0)


@inlined
def _plan(
    work: Workspace, high: Matrix, low: Matrix, precision: Precision, record: Pointer
) -> tuple[int, int, float]:
    """Solve the normalised problem, and write weights that give d̃. Returns what `solve` does."""
    fields, primary = r.fields_of(record), work.primary
    load_cosines(work, high, low)
    for j in range(work.size):
        free = j == primary or high[j][j] == 0.0
        work.demands[j] = FREE if free else fields[r.TAU][j] * fields[r.LENGTH][j]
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
    _update_average(high, settings, last, record)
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
    square, terms = measure(work)
    if status == OPTIMAL:
        demand = 0.0
        for j in range(size):
            demand = max(demand, work.demands[j])
        if is_zero_direction(math.sqrt(square), record[r.LEAD], terms, demand, unit):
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
    _update_average(high, floats(settings), floats(last), floats(record))
    work = lay_out(as_twofolds(memory), size, int(record[r.PRIMARY]))
    status, count, _ = _plan(work, high, low, of_rows_twofold(unit), floats(record))
    if status != OPTIMAL or count == 0:
        _rescale(floats(record), status, 0, 0.0)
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
        _update_average(gramian, floats(settings), floats(last), floats(record))
        status, count, _ = _plan(work, gramian, gramian, precision, floats(record))
        square, terms = measure(work)
        # Rounding the Gramian moves ‖d̃‖² by up to u·terms²; the rest is for its maker's sums.
        if status == OPTIMAL and not square > 4.0 * precision.noise * terms * terms:
            status = ZERO_DIRECTION
        _rescale(floats(record), status, count, square)
    release(memory)
    return status
