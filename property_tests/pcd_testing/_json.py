"""Strict JSON for floats, and the version field that every stored format carries."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[np.float64]
Json = dict[str, Any]


def encode(value: Any) -> Any:
    """Arrays become lists, and nan and the infinities become strings that `float` reads back."""
    if isinstance(value, (np.ndarray, np.generic)):
        value = value.tolist()
    if isinstance(value, (list, tuple)):
        return [encode(entry) for entry in value]
    if isinstance(value, float) and not math.isfinite(value):
        return repr(value)
    return value


def require_version(data: object, version: int, what: str) -> None:
    """Raise ValueError unless `data` is a mapping in the given version of its format."""
    if not isinstance(data, Mapping) or "version" not in data:
        raise ValueError(f"this is not {what}: it has no `version` field")
    if data["version"] != version:
        raise ValueError(
            f"got {what} in format version {data['version']!r}, and this release reads version "
            f"{version}; a newer format needs a newer pcd-harness"
        )
