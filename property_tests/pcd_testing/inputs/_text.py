"""From bytes to numbered lines."""

import codecs
import re
from collections.abc import Iterator

from ._recording import InputError

_MARKS = [  # UTF-32's little-endian mark begins with UTF-16's, so it goes first.
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
    (codecs.BOM_UTF8, "utf-8-sig"),
]
_SAMPLE = 4096
_CONTROL = re.compile("[\x00-\x08\x0e-\x19]")
_FENCE = re.compile(r"\s*```\w*\s*")
# A spreadsheet's error value begins with # as well, and its row must not vanish.
_COMMENT = re.compile(r"""\s*"?(#(?!N/A|[A-Z/0]+[!?]|##+[,;\t])|//|%\s)""")
_REMARK = re.compile(r"(?<=[\d.])\s+#\s.*")
_LINES_IN_A_CELL = 5


def decode(data: bytes) -> str:
    """Return the text of a file in UTF-8, UTF-16, UTF-32 or Windows-1252, with \\n line ends."""
    encoding = next((name for mark, name in _MARKS if data.startswith(mark)), None)
    encoding = encoding or _unmarked_utf16(data[:_SAMPLE])
    try:
        text = data.decode(encoding or "utf-8")
    except UnicodeDecodeError as error:
        if encoding:
            raise InputError(
                f"byte {error.start:,}: not valid {encoding.upper().removesuffix('-SIG')} "
                f"({error.reason}); the file is damaged or cut short"
            ) from None
        text = data.decode("cp1252", errors="replace")
    sample = text[:_SAMPLE]
    if len(_CONTROL.findall(sample)) > max(1, len(sample) // 20):
        raise InputError("is not text, .npy, .npz or .pt; save the Jacobian as one of these")
    if "\r" in text:
        text = text.replace("\r\r\n", "\n").replace("\r\n", "\n").replace("\r", "\n")
    return text.removesuffix("\x1a")


def _unmarked_utf16(sample: bytes) -> str | None:
    for offset, name in ((1, "utf-16-le"), (0, "utf-16-be")):
        if sample[offset::2].count(0) > len(sample) / 4 > sample[1 - offset :: 2].count(0):
            return name
    return None


def numbered_lines(text: str) -> Iterator[tuple[int, str]]:
    """Yield the lines that are neither blank nor comments, with their numbers from 1."""
    start, number = 0, 1
    while start < len(text):
        end = _end_of_record(text, start)
        line = text[start:end]
        if line and not (line.isspace() or _FENCE.fullmatch(line) or _COMMENT.match(line)):
            yield number, _REMARK.sub("", line) if "#" in line else line
        number += 1 + line.count("\n")
        start = end + 1


def _end_of_record(text: str, start: int) -> int:
    """Return where the line ends, passing over line breaks inside a quoted cell."""
    ends: list[int] = []
    while len(ends) < _LINES_IN_A_CELL:
        found = text.find("\n", ends[-1] + 1 if ends else start)
        ends.append(len(text) if found < 0 else found)
        if text.find('"', start, ends[0]) < 0 or text.startswith("#", start):
            break
        if text.count('"', start, ends[-1]) % 2 == 0:
            return ends[-1]
    return ends[0]
