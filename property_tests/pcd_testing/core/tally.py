"""Counts over many cases. Its size is bounded, and merging is free of order and of chunking."""

import math
from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, fields, replace
from typing import Any, NamedTuple, TypeVar

import numpy as np

from .case import Case
from .files import Json, encode
from .judging import UNCLAIMED
from .registry import case_from_json
from .verdict import SEVERITY, Comparison, Judgement, Outcome, Ruling, Verdict
from .watchdog import CUT_SHORT, TOO_SLOW

LARGEST_STORED_CASE = 50_000
"""A case of more numbers, which only a user's file holds, is recorded by its index alone."""
_SHOWN = 64
_LOWEST_DECADE, _HIGHEST_DECADE = -8, 8


class Worst(NamedTuple):
    """The largest residual for its tolerance, and the case that had it."""

    ratio: float
    residual: float
    tolerance: float
    case_index: int
    family: str


@dataclass(frozen=True)
class Finding:
    """The failures of one target, check, dtype and cause, with the smallest case among them.

    `got` and `expected` are JSON: a text, a number, or a list of the first 64 entries.
    """

    target: str
    check: str
    dtype: str
    cause: str
    outcome: Outcome
    count: int
    families: tuple[str, ...]
    index: int
    size: int
    case: Case | None
    step: int
    residual: float
    tolerance: float
    got: Any
    expected: Any
    shrunk: bool = False
    """Whether `case`, and the fields after it, are those of a shrunk case."""
    test: str = ""
    """The source of a pytest function that stands alone."""

    @property
    def key(self) -> tuple[str, str, str, str]:
        """What failures are grouped by."""
        return self.target, self.check, self.dtype, self.cause

    @classmethod
    def of(cls, verdict: Verdict, index: int) -> "Finding":
        """The finding of one failed verdict."""
        case = verdict.case
        assert case is not None
        return cls(
            target=verdict.target,
            check=verdict.check,
            dtype=case.dtype,
            cause=verdict.cause,
            outcome=verdict.outcome,
            count=1,
            families=(case.family,),
            index=index,
            size=case.size,
            case=_stored(case),
            step=verdict.step,
            residual=verdict.residual,
            tolerance=verdict.tolerance,
            got=_shown(verdict.got),
            expected=_shown(verdict.expected),
        )

    def shrunk_to(self, verdict: Verdict, test: str = "") -> "Finding":
        """The same group of failures, shown by the verdict on a smaller case."""
        return replace(
            Finding.of(verdict, self.index),
            dtype=self.dtype,
            cause=self.cause,
            count=self.count,
            families=self.families,
            shrunk=True,
            test=test,
        )


@dataclass(frozen=True)
class Disagreement:
    """The smallest case on which two answers differed with this ruling."""

    first: str
    second: str
    ruling: Ruling
    index: int
    size: int
    case: Case | None
    step: int
    answers: list[Any]
    """The first's, the second's and the exact one, as JSON."""


_Example = TypeVar("_Example", Finding, Disagreement)

_COLUMNS = {
    "outcomes": ("target", "family", "dtype", "outcome"),
    "counts": ("target", "family", "dtype", "check", "outcome"),
    "skips": ("target", "check", "reason"),
    "histograms": ("target", "dtype", "check", "decade"),
    "pairs": ("first", "second", "ruling"),
    "angles": ("name", "dtype", "log_angle", "outcome"),
}


