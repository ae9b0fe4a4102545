"""What any weights ≥ 0 prove, whatever search found them. docs/method.md derives each bound.

Each function reads `work.weights` and their `work.products`. A bound is inf or nan where the
weights prove nothing, so callers accept it only if it compares as small.
`proves_optimal` and what it calls never branch on a number, so they serve a problem in each lane.
"""

import math
from typing import NamedTuple

from pcd._native.compiling import inlined, inner
from pcd._native.lanewise import Mask, where
from pcd._native.pointers import Pointer
from pcd._solver.double_double import number_like, rounded
from pcd._solver.factor import append, project
from pcd._solver.precision import OVERLAP, Precision
from pcd._solver.workspace import FREE, Workspace


class Size(NamedTuple):
    """How long d = Σ weights[j]·nⱼ is, and how well that is known."""

    square: float  # ‖d‖², to within noise · terms².
    terms: float  # The sum of the weights.
    noise: float  # Each nⱼ·d is known to within noise · terms.


@inlined
def size_of(work: Workspace, precision: Precision) -> Size:
    """Measure d. Scaling a cosine takes 8 roundings, and each weight adds one to both sums."""
    square = number_like(work.weights, 0.0, 0.0)
    terms, roundings = rounded(square), rounded(square) + 8.0
    for j in range(work.size):
        square += work.weights[j] * work.products[j]
        terms += rounded(work.weights[j])
        roundings += where(rounded(work.weights[j]) > 0.0, 2.0, 0.0)
    return Size(rounded(square), terms, precision.error + roundings * precision.roundoff)


@inlined
def square_error(size: Size) -> float:
    """Bound the error of `size.square`."""
    return size.noise * size.terms * size.terms


@inlined
def longest(size: Size) -> float:
    """Bound ‖d‖ from above."""
    return math.sqrt(max(size.square, 0.0) + square_error(size))


@inlined
def _least_products(work: Workspace, size: Size) -> tuple[float, float]:
    """Bound nⱼ·d from below, over the rows that have a demand and over those that have none."""
    demanding = idle = math.inf
    for j in range(work.size):
        kind, product = rounded(work.unit_demands[j]), rounded(work.products[j])
        demanding = min(demanding, where(kind == 1.0, product, math.inf))
        idle = min(idle, where(kind == 0.0, product, math.inf))
    error = size.noise * size.terms
    return demanding - error, idle - error


@inlined
def least_margin(work: Workspace, size: Size) -> float:
    """Bound the margin from below: no point of the hull is nearer to 0 than minⱼ nⱼ·d / ‖d‖."""
    demanding, idle = _least_products(work, size)
    return max(min(demanding, idle), 0.0) / longest(size)


@inlined
def proves_feasible(work: Workspace, size: Size, precision: Precision) -> Mask:
    """Say whether d shows that the secondaries with a demand do not cancel, up to the resolution.

    Two without a demand may be opposite, so their products need only be next to non-negative.
    """
    demanding, idle = _least_products(work, size)
    resolution = precision.resolution
    return (demanding > resolution * longest(size)) & (idle >= -resolution * demanding)


@inner
def proves_infeasible(work: Workspace, demands: Pointer, precision: Precision) -> bool:
    """Say whether the weights are Farkas multipliers for demands of 1 or 0, up to the resolution.

    The primary must have no weight.
    """
    demanding = 0.0
    for j in range(work.size):
        if rounded(demands[j]) == 1.0:
            demanding += rounded(work.weights[j])
    return longest(size_of(work, precision)) < OVERLAP * precision.resolution * demanding


@inlined
def proves_converged(work: Workspace, size: Size, demands: Pointer, ridge: float) -> Mask:
    """Say whether the weights meet the KKT conditions, with this ridge, to twice the noise."""
    proved = True
    for j in range(work.size):
        slack = rounded(work.products[j] + ridge * work.weights[j] - demands[j])
        weight = rounded(work.weights[j])
        residual = where((weight > 0.0) & (j != work.primary), abs(slack), -slack)
        proved &= (weight >= 0.0) & (residual <= 2.0 * size.noise * size.terms)
    return proved


@inlined
def proves_uninflated(work: Workspace, size: Size, ridge: float) -> Mask:
    """Say whether the weights can't have been made large by the rounding of a user's Gramian.

    It can reward any multiple of secondaries that cancel, which they may do if one has no demand.
    That is ruled out if the weights are not far longer than g̃₁ and d, or if the ridge charges them
    more than the rounding can pay.
    """
    all_demand, square = True, 0.0
    for j in range(work.size):
        all_demand &= abs(rounded(work.unit_demands[j])) > 0.0
        square += rounded(work.weights[j]) * rounded(work.weights[j])
    shortest = math.sqrt(max(size.square - square_error(size), 0.0))
    is_short = math.sqrt(square) <= 8.0 * max(rounded(work.weights[work.primary]), shortest)
    return all_demand | is_short | (ridge * square >= square_error(size))


