"""What changed between two runs of `pcd verify` or `pcd fuzz`."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from typing import NamedTuple

from pcd_testing import Finding, Record

from ._room import COMMENT_BYTES, Room, fitted
from ._text import counted, duration, markdown_table, markdown_text, number

_FAILURE = ("Target", "Check", "dtype", "Cause", "Failed before", "Failed now")


class Section(NamedTuple):
    """A titled table of plain text."""

    title: str
    header: tuple[str, ...]
    rows: list[tuple[str, ...]]


class Changes(NamedTuple):
    """A comparison in a sentence and in tables. `regressed` is whether a target newly fails."""

    headline: str
    sections: list[Section]
    regressed: bool

    def markdown(self) -> str:
        """Short enough for a comment on a pull request."""
        return fitted(lambda room: "\n\n".join(self._blocks(room)), COMMENT_BYTES)

    def _blocks(self, room: Room) -> Iterator[str]:
        yield self.headline
        for title, header, rows in self.sections:
            if rows:
                shown, more = room.take(rows, 100)
                yield f"### {title}"
                yield markdown_table(header, ([*map(markdown_text, row)] for row in shown))
                if more:
                    yield f"… and {more:,} more."


def compare_runs(old: Record, new: Record) -> Changes:
    """A failure that is gone counts as mended only if the new run looked as hard for it."""
    before, now = _Run(old), _Run(new)
    groups: dict[str, list[tuple[str, ...]]] = {name: [] for name in _GROUPS}
    renamed = {key[:3] for key in new.tally.findings.keys() - old.tally.findings.keys()}
    for key in sorted({*old.tally.findings, *new.tally.findings}):
        was, found = old.tally.findings.get(key), new.tally.findings.get(key)
        families = {family for one in (was, found) if one for family in one.families}
        tried = before.tried(key, families), now.tried(key, families)
        if found is None and key[:3] in renamed:
            group = "replaced"
        elif found is None:
            group = "mended" if tried[1] >= max(tried[0], 1) else "unchecked"
        elif new.excuse(found):
            group = "expected"
        else:
            group = "still" if was and not old.excuse(was) else "new"
        groups[group].append((*key, _share(was, tried[0]), _share(found, tried[1])))
    counts = {name: len(rows) for name, rows in groups.items()}
    headline = f"{counted(counts['new'], 'new failure')}, {counts['mended']:,} mended, "
    headline += f"{counts['still']:,} still failing"
    for name, words in _RARER.items():
        headline += f", {counts[name]:,} {words}" if counts[name] else ""
    sections = [Section(title, _FAILURE, groups[name]) for name, title in _GROUPS.items()]
    sections += [_timing(old, new), differences(_setting(old), _setting(new))]
    return Changes(f"{headline}.", sections, bool(counts["new"]))


_GROUPS = {
    "new": "New failures",
    "mended": "Mended",
    "unchecked": "Not seen again, but checked on fewer cases",
    "replaced": "Gone, but the check fails for a new cause",
    "still": "Still failing",
    "expected": "Failing as expected",
}
_RARER = {"unchecked": "not checked enough to tell", "replaced": "replaced", "expected": "expected"}


def differences(old: Mapping[str, object], new: Mapping[str, object]) -> Section:
    """The settings and the facts of the machine that are not the same in both runs."""
    rows = ((name, str(old.get(name, "–")), str(new.get(name, "–"))) for name in {**old, **new})
    changed: list[tuple[str, ...]] = [row for row in rows if row[1] != row[2]]
    return Section("The runs differ in", ("What", "Before", "Now"), changed)


class _Run:
    def __init__(self, record: Record) -> None:
        self._verdicts: Counter[tuple[str, str, str, str]] = Counter()
        for (target, family, dtype, check, outcome), count in record.tally.counts.items():
            if outcome != "skip":
                self._verdicts[target, check, dtype, family] += count

    def tried(self, key: tuple[str, str, str, str], families: Iterable[str]) -> int:
        """How often the check of a finding was made in these families."""
        return sum(self._verdicts[*key[:3], family] for family in families)


def _share(finding: Finding | None, tried: int) -> str:
    if finding is None and not tried:
        return "not run"
    return f"{finding.count if finding else 0:,} of {tried:,}"


def _timing(old: Record, new: Record) -> Section:
    paces = [1000 * one.seconds / max(one.tally.problems, 1) for one in (old, new)]
    rows: list[tuple[str, ...]] = [
        (
            "whole run",
            duration(old.seconds),
            duration(new.seconds),
            _factor(old.seconds, new.seconds),
        ),
        ("per problem", *(f"{number(pace)} ms" for pace in paces), _factor(*paces)),
    ]
    return Section("Timing, from one run each", ("Time", "Before", "Now", "Change"), rows)


def _factor(old: float, new: float) -> str:
    return f"×{new / old:.2f}" if old else "–"


def _setting(record: Record) -> dict[str, object]:
    return {
        "command": record.command,
        "seed": record.seed,
        "problems": record.tally.problems,
        "targets": ", ".join(record.targets),
        **record.environment,
    }
