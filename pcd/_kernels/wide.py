"""Non-negative numbers as (mantissa, exponent), since squares of float64 rows overflow."""

import math

from pcd._kernels.subroutines import inner

Wide = tuple[float, int]


@inner
def wide(value: float, exponent: int) -> Wide:
    """Return value · 2^exponent."""
    mantissa, more = math.frexp(value)
    return mantissa, exponent + more if value != 0.0 else 0


@inner
def narrow(number: Wide, shift: int) -> float:
    """Return number · 2^shift as a float, which may be 0 or inf."""
    return math.ldexp(number[0], max(-4000, min(number[1] + shift, 4000)))


@inner
def times(a: Wide, b: Wide) -> Wide:
    return a[0] * b[0], a[1] + b[1]


@inner
def over(a: Wide, b: Wide) -> Wide:
    return a[0] / b[0], a[1] - b[1]


@inner
def plus(a: Wide, b: Wide) -> Wide:
    top = b[1] if a[0] == 0.0 else a[1] if b[0] == 0.0 else max(a[1], b[1])
    return wide(narrow(a, -top) + narrow(b, -top), top)


@inner
def root(a: Wide) -> Wide:
    return math.sqrt(a[0] * (1 + (a[1] & 1))), a[1] >> 1
