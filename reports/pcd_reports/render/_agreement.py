"""Who agreed with whom, and whom the referee upheld where they did not."""

from collections import Counter
from typing import NamedTuple

from pcd_testing import Disagreement, Tally

from ..text import Quote, one_line

_TURNED = {"first": "second", "second": "first"}


class Pair(NamedTuple):
    """Two parties, with the count of their shared cases and any stored example, by ruling."""

    first: str
    second: str
    rulings: Counter[str]
    examples: dict[str, Disagreement]

    @property
    def wrong(self) -> int:
        """The cases on which at least one of them was wrong."""
        return self.rulings["first"] + self.rulings["second"] + self.rulings["neither"]

    def seen_by(self, name: str, ruling: str) -> str:
        """What a ruling becomes when that party is counted first, and the other way round."""
        return ruling if name == self.first else _TURNED.get(ruling, ruling)

    def differences(self, quote: Quote = one_line) -> dict[str, str]:
        """For each ruling other than `agree` that occurred, who was right, in words."""
        words = {
            "first": f"{quote(self.first, 60)} was right",
            "second": f"{quote(self.second, 60)} was right",
            "neither": "neither was right",
            "both": "the input's precision allows both",
        }
        return {ruling: text for ruling, text in words.items() if self.rulings[ruling]}

    def otherwise(self, quote: Quote = one_line) -> str:
        """The differences with their counts, or nothing where the two always agreed."""
        differences = self.differences(quote).items()
        return "; ".join(f"{words} in {self.rulings[ruling]:,}" for ruling, words in differences)


def pairs_of(tally: Tally) -> list[Pair]:
    """Each pair once, whichever way round it was counted. Those with wrong answers come first."""
    found: dict[frozenset[str], Pair] = {}
    for key, count in sorted(tally.pairs.items()):
        first, second, ruling = key
        pair = found.setdefault(frozenset((first, second)), Pair(first, second, Counter(), {}))
        pair.rulings[pair.seen_by(first, ruling)] += count
        if key in tally.disagreements:
            pair.examples.setdefault(pair.seen_by(first, ruling), tally.disagreements[key])
    return sorted(found.values(), key=lambda pair: -pair.wrong)


def sides(pairs: list[Pair]) -> dict[tuple[str, str], tuple[int, dict[str, int]]]:
    """For each order of each pair, its number and the rulings as its first party sees them."""
    return {
        (one, other): (i, {pair.seen_by(one, ruling): n for ruling, n in pair.rulings.items()})
        for i, pair in enumerate(pairs)
        for one, other in ((pair.first, pair.second), (pair.second, pair.first))
    }


def circles(pairs: list[Pair], targets: list[str]) -> list[list[str]]:
    """The parties, grouped by the question that they answer. Each group ends with the referee."""
    groups: list[set[str]] = []
    for pair in pairs:
        joined = {pair.first, pair.second} - {"exact"}
        touching = [group for group in groups if group & joined]
        groups = [group for group in groups if not group & joined] + [joined.union(*touching)]
    rank = {name: i for i, name in enumerate(targets)}

    def place(name: str) -> tuple[int, str]:
        return rank.get(name, len(rank)), name

    ordered = [[*sorted(group, key=place), "exact"] for group in groups]
    return sorted(ordered, key=lambda names: (-len(names), place(names[0])))
