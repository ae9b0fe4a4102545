"""From the old state and a Gramian to the new averages and the weights of the rows.

There is one kernel for each precision that a Gramian can have. Each fills in `averages` and the
zeroed `objectives`, reads the rest, and returns a status that a certificate proves, or UNPROVED.
"""

import math
from typing import Any

import numba
import numpy as np
from numba import types

from pcd._dtypes import Floats, Integers
from pcd._native.compiling import entry, given, inlined, inner
from pcd._native.pointers import Matrix, allocate, as_matrix, data, release
from pcd._solver import certificates as c
from pcd._solver import hidden_zero
from pcd._solver import precision as p
from pcd._solver.cosines import inspect_gramian, load_cosines
from pcd._solver.double_double import Real, as_double_doubles, number_like, remainder, rounded
from pcd._solver.feasibility import (
    has_demand,
    proved_margin,
    solve,
    solve_gramian,
    solve_hard_gramian,
)
from pcd._solver.status import Status
from pcd._solver.workspace import FREE, Workspace, lay_out, workspace_length
from pcd._step.average import advance
from pcd._step.settings import Settings
from pcd._step.state import AVERAGE, State

FIELDS = (
    "exponent",  # Given: the Gramian is of gᵢ · 2^−exponent.
    "norm",  # Of that row.
    "scale",  # g̃ᵢ / gᵢ.
    "length",  # ‖g̃ᵢ‖, in units in which the largest of the primary and the demands is about 1.
    "demand",  # τᵢ times that, where the primary's τ is 1.
    "demand_low",
    "length_exponent",  # What these two lacked before they were brought to those units.
    "demand_exponent",
    "tau",
    "cosine",
    "unit_weight",  # The weight of the unit row in d̃, or in the Farkas certificate.
    "product",  # The unit row's product with d̃.
    "update_cosine",
    "weight",  # The output, times 2^−exponent of the primary, is the Gramian's rows so weighted.
    "weight_low",
)
#: What a step finds out about one objective.
OBJECTIVE = np.dtype((np.record, [(name, "f8") for name in FIELDS]))

_AVERAGE = numba.from_dtype(AVERAGE)
_SETTINGS = types.int64, types.float64, types.float64, types.int64, types.float64
#: The types of the settings, the old state, the new averages and the objectives.
RECORDS = (
    types.NamedTuple((given(1), *_SETTINGS), Settings),
    types.NamedTuple((types.int64, given(1, _AVERAGE)), State),
    _AVERAGE[::1],
    numba.from_dtype(OBJECTIVE)[::1],
)
_SIGNATURE = types.int64(given(2), given(2), types.float64, types.float64, *RECORDS)
#: The same with room for the objectives in plain floats, which NumPy allocates five times as fast.
_GRAMIAN_SIGNATURE = types.int64(*_SIGNATURE.args[:-1], types.float64[::1])


@inlined
def _load(work: Workspace, high: Matrix, low: Matrix, objectives: Any) -> bool:
    """Pose the normalised problem, and say whether the primary is non-zero."""
    load_cosines(work, high, low)
    for j in range(work.size):
        row, free = objectives[j], j == work.primary or high[j][j] == 0.0
        work.demands[j] = FREE if free else number_like(work.demands, row.demand, row.demand_low)
        work.unit_demands[j] = FREE if free else 1.0 if row.tau > 0.0 else 0.0
        row.cosine = rounded(work.cosines[work.primary][j])
    return work.size > 0 and high[work.primary][work.primary] != 0.0


@inlined
def _primary_length(work: Workspace, objectives: Any) -> Real:
    row = objectives[work.primary]
    return number_like(work.demands, row.demand, row.demand_low)


