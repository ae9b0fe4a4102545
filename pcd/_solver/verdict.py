"""From the active-set method to a verdict that has the stated resolution."""

import math

from pcd._native.compiling import inlined, inner
from pcd._native.pointers import Pointer
from pcd._solver.double_double import Real, number_like, rounded
from pcd._solver.factor import append, delete, inverse_trace, project
from pcd._solver.goldfarb_idnani import (
    CANCELLING,
    CONVERGED,
    THIN_WEDGE,
    cancels,
    clipped,
    goldfarb_idnani,
    squared_length,
)
from pcd._solver.precision import NARROW, STRAY, Precision
from pcd._solver.workspace import FREE, Workspace

# The statuses that users see, then what only passes between the kernels and their callers.
OPTIMAL, INFEASIBLE, NON_FINITE, ZERO_PRIMARY, ZERO_DIRECTION = range(5)
UNSOLVED, NOT_A_GRAMIAN, NEEDS_DOUBLE_DOUBLE, NEEDS_RESCALING, NEEDS_CUT = range(5, 10)
STATUS_NAMES = ("optimal", "infeasible", "non_finite", "zero_primary", "zero_direction")


@inlined
def solve(work: Workspace, primary_length: Real, precision: Precision) -> tuple[int, int, float]:
    """Return the status, the active set's size and the ridge that was needed.

    `work.weights` holds the answer or, where infeasible, Farkas multipliers.
    """
    status, count, ridge = _converge(work, primary_length, work.demands, precision)
    if status != OPTIMAL or _shows_margin(work, precision):
        return status, count, ridge
    # The shortest d with nⱼ·d ≥ 1 has length 1/margin, and its weights give the hull's nearest
    # point. That decides, whatever the primary and however faint the demands.
    zero = number_like(work.weights, 0.0, 0.0)
    status, count, ridge = _converge(work, zero, work.unit_demands, precision)
    if status != OPTIMAL:
        return status, count, ridge
    if squared_length(work, work.weights) <= (precision.resolution * _sums(work)[1]) ** 2:
        return INFEASIBLE, count, ridge
    return _converge(work, primary_length, work.demands, precision)


@inner
def _converge(
    work: Workspace, primary_length: Real, demands: Pointer, precision: Precision
) -> tuple[int, int, float]:
    """Run the method, with the least ridge that lets it finish.

    Rounding can make the cosines indefinite, and rows that demand nothing can cancel without
    making the problem infeasible. A ridge at the level of the noise mends both: the answer is then
    exact for cosines that differ from these by that ridge.
    """
    ridge = 0.0
    while ridge < 4.0 * work.size:
        outcome, count = goldfarb_idnani(work, primary_length, demands, ridge, precision)
        if outcome == CONVERGED:
            return OPTIMAL, count, ridge
        if outcome == THIN_WEDGE:
            return NEEDS_CUT, count, ridge
        if outcome == CANCELLING:
            every, demanding = _sums(work)
            if demanding > min(5.0 * math.sqrt(precision.noise), 0.25) * every:
                return INFEASIBLE, count, ridge
        ridge = max(precision.ridge, 4.0 * ridge)
    return UNSOLVED, 0, ridge


@inlined
def _sums(work: Workspace) -> tuple[float, float]:
    """Return the sum of all weights, and that over the rows whose demand is positive."""
    every = demanding = 0.0
    for j in range(work.size):
        every += rounded(work.weights[j])
        if rounded(work.unit_demands[j]) > 0.0:
            demanding += rounded(work.weights[j])
    return every, demanding


@inlined
def measure(work: Workspace) -> tuple[float, float]:
    """Return ‖d‖² and the summed lengths of its terms."""
    square = terms = 0.0
    for j in range(work.size):
        square += work.weights[j] * work.products[j]
        terms += rounded(work.weights[j])
    return rounded(square), terms