@dataclass
class Tally:
    """What a run has seen. The keys of each table are spelt out beside it."""

    problems: int = 0
    steps: int = 0
    outcomes: Counter[tuple[str, str, str, Outcome]] = field(default_factory=Counter)
    """(target, family, dtype, outcome): cases, each under the gravest outcome of its checks."""
    counts: Counter[tuple[str, str, str, str, Outcome]] = field(default_factory=Counter)
    """(target, family, dtype, check, outcome): verdicts."""
    skips: Counter[tuple[str, str, str]] = field(default_factory=Counter)
    """(target, check, reason)."""
    histograms: Counter[tuple[str, str, str, int]] = field(default_factory=Counter)
    """(target, dtype, check, d): residual/tolerance in (10^(d−1), 10^d], d clipped to ±8."""
    pairs: Counter[tuple[str, str, Ruling]] = field(default_factory=Counter)
    """(first, second, ruling): cases that both answered."""
    angles: Counter[tuple[str, str, float, Outcome]] = field(default_factory=Counter)
    """(target or reference, dtype, log₁₀ of the angle from opposite to a half, outcome)."""
    angle_errors: dict[tuple[str, str, float], float] = field(default_factory=dict)
    """The largest relative error in each bin of `angles`."""
    worst: dict[tuple[str, str, str], Worst] = field(default_factory=dict)
    """By (target, dtype, check)."""
    findings: dict[tuple[str, str, str, str], Finding] = field(default_factory=dict)
    """By `Finding.key`."""
    disagreements: dict[tuple[str, str, Ruling], Disagreement] = field(default_factory=dict)
    """An example for each key of `pairs` whose ruling is not `agree`."""

    @classmethod
    def of(cls, judgements: Iterable[tuple[int, Judgement]]) -> "Tally":
        """The tally of some judgements, each with its index."""
        tally = cls()
        for index, judgement in judgements:
            tally.add(index, judgement)
        return tally

    def add(self, index: int, judgement: Judgement) -> None:
        """Count the case that has this index in its run."""
        case = judgement.case
        family, dtype = case.family, case.dtype
        self.problems += 1
        self.steps += case.steps
        gravest: dict[str, Outcome] = {}
        for verdict in judgement.verdicts:
            outcome, target, check = verdict.outcome, verdict.target, verdict.check
            self.counts[target, family, dtype, check, outcome] += 1
            if target not in gravest or SEVERITY[outcome] > SEVERITY[gravest[target]]:
                gravest[target] = outcome
            if verdict.tolerance:
                ratio = verdict.residual / verdict.tolerance
                self.histograms[target, dtype, check, _decade(ratio)] += 1
                known = self.worst.get((target, dtype, check))
                if known is None or ratio >= known.ratio:
                    seen = Worst(ratio, verdict.residual, verdict.tolerance, index, family)
                    self._keep_worst((target, dtype, check), seen)
            if outcome == "skip":
                self.skips[target, check, verdict.cause] += 1
            elif outcome != "pass" and verdict.failed:
                self._keep_finding(Finding.of(verdict, index))
        for target, outcome in gravest.items():
            self.outcomes[target, family, dtype, outcome] += 1
        for comparison in judgement.comparisons:
            self.pairs[comparison[:3]] += 1
            if comparison.ruling != "agree":
                self._keep_disagreement(_disagreement(comparison, index, case))
        for name, angle, error, outcome in judgement.angles:
            place = name, dtype, round(2 * math.log10(angle)) / 2
            self.angles[*place, outcome] += 1
            self._keep_angle_error(place, error)

    def merge(self, other: "Tally") -> None:
        """Add the cases of another tally to this one."""
        self.problems += other.problems
        self.steps += other.steps
        for name in _COLUMNS:
            getattr(self, name).update(getattr(other, name))
        for place, error in other.angle_errors.items():
            self._keep_angle_error(place, error)
        for key, seen in other.worst.items():
            self._keep_worst(key, seen)
        for finding in other.findings.values():
            self._keep_finding(finding)
        for disagreement in other.disagreements.values():
            self._keep_disagreement(disagreement)

    def not_run(self) -> list[str]:
        """A sentence for each target that was left out of some problems."""
        words = {
            CUT_SHORT: "{} was cut short after repeated hangs or crashes: {:,} problems.",
            TOO_SLOW: "{} was too slow for {:,} large problems, and is not judged on them.",
            UNCLAIMED: "{} was not given {:,} problems that are outside its claim.",
        }
        skips = sorted(self.skips.items())
        return [
            words[why].format(target, count) for (target, _, why), count in skips if why in words
        ]

    def _keep_angle_error(self, place: tuple[str, str, float], error: float) -> None:
        self.angle_errors[place] = max(error, self.angle_errors.get(place, 0.0))

    def _keep_worst(self, key: tuple[str, str, str], seen: Worst) -> None:
        known = self.worst.get(key, seen)
        self.worst[key] = min(known, seen, key=lambda one: (-one.ratio, one.case_index))

    def _keep_finding(self, finding: Finding) -> None:
        if known := self.findings.get(finding.key):
            families = tuple(sorted({*known.families, *finding.families}))
            count = known.count + finding.count
            finding = replace(_smaller(known, finding), count=count, families=families)
        self.findings[finding.key] = finding

    def _keep_disagreement(self, example: Disagreement) -> None:
        key = example.first, example.second, example.ruling
        self.disagreements[key] = _smaller(self.disagreements.get(key, example), example)

    def to_json(self) -> Json:
        """Strict JSON, in which each table is a sorted list of rows with named columns."""
        data: Json = {"problems": self.problems, "steps": self.steps}
        for name, columns in _COLUMNS.items():
            rows = sorted(getattr(self, name).items())
            data[name] = [_row((*columns, "count"), (*key, count)) for key, count in rows]
        data["angle_errors"] = [
            _row(("name", "dtype", "log_angle", "error"), (*place, error))
            for place, error in sorted(self.angle_errors.items())
        ]
        data["worst"] = [
            _row(("target", "dtype", "check", *Worst._fields), (*key, *seen))
            for key, seen in sorted(self.worst.items())
        ]
        for name in ("findings", "disagreements"):
            data[name] = [_example_json(one) for _, one in sorted(getattr(self, name).items())]
        return data

    @classmethod
    def from_json(cls, data: Mapping[str, Any]) -> "Tally":
        """The inverse of `to_json`."""
        tally = cls(int(data["problems"]), int(data["steps"]))
        for name, columns in _COLUMNS.items():
            for row in data[name]:
                getattr(tally, name)[tuple(row[column] for column in columns)] = int(row["count"])
        for row in data["angle_errors"]:
            tally.angle_errors[row["name"], row["dtype"], row["log_angle"]] = float(row["error"])
        for row in data["worst"]:
            ratio, residual, tolerance = (float(row[name]) for name in Worst._fields[:3])
            seen = Worst(ratio, residual, tolerance, row["case_index"], row["family"])
            tally.worst[row["target"], row["dtype"], row["check"]] = seen
        for row in data["findings"]:
            typed: Json = {name: float(row[name]) for name in ("residual", "tolerance")}
            typed["families"] = tuple(row["families"])
            tally._keep_finding(Finding(**_with_case(row) | typed))
        for row in data["disagreements"]:
            tally._keep_disagreement(Disagreement(**_with_case(row)))
        return tally


