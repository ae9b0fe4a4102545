"""A whole step: measure the rows, plan, and write the output. Nothing else is changed."""

import math
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from pcd._arguments import failure
from pcd._backends import Piece, Rows, cpu
from pcd._backends.interface import Weights
from pcd._backends.rows import BackendName
from pcd._compat.tensors import in_plain_mode, in_special_mode
from pcd._dtypes import LIMITS, Floats, Limits, read_only
from pcd._native.threads import thread_count
from pcd._solver import verdict as v
from pcd._step.cuts import Cuts, Planned, cut_of, drop_vanished, plan_or_cut
from pcd._step.diagnostics import Names, Step
from pcd._step.fused import Source, fused_step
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
) -> Outcome:
    """Take a step on any rows, and write its output.

    For loss scaling, the gradients are the rows times 2^shift, and the output is multiplied by
    `factor`.
    """
    if in_special_mode():
        options: Any = {"names": names, "shift": shift, "factor": factor}
        return in_plain_mode(take_step, settings, state, rows, **options)
    before, status = _resized(state, rows.size), v.UNSOLVED
    if (table := rows.single_table) is not None:
        source = table.address, len(table.pieces), 0, 0, 0, 0, 0
        numbers = shift, factor, rows.coarsest, rows.finest
        status, averages, plan = _fused(settings, before, source, table.dtype, numbers)
    if status > v.INFEASIBLE:
        exact = status == v.NEEDS_DOUBLE_DOUBLE
        status, averages, plan = _step(settings, before, rows, shift, factor, exact)
    return _outcome(settings, state, status, before, averages, plan, names)