@inlined
def ridge_bias(work: Workspace, count: int, ridge: float) -> float:
    """Return how far a ridge has moved d, by leaving each active row a slack of −ridge·μⱼ.

    Where the ridge is what sets the multipliers, rows act as exactly opposite, which is no error.
    """
    for i in range(count):
        work.spare[work.active[i]] = ridge * work.weights[work.active[i]]
    square = rounded(project(work, count, work.spare))
    change = total = 0.0
    for i in range(count):
        change += abs(rounded(work.coefficients[i]))
        total += rounded(work.weights[work.active[i]])
    return math.sqrt(abs(square)) if change < 0.5 * total else 0.0


@inlined
def may_hide_violation(work: Workspace, noise: float) -> bool:
    """Say whether the slack of an inactive row is lost in this much noise."""
    hidden = False
    for j in range(work.size):
        hidden |= _is_lost(work, j, noise)
    return hidden


@inner
def finds_hidden_wedge(work: Workspace, count: int, noise: float, uncut: Pointer) -> bool:
    """Say whether such a row all but cancels active ones. If so, leave how in the weights.

    A cut leaves a side of its wedge just so, and only rows that are `uncut` are tried.
    """
    for j in range(work.size):
        if uncut[j] != 0.0 and _is_lost(work, j, noise):
            project(work, count, work.cosines[j])
            if cancels(work, count, j, 0.0, NARROW, 0.0):
                return True
    return False


@inner
def sharpen_cut(work: Workspace, count: int) -> None:
    """Take the stray rows out of the cut in the weights, and balance those that remain.

    The cut is of one inactive row and active ones. This spends the factor.
    """
    row = 0
    for j in range(work.size):
        if rounded(work.weights[j]) > 0.0 and rounded(work.inactive_demands[j]) != FREE:
            row = j
    for place in range(count - 1, -1, -1):
        if rounded(work.weights[work.active[place]]) < STRAY:
            work.weights[work.active[place]] = 0.0
            delete(work, count, place)
            count -= 1
    project(work, count, work.cosines[row])
    for i in range(count):
        work.weights[work.active[i]] = clipped(0.0 - work.coefficients[i])


@inlined
def _is_lost(work: Workspace, row: int, noise: float) -> bool:
    inactive = rounded(work.inactive_demands[row]) != FREE
    return inactive and rounded(work.products[row] - work.demands[row]) <= noise


@inlined
def _shows_margin(work: Workspace, precision: Precision) -> bool:
    """Say whether d itself proves the margin wide enough, as margin ≥ minⱼ nⱼ·d / ‖d‖."""
    square, terms = measure(work)
    noise = 2.0 * precision.noise * terms
    needed = precision.resolution * math.sqrt(abs(square) + noise * terms) + noise
    for j in range(work.size):
        if rounded(work.unit_demands[j]) > 0.0 and not rounded(work.products[j]) > needed:
            return False
    return True


@inlined
def is_accurate(work: Workspace, count: int, noise: float, allowed: float) -> bool:
    """Say whether the float64 answer is within `allowed` of the exact one, relative to its length.

    The answer is exact for demands that differ by its residuals and the noise. Such a change moves
    it by at most 1/σ times as much, where σ is the least singular value of the rows that could be
    tight. The noise also enters its length, through the Gramian.
    """
    square, terms = measure(work)
    if not square * allowed > noise * terms * terms:
        return False
    length = math.sqrt(square)
    residual = 0.0
    for j in range(work.size):
        slack = work.products[j] - work.demands[j]
        if work.inactive_demands[j] == FREE:
            if work.demands[j] != FREE:
                residual = max(residual, abs(slack))
        elif slack <= 2.0 * allowed * length + noise * terms:
            residual = max(residual, -slack)
            pivot = work.cosines[j][j] - project(work, count, work.cosines[j])
            if not pivot > math.sqrt(noise):
                return False
            append(work, count, j, pivot)
            count += 1
    return (residual + noise * terms) * math.sqrt(inverse_trace(work, count)) <= allowed * length
