"""JSON, and JSON Lines with one row or one step per line."""

import json
import re

from ._recording import InputError, quote

_WRAPPING = re.compile(r"\A\s*(?:(?:```\w*|//.*)\n\s*)*")
_LAST_TOKEN = re.compile(r"[\w.+-]*\s*")
_BLANK = re.compile(r"(?:\s|```)*")


def looks_like_json(text: str) -> bool:
    """Whether text opens as an object or a nested list does."""
    return re.match(r'\{\s*["}]|\[\s*[\[{]', text[_start(text) :][:100]) is not None


def parse_json(text: str) -> object:
    """Return the one value in `text`, or a list where there are several."""
    decoder = json.JSONDecoder(object_pairs_hook=_unique)
    values: list[object] = []
    position = _start(text)
    try:
        while position < len(text) or not values:
            value, position = decoder.raw_decode(text, position)
            values.append(value)
            position = _skip(_BLANK, text, position)
    except json.JSONDecodeError as error:
        place = f"line {error.lineno}, column {error.colno}"
        if _LAST_TOKEN.fullmatch(text, error.pos) or error.msg.startswith("Unterminated"):
            raise InputError(f"{place}: the JSON ends too soon; the file is cut short") from None
        cause = error.msg[0].lower() + error.msg[1:].removesuffix(" at")
        if text[: error.pos].rstrip().endswith(",") and text[error.pos] in "]}":
            cause = "a comma after the last item"
        raise InputError(f"{place}: not valid JSON ({cause})") from None
    except RecursionError:
        raise InputError("the JSON is nested too deeply to be a Jacobian") from None
    except InputError:
        raise
    except ValueError:
        raise InputError("has an integer too large for float64") from None
    return values[0] if len(values) == 1 else values


def _start(text: str) -> int:
    return _skip(_WRAPPING, text, 0)


def _skip(pattern: re.Pattern[str], text: str, position: int) -> int:
    match = pattern.match(text, position)
    return match.end() if match else position


def _unique(pairs: list[tuple[str, object]]) -> dict[str, object]:
    found: dict[str, object] = {}
    for key, value in pairs:
        if key in found:
            raise InputError(f"the key {quote(key)} appears twice, so one value would be lost")
        found[key] = value
    return found
