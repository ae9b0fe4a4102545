"""Numbers held as (integer, exponent of two), which neither overflow nor underflow."""

import math
from collections.abc import Sequence

Dyadic = tuple[int, int]

BITS = 128
"""The least precision of a square root."""
_SUM_BITS = 192


def dyadic(value: float) -> Dyadic:
    """A finite float, exactly."""
    numerator, denominator = value.as_integer_ratio()
    return numerator, 1 - denominator.bit_length()


def add(a: int, a_exponent: int, b: int, b_exponent: int) -> Dyadic:
    """The sum of two non-negative numbers, cut to about 192 bits."""
    if not a:
        a_exponent = b_exponent
    elif not b:
        b_exponent = a_exponent
    exponent = max(a.bit_length() + a_exponent, b.bit_length() + b_exponent) - _SUM_BITS
    a_shift, b_shift = a_exponent - exponent, b_exponent - exponent
    a = a << a_shift if a_shift >= 0 else a >> -a_shift
    b = b << b_shift if b_shift >= 0 else b >> -b_shift
    return a + b, exponent


def root(numerator: int, denominator: int = 1, exponent: int = 0) -> Dyadic:
    """√(numerator / denominator · 2^exponent), to `BITS` bits."""
    shift = 2 * BITS + denominator.bit_length() - numerator.bit_length()
    shift += (shift - exponent) & 1
    scaled = numerator << shift if shift >= 0 else numerator >> -shift
    return math.isqrt(scaled // denominator), (exponent - shift) // 2


def to_float(numerator: int, exponent: int = 0, denominator: int = 1) -> float:
    """numerator · 2^exponent / denominator, correctly rounded; ±inf beyond float64's range."""
    size = numerator.bit_length() + exponent - denominator.bit_length()
    if not numerator or size < -1100:
        return 0.0
    if size < 1100:
        try:
            if exponent >= 0:
                return (numerator << exponent) / denominator
            return numerator / (denominator << -exponent)
        except OverflowError:
            pass
    return math.inf if numerator > 0 else -math.inf


def to_floats(numerators: Sequence[int], exponent: int, denominator: int) -> list[float]:
    """`to_float` of each numerator, sooner."""
    if -10_000 < exponent < 10_000:
        up, divisor = max(exponent, 0), denominator << max(-exponent, 0)
        try:
            return [(numerator << up) / divisor for numerator in numerators]
        except OverflowError:
            pass
    return [to_float(numerator, exponent, denominator) for numerator in numerators]


def split(integer: int, exponent: int) -> tuple[float, int]:
    """The same number as (float in ±[0.5, 1], exponent), like `math.frexp`."""
    bits = integer.bit_length()
    return integer / (1 << bits), exponent + bits
