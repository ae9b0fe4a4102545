"""The Markdown, the page and the terminal's tables, each rendered from the record alone."""

import math
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

from markupsafe import Markup
from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from pcd_reports import render
from pcd_reports.render import Changes, Section, markdown_code, markdown_text, one_line
from pcd_testing._files import write_files

from . import _tables
from ._record import OURS, BenchRecord, Measurement, ratio

_KEY = (
    "Spread is half the interquartile range. Over ours is the runner's median divided by ours, so "
    "above 1 ours is faster. Right counts the answers that passed their check, which are the only "
    "ones timed, and Error is the largest among all. A time after ≥ was cut short."
)
_NUMBERS = {
    *("Median", "Spread", "Over ours", "Right", "Error", "Memory", "Reached"),
    *("Ours", "Theirs", "Factor", "Time", "Before", "Now"),
}
_QUANTITIES: dict[str, Callable[[Any], str]] = {
    "time": _tables.time_text,
    "peak memory": _tables.memory_text,
    "time over ours": _tables.factor_text,
}
_COLOURS = (OURS, "daqp", "quadprog", "torchjd", "cvxpy", "limit", "enumeration")


def write_reports(
    record: BenchRecord, out_dir: str | Path, changes: Changes | None = None
) -> list[Path]:
    """Write report.html and report.md, with the changes from a baseline if there is one."""
    markdown = "\n\n".join(_markdown(record, changes)) + "\n"
    return write_files(out_dir, {"report.html": _page(record, changes), "report.md": markdown})


def _markdown(record: BenchRecord, changes: Changes | None) -> Iterator[str]:
    _, headline, remarks = _tables.verdict(record)
    yield "## Benchmark"
    yield " ".join([f"**{headline}**", *map(markdown_text, remarks)])
    facts = (f"{markdown_text(k)} {markdown_text(v)}" for k, v in record.environment.items())
    yield f"From {markdown_code(record.command, 500)}, with {', '.join(facts)}."
    yield from _markdown_section(_tables.goals(record))
    yield from _markdown_section(_tables.losses(record))
    for place, (group, members) in enumerate(_tables.groups(record)):
        lead = group.summary if place else f"{group.summary}\n\n{_KEY}"
        yield from _markdown_section(_tables.results(group.title, members), lead)
    yield from _markdown_section(_tables.growth(record))
    if changes:
        yield "## Against the baseline"
        yield changes.markdown()


def _markdown_section(section: Section, lead: str = "") -> Iterator[str]:
    if section.rows:
        yield f"### {markdown_text(section.title)}"
        yield from filter(None, [lead])
        rows = ([*map(markdown_text, row)] for row in section.rows)
        yield render.markdown_table(section.header, rows)


def _page(record: BenchRecord, changes: Changes | None) -> str:
    tone, headline, remarks = _tables.verdict(record)
    groups = [
        (group, list(_charts(group, members)), _tables.results(group.title, members))
        for group, members in _tables.groups(record)
    ]
    return render.render_page(
        "bench/templates/page.html",
        record=record,
        tone=tone,
        headline=headline,
        remarks=remarks,
        goals=_tables.goals(record),
        losses=_tables.losses(record),
        growth=_tables.growth(record),
        groups=groups,
        changes=changes,
        key=_KEY,
        numbers=_NUMBERS,
        tones={_tables.MET: "good", _tables.MISSED: "bad", "faster": "good", "slower": "bad"},
    )


def _charts(group: _tables.Group, members: list[Measurement]) -> Iterator[Markup]:
    """For each series its times, and beside them its memory or the ratios to ours."""
    named = {one.series: [m for m in members if m.series == one.series] for one in members}
    drawn = {name: line for name, line in named.items() if name and len(line) > 1}
    for name, line in drawn.items():
        quantities = ["time"]
        if any(one.result(OURS).memory for one in line):
            quantities.append("peak memory")
        elif len(drawn) == 1:
            quantities.append("time over ours")
        sizes = [one.size for one in line]
        x = _log_axis(group.axis, sizes, "{:,}".format)
        for quantity in quantities:
            runners = dict.fromkeys(result.runner for one in line for result in one.results)
            traces = [trace for runner in runners if (trace := _trace(line, runner, quantity))]
            if traces:
                ticks = _ticks([value for trace in traces for value in trace["y"]])
                y = _log_axis(quantity, ticks, _QUANTITIES[quantity])
                yield render.chart(f"{name}: {quantity}", traces, x, y)


def _log_axis(title: str, ticks: Sequence[float], text: Callable[[Any], str]) -> dict[str, Any]:
    return {"title": title, "type": "log", "tickvals": ticks, "ticktext": [*map(text, ticks)]}


def _ticks(values: list[float]) -> list[float]:
    """The powers of ten, with steps between them where they are few."""
    low, high = math.floor(math.log10(min(values))), math.ceil(math.log10(max(values)))
    steps = (1,) if high - low > 3 else (1, 2, 5) if high - low > 1 else (1, 1.5, 2, 3, 5, 7)
    return [step * 10.0**power for power in range(low, high + 1) for step in steps]


def _trace(line: list[Measurement], runner: str, quantity: str) -> dict[str, Any] | None:
    points = []
    for one in line:
        result = one.result(runner)
        value = {
            "time": result.median,
            "peak memory": None if runner in _tables.FLOORS else result.memory,
            "time over ours": ratio(result.median, one.result(OURS).median),
        }[quantity]
        if value:
            points.append((one.size, value, "at least" if result.cut_short else ""))
    if not points:
        return None
    sizes, values, marks = zip(*points, strict=True)
    index = _COLOURS.index(runner) if runner in _COLOURS else len(_COLOURS)
    labels = {"mode": "lines+markers+text", "text": marks, "textposition": "middle right"}
    return render.series(runner, sizes, values, index, cliponaxis=False, **labels)


def show(record: BenchRecord, changes: Changes | None) -> None:
    """Print the tables, with the goals and the verdict last, where the eye lands."""
    console = Console(markup=False, highlight=False, emoji=False)
    if not console.is_terminal:
        console.width = 160
    sections = [_tables.results(group.title, members) for group, members in _tables.groups(record)]
    sections += [_tables.growth(record), *(changes.sections if changes else ())]
    for title, header, rows in (*sections, _tables.losses(record), _tables.goals(record)):
        if rows:
            table = Table(title=title, title_justify="left", box=box.SIMPLE_HEAD, padding=(0, 0))
            for name in header:
                number = name in _NUMBERS
                justify = "right" if number else "left"
                table.add_column(name, justify=justify, no_wrap=number, overflow="fold")  # type: ignore[arg-type]
            for row in rows:
                style = "red" if _tables.MISSED in row else ""
                table.add_row(*(Text(one_line(cell)) for cell in row), style=style)
            console.print(table)
    _, headline, remarks = _tables.verdict(record)
    for sentence in (headline, *remarks, *([changes.headline] if changes else ())):
        console.print(one_line(sentence), soft_wrap=True)
