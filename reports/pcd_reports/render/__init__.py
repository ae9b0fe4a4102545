"""Reports of `pcd verify` and `pcd fuzz`, and the parts from which other pages are built."""

from ._changes import Changes, Section, compare_runs, differences
from ._chart import chart, series
from ._page import render_page
from ._reports import write_reports
from ._terminal import print_summary

__all__ = [
    "Changes",
    "Section",
    "chart",
    "compare_runs",
    "differences",
    "print_summary",
    "render_page",
    "series",
    "write_reports",
]
