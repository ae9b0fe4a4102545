"""What a set of constraints, held as equalities, says about a `UnitProblem`."""

import math
from typing import NamedTuple

import numpy as np

from ._formats import Array
from ._problem import Answer
from ._unit_rows import ROUNDING, UnitProblem

NOISE = 32 * ROUNDING
"""What rounding can leave of a zero, among products of unit vectors."""
NEAR_MISS = 1e-11
"""The largest KKT error of an answer that a reference returns for want of a better one."""


class Trials(NamedTuple):
    """One row for each working set."""

    moves: Array
    multipliers: Array
    errors: Array
    """The distance from the KKT conditions, relative to the start and the move."""
    rays: Array
    """Farkas multipliers if the set has them, and zeros if not."""


class Choice:
    """The best of the working sets seen so far."""

    def __init__(self, unit: UnitProblem) -> None:
        self.error = math.inf
        self._unit = unit

    def consider(self, sets: np.ndarray) -> Answer | None:
        """Try more sets, and return an answer if one of them settles the problem."""
        trials = try_working_sets(self._unit, sets)
        if trials.rays.any():
            return self._unit.infeasible(trials.rays[trials.rays.any(axis=1).argmax()])
        best = trials.errors.argmin()
        if trials.errors[best] < self.error:
            self.error = trials.errors[best]
            self._best = trials.moves[best], trials.multipliers[best]
        return self._unit.optimal(*self._best) if self.error <= NOISE else None

    def near_miss(self) -> Answer | None:
        """The best answer, if it is close enough when there is nothing left to try."""
        return self._unit.optimal(*self._best) if self.error <= NEAR_MISS else None


def try_working_sets(unit: UnitProblem, sets: np.ndarray) -> Trials:
    """Solve by least squares for each row of `sets`, an array of indices of normals.

    The SVD of the normals is used, not their Gramian, whose condition number is the square.
    """
    left, singular, right = np.linalg.svd(unit.normals[sets], full_matrices=False)
    independent = singular > NOISE
    inverse = independent / np.where(independent, singular, 1.0)
    # The start is projected directly. Through the violations, its rounding would be divided by
    # the singular values, and would miss the apex of a thin cone.
    along = np.einsum("sij,si->sj", left, unit.demands[sets]) * inverse
    along -= (right @ unit.start) * independent
    moves = np.einsum("sj,sjk->sk", along, right)
    pushes = np.einsum("sij,sj->si", left, along * inverse)

    place = np.arange(len(sets))[:, None], sets
    slacks = moves @ unit.normals.T - unit.violations
    size = np.linalg.norm(unit.start) + np.linalg.norm(moves, axis=1) + unit.demands.max()
    # Releasing constraint j would move d by μⱼ over the norm of row j of the pseudo-inverse.
    reach = np.maximum(np.linalg.norm(left * inverse[:, None], axis=2), 1.0)
    errors = np.maximum(-slacks.min(axis=1), (-pushes / reach).max(axis=1))
    errors = np.maximum(errors, np.abs(slacks[place]).max(axis=1)) / size
    multipliers, rays = np.zeros_like(slacks), np.zeros_like(slacks)
    multipliers[place] = pushes

    if not independent[:, -1].all():
        null = left[:, :, -1] * np.sign(left[:, :, -1].sum(axis=1, keepdims=True))
        rays[place] = np.where(null > NOISE, null, 0.0)
        rays *= refutes(unit, rays, NOISE)[:, None]
    return Trials(moves, multipliers, errors, rays)


def refutes(unit: UnitProblem, rays: Array, tolerance: float) -> np.ndarray:
    """Whether each y ≥ 0 cancels the normals, and demands more than its residue could supply."""
    residue = np.linalg.norm(rays @ unit.normals, axis=-1)
    total = rays.sum(axis=-1)
    doubt = (residue + NOISE * total) * ((rays > 0) * unit.demands).max(axis=-1)
    return np.asarray((residue <= tolerance * total) & (rays @ unit.demands > 1e4 * doubt))
