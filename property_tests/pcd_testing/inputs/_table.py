"""Find the table in a text file: its separator, its rows, and what stands around them."""

import re
from collections import Counter
from dataclasses import dataclass, replace
from itertools import islice

from ._cells import SPACES, Line, is_number, parse_line
from ._lookalikes import (
    commented_rows,
    refuse_lost_row,
    with_plain_separators,
    with_whole_rows,
    without_index,
)
from ._numbers import not_a_number, to_matrix
from ._recording import (
    MAX_LINES,
    MAX_ROWS,
    Floats,
    InputError,
    check_count,
    counted,
    quote,
    too_many_rows,
)
from ._text import numbered_lines

_SEPARATORS = ["\t", ";", "|", ",", SPACES]  # Where two fit equally well, the earlier wins.
_DECLARED = re.compile(r'"?sep=(.)"?', re.IGNORECASE)
_LABELS = re.compile(r"(objective|task|loss|name|label|id|index|row|unnamed: 0)s?", re.IGNORECASE)
_TOTALS = re.compile(r"(grand )?(total|sum)s?:?", re.IGNORECASE)
_SPARE_LINES = 100


@dataclass(frozen=True)
class Table:
    """The numbers of a text file, with the names of its rows and columns where it has them."""

    matrix: Floats
    row_names: list[str] | None
    column_names: list[str] | None
    notes: list[str]


def read_table(
    text: str, *, decimal: str | None, lines: str | None, name_column: bool | None, tall: bool
) -> Table:
    """Read a table. `tall` allows the many lines of one whose objectives are its columns."""
    raw = with_plain_separators(_chosen_lines(text, lines, tall), decimal)
    declared = _DECLARED.fullmatch(raw[0][1].strip(" "))
    separator = declared[1] if declared else _find_separator(raw, decimal)
    parsed = [parse_line(number, line, separator) for number, line in raw]
    parsed = without_index([line for line in parsed if any(line.cells)])
    if not any(map(_has_numbers, parsed)):
        raise InputError(f"holds no numbers; line {raw[-1][0]} is {quote(raw[-1][1])}")
    notes: list[str] = []
    header, rows = _split_header(parsed, separator, certain=lines is not None)
    for line in parsed[: -len(rows)]:
        if _has_numbers(line) and not _counts(line.sample()[:50]):
            notes.append(f"line {line.number} is read as a title")
    refuse_lost_row(parsed[: -len(rows)], rows[0], separator)
    notes += commented_rows(text, rows[0], separator)
    if not name_column:
        rows = with_whole_rows(rows, separator)
    rows = _with_names(header, rows, separator, name_column)
    _check_rectangular(rows, separator)
    check_count(len(rows) * rows[0].width)
    matrix = to_matrix(rows, separator, decimal)
    names = _row_names(rows, notes)
    if lines is None and names and len(rows) > 2 and _TOTALS.fullmatch(names[-1]):
        first, last = rows[0].number, rows[-1].number
        raise InputError(
            f"line {last}: {quote(names[-1])} could be an objective or the table's totals. "
            f"Pass --lines {first}-{last} to keep it or --lines {first}-{last - 1} to leave it out"
        )
    if lines is None and header is None and len(rows) > 1 and _looks_like_labels(rows):
        first = rows[0].number
        notes.append(f"line {first} is read as a row; if it is a header, pass --lines {first + 1}-")
    return Table(matrix, names, _column_names(header, rows[0]), notes)


def _chosen_lines(text: str, lines: str | None, tall: bool) -> list[tuple[int, str]]:
    found = numbered_lines(text)
    if lines is not None:
        span = re.fullmatch(r"(\d{0,9})-(\d{0,9})", lines)
        if span is None:
            raise InputError(f"--lines is {quote(lines)}; it takes a range such as 2-5 or 2-")
        first, last = int(span[1] or 1), int(span[2] or len(text))
        found = (line for line in islice(found, last) if first <= line[0] <= last)
    filled = (line for line in found if re.search(r'[^\s,;"]', line[1]))
    limit = MAX_LINES if tall else MAX_ROWS + _SPARE_LINES
    raw = list(islice(filled, limit + 1))
    if len(raw) > limit and tall:
        raise InputError(f"has more than {MAX_LINES:,} lines, the limit for text; save it as .npy")
    if len(raw) > limit:
        raise too_many_rows(f"more than {MAX_ROWS:,}")
    if not raw:
        raise InputError(
            f"has nothing in --lines {lines}" if lines else "is empty but for blanks and comments"
        )
    return raw


