"""How far a claimed answer is from the KKT conditions or Farkas's, however it was found."""

import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from ._formats import Array
from ._problem import Problem, is_finite, require_finite
from ._unit_rows import common_scale, split_rows


@dataclass(frozen=True, slots=True)
class KKTResiduals:
    """Lengths, each over the size of the terms: ‖g₁‖ + Σ |μⱼ|‖gⱼ‖, or the largest demand if more.

    The slack of constraint j is gⱼ·d/‖gⱼ‖ − τⱼ‖gⱼ‖. Residuals near 1e-16 are rounding. They bound
    the backward error: where the terms cancel, d itself can still be far from the exact answer.
    """

    stationarity: float
    """‖d − g₁ − Σ μⱼgⱼ‖, or |weights[0] − 1|‖g₁‖ if more."""
    primal: float
    """The most negative slack."""
    dual: float
    """The most negative μⱼ‖gⱼ‖."""
    complementarity: float
    """The greatest min(μⱼ‖gⱼ‖, slack): a constraint that pushes though it is not tight."""


@dataclass(frozen=True, slots=True)
class FarkasResiduals:
    """Lengths, each over Σ |yⱼ|‖gⱼ‖. A certificate has the first two at 0 and the last above it."""

    negativity: float
    """The most negative yⱼ‖gⱼ‖."""
    cancellation: float
    """‖Σ yⱼgⱼ‖."""
    demand: float
    """Σ yⱼτⱼ‖gⱼ‖², further divided by the length of the longest row that y uses."""


def kkt_residuals(
    problem: Problem, weights: ArrayLike, direction: ArrayLike | None = None
) -> KKTResiduals:
    """Judge weights [1, μ₂, …] and a direction, which is weights @ rows unless given.

    Every residual is inf if the claim holds a nan or an inf.
    """
    require_finite(problem.rows)
    m, n = problem.rows.shape
    claimed = _vector("weights", weights, m)
    given = np.zeros(n) if direction is None else _vector("direction", direction, n)
    if not (is_finite(claimed) and is_finite(given)):
        return KKTResiduals(math.inf, math.inf, math.inf, math.inf)
    if not m:
        return KKTResiduals(math.inf if given.any() else 0.0, 0.0, 0.0, 0.0)

    units, lengths, exponents = split_rows(problem.rows)
    factors = np.array([claimed, [1.0, *problem.tau]])
    (terms, wanted), exponent = common_scale(factors, lengths, exponents)
    pushes, demands = terms[1:], wanted[1:]
    size = max(wanted[0] + np.abs(pushes).sum(), demands.max(initial=0.0))
    if not size:
        wrong = given.any() or terms[0]
        return KKTResiduals(math.inf if wrong else 0.0, 0.0, 0.0, 0.0)
    with np.errstate(all="ignore"):
        d = terms @ units if direction is None else np.ldexp(given, -exponent)
        gap = d - wanted[0] * units[0] - pushes @ units[1:]
        slacks = units[1:] @ d - demands
        residuals = (
            np.maximum(np.sqrt(gap @ gap), abs(terms[0] - wanted[0])),
            -slacks.min(initial=0.0),
            -pushes.min(initial=0.0),
            np.minimum(pushes, slacks).max(initial=0.0),
        )
        return KKTResiduals(
            *(abs(float(r / size)) if r < math.inf else math.inf for r in residuals)
        )


def farkas_residuals(problem: Problem, certificate: ArrayLike) -> FarkasResiduals:
    """Judge multipliers y of the raw rows, one per row, as a proof that no d is feasible.

    The primary is no constraint, so its entry is ignored. A certificate that is all zero or not
    finite has infinite cancellation and no demand.
    """
    require_finite(problem.rows)
    ray = _vector("certificate", certificate, len(problem.rows))[1:]
    units, lengths, exponents = split_rows(problem.rows[1:])
    used = (ray != 0) & (lengths > 0)
    if not (is_finite(ray) and used.any()):
        return FarkasResiduals(0.0, math.inf, 0.0)
    terms, _ = common_scale(ray, lengths, exponents)
    relative, _ = common_scale(used.astype(np.float64), lengths, exponents)
    with np.errstate(under="ignore"):
        terms /= np.abs(terms).sum()
        demand = float(terms @ (problem.tau * relative / relative.max()))
        cancellation = float(np.linalg.norm(terms @ units))
    negativity = abs(float(terms.min(initial=0.0)))
    if not demand and (ray[used] > 0).all() and problem.tau[used].any():
        demand = math.ulp(0.0)  # Positive terms underflowed, and the sign is what counts.
    return FarkasResiduals(negativity, cancellation, demand)


def _vector(name: str, values: ArrayLike, length: int) -> Array:
    vector = np.asarray(values, dtype=np.float64)
    if vector.shape != (length,):
        raise ValueError(f"{name} must have shape ({length},); got shape {vector.shape}")
    return vector