@inlined
def outweighing_ridge(work: Workspace, size: Size) -> float:
    """Return the ridge that charges these weights as much as the rounding can pay."""
    square = 0.0
    for j in range(work.size):
        square += rounded(work.weights[j]) * rounded(work.weights[j])
    return square_error(size) / square


@inlined
def proves_optimal(work: Workspace, precision: Precision) -> Mask:
    """Say whether the weights by themselves prove all that is asked on a user's Gramian."""
    size = size_of(work, precision)
    converged = proves_converged(work, size, work.demands, 0.0)
    return converged & proves_feasible(work, size, precision) & proves_uninflated(work, size, 0.0)


@inlined
def unresolved_length(work: Workspace, size: Size, precision: Precision) -> float:
    """Return the length below which a user's Gramian cannot tell d from zero.

    A longer d meets every constraint once the secondaries are turned by ½√u. Its violations are
    what rounding may hide, which gives 2√u·terms, and what a ridge has left, which can give more.
    """
    violation = 0.0
    for j in range(work.size):
        violation = max(violation, rounded(work.demands[j] - work.products[j]))
    length = 2.0 * (violation + precision.error * size.terms) / math.sqrt(precision.error)
    return min(length, OVERLAP * precision.resolution * size.terms)


@inlined
def _slack(work: Workspace, row: int, size: Size) -> tuple[float, float]:
    """Return a row's slack and a bound on its error, to which the norms in its demand add."""
    error = size.noise * (size.terms + 2.0 * rounded(work.demands[row]))
    return rounded(work.products[row] - work.demands[row]), error


@inlined
def linear_bound(work: Workspace, size: Size) -> float:
    """Bound ‖d − d*‖ where the rows that may be tight are independent, or exact multiples.

    d is the exact answer for demands that differ from theirs by `residual`. That moves it by at
    most residual · √(count · trace), with the trace of the inverse of their cosines. The search's
    factor has been through many updates, so this builds a new one in its place.
    """
    outside, factored = work.inactive_demands, work.spare
    for j in range(work.size):
        outside[j], factored[j] = work.demands[j], 0.0
    count, trace, residual, bound, grew = 0, 0.0, 0.0, 0.0, True
    while grew:
        grew = False
        for j in range(work.size):
            if rounded(outside[j]) == FREE:
                continue
            slack, error = _slack(work, j, size)
            pushes = rounded(work.weights[j]) > 0.0
            if pushes or not slack - error > bound:
                outside[j], grew = FREE, True
                residual = max(residual, error + (abs(slack) if pushes else -slack))
                if rounded(factored[work.twins[j]]) == 0.0:
                    factored[work.twins[j]] = 1.0
                    trace += _extend_factor(work, count, j)
                    count += 1
        # Under this condition the noise and the factor's roundings can at most double the trace.
        if not 4.0 * count * count * size.noise * trace < 1.0:
            return math.inf
        bound = residual * math.sqrt(2.0 * count * trace)
    return bound


@inlined
def _extend_factor(work: Workspace, count: int, row: int) -> float:
    """Add a row to the factor, and return what that adds to the trace of the inverse."""
    pivot = work.cosines[row][row] - project(work, count, work.cosines[row])
    append(work, count, row, pivot)
    square = 1.0
    for i in range(count):
        square += rounded(work.coefficients[i]) * rounded(work.coefficients[i])
    return square / rounded(pivot) if rounded(pivot) > 0.0 else math.inf


@inlined
def kkt_residuals(work: Workspace, size: Size) -> tuple[float, float]:
    """Bound Σ μⱼsⱼ and the largest violation from above."""
    gap = violation = 0.0
    for j in range(work.size):
        if rounded(work.demands[j]) != FREE:
            slack, error = _slack(work, j, size)
            gap += rounded(work.weights[j]) * (abs(slack) + error)
            violation = max(violation, error - slack)
    return gap, violation


@inlined
def quadratic_bound(gap: float, violation: float, size: Size, lead: float, margin: float) -> float:
    """Bound ‖d − d*‖ however the rows depend on each other, where ‖g̃₁‖ is `lead`.

    The bound E meets E² ≤ gap + violation · (‖d‖ + lead + E) / margin.
    """
    ratio = violation / margin
    return ratio + math.sqrt(gap + ratio * (longest(size) + lead))


@inlined
def output_error(size: Size, distance: float) -> float:
    """Bound the relative error of d once it is rescaled, given a bound on ‖d − d*‖.

    The second term is for its length, which is taken from the Gramian, and for summing it.
    """
    square = max(size.square, 0.0)
    return distance / math.sqrt(square) + square_error(size) / square