@inlined
def _write_weights(work: Workspace, objectives: Any, mixed: bool, square: float) -> None:
    """Write the weights that scale d̃, whose squared length is `square`, to the primary's norm.

    Unless secondaries are `mixed` in, the output is the primary itself.
    """
    inverse = 1.0 / math.sqrt(square) if mixed else 0.0
    for j in range(work.size):
        row = objectives[j]
        row.unit_weight, row.product = rounded(work.weights[j]), rounded(work.products[j])
        if mixed:
            gain = objectives[work.primary].norm * inverse
            weight = work.weights[j] * work.inverse_norms[j] * gain
            row.weight, row.weight_low = rounded(weight), remainder(weight)
            row.update_cosine = row.product * inverse
        else:
            row.weight, row.update_cosine = 1.0 if j == work.primary else 0.0, row.cosine


@inlined
def _solve_rows(
    work: Workspace, objectives: Any, precision: p.Precision, unit: float, finest: float
) -> Status:
    """Solve, and prove the answer. Where that fails, the unit weights mark the active set."""
    status, count = solve(work, _primary_length(work, objectives), precision, False)
    if status == Status.UNPROVED:
        for i in range(count):
            objectives[work.active[i]].unit_weight = 1.0
        return status
    size = c.size_of(work, precision)
    _write_weights(work, objectives, status == Status.OPTIMAL and count > 0, size.square)
    if status == Status.INFEASIBLE:
        return status

    lead, demanding, demand = objectives[work.primary].demand, has_demand(work), 0.0
    for j in range(work.size):
        demand = max(demand, rounded(work.demands[j]))
    # With no demand, d* is the shortest of all the sums with weights ≥ 0, so d bounds its length.
    if not demanding and p.is_zero_direction(c.longest(size) / lead, 0.0, unit):
        return Status.ZERO_DIRECTION
    distance, allowed = c.linear_bound(work, size), p.allowed_error(finest)
    if not c.output_error(size, distance) <= allowed:
        gap, violation = c.kkt_residuals(work, size)
        other = c.quadratic_bound(gap, violation, size, lead, proved_margin(work, precision))
        distance = other if other < distance else distance
    if p.is_zero_direction((c.longest(size) + distance) / lead, demand / lead, unit):
        return Status.ZERO_DIRECTION
    return Status.OPTIMAL if c.output_error(size, distance) <= allowed else Status.UNPROVED


@inner
def weigh_in_float64(
    high: Matrix,
    low: Matrix,
    unit: float,
    finest: float,
    settings: Settings,
    state: State,
    averages: Any,
    objectives: Any,
    error: float,
) -> Status:
    """Weigh the rows, given their Gramian from either pass and the error of its high part.

    Of rows in several dtypes, `unit` is the largest unit roundoff and `finest` the smallest.
    """
    for i in range(len(objectives)):
        if not math.isfinite(high[i][i]):
            return Status.NON_FINITE
    advance(high, low, settings, state, averages, objectives)
    memory = allocate(workspace_length(len(objectives)))
    work, status = lay_out(memory, len(objectives), settings.primary), Status.ZERO_PRIMARY
    for j in range(work.size):
        work.twins[j] = j
    if _load(work, high, low, objectives):
        precision = p.of_rows(p.FLOAT64_ROUNDOFF, error, unit, settings.resolution)
        status = _solve_rows(work, objectives, precision, unit, finest)
    release(memory)
    return status


@entry(types.int64(*_SIGNATURE.args, types.float64))
def weigh_rows(
    high: Floats,
    low: Floats,
    unit: float,
    finest: float,
    settings: Settings,
    state: State,
    averages: Any,
    objectives: Any,
    error: float,
) -> int:
    """Call `weigh_in_float64`."""
    highs, lows = as_matrix(data(high), len(objectives)), as_matrix(data(low), len(objectives))
    return weigh_in_float64(highs, lows, unit, finest, settings, state, averages, objectives, error)


