"""A whole step: measure the rows, plan, and write the output. Nothing else is changed."""

import math
from typing import Any, NamedTuple

import numpy as np
from torch import Tensor

from pcd._arguments import failure
from pcd._backends import Piece, Rows, cpu
from pcd._backends.interface import Weights
from pcd._backends.rows import BackendName
from pcd._compat.tensors import in_plain_mode, in_special_mode
from pcd._dtypes import LIMITS, Floats, Limits
from pcd._native.threads import thread_count
from pcd._solver import verdict as v
from pcd._step.diagnostics import Names, Step
from pcd._step.fused import fused_step
from pcd._step.plan import PLAN, plan_from_gramian, plan_from_rows, plan_in_double_double
from pcd._step.settings import Settings
from pcd._step.state import AVERAGE, State


class Outcome(NamedTuple):
    """A state and the step that led to it. Its holder commits a step by replacing this whole."""

    state: State
    step: Step | None


def take_step(
    settings: Settings,
    state: State,
    rows: Rows,
    *,
    names: Names = None,
    shift: int = 0,
    factor: float = 1.0,
    exact: bool = False,
) -> Outcome:
    """Take a step on any rows, and write its output.

    The float64 Gramian serves unless the solver can't vouch for the answer from it, or the caller
    knows that and asks for the `exact` one. For loss scaling, the gradients are the rows times
    2^shift, and the output is multiplied by `factor`.
    """
    if in_special_mode():
        options: Any = {"names": names, "shift": shift, "factor": factor, "exact": exact}
        return in_plain_mode(take_step, settings, state, rows, **options)
    gramian = rows.gramian(exact)
    for kernel in (plan_from_rows, plan_in_double_double):
        if kernel is plan_in_double_double and not gramian.exact:
            gramian = rows.gramian(exact=True)
        before, averages, plan = _records(state, rows.size)
        plan["exponent"] = gramian.exponents + shift
        high, low = np.ascontiguousarray(gramian.high), np.ascontiguousarray(gramian.low)
        status = kernel()(high, low, rows.coarsest, rows.finest, settings, before, averages, plan)
        if status != v.NEEDS_DOUBLE_DOUBLE:
            break
    if status == v.UNSOLVED:
        raise failure("Jacobian")

    weights, exponents = plan["weight"].copy(), gramian.exponents
    if not (used := np.count_nonzero(weights)):
        filler = math.nan if status == v.NON_FINITE else 0.0
        rows.weighted_sum(Weights(np.zeros(max(rows.size, 1)), None, exponents, filler))
    elif used == 1 and weights[settings.primary] == 1.0:  # The output is g₁, bit for bit.
        rows.weighted_sum(Weights(weights, None, np.zeros_like(exponents), factor))
    else:
        lows = plan["weight_low"].copy() if kernel is plan_in_double_double else None
        exponent = int(exponents[settings.primary])
        rows.weighted_sum(Weights(weights, lows, exponents, factor * 2.0**exponent))
        if status == v.NEEDS_RESCALING:
            rows.rescale(factor * float(plan["norm"][settings.primary]), exponent)
    status = v.OPTIMAL if status == v.NEEDS_RESCALING else status
    return _outcome(settings, state, status, before, averages, plan, names)


def step_on_matrix(
    settings: Settings, state: State, jacobian: Tensor, output: Tensor, backend: BackendName
) -> Outcome:
    """Do as `take_step` does. On the CPU, an ordinary step takes one compiled call."""
    (size, columns), (row_stride, stride) = jacobian.shape, jacobian.stride()
    dtype, status = jacobian.dtype, v.UNSOLVED
    if backend is None and jacobian.is_cpu and dtype in cpu.ELEMENTS and size and columns:
        if columns >= 2**19:
            cpu.ask_for_huge_pages(output)
        start, threads = jacobian.data_ptr(), thread_count()
        layout = start, columns, row_stride, stride, dtype.itemsize, output.data_ptr(), threads
        before, averages, plan = _records(state, size)
        workers, unit = cpu.float64_workers(dtype), LIMITS[dtype].unit
        status = fused_step()(layout, workers, unit, settings, before, averages, plan)
        if status <= v.INFEASIBLE:
            return _outcome(settings, state, status, before, averages, plan, None)
    rows = Rows(size, [Piece(jacobian.detach().unbind(), output, stride)], backend=backend)
    return take_step(settings, state, rows, exact=status == v.NEEDS_DOUBLE_DOUBLE)


def step_on_gramian(
    settings: Settings, state: State, gramian: Floats, limits: Limits
) -> tuple[Outcome, Floats]:
    """Take a step on a user's Gramian, and return the weights of the rows too."""
    before, averages, plan = _records(state, len(gramian))
    zeros = np.zeros((1, len(gramian)))
    status = plan_from_gramian()(gramian, zeros, *limits, settings, before, averages, plan)
    if status >= v.UNSOLVED:
        raise failure("gramian", gramian if status == v.NOT_A_GRAMIAN else None, limits)
    weights = np.full(len(plan), math.nan) if status == v.NON_FINITE else plan["weight"].copy()
    return _outcome(settings, state, status, before, averages, plan, None), weights


def non_finite(settings: Settings, state: State, size: int, names: Names = None) -> Outcome:
    """Return the outcome of a step that met a nan or an inf, which keeps the state."""
    plan = np.full(size, math.nan, PLAN)
    return Outcome(state, Step(v.NON_FINITE, settings.primary, state.count, plan, names))


def _records(state: State, size: int) -> tuple[State, Any, Any]:
    """Return the state to go on from, and room for the new averages and the plan."""
    before = state if len(state.averages) == size else State.fresh(size)
    return before, np.empty(size, AVERAGE), np.zeros(size, PLAN)


def _outcome(
    settings: Settings,
    state: State,
    status: int,
    before: State,
    averages: Any,
    plan: Any,
    names: Names,
) -> Outcome:
    if status == v.NON_FINITE:
        return non_finite(settings, state, len(plan), names)
    averages.setflags(False)
    count = before.count + 1
    return Outcome(State(count, averages), Step(status, settings.primary, count, plan, names))
