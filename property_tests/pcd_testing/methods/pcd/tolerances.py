"""PCD's tolerances, each with its derivation. u is the unit roundoff of the input's dtype.

Errors are relative to the norm of the answer. A check starts from the smallest tolerance that can
apply and computes the dearer parts only when that is exceeded, so the tolerance recorded with a
pass can be below the one that a failure would have had to exceed.
"""

import math
from collections.abc import Iterable
from functools import cache
from random import Random

from pcd_reference import float_format

FACTOR = 32
"""The pass mark is FACTOR · (spread + u) + floor: a few dozen roundings at the problem's own
sensitivity, which a careful implementation in the input's dtype stays within."""
PROMISE = 2
"""`pcd.PCD` promises PROMISE · u + floor: one rounding of the output, and as much again."""

LOW_FLOOR, HIGH_FLOOR = 1e-11, 1e-6
WELL_CONDITIONED = 0.05
"""The low floor holds where the smallest singular value σ of the tight unit rows and the ratio
ρ = ‖d̃‖ / terms both reach this. A float64 Gramian then costs about 1e-16 / (σρ²) = 1e-12."""
TIGHT = 1e-9
"""A constraint counts as tight when its slack is at most this share of the terms."""

SHORT = 1e-9
"""From a Jacobian, a direction or a demand of this share of ‖g̃₁‖ is too long to be called zero."""
VANISHED = 2
"""Without demands, a direction of at most VANISHED · u · ‖g̃₁‖ must be called zero."""

SAMPLES = (3, 29)
"""Perturbed problems behind a spread: a few at first, and many more before anything fails."""
EXCHANGES = 256
"""The working sets that are tried at a degenerate vertex before an answer from a Gramian fails."""
FRAGILITY = 4
"""Without demands, secondaries nearer to cancelling than the resolution may be taken as cancelling
exactly or not, which moves rows by up to twice the must-solve margin. Sampled moves of that margin
seldom find the worst direction, so their effect is doubled once for each reason."""

REFERENCE = 1e-6
"""A floating-point reference is taken to be right within the high floor."""


@cache
def margin_limits(dtype: str, gramian: bool) -> tuple[float, float]:
    """The margin up to which a problem must be infeasible, and from which it must be solved.

    Rounding moves a unit row by u. A Gramian holds the margin's square, hence the roots.
    """
    u = float_format(dtype).unit_roundoff
    return (2 * math.sqrt(u), 16 * math.sqrt(u)) if gramian else (u, max(16 * u, 1e-6))


def trainer_limits(dtype: str) -> tuple[float, float]:
    """The same for rows that a trainer computes, where `dtype` is its coarsest arithmetic.

    A backward pass rounds many times. Secondaries that cancel in real arithmetic came out up to
    2e-6 apart in float32, and 4u in half precision, and the limits leave room above that.
    """
    if dtype.endswith("16"):
        u = float_format(dtype).unit_roundoff
        return 6 * u, 16 * u
    return (1e-4, 1e-3) if dtype == "float32" else margin_limits(dtype, False)


def cancellation_limit(u: float, gramian: bool) -> float:
    """The share of its terms beyond which a direction must not be called zero."""
    return 16 * math.sqrt(u) if gramian else max(16 * u, SHORT)


def pass_mark(u: float, spread: float = 0.0, floor: float = LOW_FLOOR) -> float:
    """The error allowed to any implementation."""
    return FACTOR * (spread + u) + floor


def gramian_shift(u: float, terms: float, singular_values: Iterable[float]) -> float:
    """How far d moves when each entry of the unit rows' Gramian moves by u.

    A rounded Gramian may have no rows at all, so this is derived and not sampled. Each slack is a
    sum of weights times entries and moves by u · terms. Along a singular direction σ of the tight
    rows that takes a change of u · terms / σ in d. The multipliers cannot change by more than
    their own size, which moves d by σ · terms, so the shift never exceeds √u · terms.
    """
    gains = (min(u / sigma, sigma) for sigma in singular_values if sigma)
    return terms * (u + max(gains, default=0.0))


def gramian_norm_shift(u: float, terms: float) -> float:
    """‖d‖² = wᵀGw moves by u · terms², where `terms` is relative to ‖d‖."""
    return u * terms * terms


def powers_of_two(rng: Random, dtype: str, count: int = 1) -> list[list[float]]:
    """Factors that change no digit of a row: far from 1, and near it for a claim that needs that.

    The draw is the same under any claim, so a failure within a claim shows under that claim too.
    """
    far = 3 if dtype == "float16" else 60 if dtype == "float64" else 20
    return [
        [2.0 ** (rng.choice((-1, 1)) * rng.randint(1, reach)) for _ in range(count)]
        for reach in (far, 3)
    ]
