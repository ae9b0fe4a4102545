"""The moving average as a state dict.

Version 1 holds four CPU tensors: `version`, `count` (the steps in the average), and `mantissa`
(float64) and `exponent` (int64), with vᵢ = mantissa[i] · 2^exponent[i].
"""

from collections.abc import Mapping
from typing import Any

import numpy as np
import torch

from pcd._arguments import Floats, check_size
from pcd._kernels import record as r
from pcd._step import fields_of

VERSION = 1
KEYS = ("version", "count", "mantissa", "exponent")


def new_record(size: int) -> Floats:
    """Return the record of a fresh state."""
    record = np.zeros(r.HEADER + r.FIELDS * size + 2)
    record[r.SIZE] = size
    return record


def save_state(record: Floats) -> dict[str, torch.Tensor]:
    """Return the state in a record."""
    fields = fields_of(record)
    values = (
        VERSION,
        int(record[r.COUNT]),
        fields[r.MANTISSA],
        fields[r.EXPONENT].astype(np.int64),
    )
    return {key: torch.tensor(value, device="cpu") for key, value in zip(KEYS, values, strict=True)}


def load_state(state: Mapping[str, Any]) -> Floats:
    """Return a record that holds a saved state, or raise ValueError with what is wrong with it."""
    version = _entry(state, "version", torch.int64, 0)
    if version != VERSION:
        raise ValueError(
            f"the state has version {version}, and this pcd-harness reads version {VERSION}; "
            "upgrade it to load a newer state"
        )
    count = _entry(state, "count", torch.int64, 0)
    mantissa = _entry(state, "mantissa", torch.float64, 1)
    exponent = _entry(state, "exponent", torch.int64, 1)
    if len(mantissa) != len(exponent):
        raise ValueError(f"the state has {len(mantissa)} mantissas but {len(exponent)} exponents")
    if count < 0 or not np.all((mantissa == 0.0) | ((mantissa >= 0.5) & (mantissa < 1.0))):
        raise ValueError(
            f"the state has count {count} and mantissa {mantissa}; "
            "the count must be ≥ 0, and each mantissa 0 or in [0.5, 1)"
        )
    check_size(len(mantissa))
    record = new_record(len(mantissa))
    record[r.COUNT] = count
    fields_of(record)[[r.MANTISSA, r.EXPONENT]] = mantissa, exponent
    return record


def _entry(state: Mapping[str, Any], key: str, dtype: torch.dtype, dimensions: int) -> Any:
    if key not in state:
        raise ValueError(f"the state lacks {key!r}; it must have the keys {KEYS}")
    value = state[key]
    if not isinstance(value, torch.Tensor) or value.dtype != dtype or value.ndim != dimensions:
        raise ValueError(
            f"the state's {key!r} is {value!r}; it must be a {dimensions}-d tensor of {dtype}"
        )
    return value.numpy(force=True)
