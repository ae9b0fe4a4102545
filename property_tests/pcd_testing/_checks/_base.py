"""A check, and the trial of one target on one case that it looks at."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeVar

import numpy as np

from .._cases import Case, CosmosCase
from .._json import Array
from .._targets import Kind, Target
from .._truth import Truth
from .._verdicts import Verdict, skip
from .._watch import CHECK, TargetRaised, tag, watch

PCD_KINDS: tuple[Kind, ...] = ("aggregator", "weighting")


class Trial:
    """Building one runs the target on the case as it stands. Checks read that, or vary it."""

    stopped = ""
    """Why the target could not be given all of the case."""

    def __init__(self, target: Target, truth: Truth) -> None:
        self.target, self.truth = target, truth

    def answers(self) -> dict[int, tuple[Array, Verdict]]:
        """By call, what the target answered and how the referee ruled on it."""
        raise NotImplementedError

    def exact(self, step: int) -> Array:
        """The referee's answer."""
        raise NotImplementedError

    def is_exact(self, step: int) -> bool:
        """Whether the answer passed for the exact one, and not for a fallback."""
        raise NotImplementedError

    def differ(self, step: int, one: Array, other: Array) -> bool:
        """Whether two answers are further apart than rounding explains."""
        raise NotImplementedError


@dataclass(frozen=True)
class Check:
    """One rule of the contract, under an id that never changes."""

    id: str
    summary: str
    core: bool
    """A core check needs no further call of the target, and `pcd fuzz` makes it of every case."""
    rules: dict[Kind, Callable[[Any], Verdict | None]]
    """For each kind of target, a function of the trial that is None where it does not apply."""

    @property
    def kinds(self) -> tuple[Kind, ...]:
        """The kinds of target that it judges."""
        return tuple(self.rules)

    def __call__(self, target: Target, case: Case) -> Verdict:
        """Judge a target on a case. Where the check does not apply, the verdict is a skip."""
        verdict = None
        if target.kind in self.rules and serves(case, target):
            with np.errstate(all="ignore"):
                trial = start(target, Truth(case))
                verdict = trial if isinstance(trial, Verdict) else self.examine(trial)
        verdict = verdict or skip("the check does not apply to this case")
        return verdict._replace(check=self.id, target=target.name, case=case)

    def examine(self, trial: Trial) -> Verdict | None:
        """Apply the rule. An exception from the target is an `error` verdict."""
        if not self.core:
            watch.beacon[CHECK] = tag(self.id)
        try:
            return self.rules[trial.target.kind](trial)
        except TargetRaised as raised:
            return raised.verdict()


CHECKS: dict[str, Check] = {}
TRIALS: dict[Kind, type[Trial]] = {}
_Rule = TypeVar("_Rule", bound=Callable[[Any], Verdict | None])


def check(id: str, *kinds: Kind, core: bool = False) -> Callable[[_Rule], _Rule]:
    """Enter a rule in the catalogue. Its docstring is the summary, unless the id has one."""

    def enter(rule: _Rule) -> _Rule:
        summary = " ".join((rule.__doc__ or "").split())
        entry = CHECKS.setdefault(id, Check(id, summary, core, {}))
        entry.rules.update(dict.fromkeys(kinds, rule))
        return rule

    return enter


def serves(case: Case, target: Target) -> bool:
    """Whether a case is of the kind that a target takes."""
    return isinstance(case, CosmosCase) == (target.kind == "scalarizer")


def start(target: Target, truth: Truth) -> Trial | Verdict:
    """The trial, or the verdict on a target that did not get through the case."""
    case = truth.case
    if excuse := watch.begin(case.fingerprint, target.name, case.dtype):
        return excuse
    with watch.loading():
        target.load()
    try:
        return TRIALS[target.kind](target, truth)
    except TargetRaised as raised:
        return raised.verdict()
