"""The Markdown, the page and the terminal's tables, each rendered from the record alone."""

from collections.abc import Iterator
from pathlib import Path

from markupsafe import Markup
from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from pcd_reports import render
from pcd_reports.render import Changes, markdown_code, markdown_text, one_line
from pcd_testing.core.files import write_files
from pcd_testing.timing import FLOORS, OURS, BenchRecord, Measurement, ratio

from ._tables import GROUPS, KEY, MISSED, chapters, is_marked, verdict

_NUMBERS = {
    *("Median", "Spread", "Right", "Error", "Memory", "Reached"),
    *("Ours", "Theirs", "Factor", "Time", "Before", "Now"),
}
_UNITS = {"time": "s", "peak memory": "B", "time over ours": "×"}
_COLOURS = (OURS, "daqp", "quadprog", "torchjd", "cvxpy", "limit", "enumeration")


def write_reports(
    record: BenchRecord, out_dir: str | Path, changes: Changes | None = None
) -> list[Path]:
    """Write report.html and report.md, with the changes from a baseline if there is one."""
    page = render.render_page(
        "bench/templates/page.html",
        record=record,
        verdict=verdict(record, changes),
        chapters=chapters(record, changes),
        charts=_charts,
        key=KEY,
        numbers=_NUMBERS,
        is_marked=is_marked,
    )
    markdown = "\n\n".join(filter(None, _markdown(record, changes))) + "\n"
    return write_files(out_dir, {"report.html": page, "report.md": markdown})


def _markdown(record: BenchRecord, changes: Changes | None) -> Iterator[str]:
    def cell(text: str) -> str:
        return f"**{markdown_text(text)}**" if is_marked(text) else markdown_text(text)

    _, headline, remarks = verdict(record, changes)
    yield "## Benchmark"
    yield " ".join([f"**{markdown_text(headline)}**", *map(markdown_text, remarks)])
    facts = (f"{markdown_text(k)} {markdown_text(v)}" for k, v in record.environment.items())
    yield f"From {markdown_code(record.command, 500)}, with {', '.join(facts)}. {KEY}"
    for table, lead, details, _ in chapters(record, changes):
        yield from (f"### {markdown_text(table.title)}", lead)
        for _, header, rows in filter(None, (table, details)):
            yield render.markdown_table([*map(cell, header)], ([*map(cell, row)] for row in rows))


def _charts(members: list[Measurement]) -> Iterator[Markup]:
    """For each series its times, and beside them its memory or the ratios to ours."""
    named = {one.series: [m for m in members if m.series == one.series] for one in members}
    drawn = {name: line for name, line in named.items() if name and len(line) > 1}
    for name, line in drawn.items():
        runners = list(dict.fromkeys(result.runner for one in line for result in one.results))
        colours = list(dict.fromkeys([*_COLOURS, *runners]))
        axis = GROUPS[line[0].group][2] if line[0].group in GROUPS else ""
        x = {
            "title": axis,
            "type": "log",
            "tickvals": [one.size for one in line],
            "tickformat": ",",
        }
        memory = any(result.memory for result in line[0].results)
        for quantity in [
            "time",
            *["peak memory"] * memory,
            *["time over ours"] * (len(drawn) == 1),
        ][:2]:
            traces = []
            for runner in runners:
                if points := list(_points(line, runner, quantity)):
                    sizes, values, marks = zip(*points, strict=True)
                    trace = render.series(runner, sizes, values, colours.index(runner), text=marks)
                    traces.append(
                        trace | {"mode": "lines+markers+text", "textposition": "top left"}
                    )
            y = {"title": quantity, "type": "log", "ticksuffix": _UNITS[quantity]}
            y["tickformat"] = ",~r" if quantity == "time over ours" else "~s"
            if traces:
                yield render.chart(f"{name}: {quantity}", traces, x, y)


def _points(
    line: list[Measurement], runner: str, quantity: str
) -> Iterator[tuple[int, float, str]]:
    for one in line:
        result = one.result(runner)
        if value := {
            "time": result.median,
            "peak memory": None if runner in FLOORS else result.memory,
            "time over ours": ratio(result.median, one.result(OURS).median),
        }[quantity]:
            yield one.size, value, "at least" * result.cut_short


def show(record: BenchRecord, changes: Changes | None) -> None:
    """Print the tables, with the goals and the verdict last, where the eye lands."""
    console = Console(markup=False, highlight=False, emoji=False)
    if not console.is_terminal:
        console.width = 160
    for (title, header, rows), *_ in sorted(
        chapters(record, changes), key=lambda one: not one.members
    ):
        table = Table(title=title, title_justify="left", box=box.SIMPLE_HEAD, padding=(0, 0))
        for name in map(one_line, header):
            table.add_column(name, justify="right" if name in _NUMBERS else "left", overflow="fold")
        for row in rows:
            cells = (Text(one_line(cell), "bold green" * is_marked(cell)) for cell in row)
            table.add_row(*cells, style="red" * (MISSED in row))
        console.print(table)
    _, headline, remarks = verdict(record, changes)
    console.print("\n".join(map(one_line, (headline, *remarks))), soft_wrap=True)
