"""A problem as unit rows and their lengths, for the references that work in floating point."""

import numpy as np

from ._formats import Array
from ._problem import Answer, Problem, primary_answer, require_finite

ROUNDING = 2.0**-53


def split_rows(rows: Array) -> tuple[Array, Array, np.ndarray]:
    """rows[i] = units[i] · lengths[i] · 2^exponents[i], with no square leaving the range."""
    exponents = np.frexp(np.abs(rows).max(axis=1, initial=0.0))[1]
    with np.errstate(under="ignore"):
        scaled = np.ldexp(rows, -exponents[:, None])
        lengths = np.sqrt(np.square(scaled).sum(axis=1))
        return scaled / np.where(lengths > 0, lengths, 1.0)[:, None], lengths, exponents


def common_scale(factors: Array, lengths: Array, exponents: np.ndarray) -> tuple[Array, int]:
    """factors · lengths · 2^exponents as (values, e), the largest value near 1 in units of 2^e."""
    mantissas, powers = np.frexp(factors)
    values, powers = mantissas * lengths, powers + exponents
    present = powers[values != 0]
    top = int(present.max()) if present.size else 0
    with np.errstate(under="ignore"):
        return np.ldexp(values, powers - top), top


class UnitProblem:
    """The QP as the shortest move x with normals @ x ≥ violations, where d = start + x.

    The normals are the non-zero secondaries at length 1, in m coordinates whatever n is, and the
    larger of ‖g₁‖ and the greatest demand is near 1.
    """

    def __init__(self, problem: Problem) -> None:
        require_finite(problem.rows)
        m, n = problem.rows.shape
        self._problem = problem
        units, self._lengths, self._exponents = split_rows(problem.rows)
        factors = np.append(1.0, problem.tau)[:m]
        sizes, self._exponent = common_scale(factors, self._lengths, self._exponents)
        self._index = np.flatnonzero(self._lengths[1:]) + 1
        if n > m:
            self._basis, triangle = np.linalg.qr(units.T)
            coordinates = triangle.T
        else:
            self._basis = np.eye(n, m)
            coordinates = units @ self._basis
        self.start: Array = sizes[:1] @ coordinates[:1]
        self.normals: Array = coordinates[self._index]
        self.demands: Array = sizes[self._index]
        self.violations: Array = self.demands - self.normals @ self.start

    def optimal(self, move: Array, multipliers: Array) -> Answer:
        """The answer to the raw problem, from the move and the multipliers of the normals."""
        weights, active = np.zeros(len(self._lengths)), np.zeros(len(self._lengths), dtype=bool)
        weights[0], active[self._index] = 1.0, multipliers > 0
        with np.errstate(over="ignore", under="ignore"):
            weights[self._index] = self._per_raw_row(multipliers, self._exponent)
            direction = np.ldexp(self._basis @ (self.start + move), self._exponent)
        return Answer(True, direction, weights, active, np.zeros(len(weights)))

    def infeasible(self, ray: Array) -> Answer:
        """The answer to the raw problem, from Farkas multipliers of the normals."""
        certificate = np.zeros(len(self._lengths))
        used = self._exponents[self._index][ray > 0]
        with np.errstate(over="ignore", under="ignore"):
            middle = int(used.min() + used.max()) // 2
            certificate[self._index] = self._per_raw_row(ray / ray.max(), middle)
        return primary_answer(self._problem, certificate)

    def _per_raw_row(self, multipliers: Array, exponent: int) -> Array:
        shares = np.maximum(multipliers, 0.0) / self._lengths[self._index]
        return np.asarray(np.ldexp(shares, exponent - self._exponents[self._index]))
