"""The unit of a campaign's work, whose result depends on the campaign and its place alone."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import chain, count, islice
from random import Random

from pcd_testing import Judgement, Plan, Tally, Verdict

from ._fatal import is_fatal
from ._search import Search

CHUNK = 1000
"""Problems per chunk. Chunk k holds the indices from k · CHUNK."""
_ROUND, _DRAWN = 20, 15
"""Of each round of problems, the first so many are drawn and the rest are searched for."""
_FATAL = 2
RESTED = f"the target hung or ended its process {_FATAL} times earlier in the same chunk"


@dataclass(frozen=True)
class Campaign:
    """What decides every case and verdict of a campaign, however far it is run."""

    plan: Plan
    search: bool = True

    def judgements(self, start: int) -> Iterator[tuple[int, Judgement]]:
        """Each index and judgement of the chunk that begins at `start`, made in this process."""
        plan = self.plan
        search = Search(Random(f"{plan.seed}/search/{start}")) if self.search else None
        awake: Plan | None = plan
        fatal: Counter[str] = Counter()
        rested: list[str] = []
        for index in range(start, start + CHUNK):
            proposal = search.propose() if search and index % _ROUND >= _DRAWN else None
            case = proposal or plan.draw(index)
            judgement = awake.judge(index, case) if awake else Judgement(case, [], [], [])
            for name in rested:
                skipped = Verdict("skip", cause=RESTED, check="completes", target=name, case=case)
                judgement.verdicts.append(skipped)
            if search:
                search.observe(judgement)
            for verdict in judgement.verdicts:
                if verdict.outcome == "error" and is_fatal(verdict):
                    fatal[verdict.target] += 1
                    rested = [name for name, times in fatal.items() if times >= _FATAL]
                    others = tuple(one for one in plan.targets if one.name not in rested)
                    awake = replace(plan, targets=others, families=()) if others else None
            yield index, judgement

    def run(self, indices: range) -> Tally:
        """Count part of one chunk. The chunk's earlier cases are judged again, for the search."""
        tally = Tally()
        for index, judgement in self.judgements(indices.start - indices.start % CHUNK):
            if index >= indices.start:
                tally.add(index, judgement)
            if index + 1 >= indices.stop:
                break
        return tally

    def first_failure(self, problems: int) -> int | None:
        """The index of the first failure among this many problems, judged in this process."""
        judged = chain.from_iterable(map(self.judgements, count(0, CHUNK)))
        return next((index for index, one in islice(judged, problems) if one.failures), None)
