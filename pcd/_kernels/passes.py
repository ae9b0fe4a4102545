"""Running the passes over rows in the CPU's memory: one at a time, or a whole ordinary step."""

import numpy as np
from numba import types
from numpy.typing import NDArray

from pcd._kernels import blocks as b
from pcd._kernels import record as r
from pcd._kernels.gramian_pass import accumulate
from pcd._kernels.jit import entry
from pcd._kernels.memory import Pointer, address, allocate, floats, offset, pointer_to, release
from pcd._kernels.planning import plan_from_rows
from pcd._kernels.precision import FLOAT64_ROUNDOFF
from pcd._kernels.raw_qp import Floats, given
from pcd._kernels.subroutines import inlined, inner
from pcd._kernels.team import run_job
from pcd._kernels.verdict import INFEASIBLE, NEEDS_SCALING, OPTIMAL
from pcd._kernels.workspace import workspace_length

#: Squared norms between these limits leave room for every later product, low parts included.
SMALLEST_SQUARE, LARGEST_SQUARE = 2.0**-600, 2.0**600

# What a caller knows of the machine and the dtype, as a row of integers.
LAUNCHER, ZEROS, ITEM_BYTES, GRAMIAN_WORKER, COMBINING_WORKER = range(5)


@inner
def _extent(table: Pointer, segments: int, size: int) -> tuple[int, int]:
    """Return the number of columns, and how many of them a thread must be able to copy."""
    columns, width = 0, b.GROUP
    for i in range(segments):
        segment = offset(table, i * (b.FIRST_ROW + size))
        columns += segment[b.COLUMNS]
        if segment[b.STRIDE] != 1:
            width = b.BLOCK
    return columns, width


