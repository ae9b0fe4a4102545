"""What judging a case yields."""

from typing import Any, Literal, NamedTuple

from ._cases import Case

Outcome = Literal["pass", "fail", "undecidable", "skip", "error"]
OUTCOMES: tuple[Outcome, ...] = ("pass", "fail", "undecidable", "skip", "error")
SEVERITY: dict[Outcome, int] = {"skip": 0, "pass": 1, "undecidable": 2, "fail": 3, "error": 4}


class Verdict(NamedTuple):
    """What one check found of one target on one case."""

    outcome: Outcome
    residual: float = 0.0
    tolerance: float = 0.0
    """0 for a check that measures nothing."""
    cause: str = ""
    """Why it did not pass, free of numbers, so that like failures group."""
    got: Any = None
    """An array, a number or a text, as is `expected`."""
    expected: Any = None
    step: int = 0
    """The index of the call that it concerns."""
    check: str = ""
    target: str = ""
    case: Case | None = None

    @property
    def failed(self) -> bool:
        """Whether the outcome is `fail` or `error`."""
        return self.outcome in ("fail", "error")

    @property
    def ratio(self) -> float:
        """The residual over the tolerance, or 0 where nothing is measured. Above 1 fails."""
        return self.residual / self.tolerance if self.tolerance else 0.0

    def __str__(self) -> str:
        text = f"{self.check} on {self.target}: {self.outcome}"
        if self.cause:
            text += f", {self.cause}"
        if self.tolerance:
            text += f" (residual {self.residual:.3g}, tolerance {self.tolerance:.3g})"
        if self.failed:
            text += f"\n  at call {self.step}: got {self.got}\n  expected {self.expected}"
        return text


PASS = Verdict("pass")


def skip(reason: str) -> Verdict:
    """The check cannot be made of this target or this case."""
    return Verdict("skip", cause=reason)


def require(holds: object, cause: str, got: Any, expected: Any, step: int = 0) -> Verdict:
    """The verdict on something that either holds or does not."""
    return PASS if holds else Verdict("fail", 0.0, 0.0, cause, got, expected, step)


def measure(
    residual: float, tolerance: float, cause: str, got: Any, expected: Any, step: int = 0
) -> Verdict:
    """The verdict on a residual. One that is nan fails, as infinite."""
    if residual <= tolerance:
        return Verdict("pass", residual, tolerance)
    residual = residual if residual > tolerance else float("inf")
    return Verdict("fail", residual, tolerance, cause, got, expected, step)


def worst(verdicts: "list[Verdict | None]") -> Verdict | None:
    """One verdict for several: the first failure, or else the closest call."""
    chosen = None
    for verdict in verdicts:
        if verdict is None:
            continue
        if verdict.failed:
            return verdict
        if chosen is None or (SEVERITY[verdict.outcome], verdict.ratio) > (
            SEVERITY[chosen.outcome],
            chosen.ratio,
        ):
            chosen = verdict
    return chosen


Ruling = Literal["agree", "first", "second", "both", "neither"]
RULINGS: tuple[Ruling, ...] = ("agree", "first", "second", "both", "neither")


class Comparison(NamedTuple):
    """Two answers side by side. Where they differ, the ruling says which the referee upholds.

    `both` is a difference that the input's precision allows.
    """

    first: str
    second: str
    ruling: Ruling
    step: int = 0
    answers: tuple[Any, Any, Any] = (None, None, None)
    """Where they differ: the first's, the second's and the exact one."""


class AngleError(NamedTuple):
    """The error of an answer, for two secondaries that are `angle` radians from opposite."""

    name: str
    angle: float
    error: float
    outcome: Outcome


class Judgement(NamedTuple):
    """Everything that one case showed."""

    case: Case
    verdicts: list[Verdict]
    comparisons: list[Comparison]
    angles: list[AngleError]

    @property
    def failures(self) -> list[Verdict]:
        """The verdicts that are `fail` or `error`."""
        return [verdict for verdict in self.verdicts if verdict.failed]
