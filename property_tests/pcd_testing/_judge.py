"""Judge one case: every check on every target, and the targets against each other."""

import math
from collections.abc import Callable, Iterable
from functools import cache
from itertools import combinations
from typing import NamedTuple

import numpy as np

from . import _tolerances as tolerances
from ._cases import Case, PCDCase
from ._checks import CHECKS, Check, Trial, serves, start
from ._expectation import OPTIMAL, Expectation, QPExpectation
from ._json import Array
from ._targets import Kind, Target
from ._truth import REFERENCES, Truth
from ._verdicts import PASS, AngleError, Comparison, Judgement, Ruling, Verdict

_QUESTIONS = {"solver": "qp", "aggregator": "pcd", "weighting": "pcd", "scalarizer": "cosmos"}
_RULINGS: dict[tuple[bool, bool], Ruling] = {
    (False, False): "both",
    (False, True): "first",
    (True, False): "second",
    (True, True): "neither",
}


class _Party(NamedTuple):
    """A target or a reference, with its answers and the referee's rulings on them by call."""

    name: str
    answers: dict[int, tuple[Array, Verdict]]
    differ: Callable[[int, Array, Array], bool] | None = None


@cache
def _checks_for(kind: Kind, thorough: bool, known: int) -> list[Check]:
    return [one for one in CHECKS.values() if kind in one.rules and (thorough or one.core)]


def judge(case: Case, targets: Iterable[Target], *, thorough: bool = True) -> Judgement:
    """Apply each check that bears on the case to each target that takes it, in this process.

    Without `thorough`, only the core checks run, and the referee is the only reference.
    """
    truth, judgement = Truth(case), Judgement(case, [], [], [])
    groups: dict[str, list[Trial]] = {}
    with np.errstate(all="ignore"):
        for target in targets:
            if not serves(case, target):
                continue
            name, trial = target.name, start(target, truth)
            if isinstance(trial, Verdict):
                judgement.verdicts.append(Verdict(*trial[:7], "completes", name, case))
                continue
            groups.setdefault(_QUESTIONS[target.kind], []).append(trial)
            for check in _checks_for(target.kind, thorough, len(CHECKS)):
                if (verdict := check.examine(trial)) is not None:
                    judgement.verdicts.append(Verdict(*verdict[:7], check.id, name, case))
        for question, trials in groups.items():
            _compare(trials, thorough and question == "qp", judgement)
    return judgement


def _compare(trials: list[Trial], with_references: bool, judgement: Judgement) -> None:
    parties = [_Party(trial.target.name, trial.answers(), trial.differ) for trial in trials]
    lead, truth = max(trials, key=lambda trial: len(trial.answers())), trials[0].truth
    if with_references and truth.programs:
        names = REFERENCES if lead.target.device == "cpu" else REFERENCES[:1]
        parties += _references(truth, names)
    exact = _Party("exact", {i: (lead.exact(i), PASS) for i in lead.answers()})
    for one, other in combinations([*parties, exact], 2):
        if comparison := _side_by_side(one, other, exact):
            judgement.comparisons.append(comparison)
    case = truth.case
    if case.family == "nearly-opposite" and isinstance(case, PCDCase) and exact.answers:
        solving = lead.target.kind == "solver"
        expected = truth.programs[0][1] if solving else truth.expectations(False)[0]
        judgement.angles.extend(_angle_errors(expected, parties))


def _references(truth: Truth, names: Iterable[str]) -> list[_Party]:
    """The references see the rows in float64, and are judged at that resolution."""
    step = max(truth.programs)
    expected = truth.programs[step][1]

    def differ(_: int, one: Array, other: Array) -> bool:
        return not expected.error(one, other) <= 2 * tolerances.REFERENCE

    parties = []
    for name in names:
        if (answer := truth.reference(name)) is None:
            continue
        got, ruling = answer.direction, PASS
        if not expected.error(got, expected.exact) <= tolerances.REFERENCE:
            fine = QPExpectation(expected.problem, "float64", gramian=False)
            if answer.feasible or len(fine.allowed) > 1 or fine.allowed == (OPTIMAL,):
                ruling = fine.within(fine.error(got, fine.exact), "", got, fine.exact, step)
        parties.append(_Party(name, {step: (got, ruling)}, differ))
    return parties


def _side_by_side(one: _Party, other: _Party, exact: _Party) -> Comparison | None:
    """The first call on which they differ and one is wrong, or else any on which they differ."""
    found = None
    for step, (first, ruled) in one.answers.items():
        if step not in other.answers:
            continue
        second, other_ruled = other.answers[step]
        if "skip" in (ruled.outcome, other_ruled.outcome):
            continue
        found = found or Comparison(one.name, other.name, "agree")
        if all(v.outcome == "pass" and v.tolerance and v.cause == "" for v in (ruled, other_ruled)):
            if ruled.residual + other_ruled.residual <= tolerances.LOW_FLOOR:
                continue
        wrong = ruled.failed, other_ruled.failed
        if wrong[0] != wrong[1] or all(
            party.differ(step, first, second) for party in (one, other) if party.differ
        ):
            answers = first, second, exact.answers[step][0]
            if any(wrong) or found.ruling == "agree":
                found = Comparison(one.name, other.name, _RULINGS[wrong], step, answers)
            if any(wrong):
                break
    return found


def _angle_errors(expected: Expectation, parties: list[_Party]) -> list[AngleError]:
    if len(expected.norms) != 3 or expected.status != OPTIMAL or not 0 < expected.margin < 1:
        return []
    angle = 2 * math.asin(expected.margin)
    return [
        AngleError(name, angle, error if error < math.inf else math.inf, ruling.outcome)
        for name, answers, _ in parties
        for got, ruling in answers.values()
        if ruling.outcome != "skip"
        for error in [expected.error(got, expected.exact)]
    ]
