"""Reports of `pcd verify` and `pcd fuzz`, and the parts from which other pages are built."""

from ._changes import Changes, Section, compare_runs, differences
from ._chart import chart, series
from ._overview import Overview, extent
from ._page import render_page
from ._reports import write_reports
from ._room import COMMENT_BYTES, PAGE_BYTES, Room, fitted
from ._text import (
    counted,
    listed,
    markdown_block,
    markdown_code,
    markdown_table,
    markdown_text,
    one_line,
    visible,
)

__all__ = [
    "COMMENT_BYTES",
    "PAGE_BYTES",
    "Changes",
    "Overview",
    "Room",
    "Section",
    "chart",
    "compare_runs",
    "counted",
    "differences",
    "extent",
    "fitted",
    "listed",
    "markdown_block",
    "markdown_code",
    "markdown_table",
    "markdown_text",
    "one_line",
    "render_page",
    "series",
    "visible",
    "write_reports",
]
