"""How a pass walks over the rows: in chunks for the threads, and in blocks for the cache.

The rows come as a table of segments, so that gradients need no concatenation. Each line of the
table has the words below, then the address of each row's part, or 0 for a part of zeros.
"""

from typing import NamedTuple

import numpy as np

from pcd._kernels.lanes import LANES, load, spread, store
from pcd._kernels.memory import Matrix, Pointer, address, as_matrix, claim, offset, pointer_to
from pcd._kernels.subroutines import inlined, inner
from pcd._kernels.team import CHUNKS, NEXT_CHUNK, NEXT_THREAD, TEAM_WORDS

COLUMNS, STRIDE, OUTPUT, FIRST_ROW = range(4)
(
    SIZE,
    TABLE,
    SEGMENTS,
    SPAN,  # Columns in a chunk.
    FACTORS,  # The address of a power of two for each row, or 0.
    STAGE_WIDTH,
    SCRATCH,
    ZEROS,  # The address of a block of zeros.
    PARTIALS,  # Where each chunk leaves its sums.
    WEIGHTS,  # The address of m weights, their m low parts, the gain and a last factor.
    WORDS,
) = range(TEAM_WORDS, TEAM_WORDS + 11)

#: Columns in a block: no lane sums more than 128 terms before the sum is compensated.
BLOCK = 128 * LANES
#: A block's width is a multiple of this, so that no loop has a remainder.
GROUP = 4 * LANES


class Scratch(NamedTuple):
    """A thread's own memory."""

    rows: Pointer  # The address of each row's part of the block.
    weights: Pointer
    output: Pointer  # A last, ragged group of the output.
    stage: Matrix  # Copies of the parts that can't be read where they are.


@inlined
def scratch_length(size: int, stage_width: int) -> int:
    """Return the size of a thread's scratch in words, with a gap of a cache line."""
    return 2 * (size + 4) + GROUP + size * stage_width + 16


@inlined
def claim_scratch(job: Pointer, element: Pointer) -> Scratch:
    size, width = job[SIZE], job[STAGE_WIDTH]
    start = claim(offset(job, NEXT_THREAD)) * scratch_length(size, width)
    words = offset(pointer_to(np.int64, job[SCRATCH]), start)
    output = offset(words, 2 * (size + 4))
    return Scratch(
        words,
        pointer_to(np.float64, address(offset(words, size + 4))),
        pointer_to(element, address(output)),
        as_matrix(pointer_to(element, address(offset(output, GROUP))), width),
    )


class Block(NamedTuple):
    """A place in the walk."""

    chunk: int
    segment: int
    start: int  # Within the segment.
    width: int
    left: int  # Columns of the chunk after this block.


@inlined
def before_first() -> Block:
    return Block(0, 0, 0, 0, 0)


@inlined
def segment_of(job: Pointer, index: int) -> Pointer:
    return offset(pointer_to(np.int64, job[TABLE]), index * (FIRST_ROW + job[SIZE]))


@inner
def next_block(job: Pointer, last: Block) -> Block:
    """Return this thread's next block, claiming a chunk when needed. Its width is 0 at the end."""
    chunk, segment, start, left = last.chunk, last.segment, last.start + last.width, last.left
    while True:
        while segment < job[SEGMENTS] and start >= segment_of(job, segment)[COLUMNS]:
            start -= segment_of(job, segment)[COLUMNS]
            segment += 1
        if left > 0 and segment < job[SEGMENTS]:
            width = min(segment_of(job, segment)[COLUMNS] - start, left, BLOCK)
            if width > GROUP:
                width &= -GROUP
            return Block(chunk, segment, start, width, left - width)
        chunk = claim(offset(job, NEXT_CHUNK))
        if chunk >= job[CHUNKS]:
            return before_first()
        segment, start, left = 0, chunk * job[SPAN], job[SPAN]


@inlined
def padded(width: int) -> int:
    return (width + GROUP - 1) & -GROUP


@inner
def part_of(job: Pointer, block: Block, row: int, stage: Pointer) -> int:
    """Return the address of a row's part of the block: contiguous, scaled and padded with zeros."""
    segment = segment_of(job, block.segment)
    if segment[FIRST_ROW + row] == 0:
        return int(job[ZEROS])
    stride, width = segment[STRIDE], padded(block.width)
    source = offset(pointer_to(stage, segment[FIRST_ROW + row]), block.start * stride)
    if stride == 1 and width == block.width and job[FACTORS] == 0:
        return int(address(source))
    for j in range(width - GROUP, width, LANES):
        store(stage, j, spread(0.0))
    for j in range(block.width):
        stage[j] = source[j * stride]
    if job[FACTORS] != 0:
        factor = spread(pointer_to(np.float64, job[FACTORS])[row])
        for j in range(0, width, LANES):
            store(stage, j, load(stage, j) * factor)
    return int(address(stage))


@inlined
def write_ragged(source: Pointer, target: Pointer, width: int) -> None:
    for j in range(width):
        target[j] = source[j]