def _find_separator(raw: list[tuple[int, str]], decimal: str | None) -> str:
    """Return the separator under which the most lines are numbers, and equally many."""
    heads = [line[:1000] for _, line in raw[-50:]]

    def fit(separator: str) -> tuple[int, int]:
        shapes: Counter[int] = Counter()
        numbers = 0
        for head in heads:
            cut = len(head) == 1000
            if separator not in head and separator != SPACES:
                continue
            if separator == "," and decimal == "comma" and '"' not in head:
                continue
            line = parse_line(0, head.rpartition(separator)[0] if cut else head, separator)
            cells = [is_number(cell) for cell in line.sample() if cell]
            numbers += sum(cells)
            if cells and all(cells) and not _hides_numbers(line, separator):
                shapes[0 if cut else line.width if separator == SPACES else len(line.cells)] += 1
        best = max(shapes.values(), default=0)
        return best, 0 if best else numbers

    return max(_SEPARATORS, key=fit)


def _hides_numbers(line: Line, separator: str) -> bool:
    """Whether what passes for a name or a remark is really cells under another separator."""
    inside = r"[,;\t|]\s*[+-]?\d" if separator == SPACES else r"[;\t|]\s*[+-]?\d"
    return any(re.search(inside, cell) for cell in line.before + line.after)


def _has_numbers(line: Line) -> bool:
    return any(map(is_number, line.sample()))


def _counts(cells: list[str]) -> bool:
    """Whether cells read 0, 1, 2, … or 1, 2, 3, …, as labels do."""
    return any(cells == [str(i) for i in range(first, first + len(cells))] for first in (0, 1))


def _fractional(cells: list[str]) -> bool:
    return not any(re.fullmatch(r"[+-]?\d+", cell) for cell in cells)


def _looks_like_labels(rows: list[Line]) -> bool:
    below = [cell for line in rows[1:50] for cell in line.sample()]
    return rows[0].width > 1 and _counts(rows[0].sample()[:50]) and _fractional(below)


def _split_header(
    parsed: list[Line], separator: str, *, certain: bool
) -> tuple[Line | None, list[Line]]:
    """Return the last line above the rows, if any, and the rows."""
    numeric = [line for line in parsed if _has_numbers(line)]
    width = Counter(line.width for line in reversed(numeric)).most_common(1)[0][0]
    model = next(line for line in reversed(numeric) if line.width == width)
    first = 0
    while parsed[first] is not model and _is_title(parsed[first:], model, separator):
        first += 1
    if first + 1 < len(parsed) and _is_numbered_header(parsed[first:], certain):
        first += 1
    return parsed[first - 1] if first else None, parsed[first:]


def _is_title(lines: list[Line], model: Line, separator: str) -> bool:
    """Whether the first of the lines is no row, not even a damaged one."""
    line, following = lines[:2]
    if not _has_numbers(line):
        return line.width < model.width or (line.width == 1 and bool(line.before or line.after))
    numbers = sum(map(is_number, line.sample()))
    words = sum(map(bool, line.before)) + len(line.sample()) - numbers + len(line.after)
    named = any(model.before)
    fits = line.width == model.width and numbers == len(line.sample())
    if not words or (fits and named):
        return False
    if any(line.before) and following.width == 0 and len(following.cells) >= model.width:
        return True  # A header follows.
    # One word more than a row has could be a mistyped number. Two make a sentence.
    if separator == SPACES and words >= max(numbers, len(model.before) + 2):
        return True
    if line.stop == model.stop or len(line.cells) == len(model.cells) == model.width:
        return False
    return any(line.before) and not named


def _is_numbered_header(rows: list[Line], certain: bool) -> bool:
    """Whether the first line holds column numbers, as pandas writes them."""
    line, following = rows[:2]
    if certain or not line.width or not _counts(line.sample()[:50]):
        return False
    corner = " ".join(line.before).strip()
    if line.start and not corner and (following.start == 0 or any(following.before)):
        return line.start + line.width == following.start + following.width
    if _LABELS.fullmatch(corner) and corner.lower() not in ("loss", "task"):
        return True
    if not line.start and line.width > 1 and _fractional(following.sample()[1:]):
        index = [str(row.cells[0]) for row in rows[1:]]
        if following.width == line.width + 1 and _counts(index):
            return True
    if not line.start and following.width == line.width and any(following.before):
        return line.width > 1 and all(any(row.before) for row in rows[1:])
    if line.width > 2 and _looks_like_labels(rows):
        raise InputError(
            f"line {line.number}: {', '.join(line.sample()[:3])}, ... could be a header or a row. "
            f"Pass --lines {line.number + 1}- to leave it out or --lines {line.number}- to keep it"
        )
    return False


