"""COSMOS's tolerances, with their derivations."""

from pcd_reference import float_format

FACTOR = 32
"""A few dozen roundings of the terms, which a careful implementation stays within."""


def mark(dtype: str, terms: float, lambda_: float) -> float:
    """The absolute error allowed in a value or gradient: roundings of its terms.

    A term that underflows is off by a subnormal step, before or after λ multiplies it.
    """
    number = float_format(dtype)
    return FACTOR * (number.unit_roundoff * terms + number.smallest_subnormal * (1 + lambda_))


def difference_mark(step: float) -> float:
    """Central differences in float64 err by step² from curvature and 2⁻⁵³ / step from rounding."""
    return FACTOR * (step * step + 2.0**-53 / step)
