"""The examples that a run keeps: of each kind of failure, and of each kind of disagreement."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field, fields, replace
from typing import Any

import numpy as np

from .case import Case
from .files import Json, encode
from .registry import CHECKS, case_from_json
from .verdict import Comparison, Outcome, Ruling, Verdict

LARGEST_STORED_CASE = 50_000
"""A case of more numbers, which only a user's file holds, is recorded by its index alone."""
SHOWN = 64

WRONG = 1e-2
"""An error beyond this turns an update visibly. A smaller one is a loss of digits."""
HARMS = (
    "wrong on ordinary input",
    "wrong on extreme input",
    "loses digits on ordinary input",
    "loses digits on extreme input",
)


def harm_of(verdict: Verdict) -> str:
    """One of `HARMS`, for a failure."""
    assert verdict.case is not None
    return HARMS[2 * (verdict.error <= WRONG) + (not verdict.case.ordinary)]


@dataclass(frozen=True)
class Finding:
    """The failures of one target, check, dtype and cause, with the smallest of the most harmful.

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
    harm: str = ""
    """One of `HARMS`. This and the fields after it are empty in a record that predates them."""
    errors: Mapping[str, float] = field(default_factory=dict)
    """By family, the largest relative error. It is inf for a failure that is no matter of size."""
    in_answer: bool = False
    """Whether the plain answer is wrong, and not only its form or what a variation gives."""
    labels: Mapping[str, str] = field(default_factory=dict)
    """What `got`, `expected` and `residual` are, where the check says."""

    @property
    def key(self) -> tuple[str, str, str, str]:
        """What failures are grouped by."""
        return self.target, self.check, self.dtype, self.cause

    @property
    def rank(self) -> int:
        """Its place among `HARMS`."""
        return HARMS.index(self.harm) if self.harm in HARMS else 0

    @property
    def error(self) -> float:
        """The largest relative error."""
        return max(self.errors.values(), default=math.inf)

    @property
    def least_error(self) -> float:
        """The largest relative error in the family where that is least."""
        return min(self.errors.values(), default=math.inf)

    @classmethod
    def of(cls, verdict: Verdict, index: int) -> "Finding":
        """The finding of one failed verdict."""
        case, check = verdict.case, CHECKS.get(verdict.check)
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
            harm=harm_of(verdict),
            errors={case.family: verdict.error if verdict.error >= 0 else math.inf},
            in_answer=bool(check and check.answer),
            labels=verdict.labels or {},
        )

    def merged(self, other: "Finding") -> "Finding":
        """The failures of both, which have one key."""
        families = tuple(sorted({*self.families, *other.families}))
        errors = {
            name: max(
                one.errors.get(name, math.inf) for one in (self, other) if name in one.families
            )
            for name in families
        }
        best = min(self, other, key=lambda one: (one.rank, one.case is None, one.size, one.index))
        return replace(best, count=self.count + other.count, families=families, errors=errors)

    def shrunk_to(self, verdict: Verdict, test: str = "") -> "Finding":
        """The same group of failures, shown by the verdict on a smaller case."""
        kept = ("dtype", "cause", "count", "families", "harm", "errors")
        smaller = Finding.of(verdict, self.index)
        return replace(
            smaller, shrunk=True, test=test, **{name: getattr(self, name) for name in kept}
        )

    @classmethod
    def from_json(cls, row: Mapping[str, Any]) -> "Finding":
        """The inverse of `to_json`."""
        typed: Json = {name: float(row[name]) for name in ("residual", "tolerance")}
        typed["errors"] = {name: float(error) for name, error in row.get("errors", {}).items()}
        typed["families"] = tuple(row["families"])
        return cls(**_fields(cls, row) | typed)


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

    @classmethod
    def of(cls, comparison: Comparison, index: int, case: Case) -> "Disagreement":
        """The example of one comparison."""
        first, second, ruling, step, answers = comparison
        return cls(
            first, second, ruling, index, case.size, _stored(case), step, [*map(_shown, answers)]
        )

    @classmethod
    def from_json(cls, row: Mapping[str, Any]) -> "Disagreement":
        """The inverse of `to_json`."""
        return cls(**_fields(cls, row))


def to_json(example: Finding | Disagreement) -> Json:
    """A row of the run record."""
    row = {column.name: encode(getattr(example, column.name)) for column in fields(example)}
    return row | {"case": example.case and example.case.to_json()}


def _fields(cls: Any, row: Mapping[str, Any]) -> Json:
    known = {column.name: row[column.name] for column in fields(cls) if column.name in row}
    return known | {"case": row["case"] and case_from_json(row["case"])}


def _stored(case: Case) -> Case | None:
    return case if case.size <= LARGEST_STORED_CASE else None


def _shown(value: Any) -> Any:
    if isinstance(value, np.ndarray) and value.ndim:
        value = value.ravel()[:SHOWN]
    shown = encode(value)
    return shown if isinstance(shown, (str, int, float, list, type(None))) else repr(shown)
