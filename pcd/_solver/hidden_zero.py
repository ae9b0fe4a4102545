"""Whether a ridge has given a direction to a problem that has none, on a user's Gramian.

A ridge that outweighs the worst rounding of many rows also opens a wedge that the Gramian shows to
be shut. Less of it shuts the wedge, but lets rounding inflate the terms. See docs/method.md.
"""

import math

from pcd._native.compiling import inlined
from pcd._solver import certificates as c
from pcd._solver.double_double import Real, rounded
from pcd._solver.feasibility import has_demand, search
from pcd._solver.precision import Precision
from pcd._solver.workspace import Workspace


@inlined
def may_be_zero(work: Workspace, precision: Precision) -> bool:
    """Say whether nothing is demanded, and the violations together could account for all of d."""
    violations = 0.0
    for j in range(work.size):
        violations += max(rounded(work.demands[j] - work.products[j]), 0.0)
    length = 2.0 * violations / math.sqrt(precision.error)
    return not has_demand(work) and c.size_of(work, precision).square < length * length


@inlined
def is_zero(work: Workspace, primary_length: Real, precision: Precision) -> bool:
    """Say whether the least ridge gives zero, and not by inflating the terms.

    Two ridges that outweigh the rounding show the second: either d is short even with the larger,
    or that halves the terms, so that a wedge holds most of them. This spends the weights.
    """
    ridge, limit = precision.ridge, 2.0 * precision.resolution
    size = _size_with(work, primary_length, precision, ridge)
    if c.longest(size) > limit * size.terms:
        return False
    while ridge < c.outweighing_ridge(work, size):
        ridge = 1.125 * c.outweighing_ridge(work, size)
        size = _size_with(work, primary_length, precision, ridge)
    damped = _size_with(work, primary_length, precision, 4.0 * ridge)
    return 2.0 * damped.terms < size.terms or c.longest(damped) < 1.25 * limit * damped.terms


@inlined
def _size_with(work: Workspace, primary_length: Real, precision: Precision, ridge: float) -> c.Size:
    """Solve with this ridge, which is raised only where the cosines are indefinite even so."""
    roundoff, _, resolution, _, least = precision
    as_if_exact = Precision(roundoff, roundoff, resolution, roundoff, least)
    search(work, primary_length, work.demands, as_if_exact, False, ridge)
    return c.size_of(work, precision)
