"""The unit of a campaign's work, whose result depends on the campaign and its place alone."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import chain, count, islice
from random import Random

from pcd_testing import Judgement, Plan, Tally

from ._search import Search

CHUNK = 1000
"""Problems per chunk. Chunk k holds the indices from k · CHUNK."""
_ROUND, _SEARCHED = 50, 12
"""A round of problems is judged at once. The last so many are searched for, and the rest drawn."""


@dataclass(frozen=True)
class Campaign:
    """What decides every case and verdict of a campaign, however far it is run."""

    plan: Plan
    search: bool = True

    def judgements(self, start: int) -> Iterator[tuple[int, Judgement]]:
        """Each index and judgement of the chunk that begins at `start`, made in this process."""
        plan = self.plan
        search = Search(Random(f"{plan.seed}/search/{start}"), _SEARCHED if self.search else 0)
        for first in range(start, start + CHUNK, _ROUND):
            found = [case for case in search.propose() if plan.covers(case)]
            indices = range(first, first + _ROUND)
            cases = [*map(plan.draw, indices[: _ROUND - len(found)]), *found]
            judgements = plan.judge_all(dict(zip(indices, cases, strict=True)))
            for judgement in judgements if self.search else ():
                search.observe(judgement)
            yield from zip(indices, judgements, strict=True)

    def run(self, indices: range) -> Tally:
        """Count part of one chunk. The chunk's earlier cases are judged again, for the search."""
        skipped = indices.start % CHUNK
        judged = self.judgements(indices.start - skipped)
        return Tally.of(islice(judged, skipped, skipped + len(indices)))

    def first_failure(self, problems: int) -> int | None:
        """The index of the first failure among this many problems, judged in this process."""
        judged = chain.from_iterable(map(self.judgements, count(0, CHUNK)))
        return next((index for index, one in islice(judged, problems) if one.failures), None)