def _decade(ratio: float) -> int:
    if ratio <= 10.0**_LOWEST_DECADE:
        return _LOWEST_DECADE
    return math.ceil(math.log10(ratio)) if ratio < 10.0**_HIGHEST_DECADE else _HIGHEST_DECADE


def _stored(case: Case) -> Case | None:
    return case if case.size <= LARGEST_STORED_CASE else None


def _shown(value: Any) -> Any:
    if isinstance(value, np.ndarray) and value.ndim:
        return encode(value.ravel()[:_SHOWN])
    return encode(value)


def _smaller(one: _Example, other: _Example) -> _Example:
    return min(one, other, key=lambda example: (example.size, example.index))


def _disagreement(comparison: Comparison, index: int, case: Case) -> Disagreement:
    first, second, ruling, step, answers = comparison
    shown = [_shown(answer) for answer in answers]
    return Disagreement(first, second, ruling, index, case.size, _stored(case), step, shown)


def _row(columns: tuple[str, ...], values: tuple[Any, ...]) -> Json:
    return dict(zip(columns, encode(values), strict=True))


def _example_json(example: Finding | Disagreement) -> Json:
    row = {column.name: encode(getattr(example, column.name)) for column in fields(example)}
    return row | {"case": example.case and example.case.to_json()}


def _with_case(row: Mapping[str, Any]) -> Json:
    return {**row, "case": row["case"] and case_from_json(row["case"])}
