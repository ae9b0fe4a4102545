"""What a run comes to: counts by target and by place, and the sentence at the top."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from pcd_reference import DTYPES
from pcd_testing import Finding, Record

from ._text import counted, listed, one_line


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


@dataclass
class Overview:
    """The sums that every format shows."""

    record: Record

    @cached_property
    def findings(self) -> list[tuple[Finding, str | None]]:
        """Each with its excuse: the unexpected first, and then the most frequent."""
        pairs = [(one, self.record.excuse(one)) for one in self.record.tally.findings.values()]
        return sorted(pairs, key=lambda pair: (bool(pair[1]), -pair[0].count, pair[0].key))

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

    def sentence(self, quote: Callable[[str, int], str] = one_line) -> str:
        """Whether to trust the targets, on what evidence, and what is missing from it."""
        claims = "; ".join(self._claims(quote)) or "No target was judged"
        tally = self.record.tally
        checks = sum(count for key, count in tally.counts.items() if key[4] != "skip")
        evidence = f"{counted(checks, 'check')} on {counted(tally.problems, 'problem')}"
        if self.dtypes:
            evidence += f" in {listed([quote(dtype, 20) for dtype in self.dtypes])}"
        gaps = self._gaps()
        ending = f"with {listed(gaps)}" if gaps else "with nothing undecidable, skipped or left out"
        return f"{claims}, going by {evidence} against exact arithmetic, {ending}."

    def _claims(self, quote: Callable[[str, int], str]) -> Iterable[str]:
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

    def _gaps(self) -> list[str]:
        gaps = []
        if undecidable := sum(counts["undecidable"] for counts in self.targets.values()):
            gaps.append(f"{counted(undecidable, 'case')} undecidable")
        if skipped := self.record.tally.skips.total():
            gaps.append(f"{counted(skipped, 'check')} skipped")
        if self.record.not_run:
            gaps.append("the following not run")
        return gaps
