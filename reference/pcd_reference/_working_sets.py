"""What a set of constraints, held as equalities, says about a `UnitProblem`."""

from typing import NamedTuple

import numpy as np

from ._formats import Array
from ._unit_rows import ROUNDING, UnitProblem

NOISE = 32 * ROUNDING
"""What rounding can leave of a zero, among products of unit vectors."""
NEAR_MISS = 1e-10
"""The largest KKT error of an answer that a reference returns for want of a better one."""


class Trials(NamedTuple):
    """One row for each working set."""

    moves: Array
    multipliers: Array
    errors: Array
    """The distance from the KKT conditions, relative to the start and the move."""
    rays: Array
    """Farkas multipliers if the set has them, and zeros if not."""


def try_working_sets(unit: UnitProblem, sets: np.ndarray) -> Trials:
    """Solve by least squares for each row of `sets`, an array of indices of normals.

    The SVD of the normals is used, not their Gramian, whose condition number is the square.
    """
    left, singular, right = np.linalg.svd(unit.normals[sets], full_matrices=False)
    independent = singular > NOISE
    inverse = independent / np.where(independent, singular, 1.0)
    along = np.einsum("sij,si->sj", left, unit.violations[sets]) * inverse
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
