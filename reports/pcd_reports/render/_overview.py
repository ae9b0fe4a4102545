"""What a run comes to: counts by target and by place, and the sentence at the top."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from pcd_reference import DTYPES
from pcd_testing import FAMILIES, Finding, Record

from ._text import Quote, counted, listed, one_line

_GAPS_IN_THE_SENTENCE = 4


class Counts(Counter[str]):
    """Cases or verdicts by outcome, where "expected" stands for a failure with a reason."""

    @property
    def failed(self) -> int:
        """Failures and errors that were not expected."""
        return self["fail"] + self["error"]

    @property
    def judged(self) -> int:
        """All but the skips."""
        return self.total() - self["skip"]


class Standing(NamedTuple):
    """A result in a sign and a word, with the CSS class of its colour."""

    sign: str
    word: str
    tone: str


PASSED = Standing("✓", "Passed", "good")
FAILED = Standing("✗", "Failed", "bad")
EXCUSED = Standing("!", "Expected failures only", "warn")
UNPROVEN = Standing("?", "Not established", "warn")


def standing_of(counts: Counts) -> Standing:
    """Only a decided case is evidence: skips and undecidable cases alone prove nothing."""
    if counts.failed:
        return FAILED
    if counts["expected"]:
        return EXCUSED
    return PASSED if counts["pass"] else UNPROVEN


def in_dtype_order(dtypes: Iterable[str]) -> list[str]:
    """Each once, from the widest."""
    return sorted(set(dtypes), key=lambda name: ((*DTYPES, name).index(name), name))


class Fault(NamedTuple):
    """The findings that differ in their dtype alone."""

    target: str
    check: str
    cause: str
    excuse: str | None
    findings: list[Finding]

    @property
    def cases(self) -> int:
        """In all dtypes."""
        return sum(finding.count for finding in self.findings)

    @property
    def dtypes(self) -> str:
        """Their names, in a row."""
        return ", ".join(in_dtype_order(finding.dtype for finding in self.findings))


@dataclass
class Overview:
    """The sums that every format shows."""

    record: Record

    @cached_property
    def faults(self) -> list[Fault]:
        """The unexpected first, and then the most frequent."""
        groups: dict[tuple[str, str, str, str | None], list[Finding]] = defaultdict(list)
        for _, one in sorted(self.record.tally.findings.items()):
            groups[one.target, one.check, one.cause, self.record.excuse(one)].append(one)
        faults = (
            Fault(*key, sorted(group, key=lambda one: -one.count)) for key, group in groups.items()
        )
        return sorted(faults, key=lambda fault: (bool(fault.excuse), -fault.cases))

    @cached_property
    def findings(self) -> list[tuple[Finding, str | None]]:
        """Each with its excuse, in the order of the faults."""
        return [(one, fault.excuse) for fault in self.faults for one in fault.findings]

    @cached_property
    def cells(self) -> dict[tuple[str, str, str], Counts]:
        """Cases by target, family and dtype.

        Failures count as expected only in a cell where every check that failed has a reason.
        """
        excused: dict[tuple[str, str, str], bool] = {}
        for target, family, dtype, check, outcome in self.record.tally.counts:
            if outcome in ("fail", "error"):
                reason = self.record.reason_for(target, family, dtype, check)
                place = target, family, dtype
                excused[place] = bool(reason) and excused.get(place, True)
        cells: dict[tuple[str, str, str], Counts] = defaultdict(Counts)
        for (target, family, dtype, outcome), count in sorted(self.record.tally.outcomes.items()):
            expected = outcome in ("fail", "error") and excused.get((target, family, dtype))
            cells[target, family, dtype]["expected" if expected else outcome] += count
        return dict(cells)

    @cached_property
    def targets(self) -> dict[str, Counts]:
        """Cases by target. Those that failed come first, so that no short list leaves them out."""
        sums = defaultdict(Counts, {name: Counts() for name in self.record.targets})
        for (target, _, _), counts in self.cells.items():
            sums[target].update(counts)
        return dict(sorted(sums.items(), key=lambda item: not item[1].failed))

    @cached_property
    def off_band(self) -> Counts:
        """The cases of the families that do not aim at the undecidable band."""
        sums = Counts()
        for (_, family, _), counts in self.cells.items():
            if family not in FAMILIES or not FAMILIES[family].band:
                sums.update(counts)
        return sums

    @cached_property
    def closest(self) -> dict[str, float]:
        """By target, the largest residual over its tolerance."""
        ratios: dict[str, float] = {}
        for (target, _, _), worst in self.record.tally.worst.items():
            ratios[target] = max(worst.ratio, ratios.get(target, 0.0))
        return ratios

    @cached_property
    def dtypes(self) -> list[str]:
        """Those in which something was judged."""
        return in_dtype_order(place[2] for place, counts in self.cells.items() if counts.judged)

    @cached_property
    def skips(self) -> list[tuple[tuple[str, str, str], int]]:
        """((target, check, reason), count), the most frequent first."""
        return sorted(self.record.tally.skips.items(), key=lambda item: (-item[1], item[0]))

    @cached_property
    def standing(self) -> Standing:
        """The gravest among the targets."""
        if not self.record.passed:
            return FAILED
        found = set(map(standing_of, self.targets.values())) or {UNPROVEN}
        return next(one for one in (FAILED, UNPROVEN, EXCUSED, PASSED) if one in found)

    def sentence(self, quote: Quote = one_line, prose: Quote = one_line) -> str:
        """Whether to trust the targets, on what evidence, and what is missing from it."""
        claims = ", while ".join(self._claims(quote)) or "No target was judged"
        tally = self.record.tally
        checks = sum(count for key, count in tally.counts.items() if key[4] != "skip")
        evidence = f"{counted(checks, 'check')} on {counted(tally.problems, 'problem')}"
        if self.dtypes:
            evidence += f" in {listed([prose(dtype, 20) for dtype in self.dtypes])}"
        gaps = self._gaps(prose) or ["nothing was undecidable, skipped or left out"]
        ending = listed(gaps, len(gaps))
        return f"{claims}, going by {evidence}, refereed in exact arithmetic; {ending}."

    def _claims(self, quote: Quote) -> Iterable[str]:
        for standing in (FAILED, UNPROVEN, EXCUSED, PASSED):
            names = [name for name, one in self.targets.items() if standing_of(one) == standing]
            if not names:
                continue
            counts = Counts()
            for name in names:
                counts.update(self.targets[name])
            cases = counted(counts.judged, "case")
            claim = {
                FAILED: f"cannot be trusted ({counts.failed:,} of {cases} failed)",
                UNPROVEN: "can be neither trusted nor faulted (no case was decided)",
                EXCUSED: f"failed only where expected ({counts['expected']:,} of {cases})",
                PASSED: f"can be trusted as far as this run goes (0 of {cases} failed)",
            }[standing]
            yield f"{listed([quote(name, 60) for name in names])} {claim}"

    def _gaps(self, prose: Quote) -> list[str]:
        gaps = []
        if undecidable := sum(counts["undecidable"] for counts in self.targets.values()):
            gaps.append(f"{_were(undecidable, 'case')} undecidable")
        if skipped := self.record.tally.skips.total():
            gaps.append(f"{_were(skipped, 'check')} skipped")
        not_run = self.record.not_run
        for sentence in not_run[:_GAPS_IN_THE_SENTENCE]:
            gaps.append(prose(re.sub("^No ", "no ", sentence.removesuffix(".")), 200))
        if len(not_run) > _GAPS_IN_THE_SENTENCE:
            gaps.append(f"{_were(len(not_run) - _GAPS_IN_THE_SENTENCE, 'more thing')} not run")
        return gaps


def _were(count: int, noun: str) -> str:
    return f"{counted(count, noun)} {'was' if count == 1 else 'were'}"
