"""The one door to a target's code, through which a supervisor sees what a worker is stuck in."""

import zlib
from collections.abc import Callable, Iterator, Mapping, MutableSequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from ._verdicts import Verdict, skip

TRIAL, CASE, TARGET, CHECK, ENTRIES, PHASE, SLOTS = range(7)
"""The beacon's slots: the job's trials so far, what this one is at, calls made, and the phase."""
OUTSIDE, CALLING, FIRST_CALL, LOADING = range(4)
CUT_SHORT = "the target was cut short after repeated hangs or crashes"


class TargetRaised(Exception):
    """The target's own code raised `__cause__`."""

    def verdict(self) -> Verdict:
        """The `error` verdict."""
        kind = type(self.__cause__).__name__
        got = f"{kind}: {self.__cause__}"[:500]
        return Verdict("error", cause=f"raised {kind}", got=got, expected="an answer")


class Excuses(NamedTuple):
    """What a job must not run into again."""

    errors: Mapping[tuple[int, int], Verdict]
    """By the case's fingerprint and the target's tag."""
    cut: Mapping[int, int]
    """By the target's tag: the last trial of the job in which it may be called."""


def tag(name: str) -> int:
    """A target's name or a check's id, as a number that fits the beacon."""
    return zlib.crc32(name.encode(errors="replace"))


@dataclass
class Watch:
    """In a worker the beacon is shared memory. Anywhere else it is a list that nobody reads."""

    beacon: MutableSequence[int] = field(default_factory=lambda: [0] * SLOTS)
    excuses: Excuses = field(default_factory=lambda: Excuses({}, {}))
    _warm: set[tuple[str, str]] = field(default_factory=set)
    _phase: int = CALLING

    def begin(self, fingerprint: int, name: str, dtype: str = "") -> Verdict | None:
        """Start a target's trial on a case, or return the verdict that takes its place."""
        beacon, target = self.beacon, tag(name)
        beacon[TRIAL] = trial = beacon[TRIAL] + 1
        beacon[CASE], beacon[TARGET], beacon[CHECK] = fingerprint, target, 0
        self._phase = CALLING if (name, dtype) in self._warm else FIRST_CALL
        self._warm.add((name, dtype))
        errors, cut = self.excuses
        if (fingerprint, target) in errors:
            return errors[fingerprint, target]
        return skip(CUT_SHORT) if trial > cut.get(target, trial) else None

    def call(self, function: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        """Run code of the target's. Whatever it raises becomes `TargetRaised`."""
        beacon = self.beacon
        beacon[ENTRIES] += 1
        beacon[PHASE] = self._phase
        try:
            return function(*args, **kwargs)
        except KeyboardInterrupt:
            raise
        except BaseException as error:
            raise TargetRaised from error
        finally:
            beacon[PHASE] = OUTSIDE

    @contextmanager
    def loading(self) -> Iterator[None]:
        """Importing and compiling may take much longer than a call."""
        before = self.beacon[PHASE]
        self.beacon[PHASE] = LOADING
        try:
            yield
        finally:
            self.beacon[ENTRIES] += 1
            self.beacon[PHASE] = before


watch = Watch()
