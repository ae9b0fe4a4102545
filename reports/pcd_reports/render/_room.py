"""Reports of bounded size."""

from collections.abc import Callable, Sequence
from typing import Generic, NamedTuple, TypeVar

PAGE_BYTES = 7_500_000
COMMENT_BYTES = 40_000
"""GitHub takes 65,536 characters in a comment, and a workflow may add words of its own."""

_Item = TypeVar("_Item")


class Part(NamedTuple, Generic[_Item]):
    """The start of a list, and how many of its items were left out."""

    shown: Sequence[_Item]
    more: int


class Room(NamedTuple):
    """How much of each list a report may show."""

    share: float = 1.0

    def take(self, items: Sequence[_Item], most: int) -> Part[_Item]:
        """The first `most` items, or fewer where room is short, but never none."""
        shown = items[: max(int(most * self.share), 1)]
        return Part(shown, len(items) - len(shown))


def fitted(render: Callable[[Room], str], limit: int) -> str:
    """Render with less and less room until the text takes at most `limit` bytes."""
    share = 1.0
    while (size := len((text := render(Room(share))).encode())) > limit and share > 1e-4:
        share *= min(limit / size, 0.7)
    return text
