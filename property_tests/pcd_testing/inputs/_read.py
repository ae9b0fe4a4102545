"""The one way in: from a path to checked steps."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

import numpy as np

from pcd_reference import round_to

from ._binary import is_binary, load_binary
from ._gramian import factor
from ._json import looks_like_json, parse_json
from ._recording import (
    MAX_FILE_BYTES,
    MAX_ROWS,
    InputError,
    Recording,
    SavedState,
    SavedStep,
    counted,
    quote,
    too_many_rows,
)
from ._settings import find_state, read_dtype, read_names
from ._structure import interpret
from ._table import read_table
from ._text import decode

_BINARY_SUFFIXES = (".npy", ".npz", ".pt", ".pth")


def read_input(
    path: str | os.PathLike[str],
    *,
    gramian: bool = False,
    dtype: str | None = None,
    key: str | None = None,
    transpose: bool = False,
    decimal: str | None = None,
    lines: str | None = None,
    name_column: bool | None = None,
) -> Recording:
    """Read a Jacobian, a sequence of them, a Gramian, a saved case or recorded training steps.

    The format is told from the content. Each keyword is the command-line flag of the same name.
    Anything unreadable or ambiguous raises `InputError`.
    """
    with _naming(path):
        if decimal not in (None, "point", "comma"):
            raise InputError(f"--decimal is {quote(decimal)}, and must be point or comma")
        data = _load(Path(path))
        if isinstance(data, _Text):
            if key is not None:
                raise InputError("is a text table, which has no named parts; leave out --key")
            table = read_table(
                data.text, decimal=decimal, lines=lines, name_column=name_column, tall=transpose
            )
            names = read_names(table.column_names if transpose else table.row_names)
            found = Recording([SavedStep(table.matrix)], "float64", "float64", names)
            found = replace(found, notes=tuple(table.notes))
        else:
            found = interpret(data, key, tall=transpose)
        if found.case is not None and not (gramian or dtype or transpose):
            return replace(found, source=str(path))
        if found.kind == "cosmos":
            raise InputError("is a case for COSMOS; leave out --gramian, --dtype and --transpose")
        if transpose:
            steps = [replace(x, rows=np.ascontiguousarray(x.rows.T)) for x in found.steps]
            found = replace(found, steps=steps)
        _check_shapes(found)
        found = _rounded(found, None if dtype is None else read_dtype(dtype))
        if gramian or found.kind == "gramian":
            found = _factored(found)
        return replace(found, case=None, source=str(path))


def read_state(path: str | os.PathLike[str], key: str | None = None) -> SavedState:
    """Read a PCD's `state_dict`, alone or inside a checkpoint; `key` picks one of several."""
    with _naming(path):
        return find_state(_load(Path(path)), key)


@contextmanager
def _naming(path: str | os.PathLike[str]) -> Iterator[None]:
    try:
        yield
    except InputError as error:
        raise InputError(f"{path}: {error}") from None
    except OSError as error:
        raise InputError(f"{path}: cannot be read ({error.strerror or error})") from None
    except MemoryError:
        raise InputError(f"{path}: does not fit in this machine's memory") from None


class _Text:
    """A text file that is not JSON."""

    def __init__(self, text: str) -> None:
        self.text = text


def _load(path: Path) -> object:
    suffix = path.suffix.lower()
    if (size := path.stat().st_size) > MAX_FILE_BYTES:
        raise InputError(f"has {size:,} bytes, and the limit is {MAX_FILE_BYTES:,}")
    with path.open("rb") as file:
        head = file.peek(8)[:8]
        if is_binary(head):
            return load_binary(path, head)
        # A pipe has no size to check beforehand.
        data = file.read(size or MAX_FILE_BYTES)
        if file.read(1):
            raise InputError(f"is still growing, or has more than {MAX_FILE_BYTES:,} bytes")
    if not data:
        raise InputError("is empty")
    if suffix in _BINARY_SUFFIXES:
        raise InputError(
            f"byte 0: does not begin as a {suffix} file does, so it is damaged, cut short or "
            "misnamed; give text the extension .txt"
        )
    text = decode(data)
    del data
    if not text or text.isspace():
        raise InputError("is empty but for blanks")
    if suffix in (".json", ".jsonl") or looks_like_json(text):
        return parse_json(text)
    return _Text(text)


def _check_shapes(found: Recording) -> None:
    for i, entry in enumerate(found.steps):
        step = f"step {i + 1} " if len(found.steps) > 1 else ""
        m, n = entry.rows.shape
        if m > MAX_ROWS:
            raise too_many_rows(f"{m:,}")
        if not (m and n):
            raise InputError(f"{step}is empty: its shape is ({m}, {n})")
        has = f"{step}has {counted(m, 'row')}"
        if isinstance(entry.tau, tuple) and len(entry.tau) != m - 1:
            raise InputError(f"{has}, but tau has {len(entry.tau)} values, not one per secondary")
        if entry.primary is not None and entry.primary >= m:
            raise InputError(f"{has}, but primary is {entry.primary}; rows count from 0")
    m = len(found.steps[-1].rows)
    if found.names is not None and len(found.names) != m:
        raise InputError(f"has {counted(m, 'row')} but {counted(len(found.names), 'name')}")


def _rounded(found: Recording, dtype: str | None) -> Recording:
    if found.kind == "training":
        return replace(found, resolution=dtype or found.resolution)
    dtype = dtype or found.dtype
    steps, notes = found.steps, found.notes
    if dtype != found.resolution or found.case is not None:
        steps = [replace(entry, rows=round_to(entry.rows, dtype), dtype=None) for entry in steps]
        lost = sum(
            np.count_nonzero(np.isinf(new.rows) & np.isfinite(old.rows))
            for old, new in zip(found.steps, steps, strict=True)
        )
        if lost:
            notes = (*notes, f"{dtype} cannot hold {counted(int(lost), 'number')}, now inf")
    return replace(found, steps=steps, dtype=dtype, resolution=dtype, notes=notes)


def _factored(found: Recording) -> Recording:
    if found.kind == "training":
        raise InputError("holds recorded gradients, not Gramians; leave out --gramian")
    steps = []
    for i, entry in enumerate(found.steps):
        try:
            steps.append(replace(entry, rows=factor(entry.rows), gramian=entry.rows))
        except InputError as error:
            raise InputError(f"step {i + 1}: {error}" if len(found.steps) > 1 else error) from None
    return replace(found, steps=steps, dtype="float64", kind="gramian")
