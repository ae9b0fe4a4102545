"""Who agreed with whom, and whom the referee upheld where they did not."""

from collections import Counter, defaultdict
from typing import NamedTuple

from pcd_reports.text import Quote, one_line
from pcd_testing import Tally


class Pair(NamedTuple):
    """Two parties and their shared cases, by ruling."""

    first: str
    second: str
    rulings: Counter[str]

    @property
    def wrong(self) -> int:
        """The cases on which at least one of them was wrong."""
        return self.rulings["first"] + self.rulings["second"] + self.rulings["neither"]

    def differences(self, quote: Quote = one_line) -> dict[str, str]:
        """For each ruling other than `agree` that occurred, who was right, in words."""
        words = {
            "first": f"{quote(self.first, 60)} was right",
            "second": f"{quote(self.second, 60)} was right",
            "neither": "neither was right",
            "both": "the input's precision allows both",
        }
        return {ruling: text for ruling, text in words.items() if self.rulings[ruling]}


def pairs_of(tally: Tally) -> list[Pair]:
    """Each pair once, whichever way round it was counted. Those with wrong answers come first."""
    found: dict[tuple[str, str], Counter[str]] = defaultdict(Counter)
    for (first, second, ruling), count in sorted(tally.pairs.items()):
        if (second, first) in found:
            found[second, first][turned(ruling)] += count
        else:
            found[first, second][ruling] += count
    pairs = (Pair(*names, rulings) for names, rulings in found.items())
    return sorted(pairs, key=lambda pair: -pair.wrong)


def turned(ruling: str) -> str:
    """The same ruling, for the two parties in the other order."""
    return {"first": "second", "second": "first"}.get(ruling, ruling)


def circles(pairs: list[Pair], targets: list[str]) -> list[list[str]]:
    """The parties, grouped by the question that they answer. Each group ends with the referee."""
    groups: list[set[str]] = []
    for first, second, _ in pairs:
        joined = {first, second} - {"exact"}
        touching = [group for group in groups if group & joined]
        groups = [group for group in groups if not group & joined] + [joined.union(*touching)]
    rank = {name: i for i, name in enumerate(targets)}

    def place(name: str) -> tuple[int, str]:
        return rank.get(name, len(rank)), name

    ordered = [[*sorted(group, key=place), "exact"] for group in groups]
    return sorted(ordered, key=lambda names: (-len(names), place(names[0])))
