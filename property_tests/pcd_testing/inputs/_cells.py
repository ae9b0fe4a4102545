"""One line of a table: its cells, and the numbers that they spell."""

import csv
import re
import unicodedata
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property, lru_cache

import numpy as np

from ._recording import Floats, InputError

SPACES = " "
_MARKS = {"point": (".", ","), "comma": (",", ".")}
_SPELLINGS = str.maketrans(
    dict.fromkeys("−–‐‑", "-") | dict.fromkeys("\u00a0\u202f\u2009’", "'") | {"∞": "inf"}
)
_SPECIAL = re.compile(r"[+-]?(nan|inf|infinity)", re.IGNORECASE)
_NUMBERS = {
    name: re.compile(
        # Nobody writes thousands marks with an exponent, so 1,250E+00 has a decimal comma.
        rf"[+-]?(?:[1-9]\d{{0,2}}(?:[{group}']\d{{3}})+(?:[{mark}]\d*)?"
        rf"|(?:\d+(?:[{mark}]\d*)?|[{mark}]\d+)(?:[eEdD][+-]?\d+)?)",
        re.ASCII,
    )
    for name, (mark, group) in _MARKS.items()
}
# What stands where a number was meant: it is reported, and never taken for a name or a header.
_BROKEN = re.compile(
    r"(?=\D*\d)[\W\d_eE]+|[+\-−]?\d*[.,]\d+\D{1,3}|n/?a|null|none|#N/A|#[A-Z/0]+[!?]|#{3,}|\.{3}|…"
    r"|(tensor|array|np\.float\d+)\(.*",
    re.IGNORECASE,
)
_BRACKETS = re.compile(r"\s*\[+(?=[\s\d+\-.])(.*?)\]+,?\s*")
_NOT_PLAIN = str.maketrans("", "", "0123456789+-.,eE;|\t naifNAIF")
_EDGE = 2000
_PIECE = 1 << 18


def number(cell: str, decimal: str) -> float | None:
    """Return the value of a cell under a decimal "point" or "comma", or None if it has none."""
    if not cell.isascii():
        cell = unicodedata.normalize("NFKC", cell.translate(_SPELLINGS))
    if _NUMBERS[decimal].fullmatch(cell):
        mark, group = _MARKS[decimal]
        plain = cell.replace(group, "").replace("'", "").replace(mark, ".")
        return float(plain.lower().replace("d", "e"))
    return float(cell) if _SPECIAL.fullmatch(cell) else None


@lru_cache(maxsize=4096)
def is_number(cell: str) -> bool:
    """Whether a cell is a number under either decimal mark."""
    return number(cell, "point") is not None or number(cell, "comma") is not None


@dataclass(frozen=True)
class Run:
    """A stretch from the middle of a long line, which NumPy converts at once."""

    text: str
    separator: str

    def cells(self) -> list[str]:
        return _split(self.text, self.separator)

    def __len__(self) -> int:
        if self.separator == SPACES:
            solid = np.frombuffer(f" {self.text}".encode(), np.uint8) > ord(" ")
            return int(np.count_nonzero(solid[1:] > solid[:-1]))
        return self.text.count(self.separator) + 1

    def values(self, decimal: str) -> Floats | None:
        """Return the numbers, or None where the cells need a closer look."""
        text = self.text
        if self.separator != ",":
            mark, group = _MARKS[decimal]
            if group in text:
                return None
            text = text.replace(mark, ".")
        delimiter = None if self.separator == SPACES else self.separator
        try:
            return np.loadtxt([text], delimiter=delimiter, ndmin=1) if text.strip() else None
        except ValueError:
            return None


@dataclass(frozen=True)
class Line:
    """Cells, of which those from `start` to `stop` are numbers or were meant to be."""

    number: int
    cells: list[str | Run]
    start: int
    stop: int

    @property
    def core(self) -> list[str | Run]:
        return self.cells[self.start : self.stop]

    @cached_property
    def width(self) -> int:
        return sum(len(cell) if isinstance(cell, Run) else 1 for cell in self.core)

    @property
    def before(self) -> list[str]:
        return [str(cell) for cell in self.cells[: self.start]]

    @property
    def after(self) -> list[str]:
        return [str(cell) for cell in self.cells[self.stop :] if cell]

    def sample(self) -> list[str]:
        """Return the cells of the core that are not part of a run: all of them in a short line."""
        return [cell for cell in self.core if isinstance(cell, str)]


def parse_line(line_number: int, text: str, separator: str) -> Line:
    """Split a line, and find where its numbers begin and end."""
    if "]" in text[-_EDGE:] and (inside := _BRACKETS.fullmatch(text)):
        text = inside[1]
    try:
        cells = list(_cells(text, separator))
    except csv.Error as error:
        raise InputError(f"line {line_number}: {error}") from None
    start = next((i for i, cell in enumerate(cells) if _is_meant_as_number(cell)), len(cells))
    stop = len(cells)
    while stop > start and not _is_meant_as_number(cells[stop - 1]):
        stop -= 1
    return Line(line_number, cells, start, stop)


def _is_meant_as_number(cell: str | Run) -> bool:
    return isinstance(cell, Run) or is_number(cell) or _BROKEN.fullmatch(cell) is not None


def _cells(text: str, separator: str) -> Iterator[str | Run]:
    if separator == SPACES:
        text = text.replace("\t", " ").strip()
    start = 0
    while start <= len(text):
        end = _next_cut(text, separator, start)
        piece = text[start:end]
        if start and end < len(text) and not piece.translate(_NOT_PLAIN):
            yield Run(piece, separator)
        else:
            cells = _split(piece, separator)
            yield from cells
            if not start and len(cells) > 50 and not any(map(_is_meant_as_number, cells)):
                return  # A header, which may have millions of further labels.
        start = end + 1


def _next_cut(text: str, separator: str, start: int) -> int:
    """Cut at a separator outside quotes, so that the first and last pieces are short."""
    if len(text) - start <= 2 * _EDGE:
        return len(text)
    end = text.find(separator, min(start + _PIECE, len(text) - _EDGE) if start else _EDGE)
    while end >= 0 and text.count('"', start, end) % 2:
        closing = text.find('"', end)
        end = text.find(separator, closing) if closing >= 0 else -1
    return len(text) if end < 0 else end


def _split(text: str, separator: str) -> list[str]:
    if '"' in text:
        cells = next(csv.reader([text], delimiter=separator, skipinitialspace=True))
    else:
        cells = text.split(separator)
    cells = [cell.strip().strip("\0\ufeff\u200b") for cell in cells]
    return [cell for cell in cells if cell] if separator == SPACES else cells
