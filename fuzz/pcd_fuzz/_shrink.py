"""Shrink each finding to a small case that fails in the same way, with bounded work."""

from collections.abc import Iterable
from dataclasses import replace
from itertools import chain

import numpy as np

from pcd_reference import Problem
from pcd_testing import (
    CHECKS,
    Call,
    Case,
    CosmosCase,
    Finding,
    PCDCase,
    Tally,
    Target,
    Verdict,
    Workers,
)

from ._edits import parts, passes, relatives
from ._fatal import HUNG, is_fatal
from ._standalone import harness_test, standalone_test

_EFFORT = 12_000
_LEAST_EFFORT, _MOST_EFFORT = 100, 500
"""Work is counted in small cases judged. The findings share `_EFFORT`, each within these limits."""
_HANGS = 4
"""The timeouts that shrinking may wait for, over all of a target's findings."""
_CRASHES = 4
"""The crashes that shrinking one finding may cause."""


def shrink_findings(tally: Tally, targets: Iterable[Target], workers: Workers) -> None:
    """Replace each finding of the tally by a shrunk one, with a test that stands alone.

    The result depends on the findings alone. Work is bounded by counts and never by the clock.
    """
    named = {target.name: target for target in targets}
    findings = [
        finding
        for _, finding in sorted(tally.findings.items())
        if finding.case and finding.target in named and not finding.shrunk
    ]
    effort = min(max(_EFFORT // max(len(findings), 1), _LEAST_EFFORT), _MOST_EFFORT)
    hangs = dict.fromkeys(named, 0)
    # Hangs go first, since they need the timeouts that the others can only stumble into.
    for finding in sorted(findings, key=lambda one: one.cause != HUNG):
        allowed = hangs[finding.target] < _HANGS + (finding.cause != HUNG)
        workers.forgive()
        job = finding, named[finding.target], effort if allowed else 0
        tally.findings[finding.key], hung = workers.call(_shrink_one, *job)
        hangs[finding.target] += hung


def _shrink_one(finding: Finding, target: Target, effort: float) -> tuple[Finding, bool]:
    """The shrunk finding, and whether the target hung on the way."""
    assert finding.case is not None
    shrinker = _Shrinker(finding, target, effort)
    with np.errstate(all="ignore"):
        verdict = shrinker.shrink(finding.case)
        if verdict is None:
            stored = Verdict(finding.outcome, cause=finding.cause, check=finding.check)
            test = harness_test(stored._replace(case=finding.case), target)
            return replace(finding, test=test), shrinker.hung
        return finding.shrunk_to(verdict, standalone_test(verdict, target)), shrinker.hung


class _Shrinker:
    """Greedy descent over the passes, until none helps or the effort is spent."""

    def __init__(self, finding: Finding, target: Target, effort: float) -> None:
        self.finding, self.target, self.effort = finding, target, effort
        self.check = CHECKS[finding.check]
        self.tried: set[Case] = set()
        self.hung, self.crashes = False, 0

    def shrink(self, case: Case) -> Verdict | None:
        """The verdict on the smallest case found, or None if the failure does not come back."""
        if not is_fatal(self.finding):
            return self._descend(best) if (best := self._try(case)) else None
        if self.effort <= 0:
            return None
        # A first call is given several timeouts, so let it be one that returns.
        self.check(self.target, _harmless(case))
        for piece in chain(parts(case), relatives(case)):
            if self.hung or self.crashes >= _CRASHES:
                break
            if (self.effort > 0 or piece is case) and (best := self._try(piece)):
                return self._descend(best)
        return None

    def _descend(self, best: Verdict) -> Verdict:
        assert best.case is not None
        if isinstance(best.case, PCDCase) and self.effort > 0 and not self.hung:
            head = replace(best.case, calls=best.case.calls[: best.step + 1])
            best = self._try(head) or best
        while True:
            start = best
            for edits_of in passes(_case_of(best)):
                edits, place = list(edits_of(best.case)), 0
                while place < len(edits):
                    if self.effort <= 0 or self.hung or self.crashes >= _CRASHES:
                        return best
                    if smaller := self._try(edits[place]()):
                        best, edits = smaller, list(edits_of(smaller.case))
                        place = max(place - 2, 0)
                    else:
                        place += 1
            if best is start:
                return best

    def _try(self, case: Case) -> Verdict | None:
        """The verdict on a case not tried before, if it is the finding's kind of failure."""
        if case in self.tried or case.dtype != self.finding.dtype:
            return None
        self.tried.add(case)
        self.effort -= _cost(case)
        judged = _twin(case) if is_fatal(self.finding) else case
        verdict = self.check(self.target, judged)._replace(case=case)
        self.hung |= verdict.cause == HUNG
        self.crashes += is_fatal(verdict)
        return verdict if verdict.failed and verdict.cause == self.finding.cause else None


def _case_of(verdict: Verdict) -> Case:
    assert verdict.case is not None
    return verdict.case


def _cost(case: Case) -> float:
    if isinstance(case, CosmosCase):
        return 1 + case.size / 200
    rows = max(len(call.problem.rows) for call in case.calls)
    return 1 + len(case.calls) / 8 + case.size / 2000 + (rows / 16) ** 2


def _harmless(like: Case) -> Case:
    if isinstance(like, CosmosCase):
        return CosmosCase(np.array([1.0, 2.0]), np.array([0.5, 0.5]), 1.0, like.dtype)
    return PCDCase((Call(Problem([[1.0, 0.0], [1.0, 1.0]], 0.02, like.dtype)),))


def _twin(case: Case) -> Case:
    """All but the same case, under another fingerprint.

    Workers remember that a case was fatal, but not whether in its own calls or in those that a
    check derived from it. The twin is really run, which settles that.
    """
    if isinstance(case, CosmosCase):
        return replace(case, lambda_=float(np.nextafter(case.lambda_, np.inf)))
    first, *rest = case.calls
    before = "" if first.before == "restore" else "restore"
    return replace(case, calls=(first._replace(before=before), *rest))  # type: ignore[arg-type]
