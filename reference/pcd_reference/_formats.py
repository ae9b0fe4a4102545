"""The four floating-point formats, and correct rounding to each."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike, NDArray

Array = NDArray[np.float64]
Mask = NDArray[np.bool_]


@dataclass(frozen=True, slots=True)
class FloatFormat:
    """The resolution and the range of a dtype."""

    unit_roundoff: float
    largest: float
    smallest_normal: float
    smallest_subnormal: float


def _binary(digits: int, top: int) -> FloatFormat:
    ulp, normal = 2.0 ** (1 - digits), 2.0 ** (1 - top)
    return FloatFormat(ulp / 2, (2 - ulp) * 2.0**top, normal, normal * ulp)


_FORMATS = {
    "float64": _binary(53, 1023),
    "float32": _binary(24, 127),
    "float16": _binary(11, 15),
    "bfloat16": _binary(8, 127),
}
DTYPES = tuple(_FORMATS)


def float_format(dtype: str) -> FloatFormat:
    """Describe one of `DTYPES`."""
    if not isinstance(dtype, str) or dtype not in _FORMATS:
        raise ValueError(f"dtype must be one of {', '.join(DTYPES)}; got {dtype!r}")
    return _FORMATS[dtype]


def round_to(values: ArrayLike, dtype: str) -> Array:
    """Round once to nearest, ties to even, into a new float64 array. Overflow gives inf."""
    largest = float_format(dtype).largest
    if dtype == "float64":
        return np.array(values, dtype=np.float64, order="C")
    exact = np.asarray(values, dtype=np.float64, order="C")
    with np.errstate(all="ignore"):
        if dtype != "bfloat16":
            return np.asarray(exact.astype(dtype), dtype=np.float64)
        # NumPy has no bfloat16, and going by way of float32 would round twice.
        last_place = np.maximum(np.frexp(exact)[1] - 8, -133)
        rounded = np.ldexp(np.rint(np.ldexp(exact, -last_place)), last_place)
        return np.asarray(np.where(np.abs(rounded) > largest, rounded * np.inf, rounded))
