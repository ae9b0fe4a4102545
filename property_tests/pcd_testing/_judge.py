"""Judge one case: every check on every target, and the targets against each other."""

import math
from collections.abc import Callable, Iterable
from itertools import combinations
from typing import NamedTuple

import numpy as np

from pcd_reference import Answer

from . import _tolerances as tolerances
from ._cases import Case
from ._checks import CHECKS, Check, Trial, serves, start
from ._expectation import INFEASIBLE, OPTIMAL, Expectation, QPExpectation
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
    is_exact: Callable[[int], bool]
    """Whether the answer passed for the exact one, and not for a fallback."""
    differ: Callable[[int, Array, Array], bool] | None = None


def checks_for(kind: Kind, *, core: bool = False) -> list[Check]:
    """The checks on a kind of target, or only the core ones."""
    return [one for one in CHECKS.values() if kind in one.rules and (one.core or not core)]


def judge(case: Case, targets: Iterable[Target], *, thorough: bool = True) -> Judgement:
    """Apply each check that bears on the case to each target that takes it, in this process.

    Without `thorough`, only the core checks run, and the referee is the only reference.
    """
    work = [(target, checks_for(target.kind, core=not thorough)) for target in targets]
    return apply_checks(case, work, references=thorough)


def apply_checks(
    case: Case, work: Iterable[tuple[Target, list[Check]]], *, references: bool
) -> Judgement:
    """Judge each target by its own list of checks, and compare their answers."""
    truth, judgement = Truth(case), Judgement(case, [], [], [])
    groups: dict[str, list[Trial]] = {}
    with np.errstate(all="ignore"):
        for target, checks in work:
            if not serves(case, target):
                continue
            name, trial = target.name, start(target, truth)
            if isinstance(trial, Verdict):
                judgement.verdicts.append(Verdict(*trial[:7], "completes", name, case))
                continue
            groups.setdefault(_QUESTIONS[target.kind], []).append(trial)
            for check in checks:
                if (verdict := check.examine(trial)) is not None:
                    judgement.verdicts.append(Verdict._make((*verdict[:7], check.id, name, case)))
        for question, trials in groups.items():
            _compare(trials, references and question == "qp", judgement)
    return judgement


def _compare(trials: list[Trial], with_references: bool, judgement: Judgement) -> None:
    parties = [_Party(one.target.name, one.answers(), one.is_exact, one.differ) for one in trials]
    lead, truth = trials[0], trials[0].truth
    steps = {step for party in parties for step in party.answers}
    exact = _Party("exact", {step: (lead.exact(step), PASS) for step in steps}, lambda _: True)
    if with_references and truth.programs:
        parties += _references(truth, REFERENCES if lead.target.device == "cpu" else REFERENCES[:1])
    for one, other in combinations([*parties, exact], 2):
        if comparison := _side_by_side(one, other, exact):
            judgement.comparisons.append(comparison)
    if truth.case.family == "nearly-opposite" and steps == {0}:
        solving = lead.target.kind == "solver"
        expected = truth.programs[0][1] if solving else truth.expectations(False)[0]
        judgement.angles.extend(_angle_errors(expected, parties))


def _references(truth: Truth, names: Iterable[str]) -> list[_Party]:
    """The references see the rows in float64, and are judged at that resolution."""
    step = max(truth.programs)
    expected = truth.programs[step][1]

    def differ(_: int, one: Array, other: Array) -> bool:
        return not expected.error(one, other) <= 2 * tolerances.REFERENCE

    def party(name: str, answer: Answer) -> _Party:
        got, ruling = answer.direction, PASS
        exact = expected.error(got, expected.exact) <= tolerances.REFERENCE
        if not exact:
            fine = QPExpectation(expected.problem, "float64", gramian=False)
            if answer.feasible or fine.allowed != (INFEASIBLE,):
                ruling = fine.within(fine.error(got, fine.exact), "", got, fine.exact, step)
        return _Party(name, {step: (got, ruling)}, lambda _: exact, differ)

    return [party(name, answer) for name in names if (answer := truth.reference(name))]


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
        if one.is_exact(step) and other.is_exact(step):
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
        for name, answers, *_ in parties
        for got, ruling in answers.values()
        if ruling.outcome != "skip"
        for error in [expected.error(got, expected.exact)]
    ]
