"""The kernels: each task's Gramian, the sum of those, and the weighted sum.

A task is `span` columns of one piece. The kernels find the pieces in a table of addresses, so one
launch covers any number of tensors. There are no atomics, so the order of every sum is fixed.

Gramians are held as (2m² + m, tasks) float64: the high parts, the low parts, and the rows'
exponents. A program sums a tile of them, as (TILE, TILE, LANES) with a lane for each thread.
"""

import triton
import triton.language as tl

from .arithmetic import (
    MAX_EXPONENT,
    add_exact_product,
    add_product,
    load,
    power_of_two,
    scale_down,
    store,
    sum_lanes,
    two_sum,
)

# A piece's row of the table. It ends with the address of each part, or 0 for a part of zeros.
FIRST_TASK, COLUMNS, STRIDE, OUTPUT, PARTS = map(tl.constexpr, range(5))

# Triton would otherwise compile again whenever one of these is 1 or a multiple of 16.
_TASK_ARGUMENTS = ["pieces", "size", "span", "first_task"]


@triton.jit(do_not_specialize=[*_TASK_ARGUMENTS, "tasks"])
def task_gramians(
    table: tl.tensor,
    pieces: tl.tensor,
    size: tl.tensor,
    span: tl.tensor,
    first_task: tl.tensor,
    gramians: tl.tensor,
    tasks: tl.tensor,
    DTYPE: tl.constexpr,
    STRIDED: tl.constexpr,
    SCALED: tl.constexpr,
    ROWS: tl.constexpr,
    TILE: tl.constexpr,
    LANES: tl.constexpr,
    UNROLL: tl.constexpr,
) -> None:
    """Sum one tile of one task's Gramian in double-double arithmetic.

    `ROWS` is the number of rows if one tile holds them all, and else 0. Knowing it, the compiler
    drops the sums that are not stored. With `SCALED`, each lane divides each row by a power of two
    that follows the largest entry so far, which keeps the squares of float64 rows in range.
    """
    if ROWS:
        size = tl.full((), ROWS, tl.int32)
    program, tiles = tl.program_id(0), (size + TILE - 1) // TILE
    tile_i, tile_j = program // tiles % tiles, program % tiles
    if tile_j > tile_i:
        return
    # A task's tiles are neighbours in the grid, so the cache serves the rows that they share.
    task = first_task + program // tiles // tiles
    piece, start, stop = _find_task(table, pieces, size, span, task)
    # Only a stride known to be 1 makes the compiler lay the threads out along the lanes.
    stride = tl.load(piece + STRIDE) if STRIDED else 1
    i = tile_i * TILE + tl.arange(0, TILE)[:, None, None]
    j = tile_j * TILE + tl.arange(0, TILE)[None, :, None]
    lanes = tl.arange(0, LANES)[None, None, :]
    part_i = tl.load(piece + PARTS + i, i < size, other=0)
    part_j = tl.load(piece + PARTS + j, j < size, other=0)

    high = tl.full((TILE, TILE, LANES), 0.0, tl.float64)
    low = high
    exponent_i = tl.full((TILE, 1, LANES), -MAX_EXPONENT, tl.int32)
    exponent_j = tl.full((1, TILE, LANES), -MAX_EXPONENT, tl.int32)
    while start < stop:
        for k in tl.static_range(UNROLL):
            columns = start + k * LANES + lanes
            x = load(part_i, columns * stride, columns < stop, DTYPE)
            if ROWS:
                y = tl.permute(x, (1, 0, 2))
            else:
                y = load(part_j, columns * stride, columns < stop, DTYPE)
            if SCALED:
                x, exponent_i, shrink_i = scale_down(x, exponent_i)
                y, exponent_j, shrink_j = scale_down(y, exponent_j)
                shrink = shrink_i * shrink_j
                high, low = add_product(high * shrink, low * shrink, x, y)
            else:
                high, low = add_exact_product(high, low, x, y)
        high, low = two_sum(high, low)  # This keeps `low` small, and so its own rounding errors.
        start += UNROLL * LANES
    _store_tile(gramians + task, tasks, size, i, j, high, low, exponent_i, exponent_j, SCALED)