def _with_names(
    header: Line | None, rows: list[Line], separator: str, name_column: bool | None
) -> list[Line]:
    """Move a first column of labels out of the numbers, even where the labels are numbers."""
    if name_column is None:
        name_column = _has_numbered_rows(header, rows, separator)
    if not name_column:
        return rows
    # "task 1  0.5 …" has one name in two cells.
    words = {tuple(line.before) for line in rows}
    start = rows[0].start + 1 if separator == SPACES and len(words) == 1 < len(rows) else 1
    named = [replace(line, start=max(line.start, start)) for line in rows]
    if not any(line.width for line in named):
        raise InputError("has no numbers beside its names; pass --no-name-column")
    return named


def _has_numbered_rows(header: Line | None, rows: list[Line], separator: str) -> bool:
    if any(not line.width for line in rows) or all(line.width == 1 for line in rows):
        return False
    first = [str(line.core[0]) for line in rows]
    if all(line.start for line in rows):
        repeated = len({tuple(line.before) for line in rows}) == 1 < len(rows)
        return separator == SPACES and repeated and _counts(first)
    if header is not None and len(header.cells) > 1:
        labels = len(header.before) + header.width
        if labels >= rows[-1].width and _LABELS.fullmatch(str(header.cells[0])):
            return any(line.start for line in rows) or all(map(str.isdigit, first))
        if _counts(first) and (header.cells[0] == "" or labels == rows[0].width - 1):
            return True
    others = [cell for line in rows[:50] for cell in line.sample()[1:]]
    unlike = len(rows) > 2 and rows[0].width > 2 and _fractional(others)
    if len(rows) > 1 and _counts(first) and (unlike or _first_label_differs(header, rows[0])):
        raise InputError(
            f"column 1: {', '.join(first[:3])}, ... could be row labels or gradient entries. "
            "Pass --name-column or --no-name-column"
        )
    return False


def _first_label_differs(header: Line | None, row: Line) -> bool:
    """Whether a header reads like "part, w1, w2"."""
    stems = [label.rstrip("0123456789") for label in _column_names(header, row) or []]
    return len(stems) > 2 and len(set(stems[1:])) == 1 and stems[0] != stems[1]


def _check_rectangular(rows: list[Line], separator: str) -> None:
    def shape(line: Line) -> tuple[int, int]:
        return bool(line.start) if separator == SPACES else line.start, line.width

    # The most common shape is taken for the right one, and of two such the wider.
    shapes = Counter(shape(line) for line in rows if line.width)
    usual = max(shapes, key=lambda found: (shapes[found], found[1]))
    model = next(line for line in rows if shape(line) == usual)
    for line in rows:
        if shape(line) != usual:
            hint = f". If the line is a title or a header, pass --lines {line.number + 1}-"
            raise InputError(f"{_misfit(line, model, rows)}{hint if line is rows[0] else ''}")


def _misfit(line: Line, model: Line, rows: list[Line]) -> InputError:
    if line.width and line.start > model.start and line.width < model.width:
        error = not_a_number(line.number, model.start + 1, str(line.cells[model.start]))
        hint = ". If column 1 holds names, pass --name-column" if model.start == 0 else ""
        return InputError(f"{error}{hint}")
    if line.width and line.width < model.width and line.after:
        return not_a_number(line.number, line.start + line.width + 1, str(line.cells[line.stop]))
    if line.start < model.start and line.start + line.width == model.start + model.width:
        return InputError(
            f"line {line.number}, column {line.start + 1}: {quote(line.core[0])} stands where line "
            f"{model.number} has {quote(model.cells[line.start])}, which is not a number. "
            "If column 1 holds names, pass --name-column"
        )
    cause = (
        f"line {line.number} has {counted(line.width, 'number')}, "
        f"but line {model.number} has {model.width:,}"
    )
    if line.width == model.width:
        cause = f"line {line.number} has its numbers in other columns than line {model.number}"
    if line is rows[-1] and line.width < model.width:
        cause += (
            f". The file may be cut short; if that is a footer, pass --lines -{line.number - 1}"
        )
    else:
        cause += "; every row needs the same length"
    return InputError(cause)


def _row_names(rows: list[Line], notes: list[str]) -> list[str] | None:
    before = [" ".join(filter(None, line.before)) for line in rows]
    after = [" ".join(line.after) for line in rows]
    if not any(before) and all(after):
        notes.append(f"the text after the numbers, such as {quote(after[0])}, is read as names")
        return after
    if remark := next((line for line in rows if line.after), None):
        notes.append(f"line {remark.number}: {quote(remark.after[0])} is read as a remark")
    return before if any(before) and not _counts(before) else None


def _column_names(header: Line | None, row: Line) -> list[str] | None:
    if header is None or header.width or row.width > MAX_ROWS:
        return None
    labels = header.before[row.start : row.stop] if len(header.cells) >= row.stop else header.before
    return labels if len(labels) == row.width and all(labels) else None
