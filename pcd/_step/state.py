"""The moving average, and its form in a state dict."""

from collections.abc import Mapping
from functools import lru_cache
from typing import Any, NamedTuple, Self

import numpy as np
import torch

from pcd._arguments import check_size
from pcd._compat.tensors import ordinary
from pcd._dtypes import read_only

VERSION = 1
KEYS = ("version", "count", "mantissa", "exponent", "mantissa_low")
#: vᵢ = (mantissa + mantissa_low) · 2^exponent. The square of a float64 row needs the exponent, and
#: without the low part, the roundings of a long run would add up.
AVERAGE = np.dtype((np.record, [("mantissa", "f8"), ("exponent", "i8"), ("mantissa_low", "f8")]))


class State(NamedTuple):
    """All that one step leaves for the next. It is never changed, only replaced."""

    count: int  # type: ignore[assignment]
    averages: Any  # A read-only array, with an `AVERAGE` for each row.

    @classmethod
    @lru_cache(maxsize=32)
    def fresh(cls, size: int = 0) -> Self:
        return cls(0, read_only(np.zeros(size, AVERAGE)))

    def to_dict(self) -> dict[str, torch.Tensor]:
        """Return the state as CPU tensors."""
        values = (VERSION, self.count, *(self.averages[key].copy() for key in KEYS[2:]))
        return {key: torch.tensor(x, device="cpu") for key, x in zip(KEYS, values, strict=True)}

    @classmethod
    def from_dict(cls, saved: Mapping[str, Any]) -> Self:
        """Return a saved state, or raise ValueError. Low parts that are absent or empty are 0."""
        if (version := _entry(saved, "version", torch.int64, 0)) != VERSION:
            raise ValueError(
                f"the state has version {version}, and this pcd-harness reads version {VERSION}; "
                "upgrade it to load a newer state"
            )
        count = _entry(saved, "count", torch.int64, 0)
        if count == 0 and "mantissa" not in saved:
            return cls.fresh()
        high = _entry(saved, "mantissa", torch.float64, 1)
        exponent = _entry(saved, "exponent", torch.int64, 1)
        low = _entry(saved, "mantissa_low", torch.float64, 1) if "mantissa_low" in saved else ()
        low = low if len(low) else np.zeros_like(high)
        if not len(high) == len(exponent) == len(low):
            raise ValueError(
                f"the state has {len(high)} mantissas but {len(exponent)} exponents and "
                f"{len(low)} low parts; it must have one of each for every row"
            )
        normal = (high == 0.0) | ((high >= 0.5) & (high < 1.0))
        if count < 0 or not np.all(normal & (np.abs(low) <= 2.0**-52 * high)):
            raise ValueError(
                f"the state has count {count}, mantissa {high} and mantissa_low {low}; the count "
                "must be ≥ 0, each mantissa 0 or in [0.5, 1), and its low part within its rounding"
            )
        check_size(len(high))
        averages = np.array(list(zip(high, exponent, low, strict=True)), AVERAGE)
        return cls(int(count), read_only(averages))


def _entry(saved: Mapping[str, Any], key: str, dtype: torch.dtype, dimensions: int) -> Any:
    if key not in saved:
        raise ValueError(f"the state lacks {key!r}; it must have the keys {KEYS[:4]}")
    value = saved[key]
    if not isinstance(value, torch.Tensor) or value.dtype != dtype or value.ndim != dimensions:
        raise ValueError(
            f"the state's {key!r} is {value!r}; it must be a {dimensions}-d tensor of {dtype}"
        )
    return ordinary(f"the state's {key!r}", value).numpy(force=True)
