"""The record of a benchmark run: versioned JSON from which every view of it is rendered."""

import math
from collections.abc import Mapping
from dataclasses import asdict, dataclass, fields, is_dataclass
from pathlib import Path
from typing import Any, get_args, get_origin

from pcd_testing._files import read_json
from pcd_testing._json import require_version

VERSION = 1
OURS = "pcd"


@dataclass(frozen=True)
class Goal:
    """A figure that ours must reach."""

    kind: str
    """`speedup`: the other's time over ours is at least `bound`. `time` and `memory`: ours over
    the other's is at most `bound`. `seconds`: our time is at most `bound`."""
    bound: float
    against: str = ""

    def __post_init__(self) -> None:
        if self.kind not in ("speedup", "time", "memory", "seconds"):
            raise ValueError(f"a goal is a speedup, time, memory or seconds; got {self.kind!r}")


@dataclass(frozen=True)
class Result:
    """One runner on one workload. Times are seconds for one call, of right answers only."""

    runner: str
    variant: str = ""
    note: str = ""
    """Why there is no time, or what went wrong."""
    checked: int = 0
    correct: int = 0
    error: float | None = None
    """The largest among the answers, where it is finite."""
    samples: int = 0
    median: float | None = None
    lower_quartile: float | None = None
    upper_quartile: float | None = None
    cut_short: bool = False
    """The call was given up, and `median` is a lower bound."""
    memory: int | None = None
    """Bytes at the peak of one call, beyond what was held before it."""

    @property
    def wrong(self) -> bool:
        """Whether any answer was."""
        return self.correct < self.checked


@dataclass(frozen=True)
class Measurement:
    """Every runner on one workload."""

    group: str
    name: str
    series: str
    size: int
    device: str
    threads: int
    tolerance: float
    goals: list[Goal]
    results: list[Result]

    def result(self, runner: str) -> Result:
        """That runner's result, which is empty if it took no part."""
        return next((one for one in self.results if one.runner == runner), Result(runner))

    def reached(self, goal: Goal) -> float | None:
        """The figure to set against the goal's bound, or None where a side has none."""
        ours, other = self.result(OURS), self.result(goal.against)
        return {
            "speedup": ratio(other.median, ours.median),
            "time": ratio(ours.median, other.median),
            "memory": ratio(ours.memory, other.memory),
            "seconds": ours.median,
        }[goal.kind]

    def met(self, goal: Goal) -> bool | None:
        """None if it was not run. A wrong answer of ours misses the goal, however fast."""
        if self.result(OURS).wrong:
            return False
        if (reached := self.reached(goal)) is None:
            return None
        return reached >= goal.bound if goal.kind == "speedup" else reached <= goal.bound


@dataclass(frozen=True)
class BenchRecord:
    """One run of `pcd bench`."""

    command: str
    created: str
    seconds: float
    tiny: bool
    busy: float
    """The share of the processor that other programs were using when the run began."""
    environment: dict[str, str]
    workloads: list[Measurement]

    @property
    def passed(self) -> bool:
        """Whether every answer of ours was right. No time bears on it."""
        return not any(one.result(OURS).wrong for one in self.workloads)

    def to_json(self) -> dict[str, Any]:
        """Strict JSON. `passed`, and each goal's `reached` and `met`, are derived."""
        data = {"version": VERSION, "kind": "bench", "passed": self.passed, **asdict(self)}
        for measurement, entry in zip(self.workloads, data["workloads"], strict=True):
            for goal, stored in zip(measurement.goals, entry["goals"], strict=True):
                stored.update(reached=measurement.reached(goal), met=measurement.met(goal))
        return data

    @classmethod
    def from_json(cls, data: Mapping[str, Any]) -> "BenchRecord":
        """The inverse of `to_json`. Anything else raises ValueError."""
        require_version(data, VERSION, "a benchmark record")
        if (kind := data.get("kind")) != "bench":
            raise ValueError(f"kind is {kind!r}; the record of `pcd bench` has kind 'bench'")
        record: BenchRecord = _decode(cls, data, "record")
        return record

    @classmethod
    def load(cls, path: str | Path) -> "BenchRecord":
        """Read a record's file or folder. One that is missing or is no record raises ValueError."""
        try:
            path = Path(path, "report.json") if Path(path).is_dir() else path
            return cls.from_json(read_json(Path(path)))
        except OSError as error:
            raise ValueError(f"{path}: {error.strerror}") from None
        except ValueError as error:
            raise ValueError(f"{path}: {error}") from None


def ratio(top: float | None, bottom: float | None) -> float | None:
    """The quotient, where there is one."""
    return top / bottom if top is not None and bottom else None


def _decode(kind: Any, value: Any, place: str) -> Any:
    """Build the annotated type from JSON, naming the place of whatever does not fit."""
    origin, members = get_origin(kind), get_args(kind)
    if isinstance(kind, type) and is_dataclass(kind) and isinstance(value, Mapping):
        if missing := [one.name for one in fields(kind) if one.name not in value]:
            raise ValueError(f"{place} needs the field {missing[0]!r}")
        return kind(
            *(_decode(one.type, value[one.name], f"{place}.{one.name}") for one in fields(kind))
        )
    if origin is list and isinstance(value, list):
        return [_decode(members[0], one, f"{place}[{i}]") for i, one in enumerate(value)]
    if origin is dict and isinstance(value, dict):
        return {key: _decode(members[1], one, f"{place}.{key}") for key, one in value.items()}
    if type(None) in members:
        return None if value is None else _decode(members[0], value, place)
    if kind in (int, float):
        if type(value) in (int, kind) and 0 <= value < math.inf:
            return value
        raise ValueError(f"{place} is {value!r}; it must be a finite {kind.__name__} ≥ 0")
    if type(value) is not kind:
        accepted = "mapping" if is_dataclass(kind) else getattr(kind, "__name__", kind)
        raise ValueError(f"{place} is {value!r}; it must be a {accepted}")
    return value