@triton.jit(do_not_specialize=["tasks", "size"])
def add_gramians(
    gramians: tl.tensor,
    tasks: tl.tensor,
    size: tl.tensor,
    total: tl.tensor,
    TILE: tl.constexpr,
    LANES: tl.constexpr,
) -> None:
    """Sum one tile over all the tasks, at the largest of each row's exponents."""
    if tl.program_id(1) > tl.program_id(0):
        return
    i = tl.program_id(0) * TILE + tl.arange(0, TILE)[:, None, None]
    j = tl.program_id(1) * TILE + tl.arange(0, TILE)[None, :, None]
    tasks = tasks.to(tl.int64)
    exponents = gramians + 2 * size * size * tasks

    high = tl.full((TILE, TILE, LANES), 0.0, tl.float64)
    low = high
    exponent_i = tl.full((TILE, 1, LANES), -MAX_EXPONENT, tl.int32)
    exponent_j = tl.full((1, TILE, LANES), -MAX_EXPONENT, tl.int32)
    start = tasks * 0
    while start < tasks:
        task = start + tl.arange(0, LANES)[None, None, :]
        own_i = tl.load(exponents + i * tasks + task, (i < size) & (task < tasks), -MAX_EXPONENT)
        own_j = tl.load(exponents + j * tasks + task, (j < size) & (task < tasks), -MAX_EXPONENT)
        own_i, own_j = own_i.to(tl.int32), own_j.to(tl.int32)
        raised_i, raised_j = tl.maximum(exponent_i, own_i), tl.maximum(exponent_j, own_j)
        shrink = power_of_two(exponent_i - raised_i + exponent_j - raised_j)
        scale = power_of_two(own_i - raised_i + own_j - raised_j)
        place = gramians + (i * size + j) * tasks + task
        stored = (j <= i) & (i < size) & (task < tasks)
        high, error = two_sum(high * shrink, scale * tl.load(place, stored, 0.0))
        low = low * shrink + (error + scale * tl.load(place + size * size * tasks, stored, 0.0))
        exponent_i, exponent_j = raised_i, raised_j
        start += LANES
    _store_tile(total, 1, size, i, j, high, low, exponent_i, exponent_j, True)


@triton.jit(do_not_specialize=[*_TASK_ARGUMENTS, "count"])
def weighted_sum(
    table: tl.tensor,
    pieces: tl.tensor,
    size: tl.tensor,
    span: tl.tensor,
    first_task: tl.tensor,
    weights: tl.tensor,
    count: tl.tensor,
    DTYPE: tl.constexpr,
    STRIDED: tl.constexpr,
    DOUBLE_DOUBLE: tl.constexpr,
    WIDTH: tl.constexpr,
) -> None:
    """Write a share of one task's output: the programs along the second axis take turns.

    `weights` holds the sum's initial value and its last factor, and then for each of `count` rows
    its index, its scale, and its weight's high and low part.
    """
    task = first_task + tl.program_id(0)
    piece, start, stop = _find_task(table, pieces, size, span, task)
    stride = tl.load(piece + STRIDE) if STRIDED else 1
    start += tl.program_id(1) * WIDTH
    while start < stop:
        columns = start + tl.arange(0, WIDTH)
        inside = tl.arange(0, WIDTH) < tl.minimum(stop - start, WIDTH).to(tl.int32)
        low = tl.full((WIDTH,), 0.0, tl.float64)
        high = tl.broadcast_to(tl.load(weights), (WIDTH,))
        place = count * 0 + 2
        while place < 4 * count:
            part = tl.load(piece + PARTS + tl.load(weights + place).to(tl.int32))
            x = load(part, columns * stride, inside, DTYPE) * tl.load(weights + place + 1)
            if DOUBLE_DOUBLE:
                low += tl.load(weights + place + 3) * x
                high, low = add_product(high, low, tl.load(weights + place + 2), x)
            else:
                high += tl.load(weights + place + 2) * x
            place += 4
        if DOUBLE_DOUBLE:
            high += low
        store(tl.load(piece + OUTPUT), columns, inside, high * tl.load(weights + 1), DTYPE)
        start += tl.num_programs(1) * WIDTH


@triton.jit
def _find_task(
    table: tl.tensor, pieces: tl.tensor, size: tl.tensor, span: tl.tensor, task: tl.tensor
) -> tuple[tl.tensor, tl.tensor, tl.tensor]:
    """Return the table's row for the task's piece, by bisection, and the ends of its columns."""
    first, width = pieces * 0, (size + PARTS).to(tl.int64)
    while pieces > 1:
        half = pieces // 2
        first += tl.where(tl.load(table + (first + half) * width + FIRST_TASK) <= task, half, 0)
        pieces -= half
    piece = table + first * width
    start = (task - tl.load(piece + FIRST_TASK)) * span
    return piece, start, tl.minimum(start + span, tl.load(piece + COLUMNS))


@triton.jit
def _store_tile(
    gramian: tl.tensor,
    step: tl.tensor,
    size: tl.tensor,
    i: tl.tensor,
    j: tl.tensor,
    high: tl.tensor,
    low: tl.tensor,
    exponent_i: tl.tensor,
    exponent_j: tl.tensor,
    SCALED: tl.constexpr,
) -> None:
    """Sum a tile's lanes, and store its share of the lower triangle with entries `step` apart."""
    if SCALED:
        top_i, top_j = tl.max(exponent_i, 2)[:, :, None], tl.max(exponent_j, 2)[:, :, None]
        shrink = power_of_two(exponent_i - top_i + exponent_j - top_j)
        high, low = high * shrink, low * shrink
    else:
        top_i = i * 0
    stored = (j <= i) & (i < size)
    high, low = sum_lanes(tl.where(stored, high, 0.0), tl.where(stored, low, 0.0))
    place = (i * size + j).to(tl.int64)
    tl.store(gramian + place * step, high, stored)
    tl.store(gramian + (size * size + place) * step, low, stored)
    place = (2 * size * size + tl.maximum(i, j)).to(tl.int64)
    tl.store(gramian + place * step, top_i.to(tl.float64), stored & (i == j))
