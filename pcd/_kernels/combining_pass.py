"""The second pass: the weighted sum of the rows, formed in float64 and rounded once.

Rows whose weight is zero are not read. The output may be one of the rows.
"""

import numpy as np

from pcd._kernels import blocks as b
from pcd._kernels.gramian_pass import accumulate
from pcd._kernels.lanes import (
    LANES,
    add_products,
    load,
    load_four,
    multiply_add,
    spread,
    store,
    total,
)
from pcd._kernels.memory import Pointer, address, offset, pointer_to, prefetch
from pcd._kernels.subroutines import inlined
from pcd._kernels.twofold import exact_product, exact_sum

#: Columns to ask for early. Processors lose track of many rows that are read side by side.
_AHEAD = 256


def combining_worker(element: Pointer) -> None:
    """Write the sum, times the last factor."""
    job = pointer_to(np.int64, address(element))
    size, scratch = job[b.SIZE], b.claim_scratch(job, element)
    weights = pointer_to(np.float64, job[b.WEIGHTS])
    factor = spread(weights[2 * size + 1])
    zero = spread(-0.0)  # The zero that keeps the sign of a zero added to it.
    block = b.next_block(job, b.before_first())
    while block.width:
        count = 0
        for i in range(size):
            if weights[i] != 0.0:
                scratch.rows[count] = b.part_of(job, block, i, scratch.stage[i])
                scratch.weights[count] = weights[i]
                count += 1
        output = _output_of(job, block, element)
        target = scratch.output if block.width < b.GROUP else output
        for column in range(0, block.width, b.GROUP):
            sums = (zero, zero, zero, zero)
            for k in range(count):
                row = pointer_to(element, scratch.rows[k])
                prefetch(row, column + _AHEAD)
                prefetch(row, column + _AHEAD + 2 * LANES)
                sums = add_products(spread(scratch.weights[k]), load_four(row, column), sums)
            store(target, column, sums[0] * factor)
            store(target, column + LANES, sums[1] * factor)
            store(target, column + 2 * LANES, sums[2] * factor)
            store(target, column + 3 * LANES, sums[3] * factor)
        if block.width < b.GROUP:
            b.write_ragged(target, output, block.width)
        block = b.next_block(job, block)


def twofold_combining_worker(element: Pointer) -> None:
    """Form the sum with its rounding errors, for weights that cancel.

    With a gain of 0 it only sums the squares. Otherwise it writes the sum times the gain and the
    last factor.
    """
    job = pointer_to(np.int64, address(element))
    size, scratch = job[b.SIZE], b.claim_scratch(job, element)
    weights = pointer_to(np.float64, job[b.WEIGHTS])
    gain, factor = weights[2 * size], weights[2 * size + 1]
    block = b.next_block(job, b.before_first())
    while block.width:
        for i in range(size):
            if weights[i] != 0.0:
                scratch.rows[i] = b.part_of(job, block, i, scratch.stage[i])
        output = _output_of(job, block, element)
        target = scratch.output if block.width < b.GROUP else output
        squares = spread(0.0)
        for column in range(0, block.width, LANES):
            high = low = spread(0.0)
            for i in range(size):
                if weights[i] != 0.0:
                    x = load(pointer_to(element, scratch.rows[i]), column)
                    product, product_error = exact_product(spread(weights[i]), x)
                    high, sum_error = exact_sum(high, product)
                    low = low + multiply_add(
                        spread(weights[size + i]), x, product_error + sum_error
                    )
            high = high + low
            squares = multiply_add(high, high, squares)
            if gain != 0.0:
                store(target, column, high * spread(gain) * spread(factor))
        if gain != 0.0 and block.width < b.GROUP:
            b.write_ragged(target, output, block.width)
        accumulate(pointer_to(np.float64, job[b.PARTIALS]), 1, 2 * block.chunk, total(squares), 0.0)
        block = b.next_block(job, block)


@inlined
def _output_of(job: Pointer, block: b.Block, element: Pointer) -> Pointer:
    return offset(pointer_to(element, b.segment_of(job, block.segment)[b.OUTPUT]), block.start)
