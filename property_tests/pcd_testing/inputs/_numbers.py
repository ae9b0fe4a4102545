"""The values of a table's lines, under the decimal mark that the file uses."""

import re
from collections.abc import Iterator

import numpy as np

from ._cells import Line, Run, is_number, number
from ._recording import Floats, InputError, quote

_SETTLE = "Pass --decimal point or --decimal comma"
_GROUPED = re.compile(r"[+\-−]?[1-9]\d{0,2}[.,]\d{3}")


def to_matrix(lines: list[Line], separator: str, decimal: str | None) -> Floats:
    """Return the numbers of lines of equal width."""
    decimal = decimal or _find_decimal(lines, separator)
    matrix = np.empty((len(lines), lines[0].width))
    for row, line in zip(matrix, lines, strict=True):
        filled = 0
        for cell in line.core:
            values = cell.values(decimal) if isinstance(cell, Run) else None
            if values is not None:
                row[filled : filled + len(values)] = values
                filled += len(values)
                continue
            for text in cell.cells() if isinstance(cell, Run) else [cell]:
                value = number(text, decimal)
                if value is None:
                    raise not_a_number(line.number, line.start + filled + 1, text, decimal)
                row[filled] = value
                filled += 1
    return matrix


def not_a_number(line: int, column: int, cell: str, decimal: str = "point") -> InputError:
    """Return the error for a cell that should have been a number."""
    place = f"line {line}, column {column}"
    if not cell:
        return InputError(f"{place}: the cell is empty; write 0 for a zero")
    if is_number(cell):
        return InputError(
            f"{place}: {quote(cell)} is not a number with a decimal {decimal}; "
            "use one decimal mark throughout, and name it with --decimal"
        )
    return InputError(f"{place}: {quote(cell)} is not a number; write it like -1.5 or 2e-3")


def _find_decimal(lines: list[Line], separator: str) -> str:
    marked = [(line, cell) for line in lines for cell in _marked_cells(line)]
    if not any("," in cell for _, cell in marked):
        return "point"
    doubtful = [(line, cell) for line, cell in marked if _GROUPED.fullmatch(cell)]
    certain = (cell for _, cell in marked if is_number(cell) and not _GROUPED.fullmatch(cell))
    proof = next(certain, None)
    decimal = "comma" if separator == ";" else None
    if proof is not None:
        decimal = "point" if number(proof, "point") is not None else "comma"
    # 1,234 beside 2.5 may have a thousands mark, or come from a file of mixed conventions.
    for line, cell in doubtful:
        if decimal is None or ("," in cell) != (decimal == "comma"):
            as_decimal, as_whole = cell.replace(",", "."), re.sub("[.,]", "", cell)
            raise InputError(
                f"line {line.number}: {quote(cell)} could be {as_decimal} or {as_whole}. {_SETTLE}"
            )
    return decimal or "point"


def _marked_cells(line: Line) -> Iterator[str]:
    """Yield the cells with a point or a comma; of a long line, enough of them to tell."""
    yield from (cell for cell in line.sample() if "," in cell or "." in cell)
    runs = (cell for cell in line.core if isinstance(cell, Run) and cell.separator != ",")
    if (run := next((run for run in runs if "," in run.text), None)) is not None:
        yield from (cell for cell in run.cells() if "," in cell or "." in cell)
