"""Plotly figures as plain data. A colour such as "--bad" names one of the page's CSS variables."""

import html
import json
import math
from collections.abc import Iterable, Mapping
from typing import Any

from markupsafe import Markup

from ..text import one_line

_SYMBOLS = ("circle", "square", "diamond", "triangle-up", "triangle-down", "star", "pentagon")
_DASHES = ("solid", "dash", "dot", "dashdot", "longdash")
_COLOURS = 8


def series(
    name: str, x: Iterable[Any], y: Iterable[Any], index: int, **more: Any
) -> dict[str, Any]:
    """A line that `index` tells from the others by colour, marker and dash."""
    colour = f"--series-{index % _COLOURS}"
    return {
        "name": one_line(name, 36),
        "x": list(x),
        "y": list(y),
        "mode": "lines+markers",
        "line": {"color": colour, "dash": _DASHES[index % len(_DASHES)], "width": 1.6},
        "marker": {"color": colour, "symbol": _SYMBOLS[index % len(_SYMBOLS)], "size": 6},
        **more,
    }


def chart(
    title: str,
    traces: Iterable[Mapping[str, Any]],
    x: Mapping[str, Any],
    y: Mapping[str, Any],
    **layout: Any,
) -> Markup:
    """A captioned figure. `x` and `y` are Plotly axes, whose `title` is a plain string.

    Every string in it is shown as it is: Plotly's tags for links and line breaks do not work.
    """
    axes = {
        name: {**axis, "title": {"text": axis.get("title", "")}}
        for name, axis in (("xaxis", x), ("yaxis", y))
    }
    figure = _inert({"data": list(traces), "layout": axes | layout})
    return Markup(
        '<figure class="card"><figcaption>{0}</figcaption>'
        '<div class="chart" role="img" aria-label="Chart: {0}" data-figure="{1}"></div></figure>'
    ).format(one_line(title), json.dumps(figure, separators=(",", ":"), allow_nan=False))


def _inert(value: Any) -> Any:
    if isinstance(value, str):
        return html.escape(one_line(value), quote=False)
    if isinstance(value, Mapping):
        return {key: _inert(entry) for key, entry in value.items()}
    if isinstance(value, (list, tuple)):
        return [_inert(entry) for entry in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value
