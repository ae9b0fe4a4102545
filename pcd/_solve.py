"""`solve_qp`: PCD's quadratic program, from a Gramian."""

import math
from typing import Any

import numba
import numpy as np
import torch

from pcd._arguments import (
    MAX_OBJECTIVES,
    Floats,
    Tau,
    as_floats,
    check_size,
    check_tau_length,
    check_tensor,
    checked_tau,
    not_a_gramian,
)
from pcd._dtypes import LIMITS, Limits, limits_of
from pcd._kernels.jit import worker
from pcd._kernels.raw_qp import batch_worker, solve_batch, solve_single
from pcd._kernels.verdict import INFEASIBLE, NON_FINITE, NOT_A_GRAMIAN, OPTIMAL, UNSOLVED
from pcd._solution import Solution
from pcd._threads import LAUNCHER, thread_count

_FLOAT64 = np.dtype(np.float64)
_UNIT, _SMALLEST = LIMITS[torch.float64]
_NONE = np.empty(0)
_ARRAY, _empty = np.ndarray, np.empty


def solve_qp(gramian: Any, tau: Tau = 0.02) -> Solution:
    """Minimise ½‖d − g₁‖² subject to gⱼ·d ≥ τⱼ‖gⱼ‖² for j = 2 … m, by Goldfarb and Idnani's method.

    Args:
        gramian: J @ J.T, of shape (m, m) or (..., m, m), as a NumPy array or a tensor. It is used
            as it is, with no normalisation. Its dtype sets how nearly the secondaries must cancel
            to count as infeasible.
        tau: A number in [0, 1], or one for each secondary. For a batch, also any shape that
            broadcasts to (..., m − 1).

    Raises:
        TypeError: The Gramian is not of a floating-point dtype.
        ValueError: A shape or a τ is wrong, or the matrix is clearly not a Gramian.
    """
    # At small m the checks cost more than the solve. So the kernel tests τ and the layout of a
    # plain float64 matrix itself, and whatever it does not call optimal takes the longer way.
    if type(gramian) is _ARRAY and gramian.dtype is _FLOAT64 and gramian.ndim == 2:
        size, status = len(gramian), UNSOLVED
        if 1 < size <= MAX_OBJECTIVES:
            weights = _empty(size)
            if type(tau) is float:
                status = solve_single().unchecked(gramian, tau, _NONE, _UNIT, _SMALLEST, weights)
            elif type(tau) is _ARRAY and tau.dtype is _FLOAT64 and tau.strides == (8,):
                status = solve_single().unchecked(gramian, -1.0, tau, _UNIT, _SMALLEST, weights)
        if status == OPTIMAL:
            solution = Solution()
            solution._weights = weights
            return solution
    return _check_and_solve(gramian, tau)


def _check_and_solve(gramian: Any, tau: Tau) -> Solution:
    entries, limits = checked_gramian(gramian, batch=True)
    device = gramian.device if isinstance(gramian, torch.Tensor) else None
    fractions, size = checked_tau(tau), entries.shape[-1]
    if fractions.ndim > 1:
        fractions = _for_each_problem(fractions, entries.shape[:-2], size)
    elif fractions.ndim:
        check_tau_length(len(fractions), size)
    if entries.ndim > 2:
        return _solve_batch(entries, fractions, limits, device)

    answer = np.empty(size)
    shared, each = (-1.0, fractions) if fractions.ndim else (float(fractions), _NONE)
    status = solve_single()(entries, shared, each, *limits, answer)
    if status > NON_FINITE:
        raise failure(status, "gramian", entries, limits)
    if status == INFEASIBLE:
        return Solution._of(np.eye(1, size)[0], status, answer, device)
    return Solution._of(answer, status, None, device)


def checked_gramian(gramian: Any, *, batch: bool) -> tuple[Floats, Limits]:
    """Return a square matrix, or a batch of them, in contiguous float64, and its dtype's limits."""
    if isinstance(gramian, list | tuple):
        gramian = as_floats("gramian", gramian)
    if not isinstance(gramian, np.ndarray | torch.Tensor):
        raise TypeError(f"gramian is a {type(gramian).__name__}; it must be an array or a tensor")
    shape = tuple(gramian.shape)
    if len(shape) < 2 or shape[-1] != shape[-2] or (len(shape) > 2 and not batch):
        accepted = "(m, m) or (..., m, m)" if batch else "(m, m)"
        raise ValueError(f"gramian has shape {shape}; it must be square, {accepted}")
    check_size(shape[-1])
    limits = limits_of("gramian", gramian.dtype)
    if isinstance(gramian, torch.Tensor):
        check_tensor("gramian", gramian)
        if gramian.dtype is torch.bfloat16:
            gramian = gramian.detach().float()
        gramian = gramian.numpy(force=True)
    return np.ascontiguousarray(gramian, np.float64), limits


def failure(status: int, name: str, gramian: Floats, limits: Limits) -> Exception:
    """Return the error for a status that is no answer."""
    if status == NOT_A_GRAMIAN:
        return not_a_gramian(name, gramian, limits)
    return unsolved(name)


def unsolved(name: str) -> Exception:
    """Return the error that stands in for an unconverged iterate."""
    return RuntimeError(f"the solver did not converge on this {name}; please report it as a bug")


def _for_each_problem(fractions: Floats, batch: tuple[int, ...], size: int) -> Floats:
    shape = (*batch, max(size - 1, 0))
    try:
        return np.ascontiguousarray(np.broadcast_to(fractions, shape))
    except ValueError:
        raise ValueError(f"tau has shape {fractions.shape}; it must broadcast to {shape}") from None


def _solve_batch(
    entries: Floats, fractions: Floats, limits: Limits, device: torch.device | None
) -> Solution:
    batch, size = entries.shape[:-2], entries.shape[-1]
    count = math.prod(batch)
    gramians = entries.reshape(count, size, size)
    weights, certificates = np.empty((count, size)), np.zeros((count, size))
    statuses = np.empty(count, np.int8)
    taus = np.atleast_2d(fractions)
    solve_batch()(
        gramians,
        taus.reshape(math.prod(taus.shape[:-1]), taus.shape[-1]),
        np.array(limits),
        weights,
        certificates,
        statuses,
        worker(batch_worker, numba.float64).address,
        LAUNCHER,
        thread_count(),
    )
    if count and statuses.max() > NON_FINITE:
        first = int((statuses > NON_FINITE).argmax())
        place = ", ".join(map(str, np.unravel_index(first, batch)))
        raise failure(statuses[first], f"gramian[{place}]", gramians[first], limits)
    shape = (*batch, size)
    return Solution._of(
        weights.reshape(shape), statuses.reshape(batch), certificates.reshape(shape), device
    )
