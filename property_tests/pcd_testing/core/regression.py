"""What became of each failure between two runs."""

import math
from collections import Counter
from collections.abc import Iterator
from typing import NamedTuple

from .findings import Finding
from .record import Record

_LARGER = 10
"""An error is much worse when it is this many times as large."""
_MORE_OFTEN = 3
"""A failure is much worse when it is this many times as frequent, beyond what chance explains."""
_Key = tuple[str, str, str, str]


class Extent(NamedTuple):
    """How often a check failed in one way, of how many tries, and its largest relative error."""

    failed: int
    tried: int
    error: float


def changes(old: Record, new: Record) -> Iterator[tuple[str, _Key, Extent, Extent]]:
    """What became of each finding, its key, and its extent before and now.

    One that is gone counts as mended only if the new run looked as hard for it.
    """
    made = [_made(record) for record in (old, new)]
    renamed = {key[:3] for key in new.tally.findings.keys() - old.tally.findings.keys()}
    for key in sorted({*old.tally.findings, *new.tally.findings}):
        was, found = both = old.tally.findings.get(key), new.tally.findings.get(key)
        families = {family for one in both if one for family in one.families}
        before, now = (
            Extent(
                one.count if one else 0,
                sum(counts[*key[:3], name] for name in families),
                one.error if one else 0.0,
            )
            for one, counts in zip(both, made, strict=True)
        )
        if found is None:
            looked = now.tried >= max(before.tried, 1)
            change = "replaced" if key[:3] in renamed else "mended" if looked else "unchecked"
        elif not new.excuse(found) and (not was or old.excuse(was)):
            change = "new"
        elif _is_larger(old, new, found) or (was and _is_more_frequent(before, now)):
            change = "worse"
        else:
            change = "expected" if new.excuse(found) else "still"
        yield change, key, before, now


def _made(record: Record) -> Counter[_Key]:
    made: Counter[_Key] = Counter()
    for (target, family, dtype, check, outcome), count in record.tally.counts.items():
        made[target, check, dtype, family] += count * (outcome != "skip")
    return made


def _is_larger(old: Record, new: Record, found: Finding) -> bool:
    """A new kind of failure under an old excuse is set against those that the excuse covered."""
    place, reason = (found.target, found.dtype), new.excuse(found)
    earlier = [one for one in old.tally.findings.values() if (one.target, one.dtype) == place]
    same = [one for one in earlier if one.key == found.key]
    earlier = same or [one for one in earlier if old.excuse(one) == reason]
    if earlier and all(one.errors for one in (found, *earlier)):
        return found.error > _LARGER * max(one.error for one in earlier)
    # A record that predates `errors` still has each check's largest residual over its tolerance.
    before, now = (one.tally.worst.get((*place, found.check)) for one in (old, new))
    return bool(same and before and now and now.ratio > _LARGER * before.ratio)


def _is_more_frequent(before: Extent, now: Extent) -> bool:
    allowed = _MORE_OFTEN * max(before.failed, 1) * now.tried / max(before.tried, 1)
    return now.failed > allowed + 3 * math.sqrt(allowed)
