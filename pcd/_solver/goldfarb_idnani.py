"""Goldfarb and Idnani's dual active-set method (1983), on the cosines between the rows alone.

It starts at the unconstrained minimum and brings in the most violated constraint, dropping any
whose multiplier reaches zero on the way. The dual objective rises with each one.
"""

import math

from pcd._native.compiling import inlined, inner
from pcd._native.pointers import Pointer
from pcd._solver.double_double import Real, number_like, rounded
from pcd._solver.factor import append, delete, project
from pcd._solver.precision import Precision
from pcd._solver.vectors import largest_excess, mix_rows
from pcd._solver.workspace import FREE, Workspace

CONVERGED = 0
CANCELLING = 1  # `work.weights` holds y ≥ 0 with Σ yⱼnⱼ = 0 up to the noise.
THIN_WEDGE = 2  # The same up to `precision.thin`, of rows that demand nothing.
STALLED = 3


@inner
def goldfarb_idnani(
    work: Workspace, primary_length: Real, demands: Pointer, ridge: float, precision: Precision
) -> tuple[int, int]:
    """Solve with `ridge` added to the diagonal. Return the outcome and the active set's size."""
    for j in range(work.size):
        work.weights[j] = 0.0
        work.inactive_demands[j] = demands[j]
    work.weights[work.primary] = primary_length
    count, refinements = 0, 0
    for _ in range(50 + 10 * work.size):
        terms = _update_products(work, count)
        tolerance = ((4.0 + 0.25 * work.size) * precision.roundoff + ridge / 64.0) * terms
        row = _most_violated(work, tolerance)
        if row >= 0:
            outcome, count = _add_constraint(work, count, row, terms, demands, ridge, precision)
            if outcome != CONVERGED:
                return outcome, count
        elif _active_residual(work, count, demands, ridge) <= 4.0 * tolerance:
            return CONVERGED, count
        elif refinements < 3:
            _refine(work, count)
            refinements += 1
        else:
            break
    return STALLED, count


@inlined
def _update_products(work: Workspace, count: int) -> float:
    """Compute each nⱼ·d afresh, so that no error builds up. Return the sum of the weights."""
    mix_rows(work.products, work.weights, work.cosines, work.used, count + 1, 0, work.size)
    terms = 0.0
    for i in range(count + 1):
        terms += rounded(work.weights[work.used[i]])
    return terms


@inlined
def _most_violated(work: Workspace, tolerance: float) -> int:
    worst = largest_excess(work.inactive_demands, work.products, work.size)
    if rounded(worst) > tolerance:
        for j in range(work.size):
            if not work.inactive_demands[j] - work.products[j] < worst:
                return j
    return -1


@inlined
def _add_constraint(
    work: Workspace,
    count: int,
    row: int,
    terms: float,
    demands: Pointer,
    ridge: float,
    precision: Precision,
) -> tuple[int, int]:
    """Raise the multiplier of a violated row until it is met, with the active rows kept tight."""
    violation = demands[row] - work.products[row]
    while True:
        curvature = work.cosines[row][row] + ridge - project(work, count, work.cosines[row])
        extent = 1.0
        for i in range(count):
            extent += abs(rounded(work.coefficients[i]))
        dependent = rounded(curvature) <= 4.0 * precision.noise * extent * extent
        if dependent and precision.waives and _waive(work, row, demands, terms * extent, precision):
            return CONVERGED, count
        thin = rounded(curvature) < (precision.thin * extent) ** 2 and precision.thin > 0.0
        if thin and cancels(work, count, row, 0.0, precision.thin, 0.0):
            return THIN_WEDGE, count
        if dependent and cancels(work, count, row, ridge, 2.0 * math.sqrt(precision.noise), 1.0):
            return CANCELLING, count

        curved = rounded(curvature) > 2.0 * precision.roundoff * extent
        blocker, step = _first_to_reach_zero(
            work, count, violation / curvature if curved else 1e100
        )
        met = blocker < 0
        if met and not curved:
            return STALLED, count
        _lower_multipliers(work, count, step)
        work.weights[row] = clipped(work.weights[row] + step)
        if met:
            append(work, count, row, curvature)
            work.inactive_demands[row] = FREE
            return CONVERGED, count + 1

        violation -= step * curvature
        dropped = work.active[blocker]
        work.weights[dropped] = 0.0
        work.inactive_demands[dropped] = demands[dropped]
        delete(work, count, blocker)
        count -= 1


