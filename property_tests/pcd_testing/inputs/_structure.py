"""Make sense of what a JSON, NumPy or torch file holds."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any

from ._arrays import Converter, depth, describe, stack
from ._by_parameter import are_split_rows, is_split, join
from ._cases import is_case, read_case
from ._recording import MAX_ROWS, MAX_STEPS, InputError, Recording, SavedStep, quote, too_many_rows
from ._settings import check_version, read_dtype, read_names, read_settings

_MATRIX_KEYS = ("jacobians", "jacobian", "gradients", "grads", "rows", "gramians", "gramian")
_ROW_KEYS = ("gradient", "grad", "row", "values")
_SETTINGS = ("tau", "beta", "eps", "primary", "dtype", "state")
_EXPECTED = "a Jacobian has 2 dimensions (objectives, parameters), and a sequence of them has 3"


def interpret(data: object, key: str | None, *, tall: bool) -> Recording:
    """Return the steps in `data`, or in its part named `key`."""
    return _Interpreter(tall).recording(data if key is None else _pick(data, key))


def _pick(data: object, key: str) -> object:
    if isinstance(data, Mapping):
        parts = {str(name): value for name, value in data.items()}
    else:
        items = data if isinstance(data, list) else []
        parts = {str(item.get("name")): item for item in items if isinstance(item, Mapping)}
    if key not in parts:
        raise InputError(f"has nothing under --key {quote(key)}; it has {_listed(parts)}")
    if isinstance(data, Mapping) and not isinstance(parts[key], Mapping):
        beside = {name: parts[name] for name in (*_SETTINGS, "names") if name in parts}
        return beside | {key if key in _MATRIX_KEYS else "jacobian": parts[key]}
    return parts[key]


def _listed(names: Any) -> str:
    shown = [quote(name) for name in list(names)[:8]]
    return ", ".join(shown) + (", ..." if len(names) > 8 else "") or "no named parts"


class _Interpreter:
    def __init__(self, tall: bool) -> None:
        self._convert = Converter()
        self._tall = tall

    def recording(self, data: object) -> Recording:
        if not isinstance(data, Mapping):
            return self._bare(data, "the data")
        if is_case(data):
            return read_case(data)
        if _says(data, "format", "pcd-recording"):
            check_version(data.get("version"), "recording")
            return self._training(data)
        if depth(data.get("shape")) == 1 and "version" in data:
            check_version(data["version"], "problem")
        if _says(data, "kind", "cosmos"):
            return read_case({"version": 1, "family": "custom", "weights": None, **data})
        return self._mapping(data)

    def _finished(self, steps: list[SavedStep], names: object = None) -> Recording:
        return Recording(steps, self._convert.dtype, self._convert.dtype, read_names(names))

    def _bare(self, data: Any, place: str) -> Recording:
        """Read rows, a sequence of Jacobians, or a list of mappings."""
        if isinstance(data, list | tuple) and data and isinstance(data[0], Mapping):
            return self._records(data)
        if are_split_rows(data):
            places = [f"{place}, row {i + 1}" for i in range(len(data))]
            return self._finished([SavedStep(stack(join(data, places, self._convert), places))])
        if depth(data) == 2:
            return self._finished([self._entry(data, place)])
        if depth(data) == 3:
            _check_steps(len(data))
            return self._finished([self._entry(x, f"step {i + 1}") for i, x in enumerate(data)])
        if depth(data) == 1 and not len(data):
            raise InputError(f"{place} is empty")
        raise InputError(f"{place} is {describe(data)}; {_EXPECTED}")

    def _entry(self, matrix: Any, place: str) -> SavedStep:
        if depth(matrix) == 2 and len(matrix) > MAX_ROWS and not self._tall:
            raise too_many_rows(f"{len(matrix):,}")
        return SavedStep(self._convert(matrix, place, 2))

    def _mapping(self, data: Mapping[Any, Any]) -> Recording:
        holders = [
            key
            for key in (*_MATRIX_KEYS, "steps")
            if key in data and (isinstance(data[key], Mapping) or not _is_row(data[key]))
        ]
        beside = {key: data[key] for key in _SETTINGS if _is_setting(key, data)}
        parts = {key: value for key, value in data.items() if key not in beside and key != "names"}
        matrices = [key for key, value in parts.items() if depth(value) in (2, 3)]
        if not holders and len(matrices) == 1 == sum(depth(value) > 0 for value in parts.values()):
            holders = matrices
        if holders:
            key = holders[0]
            inner = data[key]
            found = (
                self._named(inner) if isinstance(inner, Mapping) else self._bare(inner, quote(key))
            )
            beside = {name: data[name] for name in _SETTINGS if name in data}
            if key in ("gramian", "gramians"):
                found = replace(found, kind="gramian")
            elif _says(data, "kind", "qp"):
                found = replace(found, kind="qp")
        else:
            found = self._named(parts)
        if beside.get("dtype") is not None:
            found = replace(found, dtype=read_dtype(beside["dtype"]))
        settings = read_settings(beside)
        later = {name: value for name, value in settings.items() if name != "state"}
        steps = [replace(x, **(later if i else settings)) for i, x in enumerate(found.steps)]
        return replace(found, steps=steps, names=read_names(data.get("names")) or found.names)

    def _named(self, rows: Mapping[Any, Any]) -> Recording:
        """Read name → row, where a row may be split by parameter."""
        if not rows:
            raise InputError("is empty: it names no objective")
        if len(rows) > MAX_ROWS and not self._tall:
            raise too_many_rows(f"{len(rows):,}")
        if any(_is_matrix(value) or _has_matrix(value) for value in rows.values()):
            raise InputError(
                f"has several parts ({_listed(rows)}) that are not all rows. "
                "Pick the Jacobian with --key, or flatten each objective's gradient"
            )
        places = [quote(name) for name in rows]
        if all(map(_is_split, rows.values())):
            flat = join(list(rows.values()), places, self._convert)
        else:
            flat = [self._flat(row, at) for row, at in zip(rows.values(), places, strict=True)]
        unnamed = all(re.fullmatch(r"(arr_)?\d+", str(name)) for name in rows)
        return self._finished([SavedStep(stack(flat, places))], None if unnamed else list(rows))

    def _flat(self, row: Any, place: str) -> Any:
        if not _is_split(row):
            return self._convert(row, place, 1)
        return join([row], [place], self._convert)[0]

    def _records(self, items: list[Any] | tuple[Any, ...]) -> Recording:
        """Read a list of mappings: one per objective, or one per step."""
        _check_steps(len(items))
        for i, item in enumerate(items):
            if not isinstance(item, Mapping):
                raise InputError(f"item {i + 1} is {describe(item)}, but item 1 is a mapping")
        row_key = next((key for key in _ROW_KEYS if _is_row(items[0].get(key))), None)
        if row_key is not None and "kind" not in items[0]:
            found = self._bare([item.get(row_key, []) for item in items], "the data")
            names = [item.get("name", "") for item in items]
            return replace(found, names=read_names(names if any(map(str, names)) else None))
        if len(items) > 1 and all("name" in item for item in items):
            names = [item["name"] for item in items]
            raise InputError(f"holds {len(items)} cases ({_listed(names)}); pick one with --key")
        parts = list(self._each(items))
        if any(part.names != parts[0].names for part in parts):
            raise InputError("its steps name different objectives, or in different orders")
        return replace(parts[-1], case=None, steps=[step for part in parts for step in part.steps])

    def _each(self, steps: Any) -> Iterator[Recording]:
        for i, step in enumerate(steps):
            try:
                part = self.recording(step)
                _check_steps(len(part.steps))
                yield part
            except InputError as error:
                raise InputError(f"step {i + 1}: {error}") from None

    def _training(self, data: Mapping[Any, Any]) -> Recording:
        """Read the recorder's steps, whose compacted rows must not be rounded again."""
        steps = data.get("steps")
        if not isinstance(steps, list | tuple) or not steps:
            raise InputError("is a recording with no steps in it")
        _check_steps(len(steps))
        if not all(isinstance(step, Mapping) and "rows" in step for step in steps):
            raise InputError("is a damaged recording: each step needs its rows")
        entries = [
            replace(part.steps[0], status=None if "status" not in step else str(step["status"]))
            for step, part in zip(steps, self._each(steps), strict=True)
        ]
        resolution, names = read_dtype(data.get("dtype")), read_names(data.get("names"))
        return Recording(entries, "float64", resolution, names, "training")


def _says(data: Mapping[Any, Any], key: str, word: str) -> bool:
    return isinstance(data.get(key), str) and data[key] == word


def _check_steps(count: int) -> None:
    if not 0 < count <= MAX_STEPS:
        raise InputError(f"has {count:,} steps, and must have from 1 to {MAX_STEPS:,}")


def _is_row(value: Any) -> bool:
    return depth(value) == 1 and len(value) > 0 and not isinstance(value[0], Mapping)


def _is_split(value: object) -> bool:
    return is_split(value) and not _has_matrix(value)


def _is_matrix(value: object) -> bool:
    return depth(value) > 1 and not _is_split(value)


def _has_matrix(value: object) -> bool:
    return isinstance(value, Mapping) and any(key in value for key in _MATRIX_KEYS)


def _is_setting(key: str, data: Mapping[Any, Any]) -> bool:
    """Among named rows, "primary" or "beta" may well be an objective."""
    if key not in data:
        return False
    if key == "state":
        return isinstance(data[key], Mapping)
    return key == "tau" or (depth(data[key]) == 0 and not _is_split(data[key]))