@inner
def _chunking(size: int, columns: int) -> tuple[int, int]:
    """Return the number of chunks and their span. Their sums together stay within 16 MB."""
    work = columns * size * max(1, size // 8)
    most = max(1, min(work >> 16, 256, 2**20 // (size * size)))
    span = max(1, -(-columns // (most * b.BLOCK))) * b.BLOCK
    return max(1, -(-columns // span)), span


@inner
def _add_chunks(partials: Pointer, chunks: int, plane: int) -> None:
    """Add every chunk's sums to the first chunk's, in a fixed order."""
    for chunk in range(1, chunks):
        other = offset(partials, 2 * chunk * plane)
        for place in range(plane):
            accumulate(partials, plane, place, other[place], other[plane + place])


@inlined
def _clear(memory: Pointer, count: int) -> None:
    for i in range(count):
        memory[i] = 0.0


_INTEGERS = types.int64[::1]


@entry(
    types.void(
        types.int64[:, ::1],
        *[types.int64] * 2,
        _INTEGERS,
        given(1),
        given(1),
        types.float64[:, ::1],
    )
)
def run_pass(
    table: NDArray[np.int64],
    work: int,
    threads: int,
    machine: NDArray[np.int64],
    factors: Floats,
    weights: Floats,
    sums: Floats,
) -> None:
    """Run a worker over a table of segments, and add what it sums to the two rows of `sums`."""
    size, plane = table.shape[1] - b.FIRST_ROW, sums.shape[1]
    columns, width = _extent(pointer_to(np.int64, address(table)), len(table), size)
    if len(factors):
        width = b.BLOCK
    chunks, span = _chunking(size, columns)
    team = threads if chunks > 1 else 1
    memory = allocate(b.WORDS + 2 * chunks * plane + team * b.scratch_length(size, width))
    job, partials = pointer_to(np.int64, address(memory)), offset(memory, b.WORDS)
    _clear(partials, 2 * chunks * plane)
    job[b.SIZE], job[b.TABLE], job[b.SEGMENTS], job[b.SPAN] = size, address(table), len(table), span
    job[b.FACTORS], job[b.WEIGHTS] = address(factors) if len(factors) else 0, address(weights)
    job[b.STAGE_WIDTH], job[b.SCRATCH] = width, address(offset(partials, 2 * chunks * plane))
    job[b.ZEROS], job[b.PARTIALS] = machine[ZEROS], address(partials)
    run_job(job, work, chunks, machine[LAUNCHER], threads)
    _add_chunks(partials, chunks, plane)
    for place in range(plane):
        accumulate(floats(sums), plane, place, partials[place], partials[plane + place])
    release(memory)


_STEP_ARGUMENTS = (types.int64, _INTEGERS, types.float64, given(1), given(1), types.float64[::1])


@entry(types.int64(*[types.int64] * 6, *_STEP_ARGUMENTS))
def step_on_matrix(
    start: int,
    size: int,
    columns: int,
    row_stride: int,
    stride: int,
    output: int,
    threads: int,
    machine: NDArray[np.int64],
    unit: float,
    settings: Floats,
    last: Floats,
    record: Floats,
) -> int:
    """Take an ordinary step on a Jacobian in one call, and return its status."""
    memory = allocate(b.FIRST_ROW + size)
    table = pointer_to(np.int64, address(memory))
    table[b.COLUMNS], table[b.STRIDE], table[b.OUTPUT] = columns, stride, output
    for i in range(size):
        table[b.FIRST_ROW + i] = start + i * row_stride * machine[ITEM_BYTES]
    status = _ordinary_step(table, 1, size, threads, machine, unit, settings, last, record)
    release(memory)
    return status


@entry(types.int64(types.int64[:, ::1], *_STEP_ARGUMENTS))
def step_on_table(
    table: NDArray[np.int64],
    threads: int,
    machine: NDArray[np.int64],
    unit: float,
    settings: Floats,
    last: Floats,
    record: Floats,
) -> int:
    """The same, on a table of segments."""
    words, size = pointer_to(np.int64, address(table)), table.shape[1] - b.FIRST_ROW
    return _ordinary_step(words, len(table), size, threads, machine, unit, settings, last, record)


@inner
def _ordinary_step(
    table: Pointer,
    segments: int,
    size: int,
    threads: int,
    machine: NDArray[np.int64],
    unit: float,
    settings: Floats,
    last: Floats,
    record: Floats,
) -> int:
    """Read, solve and combine. The output is written only where that is OPTIMAL or INFEASIBLE."""
    columns, width = _extent(table, segments, size)
    chunks, span = _chunking(size, columns)
    plane, team = size * size, threads if chunks > 1 else 1
    shared = max(workspace_length(size), team * b.scratch_length(size, width))
    memory = allocate(b.WORDS + 2 * chunks * plane + shared)
    job, gramian = pointer_to(np.int64, address(memory)), offset(memory, b.WORDS)
    scratch = offset(gramian, 2 * chunks * plane)

    job[b.SIZE], job[b.TABLE], job[b.SEGMENTS], job[b.SPAN] = size, address(table), segments, span
    job[b.FACTORS], job[b.STAGE_WIDTH], job[b.SCRATCH] = 0, width, address(scratch)
    job[b.ZEROS], job[b.PARTIALS] = machine[ZEROS], address(gramian)
    _clear(gramian, 2 * chunks * plane)
    run_job(job, machine[GRAMIAN_WORKER], chunks, machine[LAUNCHER], threads)
    _add_chunks(gramian, chunks, plane)

    record[r.SIZE] = size
    fields, status = r.fields_of(floats(record)), OPTIMAL
    for i in range(size):
        fields[r.SHIFT][i] = 0.0
        in_range = SMALLEST_SQUARE <= gramian[i * size + i] <= LARGEST_SQUARE
        if unit == FLOAT64_ROUNDOFF and not in_range:
            status = NEEDS_SCALING
    if status == OPTIMAL:
        status = plan_from_rows(
            gramian, unit, unit, floats(settings), floats(last), floats(record), scratch
        )
    if status in (OPTIMAL, INFEASIBLE):
        record[r.STATUS], record[r.FACTOR] = status, 1.0
        job[b.WEIGHTS] = address(fields[r.WEIGHT])
        run_job(job, machine[COMBINING_WORKER], chunks, machine[LAUNCHER], threads)
    release(memory)
    return status
