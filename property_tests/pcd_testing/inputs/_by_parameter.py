"""Gradients with an array for each parameter, as autograd returns them."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from ._arrays import Converter
from ._recording import Floats, InputError, check_count, quote


def is_split(value: object) -> bool:
    """Whether this is a list or a dict of arrays, with None for parameters that are not reached."""
    pieces = list(value.values()) if isinstance(value, Mapping) else value
    if not isinstance(pieces, list | tuple) or all(piece is None for piece in pieces):
        return False
    return all(piece is None or hasattr(piece, "shape") for piece in pieces)


def are_split_rows(value: object) -> bool:
    """Whether this is a list of such lists that can't be a sequence of Jacobians."""
    if not isinstance(value, list | tuple) or not value:
        return False
    if not all(isinstance(row, list | tuple) and is_split(row) for row in value):
        return False
    return any(piece is None or piece.ndim > 1 for row in value for piece in row)


def join(rows: list[Any], places: list[str], convert: Converter) -> list[Floats]:
    """Flatten rows so that a parameter has the same columns in each, with zeros where it lacks."""
    named = [isinstance(row, Mapping) for row in rows]
    tables = [dict(row if isinstance(row, Mapping) else enumerate(row)) for row in rows]
    for place, table, has_names in zip(places, tables, named, strict=True):
        if has_names != named[0] or (not has_names and len(table) != len(tables[0])):
            raise InputError(
                f"{place} does not list the same parameters as {places[0]}; give every row a "
                "tensor or None for each, or every row a dict by name"
            )
    sizes: dict[Any, int] = {}
    for place, table in zip(places, tables, strict=True):
        for key, piece in table.items():
            size = None if piece is None else math.prod(piece.shape)
            if size is not None and sizes.setdefault(key, size) != size:
                raise InputError(
                    f"{place} has {size:,} numbers for parameter {quote(key)}, but an earlier row "
                    f"has {sizes[key]:,}; every row needs the same length"
                )
    check_count(len(rows) * sum(sizes.values()))
    # The first row's order stands, also where it has None.
    keys = [key for key in dict.fromkeys(key for table in tables for key in table) if key in sizes]

    def part(piece: Any, size: int, place: str) -> Floats:
        return np.zeros(size) if piece is None else convert(piece.reshape(-1), place, 1)

    return [
        np.concatenate([part(table.get(key), sizes[key], place) for key in keys])
        for place, table in zip(places, tables, strict=True)
    ]
