"""The three reports of a run."""

from pathlib import Path

from pcd_testing import Record
from pcd_testing.core.files import write_files

from ._html import html_report
from ._junit import junit_report
from ._markdown import markdown_report
from ._overview import Overview


def write_reports(record: Record, out_dir: str | Path) -> list[Path]:
    """Write report.html, report.md and junit.xml from the record alone, and return their paths."""
    overview = Overview(record)
    files = {
        "report.html": html_report(overview),
        "report.md": markdown_report(overview),
        "junit.xml": junit_report(overview),
    }
    return write_files(out_dir, files)
