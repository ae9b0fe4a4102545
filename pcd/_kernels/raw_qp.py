"""The QP on a Gramian as it is given: the kernels of `solve_qp`."""

import math

import numpy as np
from numba import types
from numpy.typing import NDArray

from pcd._kernels.cosines import inspect_gramian, load_cosines
from pcd._kernels.jit import entry
from pcd._kernels.memory import (
    Pointer,
    address,
    allocate,
    as_matrix,
    claim,
    floats,
    offset,
    pointer_to,
    release,
)
from pcd._kernels.precision import of_gramian
from pcd._kernels.subroutines import inner
from pcd._kernels.team import CHUNKS, NEXT_CHUNK, NEXT_THREAD, TEAM_WORDS, run_job
from pcd._kernels.verdict import INFEASIBLE, OPTIMAL, UNSOLVED, solve
from pcd._kernels.workspace import FREE, lay_out, workspace_length

Floats = NDArray[np.float64]


def given(dimensions: int) -> types.Array:
    """Return the type of a contiguous float64 argument that is only read."""
    return types.Array(types.float64, dimensions, "C", readonly=True)


@inner
def _solve_one(
    entries: Pointer,
    size: int,
    tau: Pointer,
    tau_step: int,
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

    lead = largest = gramian[0][0] * work.inverse_norms[0]
    for j in range(1, size):
        fraction = tau[(j - 1) * tau_step]
        work.demands[j] = fraction * (gramian[j][j] * work.inverse_norms[j])
        work.wanted[j] = FREE if gramian[j][j] == 0.0 else 1.0 if fraction > 0.0 else 0.0
        largest = max(largest, work.demands[j])
    scale = 1.0 / max(largest, 1e-300)
    for j in range(1, size):
        work.demands[j] = FREE if work.wanted[j] == FREE else work.demands[j] * scale
    work.demands[0] = work.wanted[0] = FREE

    status = solve(work, lead * scale, of_gramian(unit))[0]
    factor = largest if status == OPTIMAL else 1.0 / _sum(work.weights, size)
    answer[0] = 1.0 if status == OPTIMAL else 0.0
    for j in range(1, size):
        answer[j] = work.weights[j] * factor * work.inverse_norms[j]
    return status


@inner
def _sum(values: Pointer, count: int) -> float:
    result = 0.0
    for i in range(count):
        result += values[i]
    return result


@entry(
    types.int64(given(2), types.float64, given(1), types.float64, types.float64, types.float64[::1])
)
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
    memory = allocate(size + workspace_length(size))
    tau = memory
    for j in range(size - 1):
        tau[j] = each[j] if is_vector else shared
        if not 0.0 <= tau[j] <= 1.0:
            release(memory)
            return UNSOLVED
    status = _solve_one(
        floats(gramian), size, tau, 1, unit, smallest, offset(tau, size), floats(answer)
    )
    release(memory)
    return status


(
    _COUNT,
    _SIZE,
    _GRAMIANS,
    _TAU,
    _TAU_STEP,
    _TAU_STRIDE,
    _FORMAT,
    _MEMORY,
    _WEIGHTS,
    _CERTIFICATES,
    _STATUSES,
    _WORDS,
) = range(TEAM_WORDS, TEAM_WORDS + 12)
_PADDING = 16  # Keeps the threads' workspaces off each other's cache lines.


def batch_worker(handle: Pointer) -> None:
    """Solve the problems of each chunk that this thread claims."""
    job = pointer_to(np.int64, address(handle))
    count, size, chunks = job[_COUNT], job[_SIZE], job[CHUNKS]
    gramians = as_matrix(pointer_to(handle, job[_GRAMIANS]), size * size)
    taus = as_matrix(pointer_to(handle, job[_TAU]), job[_TAU_STRIDE])
    weights = as_matrix(pointer_to(handle, job[_WEIGHTS]), size)
    certificates = as_matrix(pointer_to(handle, job[_CERTIFICATES]), size)
    statuses = pointer_to(np.int8, job[_STATUSES])
    limits = pointer_to(handle, job[_FORMAT])
    memories = as_matrix(pointer_to(handle, job[_MEMORY]), workspace_length(size) + _PADDING)
    memory = memories[claim(offset(job, NEXT_THREAD))]
    chunk = claim(offset(job, NEXT_CHUNK))
    while chunk < chunks:
        for k in range(chunk * count // chunks, (chunk + 1) * count // chunks):
            statuses[k] = _solve_one(
                gramians[k], size, taus[k], job[_TAU_STEP], limits[0], limits[1], memory, weights[k]
            )
            if statuses[k] == INFEASIBLE:
                for j in range(size):
                    certificates[k][j] = weights[k][j]
                    weights[k][j] = 1.0 if j == 0 else 0.0
        chunk = claim(offset(job, NEXT_CHUNK))


@entry(
    types.void(
        given(3),
        given(2),
        given(1),
        types.float64[:, ::1],
        types.float64[:, ::1],
        types.int8[::1],
        *[types.int64] * 3,
    )
)
def solve_batch(
    gramians: Floats,
    taus: Floats,
    limits: Floats,
    weights: Floats,
    certificates: Floats,
    statuses: NDArray[np.int8],
    work: int,
    launcher: int,
    threads: int,
) -> None:
    """Solve a batch. `taus` has one row or one for each problem, and `certificates` is zero."""
    count, size = weights.shape
    chunks = max(1, min(count, count * (size + 2) ** 2 // 8192))
    memory = allocate(_WORDS + (threads if chunks > 1 else 1) * (workspace_length(size) + _PADDING))
    job = pointer_to(np.int64, address(memory))
    job[_COUNT], job[_SIZE], job[_GRAMIANS] = count, size, address(gramians)
    job[_TAU], job[_TAU_STEP] = address(taus), min(taus.shape[1] - 1, 1)
    job[_TAU_STRIDE] = taus.shape[1] if len(taus) > 1 else 0
    job[_FORMAT], job[_MEMORY], job[_STATUSES] = (
        address(limits),
        address(offset(memory, _WORDS)),
        address(statuses),
    )
    job[_WEIGHTS], job[_CERTIFICATES] = address(weights), address(certificates)
    run_job(job, work, chunks, launcher, threads)
    release(memory)
