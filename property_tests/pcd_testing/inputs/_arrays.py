"""Tensors, arrays and nested lists as float64 arrays, with the dtype that they had."""

import math
from typing import Any

import numpy as np

from pcd_reference import DTYPES

from ._cells import number
from ._recording import Floats, InputError, check_count, counted, quote


def depth(value: object) -> int:
    """Return the number of dimensions, going by the first item of each list."""
    levels = 0
    while isinstance(value, list | tuple) and levels < 10:
        levels += 1
        value = value[0] if value else None
    return levels + int(getattr(value, "ndim", 0))


def plain(value: Any) -> Any:
    """Return a small array or tensor as Python's own numbers, strings and lists."""
    return value.tolist() if hasattr(value, "tolist") else value


class Converter:
    """Converts the parts of one file, keeping count of their size and their dtypes."""

    def __init__(self) -> None:
        self._dtypes: set[str] = set()
        self._count = 0

    @property
    def dtype(self) -> str:
        """The narrowest dtype that holds everything converted so far."""
        if len(self._dtypes) == 1:
            return next(iter(self._dtypes))
        return "float64" if "float64" in self._dtypes or not self._dtypes else "float32"

    def __call__(self, value: object, place: str, dimensions: int) -> Floats:
        """Convert a row (1 dimension) or a matrix (2)."""
        if depth(value) != dimensions:
            wanted = "a row of numbers" if dimensions == 1 else "a list of rows"
            raise InputError(f"{place} is {describe(value)}, not {wanted}")
        if not isinstance(value, list | tuple):
            return self._array(value, place)
        if dimensions == 1:
            return self._row(value, place)
        places = [f"{place}, row {i + 1}" for i in range(len(value))]
        return stack([self(row, at, 1) for row, at in zip(value, places, strict=True)], places)

    def _spend(self, count: int) -> None:
        self._count += count
        check_count(self._count)

    def _row(self, items: list[Any] | tuple[Any, ...], place: str) -> Floats:
        self._spend(len(items))
        if set(map(type, items)) <= {int, float}:
            self._dtypes.add("float64")
            try:
                return np.array(items, dtype=np.float64)
            except OverflowError:
                raise InputError(f"{place} has an integer too large for float64") from None
        return np.array([self._item(x, f"{place}, column {j + 1}") for j, x in enumerate(items)])

    def _item(self, item: object, place: str) -> float:
        if getattr(item, "ndim", None) == 0:
            return float(self._array(item, place))
        value = number(str(item).strip(), "point") if isinstance(item, str | int | float) else None
        if value is None or "," in str(item):
            raise InputError(f"{place}: {quote(item)} is not a number")
        self._dtypes.add("float64")
        return value

    def _array(self, array: Any, place: str) -> Floats:
        name = str(array.dtype).removeprefix("torch.")
        self._spend(math.prod(array.shape))
        if isinstance(array, np.ndarray | np.generic):
            name = array.dtype.name
            if array.dtype.kind not in "fiu":
                raise InputError(f"{place} has dtype {array.dtype}, not one of real numbers")
            with np.errstate(all="ignore"):
                values = np.asarray(array, dtype=np.float64, order="C")
        elif "complex" in name or name == "bool" or array.is_quantized or array.is_meta:
            raise InputError(f"{place} is a {name} tensor on {array.device}, not real numbers")
        else:
            values = array.detach().to_dense().double().resolve_neg().contiguous().numpy()
        self._dtypes.add(name if name in DTYPES else "float64")
        return values


def stack(rows: list[Floats], places: list[str]) -> Floats:
    """Return rows as a matrix, or name the first whose length differs."""
    for row, place in zip(rows, places, strict=True):
        if len(row) != len(rows[0]):
            raise InputError(
                f"{place} has {counted(len(row), 'number')}, but the first row has "
                f"{len(rows[0]):,}; every row needs the same length"
            )
    return np.stack(rows)


def describe(value: object) -> str:
    """Say what something is, for a message."""
    if hasattr(value, "shape"):
        return f"an array of shape {tuple(value.shape)}"
    if isinstance(value, list | tuple):
        nested = f", nested {depth(value)} deep" if depth(value) > 1 else ""
        return f"a list of {counted(len(value), 'item')}{nested}"
    return "a mapping" if isinstance(value, dict) else quote(value)
