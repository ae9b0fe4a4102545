"""Judge one case: every check on every target, and the targets against each other."""

from collections.abc import Iterable, Sequence
from itertools import combinations, groupby
from typing import NamedTuple

import numpy as np

from .case import Case
from .registry import CHECKS, Check, examine
from .target import Target
from .trial import Output, Party, Trial
from .vectors import apart
from .verdict import PASS, Comparison, Judgement, Ruling, Verdict

Work = tuple[Target, list[Check]]
_RULINGS: dict[tuple[bool, bool], Ruling] = {
    (False, False): "both",
    (False, True): "first",
    (True, False): "second",
    (True, True): "neither",
}


class Task(NamedTuple):
    """A case, with the checks to make of each target."""

    case: Case
    work: Sequence[Work]
    references: bool
    """Whether independent solvers are compared too."""
    is_sample: bool = False
    """Whether that goes for the trials that only sample them, as well."""


def checks_for(target: Target, *, core: bool = False) -> list[Check]:
    """The checks on a target, or only the core ones."""
    return [one for one in CHECKS.values() if one.judges(target) and (one.core or not core)]


def judge(case: Case, targets: Iterable[Target], *, thorough: bool = True) -> Judgement:
    """Apply each check that bears on the case to each target that takes it, in this process.

    Without `thorough`, only the core checks run, and the referee is the only reference.
    """
    work = [(target, checks_for(target, core=not thorough)) for target in targets]
    return judge_all([Task(case, work, thorough, thorough)])[0]


def judge_all(tasks: Sequence[Task]) -> list[Judgement]:
    """Judge each target by its own list of checks, and compare their answers.

    Each stage is taken for all the cases before the next, which keeps its code in the CPU's caches.
    """
    if len(tasks) > 1 and any(task.case.large for task in tasks):
        # A trial of a large case holds much memory, so such a case is judged alone.
        runs = groupby(enumerate(tasks), lambda one: one[0] if one[1].case.large else -1)
        return [one for _, run in runs for one in judge_all([task for _, task in run])]
    due = [[work for work in task.work if work[0].takes(task.case)] for task in tasks]
    places = [(i, *work) for i, works in enumerate(due) for work in works]
    places.sort(key=lambda place: place[1].name)
    with np.errstate(all="ignore"):
        for i, target, _ in places:
            if not tasks[i].case.large:  # The target may turn out to be too slow for it.
                target.trial.prepare(target, tasks[i].case)
        found = {(i, id(one)): examine(one, tasks[i].case, checks) for i, one, checks in places}
        return [
            _concluded(task, [found[i, id(target)] for target, _ in due[i]])
            for i, task in enumerate(tasks)
        ]


def _concluded(task: Task, results: list[tuple[Trial | None, list[Verdict]]]) -> Judgement:
    precisions = ((one.target.name, one.precision) for one, _ in results if one and one.precision)
    judgement = Judgement(task.case, [], [], [], tuple(precisions))
    groups: dict[tuple[str, str], list[Trial]] = {}
    for trial, verdicts in results:
        judgement.verdicts.extend(verdicts)
        if trial:
            groups.setdefault((trial.target.method, trial.question), []).append(trial)
    for trials in groups.values():
        _compare(
            trials, task.is_sample if trials[0].samples_references else task.references, judgement
        )
    return judgement


def _compare(trials: list[Trial], with_references: bool, judgement: Judgement) -> None:
    parties = [Party(x.target.name, x.outputs(), x.differ, x.target.claim.rtol) for x in trials]
    exact = {
        step: Output(output.exact, output.exact, PASS, True)
        for party in parties
        for step, output in party.outputs.items()
    }
    if with_references:
        parties += trials[0].references()
    for one, other in combinations([*parties, Party("exact", exact)], 2):
        if comparison := _side_by_side(one, other):
            judgement.comparisons.append(comparison)
    judgement.angles.extend(trials[0].angles(parties))


def _side_by_side(one: Party, other: Party) -> Comparison | None:
    """The first call on which they differ and one is wrong, or else any on which they differ."""
    found = None
    for step, first in one.outputs.items():
        second = other.outputs.get(step)
        if second is None or "skip" in (first.verdict.outcome, second.verdict.outcome):
            continue
        found = found or Comparison(one.name, other.name, "agree")
        if first.is_exact and second.is_exact:
            continue
        wrong = _is_wrong(first, one), _is_wrong(second, other)
        if wrong[0] != wrong[1] or _differ(one, other, step):
            if any(wrong) or found.ruling == "agree":
                answers = first.value, second.value, first.exact
                found = Comparison(one.name, other.name, _RULINGS[wrong], step, answers)
            if any(wrong):
                break
    return found


def _is_wrong(output: Output, party: Party) -> bool:
    return output.verdict.failed and not (party.rtol and output.verdict.error <= party.rtol)


def _differ(one: Party, other: Party, step: int) -> bool:
    """Whether two answers are further apart than rounding explains, and than is claimed."""
    first, second = one.outputs[step], other.outputs[step]
    rtol = max(one.rtol, other.rtol)
    if rtol and apart(first.value, second.value, first.exact) <= rtol:
        return False
    return all(x.differ(step, first.value, second.value) for x in (one, other) if x.differ)
