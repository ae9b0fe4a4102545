"""The benchmark's record and its views. `running` makes a record, and imports torch to do so."""

from ._compare import compare
from ._record import BenchRecord
from ._reports import write_reports

__all__ = ["BenchRecord", "compare", "write_reports"]
