"""Between the float64 arrays of a case and the tensors of a target."""

import numpy as np
import torch
from torch import Tensor

from pcd_reference import DTYPES

from ._json import Array

TORCH_DTYPES: dict[str, torch.dtype] = {name: getattr(torch, name) for name in DTYPES}


def to_tensor(values: Array, dtype: str, device: str) -> Tensor:
    """A tensor with its own memory. The values must already be rounded to `dtype`."""
    if dtype == "bfloat16":
        tensor = torch.from_numpy(values.astype(np.float32)).bfloat16()
    else:
        tensor = torch.from_numpy(values.astype(dtype))
    return tensor if device == "cpu" else tensor.to(device)


def to_array(value: object) -> Array | None:
    """A float64 copy of a tensor, an array or a list, or None of anything that is not numbers."""
    try:
        if isinstance(value, Tensor):
            value = (value.float() if value.dtype is torch.bfloat16 else value).numpy(force=True)
        array = np.asarray(value)
    except (TypeError, ValueError, RuntimeError):
        return None
    return array.astype(np.float64) if array.dtype.kind in "biuf" else None


def unchanged(given: object, original: Array) -> bool:
    """Whether what a target was given still holds the original numbers."""
    now = to_array(given)
    if now is None:
        return False
    return now.tobytes() == original.tobytes() or np.array_equal(now, original, equal_nan=True)
