"""The benchmark's record. `running` makes one, and imports torch to do so."""

from ._record import FLOORS, OURS, BenchRecord, Goal, Measurement, Timing, ratio

__all__ = ["FLOORS", "OURS", "BenchRecord", "Goal", "Measurement", "Timing", "ratio"]
