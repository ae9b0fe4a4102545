"""Text that would read as a well-formed table, but not as the one that its author meant."""

import re
from dataclasses import replace

from ._cells import SPACES, Line, is_number, parse_line
from ._recording import InputError, quote

Raw = list[tuple[int, str]]

_COMMA_AND_SPACE = re.compile(r"(?<=\S), +")
_DASH = re.compile(r"[-–—?]+")
_NAME_AND_NUMBER = re.compile(r"(.*?[^\W\d_].*?)(:\s*|\s+)(\S+)")
_COMMENTED = re.compile(r"^[ \t]*[#%] ?([^\W\d_][^\n]{0,4000})$", re.MULTILINE)


def with_plain_separators(raw: Raw, decimal: str | None) -> Raw:
    """Rewrite "0,5, 1,25", in which only the space tells a separator from a decimal comma."""
    number, last = raw[-1][0], raw[-1][1][:1000]
    heads = [line[:1000] for _, line in raw[-50:]]
    mixed = re.search(r"\d, +[-+\d]", last) and any(re.search(r"\d,\d", one) for one in heads)
    if not mixed or decimal == "point" or re.search(r'[.;\t|"]', last):
        return raw
    if decimal is None:
        raise InputError(
            f"line {number}: a comma with no space after it could be a decimal mark or a "
            "separator. Pass --decimal comma or --decimal point"
        )
    return [(place, _COMMA_AND_SPACE.sub(";", line)) for place, line in raw]


def without_index(parsed: list[Line]) -> list[Line]:
    """Blank the row numbers that pandas writes before a column of names."""
    numbered = [line for line in parsed if is_number(str(line.cells[0]))]
    if len(numbered) < 2 or not all(map(_has_name_second, numbered)):
        return parsed
    return [
        replace(line, cells=["", *line.cells[1:]], start=2)
        if str(line.cells[0]).isdigit()
        else line
        for line in parsed
    ]


def _has_name_second(line: Line) -> bool:
    rest = parse_line(0, "\t".join(cell for cell in line.cells[1:3] if isinstance(cell, str)), "\t")
    return rest.start == 1 == rest.width and bool(rest.cells[0]) and str(line.cells[0]).isdigit()


def with_whole_rows(rows: list[Line], separator: str) -> list[Line]:
    """Take the first number out of names such as "accuracy: 0.5"."""
    found = [_NAME_AND_NUMBER.fullmatch(line.before[-1]) for line in rows if line.start]
    parts = [match for match in found if match and is_number(match[3])]
    # "layer 1" and "layer 2" differ only by their numbers, so those belong to the names.
    if separator == SPACES or not 1 < len(rows) == len({match[1] for match in parts}):
        return rows
    if not all(":" in match[2] for match in parts):
        raise InputError(
            f"line {rows[0].number}: {quote(parts[0][0])} could be a name, or a name and the first "
            f"number. Pass --name-column if it is a name, or put {quote(separator)} after each name"
        )
    return [
        replace(
            line,
            cells=[*line.cells[: line.start - 1], match[1], match[3], *line.cells[line.start :]],
            stop=line.stop + 1,
        )
        for line, match in zip(rows, parts, strict=True)
    ]


def refuse_lost_row(above: list[Line], row: Line, separator: str) -> None:
    """Refuse a named row with no numbers in it, which would pass for a title or a header."""
    if not (above and any(row.before)):
        return
    line = above[-1]
    name, *rest = map(str, line.cells)
    has_header = any(len(other.before) >= row.stop and other.before[-1] for other in above[:-1])
    blank = len(rest) >= row.width and all(
        _DASH.fullmatch(cell) or (has_header and not cell) for cell in rest
    )
    unclosed = not rest and _fits(parse_line(0, name, separator), row) and separator != SPACES
    if unclosed or (blank and re.search(r"\w", name)):
        cause = "has a quote that is not closed" if unclosed else "has a name but no numbers"
        raise InputError(
            f"line {line.number} {cause}. If it is no row, pass --lines {line.number + 1}-"
        )


def commented_rows(text: str, row: Line, separator: str) -> list[str]:
    """Return a note on the first comment that is shaped like a named row."""
    if not any(row.before) or separator == SPACES or not ("#" in text or "%" in text):
        return []
    shaped = (
        match
        for match in _COMMENTED.finditer(text)
        if _fits(parse_line(0, match[1].replace('"', ""), separator), row)
    )
    first = next(shaped, None)
    if first is None:
        return []
    number = text.count("\n", 0, first.start()) + 1
    return [f"line {number} is read as a comment; if it is a row, remove its {first[0].strip()[0]}"]


def _fits(line: Line, row: Line) -> bool:
    return (line.start, line.width) == (row.start, row.width) and all(map(is_number, line.sample()))