def _fused(
    settings: Settings, state: State, source: Source, dtype: torch.dtype, numbers: tuple[float, ...]
) -> Planned:
    # NumPy takes five times as long to allocate the plan under its own dtype.
    size = len(state.averages)
    averages, room = np.empty(size, AVERAGE), np.zeros(size * PLAN.itemsize // 8)
    given = source, cpu.float64_workers(dtype), thread_count(), *numbers
    return fused_step()(*given, settings, state, averages, room), averages, room


def _step(
    settings: Settings,
    state: State,
    rows: Rows,
    shift: int,
    factor: float,
    exact: bool,
    cuts: Cuts = (),
) -> Planned:
    """Plan, and write the output. The last rows are `cuts`.

    The float64 Gramian serves unless the solver can't vouch for the answer from it, or the caller
    knows that and asks for the `exact` one.
    """

    def planned(kernel: Any, *more: Any) -> Planned:
        averages, plan = np.empty(rows.size, AVERAGE), np.zeros(rows.size, PLAN)
        plan["exponent"] = gramian.exponents + shift
        given = *map(np.ascontiguousarray, gramian[:2]), rows.coarsest, rows.finest
        return kernel()(*given, settings, state, averages, plan, *more), averages, plan

    drop_vanished(gramian := rows.gramian(exact), cuts)
    status, averages, plan = planned(plan_from_rows)
    if exact := status == v.NEEDS_DOUBLE_DOUBLE:
        gramian = gramian if gramian.exact else rows.gramian(exact=True)
        exactly = partial(planned, plan_in_double_double)
        status, averages, plan = plan_or_cut(exactly, rows.size, cuts)
    if status == v.UNSOLVED:
        raise failure("Jacobian")

    high, exponents = plan["weight"].copy(), gramian.exponents
    low = plan["weight_low"].copy() if exact else None
    if status == v.NEEDS_CUT:
        wider = rows.with_sum(Weights(high, low, exponents, 1.0))
        taus = np.append(np.broadcast_to(settings.taus, rows.size - 1), 0.0)
        settings = settings._replace(taus=read_only(taus), tau_stride=1)
        state = State(state.count, read_only(np.append(state.averages, np.zeros(1, AVERAGE))))
        cuts = *cuts, cut_of(plan)
        status, averages, whole = _step(settings, state, wider, shift, factor, True, cuts)
        for piece, written in zip(rows.pieces, wider.pieces, strict=True):
            piece.output.copy_(written.output)
        if (cut := whole[-1]).unit_weight > 0.0:  # Its multiplier belongs to the rows in it.
            share = math.ldexp(cut.unit_weight / cut.norm, shift - int(cut.exponent))
            whole["unit_weight"][:-1] += share * plan["unit_weight"]
        return status, averages[:-1], whole[:-1]
    if not (used := np.count_nonzero(high)):
        filler = math.nan if status == v.NON_FINITE else 0.0
        rows.weighted_sum(Weights(np.zeros(max(rows.size, 1)), None, exponents, filler))
    elif used == 1 and high[settings.primary] == 1.0:  # The output is g₁, bit for bit.
        rows.weighted_sum(Weights(high, None, np.zeros_like(exponents), factor))
    else:
        exponent = int(exponents[settings.primary])
        rows.weighted_sum(Weights(high, low, exponents, factor * 2.0**exponent))
        if status == v.NEEDS_RESCALING:
            rows.rescale(factor * float(plan["norm"][settings.primary]), exponent)
    return v.OPTIMAL if status == v.NEEDS_RESCALING else status, averages, plan


def step_on_matrix(
    settings: Settings, state: State, jacobian: Tensor, output: Tensor, backend: BackendName
) -> Outcome:
    """Do as `take_step` does, without building `Rows` unless the fused step fails."""
    (size, columns), (row_stride, stride) = jacobian.shape, jacobian.stride()
    before, dtype, status = _resized(state, size), jacobian.dtype, v.UNSOLVED
    if backend is None and jacobian.is_cpu and dtype in cpu.ELEMENTS and size and columns:
        if columns >= 2**19:
            cpu.ask_for_huge_pages(output)
        start, unit = jacobian.data_ptr(), LIMITS[dtype].unit
        source = 0, 1, start, row_stride * dtype.itemsize, columns, stride, output.data_ptr()
        status, averages, plan = _fused(settings, before, source, dtype, (0, 1.0, unit, unit))
    if status > v.INFEASIBLE:
        rows = Rows(size, [Piece(jacobian.detach().unbind(), output, stride)], backend=backend)
        exact = status == v.NEEDS_DOUBLE_DOUBLE
        status, averages, plan = _step(settings, before, rows, 0, 1.0, exact)
    return _outcome(settings, state, status, before, averages, plan, None)


def step_on_gramian(
    settings: Settings, state: State, gramian: Floats, limits: Limits
) -> tuple[Outcome, Floats]:
    """Take a step on a user's Gramian, and return the weights of the rows too."""
    before, zeros = _resized(state, size := len(gramian)), np.zeros((1, size))
    averages, plan = np.empty(size, AVERAGE), np.zeros(size, PLAN)
    status = plan_from_gramian()(gramian, zeros, *limits, settings, before, averages, plan)
    if status >= v.UNSOLVED:
        raise failure("gramian", gramian if status == v.NOT_A_GRAMIAN else None, limits)
    weights = np.full(len(plan), math.nan) if status == v.NON_FINITE else plan["weight"].copy()
    return _outcome(settings, state, status, before, averages, plan, None), weights


def non_finite(settings: Settings, state: State, size: int, names: Names = None) -> Outcome:
    """Return the outcome of a step that met a nan or an inf, which keeps the state."""
    plan = np.full(size, math.nan, PLAN)
    return Outcome(state, Step(v.NON_FINITE, settings.primary, state.count, plan, names))


def _resized(state: State, size: int) -> State:
    return state if len(state.averages) == size else State.fresh(size)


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
        return non_finite(settings, state, len(averages), names)
    averages.setflags(False)
    count = before.count + 1
    return Outcome(State(count, averages), Step(status, settings.primary, count, plan, names))
