"""The referee: the QP and the margin, solved in integers and rounded once at the end."""

import math
from collections.abc import Iterable, Sequence

import numpy as np
from numpy.typing import ArrayLike

from ._dyadic import BITS, Dyadic, dyadic, root, to_float
from ._formats import Array
from ._lattice import Lattice
from ._problem import Answer, Problem, as_problem, lattice_of, primary_answer
from ._projection import Projection, project


def solve_exact(problem: Problem) -> Answer:
    """Solve the QP for the bits given, and prove the answer by KKT or Farkas.

    Each entry is the exact value, correctly rounded: a weight beyond float64's range is inf or
    0, while `active` and `direction` stay right. Beyond 256 columns the direction is summed in
    double-double arithmetic instead, to about 1e-30 of its terms.
    """
    lattice = lattice_of(problem)
    exponents = lattice.exponents
    if not exponents:
        return primary_answer(problem)
    factors = [(1, exponent) for exponent in exponents]
    (weights, denominator), unit = solve_scaled(lattice.gram, factors, 0, problem.tau.tolist())
    if not denominator:
        return primary_answer(problem, raw_certificate(weights, exponents))
    if not any(weights[1:]):
        return primary_answer(problem)
    multipliers = [
        to_float(weight, unit - exponent, denominator) if weight else 0.0
        for weight, exponent in zip(weights, exponents, strict=True)
    ]
    return Answer(
        True,
        lattice.combine(weights, unit, denominator),
        np.array(multipliers),
        np.array([False, *map(bool, weights[1:])]),
        np.zeros(len(weights)),
    )


def solve_scaled(
    gram: list[list[int]], factors: Sequence[Dyadic], primary: int, tau: Sequence[float]
) -> tuple[Projection, int]:
    """Solve the QP on the rows factors[i] · aᵢ. The projection is in units of 2^(second result).

    Dividing constraint j by its factor leaves aⱼ·d ≥ τⱼ · factors[j] · ‖aⱼ‖², so the factors never
    touch the Gramian, and rounding them cannot make dependent rows independent.
    """
    lead, unit = factors[primary]
    lead_exponent = unit
    demands = []
    for k, (share, power) in enumerate(map(dyadic, tau)):
        j = k + (k >= primary)
        factor, exponent = factors[j]
        demand = share * factor * gram[j][j]
        if demand and power + exponent < unit:
            unit = power + exponent
        demands.append((j, demand, power + exponent))
    start = [0] * len(gram)
    start[primary] = lead << (lead_exponent - unit)
    bounds = {j: demand and demand << (exponent - unit) for j, demand, exponent in demands}
    return project(gram, start, bounds), unit


def raw_certificate(ray: Sequence[int], exponents: Sequence[int]) -> Array:
    """Farkas multipliers of the float rows. The largest is 1, unless another would underflow.

    No float64 vector holds multipliers more than 1e615 apart: the smallest then lose digits.
    """
    sizes = {j: y.bit_length() - exponents[j] for j, y in enumerate(ray) if y}
    top = max(sizes, key=sizes.__getitem__)
    lift = min(max(sizes[top] - min(sizes.values()) - 1000, 0), 1022)
    pairs = zip(ray, exponents, strict=True)
    return np.array([to_float(y, exponents[top] - e + lift, ray[top]) for y, e in pairs])


def margin(secondary_rows: Problem | ArrayLike) -> float:
    """The distance from the origin to the convex hull of the non-zero rows at unit length.

    It is exactly 0 if and only if the hull holds the origin, and inf when no row is left. Given
    a `Problem`, this is the margin of its secondaries, and reuses the work of solving it.
    """
    lattice = lattice_of(as_problem(secondary_rows))
    first = 1 if isinstance(secondary_rows, Problem) else 0
    return margin_of(lattice, range(first, len(lattice.gram)))


def margin_of(lattice: Lattice, secondaries: Iterable[int]) -> float:
    """The margin is 1/‖d‖ for the shortest d with aⱼ·d ≥ ‖aⱼ‖, and 0 if there is no such d."""
    gram = lattice.gram
    norms = {j: math.isqrt(gram[j][j] << 2 * BITS) for j in secondaries if gram[j][j]}
    if len(norms) < 2:
        return 1.0 if norms else math.inf
    weights, denominator = project(gram, [0] * len(gram), norms)
    if not denominator:
        return 0.0
    square = sum(weights[j] * norm for j, norm in norms.items())  # ‖d‖², by complementarity
    return max(to_float(*root(denominator, square, 2 * BITS)), math.ulp(0.0))
