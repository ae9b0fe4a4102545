"""DualProj, UPGrad and MGDA, solved in integers and proved by the referee's KKT test.

All three lie in the cone K = {d : gᵢ·d ≥ 0 for every i}. Each takes finite rows, at least one.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from operator import mul

import numpy as np
from numpy.typing import ArrayLike

from ._dyadic import root, to_float
from ._formats import Array
from ._lattice import Lattice
from ._problem import Problem, as_problem, lattice_of, require_finite
from ._projection import project


@dataclass(frozen=True, eq=False)
class ConeAnswer:
    """The direction, as the sum of one part for each QP that the method solves.

    Each part is rounded once. No two of them conflict, so their sum loses no digits.
    """

    parts: Array
    terms: Array
    """For each part, the summed lengths of the multiples of rows that add up to it."""
    weights: Array
    """Such that direction = weights @ rows. One beyond float64's range is inf or 0."""

    @property
    def direction(self) -> Array:
        """The method's output."""
        return np.asarray(self.parts.sum(axis=0))


_Combination = tuple[list[int], int, int]
"""(weights, exponent, denominator) for Σ weights[i] · aᵢ · 2^exponent / denominator."""


def exact_dualproj(rows: Problem | ArrayLike) -> ConeAnswer:
    """The projection of the mean row on K (Lopez-Paz and Ranzato, 2017)."""
    lattice = lattice_of(checked_rows(rows))
    low = min(lattice.exponents)
    total = [1 << (exponent - low) for exponent in lattice.exponents]
    return _answer(lattice, [_share_of_projection(lattice, total, low)])


def exact_upgrad(rows: Problem | ArrayLike) -> ConeAnswer:
    """The mean of the rows' projections on K (Quinton and Rey, 2024). Part i is that of row i."""
    lattice = lattice_of(checked_rows(rows))
    axes = np.eye(len(lattice.gram), dtype=int).tolist()
    pairs = zip(axes, lattice.exponents, strict=True)
    return _answer(lattice, [_share_of_projection(lattice, *pair) for pair in pairs])


def exact_mgda(rows: Problem | ArrayLike) -> ConeAnswer:
    """The shortest vector in the rows' convex hull (Désidéri, 2012).

    The multipliers of the shortest y with gᵢ·y ≥ 1, scaled to sum to 1, are its weights. Where
    there is no such y, Farkas's multipliers are weights that give 0.
    """
    lattice = lattice_of(checked_rows(rows))
    top = max(lattice.exponents)
    bounds = [1 << (top - exponent) for exponent in lattice.exponents]
    multipliers, _ = project(lattice.gram, [0] * len(bounds), dict(enumerate(bounds)))
    return _answer(lattice, [(multipliers, top, sum(map(mul, multipliers, bounds)))])


def checked_rows(rows: Problem | ArrayLike) -> Problem:
    """Refuse rows for which the three methods are not defined."""
    problem = as_problem(rows)
    if not len(problem.rows):
        raise ValueError(f"rows must hold at least one row; got shape {problem.rows.shape}")
    require_finite(problem.rows)
    return problem


def _share_of_projection(lattice: Lattice, start: list[int], exponent: int) -> _Combination:
    """1/m of the projection on K of x = Σ start[i] · aᵢ · 2^exponent.

    That projection is x plus the shortest move z with aⱼ·z ≥ −aⱼ·x.
    """
    bounds = {j: -sum(map(mul, row, start)) for j, row in enumerate(lattice.gram)}
    move, denominator = project(lattice.gram, [0] * len(start), bounds)
    weights = [x * denominator + z for x, z in zip(start, move, strict=True)]
    return weights, exponent, denominator * len(start)


def _answer(lattice: Lattice, parts: Sequence[_Combination]) -> ConeAnswer:
    lengths = [root(row[i]) for i, row in enumerate(lattice.gram)]
    terms, shares = [], []
    for weights, exponent, denominator in parts:
        pairs = zip(weights, lengths, strict=True)
        terms.append(sum(to_float(w * size, exponent + e, denominator) for w, (size, e) in pairs))
        places = zip(weights, lattice.exponents, strict=True)
        shares.append([to_float(w, exponent - e, denominator) for w, e in places])
    directions = np.array([lattice.combine(*part) for part in parts])
    total = np.array([sum(column) for column in zip(*shares, strict=True)])
    return ConeAnswer(directions, np.array(terms), total)
