"""What a tally comes to: the distinct faults, ranked by harm, and the claims that would hold."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import replace
from itertools import combinations, product
from typing import NamedTuple

from .claim import Claim
from .findings import HARMS, WRONG, Finding
from .tally import Tally

_Symptom = tuple[str, str]
"""A check and a cause."""


class Fault(NamedTuple):
    """One target's findings that likely come of one bug. The first shows it best."""

    findings: list[Finding]
    excuse: str | None
    """The reason why they are expected, if they are."""

    @property
    def lead(self) -> Finding:
        """The most harmful finding."""
        return self.findings[0]

    @property
    def cases(self) -> int:
        """The cases that failed at the least: those of the check that failed most often."""
        counts: Counter[str] = Counter()
        for finding in self.findings:
            counts[finding.check] += finding.count
        return max(counts.values())

    @property
    def matters(self) -> bool:
        """Whether it is more than a loss of last digits."""
        return self.lead.harm not in HARMS[2:]


def faults_of(tally: Tally, findings: Iterable[tuple[Finding, str | None]]) -> list[Fault]:
    """Group findings, each with its excuse. The unexpected come first, then the most harmful."""
    by_target: dict[tuple[str, str | None], dict[_Symptom, list[Finding]]] = defaultdict(dict)
    for found, excuse in findings:
        by_target[found.target, excuse].setdefault((found.check, found.cause), []).append(found)
    made: Counter[tuple[str, str]] = Counter()
    for (target, _, _, check, outcome), count in tally.counts.items():
        made[target, check] += count * (outcome != "skip")
    faults = []
    for (_, excuse), symptoms in by_target.items():
        groups = {symptom: [symptom] for symptom in symptoms}
        related = {
            (one, other): _related(tally, made, symptoms[one], symptoms[other])
            for one, other in combinations(list(symptoms)[:_MOST_SYMPTOMS], 2)
        }
        for (one, other), likely in related.items():
            if groups[one] is groups[other] or not likely:
                continue
            # A symptom that two bugs share must not join them.
            pairs = [*product(groups[one], groups[other]), *product(groups[other], groups[one])]
            if all(related.get(pair) is not False for pair in pairs):
                groups[one] += groups[other]
                groups.update(dict.fromkeys(groups[other], groups[one]))
        for symptom, group in groups.items():
            if symptom == group[0]:
                members = [finding for each in group for finding in symptoms[each]]
                faults.append(Fault(sorted(members, key=_rank), excuse))
    return sorted(faults, key=lambda fault: (bool(fault.excuse), _rank(fault.lead)))


_MOST_SYMPTOMS = 200
"""Beyond this many of one target, they are left ungrouped."""


def _rank(finding: Finding) -> tuple[int, bool, int]:
    """Among equals in harm, a wrong answer comes before a broken interface."""
    return finding.rank, not finding.in_answer, -finding.count


def _related(
    tally: Tally, made: Counter[tuple[str, str]], one: list[Finding], other: list[Finding]
) -> bool | None:
    """Whether two symptoms, each given by its findings in all dtypes, likely have one cause.

    It is None where nothing speaks for or against that.
    """
    rare, common = sorted((one, other), key=lambda group: sum(each.count for each in group))
    if rare[0].cause == common[0].cause:
        return True
    counts = [sum(each.count for each in group) for group in (rare, common)]
    places = [
        {(name, each.dtype) for each in group for name in each.families} for group in (rare, common)
    ]
    by_chance = counts[1] / max(made[common[0].target, common[0].check], 1)
    numeric = [any(each.least_error < math.inf for each in group) for group in (rare, common)]
    # Digits that are lost everywhere explain no nan and no wrong status.
    slight = by_chance >= 1 / 2 and all(each.least_error <= WRONG for each in common)
    if slight and not numeric[0]:
        return False
    if rare[0].in_answer and common[0].in_answer and _share(*places) >= 1 / 2:
        return True  # One call has one such symptom, so they meet only in where they happen.
    pair = sorted((group[0].check, group[0].cause) for group in (one, other))
    share = tally.together[rare[0].target, *pair[0], *pair[1]] / counts[0]
    # A symptom that is everywhere meets every other by chance, and explains only wrong numbers.
    return (share >= 1 / 3 and (share >= 2 * by_chance or all(numeric))) or None


def _share(some: set[tuple[str, str]], others: set[tuple[str, str]]) -> float:
    return len(some & others) / len(some)


def tightest_claims(tally: Tally, target: str, made: Claim) -> list[Claim]:
    """The claims under which the target passes this run's problems, the widest first.

    Each has the least `rtol` for its input, and a narrower one is listed only if it needs a tenth
    of that or less. They lie within the claim that was made, since nothing else was drawn.
    """
    needs = [(*key[2:], error) for key, error in tally.needs.items() if key[0] == target]
    claims: list[Claim] = []
    for scope in dict.fromkeys((made.scope, "ordinary")):
        within = [(m, error) for its, m, error in needs if scope in ("all", its)]
        worst = max((error for _, error in within), default=0.0)
        first = min((m for m, error in within if 10 * error >= worst), default=0)
        # Nearly every fault needs a few objectives to show, so a limit below four says nothing.
        for most in (made.max_objectives, *[first - 1] * (first > 4)):
            rtol = max((error for m, error in within if most is None or m <= most), default=0.0)
            if rtol < (claims[-1].rtol / 10 if claims else math.inf):
                claims.append(
                    replace(made, rtol=_rounded_up(rtol), scope=scope, max_objectives=most)
                )
    return claims


def _rounded_up(error: float) -> float:
    """To 1, 2 or 5 times a power of ten."""
    power = math.floor(math.log10(error)) if error else 0
    steps = (0.0, *(float(f"{digit}e{power}") for digit in (1, 2, 5, 10)))
    return next(step for step in steps if step >= error)
