"""An explanation as strict JSON, written piece by piece because a direction can be very long."""

import json
import math
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

_PIECE = 1 << 16
_LONGEST_ASIDE = 1000


def as_json(found: Mapping[str, Any]) -> Iterator[str]:
    """Yield the text of one object, in which nan and the infinities are strings."""
    for i, (key, value) in enumerate(found.items()):
        yield f'{"," if i else "{"}\n  "{key}": '
        if key == "direction" and value is not None:
            yield "["
            for start in range(0, len(value), _PIECE):
                piece = value[start : start + _PIECE]
                entries = piece.tolist() if np.isfinite(piece).all() else _plain(piece.tolist())
                yield (", " if start else "") + json.dumps(entries)[1:-1]
            yield "]"
        elif isinstance(value, list) and value and isinstance(value[0], Mapping):
            yield "[\n    " + ",\n    ".join(json.dumps(_plain(row)) for row in value) + "\n  ]"
        else:
            yield json.dumps(_plain(value))
    yield "\n}\n"


def _plain(value: Any) -> Any:
    if isinstance(value, np.ndarray):
        return _plain(value.tolist()) if value.shape[-1] <= _LONGEST_ASIDE else None
    if isinstance(value, Mapping):
        return {key: _plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    if isinstance(value, np.generic):
        value = value.item()
    return repr(value) if isinstance(value, float) and not math.isfinite(value) else value
