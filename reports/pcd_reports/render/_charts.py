"""The two kinds of chart of a run: errors against the tolerance, and against the angle."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterable
from typing import Any, NamedTuple

from markupsafe import Markup

from pcd_reference import DTYPES
from pcd_testing import Record, margin_limits

from ..text import number, one_line
from ._chart import chart, series
from ._overview import in_dtype_order

_LOWEST_ERROR, _HIGHEST_ERROR = 1e-17, 1e3
_MOST_LINES = 16


def error_chart(record: Record, target: str) -> Markup | None:
    """How many checks fell in each decade of error over tolerance, a line for each dtype."""
    decades: dict[str, Counter[int]] = defaultdict(Counter)
    for (name, dtype, _, decade), count in record.tally.histograms.items():
        if name == target and dtype in DTYPES:
            decades[dtype][decade] += count
    if not decades:
        return None
    traces = []
    for dtype in in_dtype_order(decades):
        bins = range(-8, 9)
        middles, counts = (10 ** (d - 0.5) for d in bins), (decades[dtype][d] or None for d in bins)
        traces.append(series(dtype, middles, counts, DTYPES.index(dtype), hoverinfo="y+name"))
    ticks = {
        "tickvals": [1e-8, 1e-4, 1, 1e4, 1e7],
        "ticktext": ["≤ 10⁻⁸", "10⁻⁴", "1", "10⁴", "> 10⁷"],
        "tickangle": 0,
    }
    label = {"text": "✗ too large", "textposition": "top center", "font": {"color": "--bad"}}
    return chart(
        target,
        traces,
        {"title": "error ÷ tolerance", "type": "log", "range": [-9, 8], **ticks},
        {"title": "checks", "type": "log", "dtick": 1},
        shapes=[_span(1, 1e8, "--bad-tint", label=label)],
    )


class Panel(NamedTuple):
    """The answers that share an undecidable band, because they were given the same precision."""

    given: str
    dtype: str


def angle_charts(record: Record) -> list[Markup]:
    """The worst error at each angle, for each form of input and each dtype."""
    panels: dict[Panel, dict[str, dict[float, float]]] = defaultdict(lambda: defaultdict(dict))
    for (name, dtype, at), error in sorted(record.tally.angle_errors.items()):
        if dtype in DTYPES and -300 < at < 1:
            errors = panels[_panel(record, name, dtype)][name]
            errors[at] = max(_on_axis(error), errors.get(at, 0.0))
    failed = {
        (name, _panel(record, name, dtype), at)
        for name, dtype, at, outcome in record.tally.angles
        if outcome in ("fail", "error")
    }
    names = _targets_first(record, (name for lines in panels.values() for name in lines))
    order = sorted(panels, key=lambda panel: (panel.given != "Jacobian", DTYPES.index(panel.dtype)))
    return [_angle_chart(panel, panels[panel], failed, names) for panel in order]


def breaking_angles(record: Record) -> dict[str, dict[str, tuple[str, str]]]:
    """By name and dtype, the widest angle at which an answer was wrong, and its CSS class."""
    names = _targets_first(record, (key[0] for key in record.tally.angles))
    widest: dict[str, dict[str, tuple[str, str]]] = {name: {} for name in names}
    for name, dtype, at, outcome in sorted(record.tally.angles):
        _, tone = widest[name].setdefault(dtype, ("≈ either", "quiet"))
        if outcome in ("fail", "error"):
            widest[name][dtype] = f"✗ {number(float(f'{10.0 ** min(at, 1):.0e}'))}", "bad"
        elif outcome == "pass" and tone != "bad":
            widest[name][dtype] = "✓ none", "good"
    return widest


def _targets_first(record: Record, names: Iterable[str]) -> list[str]:
    found = set(names)
    return [name for name in record.targets if name in found] + sorted(found - set(record.targets))


def _panel(record: Record, name: str, dtype: str) -> Panel:
    """A reference gets the rows in float64, and no solver gets a half-precision Gramian."""
    kind = record.targets.get(name)
    if kind is None or (kind == "solver" and dtype != "float32"):
        dtype = "float64"
    return Panel("Gramian" if kind in ("solver", "weighting") else "Jacobian", dtype)


def _angle_chart(
    panel: Panel,
    lines: dict[str, dict[float, float]],
    failed: set[tuple[str, Panel, float]],
    names: list[str],
) -> Markup:
    traces: list[dict[str, Any]] = []
    crosses: list[tuple[float, float, str]] = []
    for name in sorted(lines, key=names.index)[:_MOST_LINES]:
        points = {at: (10.0**at, error) for at, error in sorted(lines[name].items())}
        angles, heights = zip(*points.values(), strict=True)
        traces.append(series(name, angles, heights, names.index(name)))
        crosses += [(*points[at], name) for at in points if (name, panel, at) in failed]
    if crosses:
        x, y, who = zip(*crosses, strict=True)
        marker = {"symbol": "x-thin", "size": 10, "line": {"color": "--bad", "width": 2}}
        text = [one_line(name, 36) for name in who]
        traces.append(series("wrong", x, y, 0, mode="markers", marker=marker, text=text))
    low, high = (2 * limit for limit in margin_limits(panel.dtype, panel.given == "Gramian"))
    narrowest = min(min(errors) for errors in lines.values())
    start = min(narrowest, math.log10(high) - 2) - 0.3
    band = _span(max(low, 10**start), high, "--band", name="undecidable", showlegend=True)
    return chart(
        f"Given a {panel.dtype} {panel.given}",
        traces,
        {"title": "angle from opposite (rad)", "type": "log", "range": [start, 0.5], "dtick": 2},
        {"title": "worst relative error", "type": "log", "range": [-17.7, 3.7], "dtick": 4},
        shapes=[band],
    )


def _on_axis(error: float) -> float:
    return max(error, _LOWEST_ERROR) if error < _HIGHEST_ERROR else _HIGHEST_ERROR


def _span(start: float, end: float, fill: str, **more: Any) -> dict[str, Any]:
    box = {"type": "rect", "x0": start, "x1": end, "yref": "paper", "y0": 0, "y1": 1}
    return box | {"fillcolor": fill, "line": {"width": 0}, "layer": "below", **more}