@entry(types.int64(*_SIGNATURE.args, types.float64, given(1, types.int64)))
def weigh_in_double_double(
    high: Floats,
    low: Floats,
    unit: float,
    finest: float,
    settings: Settings,
    state: State,
    averages: Any,
    objectives: Any,
    error: float,
    twins: Integers,
) -> int:
    """Weigh finite rows with a non-zero primary, given a double-double Gramian and its error."""
    highs, lows = as_matrix(data(high), len(objectives)), as_matrix(data(low), len(objectives))
    advance(highs, lows, settings, state, averages, objectives)
    memory = allocate(2 * workspace_length(len(objectives)))
    work = lay_out(as_double_doubles(memory), len(objectives), settings.primary)
    for j in range(work.size):
        work.twins[j] = twins[j]
    _load(work, highs, lows, objectives)
    precision = p.of_rows(p.DOUBLE_DOUBLE_ROUNDOFF, error, unit, settings.resolution)
    status = _solve_rows(work, objectives, precision, unit, finest)
    release(memory)
    return status


@inlined
def _finish_gramian(
    work: Workspace, objectives: Any, precision: p.Precision, status: Status, count: int
) -> Status:
    """Write the weights, and decide whether d̃ is zero at the resolution of a user's Gramian.

    The two tests overlap as long as the solver's own roundings are small beside the Gramian's.
    """
    size = c.size_of(work, precision)
    _write_weights(work, objectives, status == Status.OPTIMAL and count > 0, size.square)
    if status != Status.OPTIMAL:
        return status
    unresolved = c.unresolved_length(work, size, precision) ** 2
    if size.square - c.square_error(size) > 0.75 * unresolved:
        return status
    is_zero = size.square + c.square_error(size) <= 1.5 * unresolved
    return Status.ZERO_DIRECTION if is_zero else Status.UNPROVED


@entry(_GRAMIAN_SIGNATURE)
def weigh_gramian(
    entries: Floats,
    zeros: Floats,
    unit: float,
    smallest: float,
    settings: Settings,
    state: State,
    averages: Any,
    room: Floats,
) -> int:
    """Weigh by a Gramian that was rounded to a dtype with these limits, and a row of zeros."""
    objectives = room.view(OBJECTIVE)
    high, low = as_matrix(data(entries), len(objectives)), as_matrix(data(zeros), 0)
    memory = allocate(workspace_length(len(objectives)))
    work = lay_out(memory, len(objectives), settings.primary)
    status = inspect_gramian(work, high, unit, smallest)
    if status == Status.OPTIMAL:
        advance(high, low, settings, state, averages, objectives)
        status, precision = Status.ZERO_PRIMARY, p.of_gramian(p.FLOAT64_ROUNDOFF, unit)
        if _load(work, high, low, objectives):
            status, count = solve_gramian(work, _primary_length(work, objectives), precision)
            status = _finish_gramian(work, objectives, precision, status, count)
            if status == Status.OPTIMAL and hidden_zero.may_be_zero(work, precision):
                status = Status.UNPROVED
    release(memory)
    return status


@entry(_GRAMIAN_SIGNATURE)
def weigh_gramian_in_double_double(
    entries: Floats,
    zeros: Floats,
    unit: float,
    smallest: float,
    settings: Settings,
    state: State,
    averages: Any,
    room: Floats,
) -> int:
    """Do the same where that gave UNPROVED, in arithmetic that adds next to no error of its own."""
    objectives = room.view(OBJECTIVE)
    high, low = as_matrix(data(entries), len(objectives)), as_matrix(data(zeros), 0)
    advance(high, low, settings, state, averages, objectives)
    memory = allocate(2 * workspace_length(len(objectives)))
    work = lay_out(as_double_doubles(memory), len(objectives), settings.primary)
    _load(work, high, low, objectives)
    precision = p.of_gramian(p.DOUBLE_DOUBLE_ROUNDOFF, unit)
    lead = _primary_length(work, objectives)
    status, count = solve_hard_gramian(work, lead, precision)
    status = _finish_gramian(work, objectives, precision, status, count)
    if status == Status.OPTIMAL and hidden_zero.may_be_zero(work, precision):
        status = Status.ZERO_DIRECTION if hidden_zero.is_zero(work, lead, precision) else status
    release(memory)
    return status
