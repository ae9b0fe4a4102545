"""The views of a benchmark's record."""

from ._compare import compare
from ._reports import show, write_reports

__all__ = ["compare", "show", "write_reports"]
