"""The views of a benchmark's record."""

from pcd_testing.timing import BenchRecord

from ._compare import compare
from ._reports import show, write_reports

__all__ = ["BenchRecord", "compare", "show", "write_reports"]
