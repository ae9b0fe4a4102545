"""What a file may say beside its gradients: settings, names, a saved state and a version."""

import math
import re
import unicodedata
from collections.abc import Mapping
from typing import Any

import numpy as np

from pcd_reference import DTYPES

from ._arrays import describe, plain
from ._recording import MAX_ROWS, InputError, SavedState, quote

_STATE_FIELDS = ("version", "count", "mantissa", "exponent")
_RANGES = {
    "tau": ("a number in [0, 1], or one per secondary", lambda x: 0 <= x <= 1),
    "beta": ("a number in [0, 1)", lambda x: 0 <= x < 1),
    "eps": ("a finite number that is not negative", lambda x: 0 <= x < math.inf),
    "primary": ("a row's index, from 0", lambda x: 0 <= x < MAX_ROWS and x == int(x)),
}


def check_version(version: object, what: str) -> None:
    """Refuse any version of a stored format but the first."""
    if plain(version) not in (1, "1"):
        raise InputError(
            f"the {what} has format version {quote(plain(version))}, and this release reads "
            "version 1; a newer one needs a newer pcd-harness"
        )


def read_settings(data: Mapping[Any, object]) -> dict[str, Any]:
    """Return the fields of an `SavedStep` that a mapping gives, checked."""
    found: dict[str, Any] = {}
    for name in _RANGES:
        value = _plain_if_small(data.get(name))
        if name == "tau" and isinstance(value, list | tuple):
            found[name] = tuple(_setting(name, item) for item in value)
        elif value is not None:
            found[name] = (int if name == "primary" else float)(_setting(name, value))
    if data.get("state") is not None:
        found["state"] = find_state(data["state"])
    return found


def _plain_if_small(value: object) -> Any:
    return plain(value) if math.prod(getattr(value, "shape", ())) <= MAX_ROWS else value


def _setting(name: str, value: Any) -> float:
    accepted, holds = _RANGES[name]
    try:
        number = math.nan if isinstance(value, bool) else float(value)
    except (TypeError, ValueError, OverflowError, RuntimeError):
        number = math.nan
    if not holds(number):
        raise InputError(f"{name} is {quote(value)}, and must be {accepted}")
    return number


def read_dtype(value: object) -> str:
    """Return the name of a dtype, which may be written as torch writes it."""
    name = str(value).removeprefix("torch.")
    if name not in DTYPES:
        raise InputError(f"dtype is {quote(value)}, and must be one of {', '.join(DTYPES)}")
    return name


def read_names(value: object) -> list[str] | None:
    """Return names that are safe to print: one line each, with no control characters."""
    if value is None:
        return None
    names = _plain_if_small(value)
    if not isinstance(names, list | tuple):
        raise InputError(f"names is {describe(value)}, and must be a list with one name per row")
    texts = (x.decode(errors="replace") if isinstance(x, bytes) else str(x) for x in names)
    return [_printable(text) or f"row {i + 1}" for i, text in enumerate(texts)]


def _printable(name: str) -> str:
    name = re.sub(r"\x1b\[[\d;]*m", "", unicodedata.normalize("NFC", name))
    return " ".join(
        re.sub("[\0-\x1f\x7f-\x9f\ud800-\udfff\u202a-\u202e\u2066-\u2069]", " ", name).split()
    )


def find_state(data: object, key: str | None = None) -> SavedState:
    """Return the state of a PCD from its `state_dict`, which may lie inside a checkpoint."""
    found = _states(data, "", 0)
    matching = {path: state for path, state in found.items() if key in (None, path)}
    if len(matching) > 1 or (found and not matching):
        raise InputError(
            f"holds states under {', '.join(map(quote, found))}; pick with --state-key"
        )
    if not matching:
        raise InputError(f"holds no state of a PCD: a state_dict with {', '.join(_STATE_FIELDS)}")
    (fields,) = matching.values()
    check_version(fields["version"], "state")
    try:
        count = int(fields["count"])
        mantissa = np.array(plain(fields["mantissa"]), dtype=np.float64)
        exponent = np.array(plain(fields["exponent"]), dtype=np.int64)
    except (TypeError, ValueError, OverflowError, RuntimeError) as error:
        raise InputError(f"the state is damaged ({error})") from None
    shaped = mantissa.ndim == 1 and mantissa.shape == exponent.shape
    valid = shaped and (np.isfinite(mantissa) & (mantissa >= 0) & (exponent <= 10_000)).all()
    if not (valid and 0 <= count < 2**63):
        raise InputError(
            "the state is damaged: it needs a count ≥ 0, and for each row a finite mantissa ≥ 0 "
            "and an exponent"
        )
    return SavedState(count, mantissa, exponent)


def _states(data: object, path: str, level: int) -> dict[str, dict[str, Any]]:
    found: dict[str, dict[str, Any]] = {}
    if not isinstance(data, Mapping) or level > 4:
        return found
    for key, value in data.items():
        prefix = str(key).removesuffix("mantissa")
        if prefix != str(key) and all(prefix + field in data for field in _STATE_FIELDS):
            fields = {field: data[prefix + field] for field in _STATE_FIELDS}
            found[f"{path}{prefix}".rstrip(".")] = fields
        found |= _states(value, f"{path}{key}.", level + 1)
    return found
