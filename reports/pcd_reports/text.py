"""Text from a user's target, made harmless for HTML, Markdown, XML and the terminal."""

import math
import re
from collections.abc import Callable, Iterable, Sequence
from typing import Any

from rich.console import Console

from pcd_testing import Case

Quote = Callable[[str, int], str]
"""Makes a text safe for one format, and cuts it to a length."""

# Controls, lone surrogates and non-characters break XML or UTF-8. Direction marks reorder a line.
_INVISIBLE = re.compile(
    "[\x00-\x08\x0b-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff\ufffe\uffff]"
)
_WORDS = re.compile(r"(?![-+ ]|\d+[.)]( |$))(?:[^\W_]|[ ,.;'()%=×·±≤≥‖−+/-]|:(?= |$))*")
_LINKED = re.compile(r"www\.|gh-\d|\b(?=\d*[a-f])[0-9a-f]{7,40}\b", re.IGNORECASE)


def visible(text: object, limit: int = 2000) -> str:
    """At most `limit` characters, with escapes such as \\x1b for those that cannot be shown.

    XML can hold the result, once its writer has escaped the markup.
    """
    shown = _INVISIBLE.sub(lambda found: ascii(found[0])[1:-1], str(text)[: limit + 1])
    return shown if len(shown) <= limit else shown[: limit - 1] + "…"


def one_line(text: object, limit: int = 200) -> str:
    """As `visible`, with line breaks and tabs spelt out too.

    A long text loses its middle, since the names of targets given by path differ at the end.
    """
    whole = str(text)
    ends = whole if len(whole) <= 2 * limit else whole[:limit] + whole[-limit:]
    line = visible(ends.replace("\n", r"\n").replace("\t", r"\t"), 12 * limit)
    head = limit // 4
    return line if len(line) <= limit else f"{line[:head]}…{line[head + 1 - limit :]}"


def plain_console(stderr: bool = False) -> Console:
    """A console that obeys no markup in what it prints."""
    return Console(stderr=stderr, markup=False, highlight=False, emoji=False)


def markdown_text(text: object, limit: int = 200) -> str:
    """Plain words as they are, and anything else as code.

    A backslash would stop Markdown, but not the mentions, links and emoji that forges add later.
    """
    line = one_line(text, limit)
    if _WORDS.fullmatch(line) and not _LINKED.search(line):
        return line
    return markdown_code(text, limit)


def markdown_code(text: object, limit: int = 200) -> str:
    """A code span that the text cannot close."""
    line = one_line(text, limit) or " "
    fence = _fence(line, 1)
    padding = " " if line[0] in "` " or line[-1] in "` " else ""
    return f"{fence}{padding}{line}{padding}{fence}"


def markdown_block(text: object, language: str = "", limit: int = 2000) -> str:
    """A fenced block that the text cannot close."""
    body = visible(text, limit).rstrip("\n")
    fence = _fence(body, 3)
    return f"{fence}{language}\n{body}\n{fence}"


def markdown_table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    """A table of cells that are Markdown already. No cell can split its row."""
    lines = [header, ["---"] * len(header), *rows]
    cells = ([cell.replace("|", r"\|") for cell in line] for line in lines)
    return "\n".join(f"| {' | '.join(line)} |" for line in cells)


def _fence(text: str, shortest: int) -> str:
    return "`" * max([shortest, *(len(run) + 1 for run in re.findall("`+", text))])


def counted(count: int, noun: str) -> str:
    """Such as "1 case" or "1,200 cases"."""
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def listed(names: Sequence[str], most: int | None = 5, conjunction: str = "and") -> str:
    """Such as "a, b and c", or "a, b and 7 more". With `most` None, every one is named."""
    rest = len(names) - (most or len(names))
    shown = [*names[:most], f"{rest:,} more"] if rest > 1 else list(names)
    return f" {conjunction} ".join(filter(None, [", ".join(shown[:-1]), *shown[-1:]]))


def number(value: float) -> str:
    """Three significant digits."""
    return f"{value:.3g}".replace("e-0", "e-").replace("e+0", "e").replace("e+", "e")


def percent(part: int, whole: int) -> str:
    """A share that reads 0% or 100% only where it is exactly that."""
    if part in (0, whole):
        return "100%" if part else "0%"
    return f"{min(max(100 * part / whole, 0.1), 99.9):.1f}%" if whole else "–"


def duration(seconds: float) -> str:
    """Seconds, minutes or hours, whichever reads best."""
    if seconds < 120 or not math.isfinite(seconds):
        return f"{number(seconds)} s"
    return f"{seconds / 60:.1f} min" if seconds < 7200 else f"{seconds / 3600:.1f} h"


def value_text(value: Any, limit: int = 2000) -> str:
    """A stored `got` or `expected`, with every digit, since answers may differ in the last."""
    if isinstance(value, list):
        value = f"[{', '.join(map(str, value[:limit]))}]"
    return visible(value, limit)


def input_text(case: Case | None, step: int, index: int) -> str:
    """A stored case around one call, or else where it was in the run."""
    if case:
        return case.describe(step)
    return f"Case {index} of the run, too large for the run record to hold."
