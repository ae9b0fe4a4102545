"""How a pass walks over the rows: in chunks for the threads, and in blocks for the cache.

The rows come as a table of pieces, so that gradients need no concatenation. Each line of the
table has the words below, then the address of each row's part, or 0 for a part of zeros.
"""

from typing import NamedTuple

import numpy as np

from pcd._native.compiling import inlined, inner
from pcd._native.pointers import Matrix, Pointer, address, as_matrix, data, offset, pointer_to
from pcd._native.simd import LANES, broadcast, load, store

COLUMNS, STRIDE, OUTPUT, FIRST_ROW = range(4)
#: Columns in a block: no lane sums more than 128 terms before the sum is compensated.
BLOCK = 128 * LANES
#: A block's width is a multiple of this, so that no loop has a remainder.
GROUP = 4 * LANES
_ZEROS = np.zeros(BLOCK)


class Pass(NamedTuple):
    """What the threads of one pass share: sizes, then addresses."""

    size: int
    pieces: int
    span: int  # Columns in a chunk.
    stage_width: int
    table: int
    scales: int  # A power of two for each row, or no address.
    weights: int  # A factor, m weights, and in a double-double sum their m low parts.
    partials: int  # Where each chunk leaves its sums.
    scratch: int


class Scratch(NamedTuple):
    """A thread's own memory."""

    rows: Pointer  # The address of each row's part of the block.
    weights: Pointer
    output: Pointer  # A last, ragged group of the output.
    stage: Matrix  # Copies of the parts that can't be read where they are.


class Block(NamedTuple):
    """A place in the walk."""

    piece: int
    start: int  # Within the piece.
    width: int  # 0 past the end of the chunk.
    left: int  # Columns of the chunk after this block.


@inlined
def scratch_length(size: int, stage_width: int) -> int:
    """Return the size of a thread's scratch in words, with a gap of a cache line."""
    return 2 * (size + 4) + GROUP + size * stage_width + 16


@inlined
def scratch_of(job: Pass, thread: int, element: Pointer) -> Scratch:
    start = job.scratch + 8 * thread * scratch_length(job.size, job.stage_width)
    output = start + 16 * (job.size + 4)
    return Scratch(
        pointer_to(np.int64, start),
        pointer_to(np.float64, start + 8 * (job.size + 4)),
        pointer_to(element, output),
        as_matrix(pointer_to(element, output + 8 * GROUP), job.stage_width),
    )


@inlined
def piece_of(job: Pass, index: int) -> Pointer:
    return offset(pointer_to(np.int64, job.table), index * (FIRST_ROW + job.size))


@inlined
def first_block(job: Pass, chunk: int) -> Block:
    return next_block(job, Block(0, chunk * job.span, 0, job.span))


@inlined
def next_block(job: Pass, last: Block) -> Block:
    piece, start = last.piece, last.start + last.width
    while piece < job.pieces and start >= piece_of(job, piece)[COLUMNS]:
        start -= piece_of(job, piece)[COLUMNS]
        piece += 1
    width = (
        min(piece_of(job, piece)[COLUMNS] - start, last.left, BLOCK) if piece < job.pieces else 0
    )
    if width > GROUP:
        width &= -GROUP
    return Block(piece, start, width, last.left - width)


@inlined
def padded(width: int) -> int:
    return (width + GROUP - 1) & -GROUP


@inlined
def zeros() -> int:
    """Return the address of a block of zeros."""
    return address(data(_ZEROS))


@inlined
def part_of(job: Pass, block: Block, row: int, stage: Pointer) -> int:
    """Return the address of a row's part of the block: contiguous, scaled and padded with zeros."""
    piece = piece_of(job, block.piece)
    if piece[FIRST_ROW + row] == 0:
        return zeros()
    source = offset(pointer_to(stage, piece[FIRST_ROW + row]), block.start * piece[STRIDE])
    if piece[STRIDE] == 1 and padded(block.width) == block.width and job.scales == 0:
        return address(source)
    scale = pointer_to(np.float64, job.scales)[row] if job.scales else 1.0
    _copy(source, piece[STRIDE], block.width, scale, stage)
    return address(stage)


@inner
def _copy(source: Pointer, stride: int, width: int, scale: float, stage: Pointer) -> None:
    for j in range(padded(width) - GROUP, padded(width), LANES):
        store(stage, j, broadcast(0.0))
    for j in range(width):
        stage[j] = source[j * stride]
    if scale != 1.0:
        for j in range(0, width, LANES):
            store(stage, j, load(stage, j) * broadcast(scale))
