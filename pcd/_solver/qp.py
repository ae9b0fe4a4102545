"""The QP on a Gramian as it is given: the kernels of `solve_qp`."""

import math
from typing import NamedTuple

import numpy as np
from numba import types
from numpy.typing import NDArray

from pcd._dtypes import Floats
from pcd._native.compiling import entry, given, inner
from pcd._native.pointers import (
    Pointer,
    address,
    allocate,
    as_matrix,
    data,
    offset,
    pointer_to,
    read_tuple,
    release,
)
from pcd._native.threads import run_job
from pcd._solver.cosines import inspect_gramian, load_cosines
from pcd._solver.precision import of_gramian
from pcd._solver.verdict import OPTIMAL, UNSOLVED, measure, solve
from pcd._solver.workspace import FREE, lay_out, workspace_length

_PADDING = 16  # Keeps the threads' workspaces off each other's cache lines.


@inner
def _solve_one(
    entries: Pointer,
    size: int,
    tau: Pointer,
    unit: float,
    smallest: float,
    memory: Pointer,
    answer: Pointer,
) -> int:
    """Write the weights to `answer`, or the certificate where infeasible. Return the status."""
    if size == 0:
        return OPTIMAL
    work, gramian = lay_out(memory, size, 0), as_matrix(entries, size)
    status = inspect_gramian(work, gramian, unit, smallest)
    if status != OPTIMAL:
        for j in range(size):
            answer[j] = math.nan
        return status
    load_cosines(work, gramian, gramian)

    primary_length = largest = gramian[0][0] * work.inverse_norms[0]
    for j in range(1, size):
        work.demands[j] = tau[j - 1] * (gramian[j][j] * work.inverse_norms[j])
        work.unit_demands[j] = FREE if gramian[j][j] == 0.0 else 1.0 if tau[j - 1] > 0.0 else 0.0
        largest = max(largest, work.demands[j])
    scale = 1.0 / max(largest, 1e-300)
    for j in range(1, size):
        work.demands[j] = FREE if work.unit_demands[j] == FREE else work.demands[j] * scale
    work.demands[0] = work.unit_demands[0] = FREE

    status = solve(work, primary_length * scale, of_gramian(unit))[0]
    factor = largest if status == OPTIMAL else 1.0 / measure(work)[1]
    answer[0] = 1.0 if status == OPTIMAL else 0.0
    for j in range(1, size):
        answer[j] = work.weights[j] * factor * work.inverse_norms[j]
    return status


_ANY_LAYOUT = types.Array(types.float64, 2, "A", readonly=True)


@entry(types.int64(_ANY_LAYOUT, types.float64, given(1), *[types.float64] * 2, types.float64[::1]))
def solve_single(
    gramian: Floats, shared: float, each: Floats, unit: float, smallest: float, answer: Floats
) -> int:
    """Solve one problem, or return UNSOLVED if its shape, its strides or τ are wrong.

    τ is `shared`, or where that is −1, `each`.
    """
    size, is_vector = len(gramian), shared == -1.0
    if gramian.shape[1] != size or (is_vector and len(each) != max(size - 1, 0)):
        return UNSOLVED
    if size > 1 and (gramian.strides[0] != 8 * size or gramian.strides[1] != 8):
        return UNSOLVED
    tau, status = allocate(size + workspace_length(size)), OPTIMAL
    for j in range(size - 1):
        tau[j] = each[j] if is_vector else shared
        if not 0.0 <= tau[j] <= 1.0:
            status = UNSOLVED
    if status == OPTIMAL:
        memory = offset(tau, size)
        status = _solve_one(data(gramian), size, tau, unit, smallest, memory, data(answer))
    release(tau)
    return status


class _Batch(NamedTuple):
    """Sizes, then addresses."""

    problems: int
    size: int
    chunks: int
    tau_stride: int
    gramians: int
    taus: int
    limits: int
    memory: int
    answers: int
    statuses: int


@inner
def solve_chunk(location: int, floats: Pointer, thread: int, chunk: int) -> None:
    """Solve one chunk of a batch."""
    job = read_tuple(_Batch, location)
    size, limits = job.size, pointer_to(floats, job.limits)
    gramians = as_matrix(pointer_to(floats, job.gramians), size * size)
    taus = as_matrix(pointer_to(floats, job.taus), job.tau_stride)
    answers = as_matrix(pointer_to(floats, job.answers), size)
    memory = as_matrix(pointer_to(floats, job.memory), workspace_length(size) + _PADDING)[thread]
    for k in range(chunk * job.problems // job.chunks, (chunk + 1) * job.problems // job.chunks):
        status = _solve_one(gramians[k], size, taus[k], limits[0], limits[1], memory, answers[k])
        pointer_to(np.int8, job.statuses)[k] = status


_OUTPUTS = (types.float64[:, ::1], types.int8[::1])


@entry(types.void(given(3), given(2), given(1), *_OUTPUTS, types.int64, types.int64))
def solve_batch(
    gramians: Floats,
    taus: Floats,
    limits: Floats,
    answers: Floats,
    statuses: NDArray[np.int8],
    work: int,
    threads: int,
) -> None:
    """Solve a batch. `taus` has one row, or one for each problem."""
    count, size = answers.shape
    chunks = max(1, min(count, count * (size + 2) ** 2 // 8192))
    memory = allocate((threads if chunks > 1 else 1) * (workspace_length(size) + _PADDING))
    inputs = address(data(gramians)), address(data(taus)), address(data(limits))
    outputs = address(memory), address(data(answers)), address(data(statuses))
    sizes = count, size, chunks, taus.shape[1] if len(taus) > 1 else 0
    run_job(work, sizes + inputs + outputs, chunks, threads)
    release(memory)
