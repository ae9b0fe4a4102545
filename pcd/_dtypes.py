"""The four dtypes and their limits."""

from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray

Floats = NDArray[np.float64]
Integers = NDArray[np.int64]


class Limits(NamedTuple):
    """A dtype's unit roundoff and its smallest normal number."""

    unit: float
    smallest: float


LIMITS: dict[Any, Limits] = {
    dtype: Limits(torch.finfo(dtype).eps / 2, torch.finfo(dtype).smallest_normal)
    for dtype in (torch.float64, torch.float32, torch.float16, torch.bfloat16)
}
_NUMPY_NAMES = {np.float64: torch.float64, np.float32: torch.float32, np.float16: torch.float16}


def limits_of(name: str, dtype: Any) -> Limits:
    """Return the limits of the torch or NumPy dtype of the argument `name`, or refuse it."""
    limits = LIMITS.get(_NUMPY_NAMES.get(dtype.type) if isinstance(dtype, np.dtype) else dtype)
    if limits is None:
        raise TypeError(
            f"{name} has dtype {dtype}; it must be a floating-point dtype: "
            "float64, float32, float16 or bfloat16"
        )
    return limits


def read_only(array: Any) -> Any:
    """Freeze an array of a record. numba takes one that can be written for another type."""
    array.setflags(False)
    return array
