"""Changes that are taken back, wherever an exception or a Ctrl-C arrives."""

from collections.abc import Callable
from functools import partial
from typing import Self


class Undo:
    """A stack of actions that an exception in its `with` block unwinds.

    Push an action before making the change that it reverts, and let it be safe to repeat. To revert
    on success too, call `unwind` inside the block: a Ctrl-C can skip a `finally` or an `__exit__`.
    """

    def __init__(self) -> None:
        self._actions: list[Callable[[], object]] = []
        self.push = self._actions.append

    def assign(self, owner: object, name: str, value: object) -> None:
        """Set an attribute until the stack unwinds."""
        self.push(partial(setattr, owner, name, getattr(owner, name)))
        setattr(owner, name, value)

    def unwind(self) -> None:
        """Revert every change, the last one first."""
        actions = self._actions
        while actions:
            actions[-1]()
            actions.pop()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: type | None, *_: object) -> None:
        while kind is not None and self._actions:
            try:
                self.unwind()
            except KeyboardInterrupt:
                continue
            except Exception:  # What could not be written can't be written back either.
                self._actions.pop()
