"""An explanation as strict JSON, written piece by piece because a direction can be very long."""

import json
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from pcd_testing.core.files import encode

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
                entries = piece.tolist() if np.isfinite(piece).all() else encode(piece)
                yield (", " if start else "") + json.dumps(entries)[1:-1]
            yield "]"
        elif key in ("objectives", "solvers"):
            yield "[" + ",".join(f"\n    {json.dumps(_short(row))}" for row in value) + "\n  ]"
        else:
            yield json.dumps(encode(value))
    yield "\n}\n"


def _short(row: Mapping[str, Any]) -> dict[str, Any]:
    return {key: encode(x) if np.size(x) <= _LONGEST_ASIDE else None for key, x in row.items()}
