"""The first pass: the Gramian of the rows, summed in float64 or at twofold precision.

Each chunk sums the lower triangle into its own (2, m, m) array of high and low parts.
"""

import numpy as np

from pcd._kernels import blocks as b
from pcd._kernels.lanes import LANES, Four, add_products, lane, load, spread, total
from pcd._kernels.memory import Pointer, address, offset, pointer_to, prefetch
from pcd._kernels.subroutines import inlined, inner
from pcd._kernels.twofold import exact_product, exact_sum


def gramian_worker(element: Pointer) -> None:
    """Sum tiles of four rows by four, whose sixteen sums stay in registers."""
    job = pointer_to(np.int64, address(element))
    size, scratch = job[b.SIZE], b.claim_scratch(job, element)
    block = b.next_block(job, b.before_first())
    while block.width:
        sums, width = _start_block(job, block, scratch), b.padded(block.width)
        for i in range(0, size, 4):
            rows = _four_rows(scratch.rows, i, element)
            _diagonal_tile(rows, width, sums, size, i)
            for j in range(0, i, 4):
                _full_tile(rows, _four_rows(scratch.rows, j, element), width, sums, size, i, j)
        block = b.next_block(job, block)


def twofold_gramian_worker(element: Pointer) -> None:
    """Sum each product together with the rounding errors of the product and the sum."""
    job = pointer_to(np.int64, address(element))
    size, scratch = job[b.SIZE], b.claim_scratch(job, element)
    block = b.next_block(job, b.before_first())
    while block.width:
        sums = _start_block(job, block, scratch)
        for i in range(size):
            for j in range(i + 1):
                x, y = pointer_to(element, scratch.rows[i]), pointer_to(element, scratch.rows[j])
                high = low = spread(0.0)
                for column in range(0, b.padded(block.width), LANES):
                    product, product_error = exact_product(load(x, column), load(y, column))
                    high, sum_error = exact_sum(high, product)
                    low = low + (product_error + sum_error)
                for k in range(LANES):
                    accumulate(sums, size * size, i * size + j, lane(high, k), lane(low, k))
        block = b.next_block(job, block)


@inlined
def _start_block(job: Pointer, block: b.Block, scratch: b.Scratch) -> Pointer:
    """Find the rows' parts, with zeros up to a whole tile. Return the chunk's sums."""
    size = job[b.SIZE]
    for i in range(size):
        scratch.rows[i] = b.part_of(job, block, i, scratch.stage[i])
    for i in range(size, size + 3):
        scratch.rows[i] = job[b.ZEROS]
    return offset(pointer_to(np.float64, job[b.PARTIALS]), block.chunk * 2 * size * size)


@inner
def accumulate(sums: Pointer, plane: int, place: int, high: float, low: float) -> None:
    """Add `high + low` to the twofold sum whose low part lies `plane` after its high part."""
    result, error = exact_sum(sums[place], high)
    sums[place], sums[plane + place] = exact_sum(result, sums[plane + place] + (error + low))


@inlined
def _four_rows(rows: Pointer, first: int, element: Pointer) -> Four:
    return (
        pointer_to(element, rows[first]),
        pointer_to(element, rows[first + 1]),
        pointer_to(element, rows[first + 2]),
        pointer_to(element, rows[first + 3]),
    )


@inlined
def _load_each(rows: Four, column: int) -> Four:
    return (
        load(rows[0], column),
        load(rows[1], column),
        load(rows[2], column),
        load(rows[3], column),
    )


@inlined
def _prefetch_each(rows: Four, column: int) -> None:
    prefetch(rows[0], column)
    prefetch(rows[1], column)
    prefetch(rows[2], column)
    prefetch(rows[3], column)


@inlined
def _deposit(four: Four, count: int, sums: Pointer, size: int, i: int, j: int) -> None:
    if i < size:
        totals = total(four[0]), total(four[1]), total(four[2]), total(four[3])
        for k in range(count):
            accumulate(sums, size * size, i * size + j + k, totals[k], 0.0)


@inlined
def _diagonal_tile(rows: Four, width: int, sums: Pointer, size: int, i: int) -> None:
    zero = spread(0.0)
    first = second = third = fourth = (zero, zero, zero, zero)
    for column in range(0, width, LANES):
        x = _load_each(rows, column)
        _prefetch_each(rows, column + b.BLOCK)
        first, second = add_products(x[0], x, first), add_products(x[1], x, second)
        third, fourth = add_products(x[2], x, third), add_products(x[3], x, fourth)
    # The sums above the diagonal go unused, so the compiler leaves them out of the loop.
    _deposit((first[0], zero, zero, zero), 1, sums, size, i, i)
    _deposit((second[0], second[1], zero, zero), 2, sums, size, i + 1, i)
    _deposit((third[0], third[1], third[2], zero), 3, sums, size, i + 2, i)
    _deposit(fourth, 4, sums, size, i + 3, i)


@inlined
def _full_tile(
    rows: Four, others: Four, width: int, sums: Pointer, size: int, i: int, j: int
) -> None:
    zero = spread(0.0)
    first = second = third = fourth = (zero, zero, zero, zero)
    for column in range(0, width, LANES):
        x, y = _load_each(rows, column), _load_each(others, column)
        first, second = add_products(x[0], y, first), add_products(x[1], y, second)
        third, fourth = add_products(x[2], y, third), add_products(x[3], y, fourth)
    _deposit(first, 4, sums, size, i, j)
    _deposit(second, 4, sums, size, i + 1, j)
    _deposit(third, 4, sums, size, i + 2, j)
    _deposit(fourth, 4, sums, size, i + 3, j)