@inlined
def _first_to_reach_zero(work: Workspace, count: int, full: Real) -> tuple[int, Real]:
    """Return the place whose multiplier reaches 0 before the full step, or −1, and the step."""
    place, shortest = -1, full
    for i in range(count):
        weight = work.weights[work.active[i]]
        if weight < shortest * work.coefficients[i]:
            place, shortest = i, weight / work.coefficients[i]
    return place, shortest


@inlined
def _lower_multipliers(work: Workspace, count: int, step: Real) -> None:
    for i in range(count):
        row = work.active[i]
        work.weights[row] = clipped(work.weights[row] - step * work.coefficients[i])


@inlined
def clipped(weight: Real) -> Real:
    """Return the weight, or 0 if it is not positive."""
    return weight if rounded(weight) > 0.0 else 0.0


@inner
def _waive(work: Workspace, row: int, demands: Pointer, size: float, precision: Precision) -> bool:
    """Let a dependent row's violation pass if it is only noise. A ridge would open thin wedges.

    The active rows' slacks have noise, which reaches this row in proportion to `size`.
    """
    allowance = min(4.0 * precision.noise * size, 0.01)
    if rounded(work.weights[row]) > 0.0 or rounded(demands[row] - work.products[row]) > allowance:
        return False
    work.inactive_demands[row] = demands[row] - allowance
    return True


@inner
def cancels(
    work: Workspace, count: int, row: int, ridge: float, margin: float, unit_demand: float
) -> bool:
    """Say whether the row and the active ones cancel to a margin. If so, leave how in the weights.

    Rows take part if they have at most this unit demand.
    """
    if rounded(work.unit_demands[row]) > unit_demand:
        return False
    mixture = work.spare
    for j in range(work.size):
        mixture[j] = 0.0
    mixture[row] = 1.0
    extent, square = 1.0, 1.0
    for i in range(count):
        if rounded(work.unit_demands[work.active[i]]) <= unit_demand:
            share = mixture[work.active[i]] = clipped(0.0 - work.coefficients[i])
            extent += rounded(share)
            square += rounded(share) * rounded(share)
    if squared_length(work, mixture) + ridge * square > (margin * extent) ** 2:
        return False
    for j in range(work.size):
        work.weights[j] = mixture[j]
    return True


@inner
def squared_length(work: Workspace, mixture: Pointer) -> float:
    """Return ‖Σ mixture[j]·nⱼ‖²."""
    square = number_like(mixture, 0.0, 0.0)
    for i in range(work.size):
        if rounded(mixture[i]) != 0.0:
            product = 0.0
            for j in range(work.size):
                product += work.cosines[i][j] * mixture[j]
            square += mixture[i] * product
    return float(rounded(square))


@inlined
def _active_residual(work: Workspace, count: int, demands: Pointer, ridge: float) -> float:
    """Leave each active row's slack in `work.spare`, and return the largest in size."""
    worst = 0.0
    for i in range(count):
        row = work.active[i]
        work.spare[row] = work.products[row] + ridge * work.weights[row] - demands[row]
        size = abs(rounded(work.spare[row]))
        if not size <= worst:  # Unlike max, this lets a nan through.
            worst = size
    return worst


@inner
def _refine(work: Workspace, count: int) -> None:
    """Take one step of iterative refinement, as far as the multipliers stay non-negative."""
    project(work, count, work.spare)
    _lower_multipliers(
        work, count, _first_to_reach_zero(work, count, number_like(work.spare, 1.0, 0.0))[1]
    )
