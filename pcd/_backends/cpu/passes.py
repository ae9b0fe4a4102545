"""Running one pass over a table of pieces."""

import numpy as np
from numba import types

from pcd._backends.cpu import blocks as b
from pcd._backends.cpu.gramian import accumulate
from pcd._dtypes import Floats
from pcd._native.compiling import entry, given, inner
from pcd._native.pointers import Pointer, address, allocate, data, offset, pointer_to, release
from pcd._native.threads import run_job


@inner
def run_pass(
    work: int,
    size: int,
    threads: int,
    table: Pointer,
    pieces: int,
    scales: int,
    weights: int,
    sums: Pointer,
) -> None:
    """Run a worker. Without the address of `weights`, it leaves a (2, m, m) Gramian in `sums`."""
    columns, width = 0, b.BLOCK if scales else b.GROUP
    for i in range(pieces):
        piece = offset(table, i * (b.FIRST_ROW + size))
        columns += piece[b.COLUMNS]
        if piece[b.STRIDE] != 1:
            width = b.BLOCK
    # The chunks' sums together stay within 16 MB.
    most = max(1, min(columns * size * max(1, size // 8) >> 16, 256, 2**20 // (size * size)))
    span = max(1, -(-columns // (most * b.BLOCK))) * b.BLOCK
    chunks, plane = max(1, -(-columns // span)), 0 if weights else size * size

    scratch = (threads if chunks > 1 else 1) * b.scratch_length(size, width)
    memory = allocate(scratch + (2 * chunks * plane if chunks > 1 else 0))
    partials = offset(memory, scratch) if chunks > 1 else sums
    for place in range(2 * chunks * plane):
        partials[place] = 0.0
    addresses = address(table), scales, weights, address(partials), address(memory)
    run_job(work, (size, pieces, span, width) + addresses, chunks, threads)  # noqa: RUF005
    for place in range(2 * plane if chunks > 1 else 0):
        sums[place] = 0.0
    for chunk in range(chunks if chunks > 1 else 0):
        part = offset(partials, 2 * chunk * plane)
        for place in range(plane):
            accumulate(sums, plane, place, part[place], part[plane + place])
    release(memory)


@entry(types.void(*[types.int64] * 5, given(1), given(1), types.float64[::1]))
def pass_over_table(
    work: int,
    size: int,
    threads: int,
    at: int,
    pieces: int,
    scales: Floats,
    weights: Floats,
    sums: Floats,
) -> None:
    """Call `run_pass` on the table `at` an address. The arrays that it has no use for are empty."""
    scales_at = address(data(scales)) if len(scales) else 0
    weights_at = address(data(weights)) if len(weights) else 0
    run_pass(
        work, size, threads, pointer_to(np.int64, at), pieces, scales_at, weights_at, data(sums)
    )
