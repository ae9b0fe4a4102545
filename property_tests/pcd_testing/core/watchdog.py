"""The one door to a target's code, through which a supervisor sees where a worker has stalled."""

import zlib
from collections.abc import Callable, Iterator, Mapping, MutableSequence, Set
from contextlib import contextmanager
from functools import cache
from typing import TYPE_CHECKING, Any, NamedTuple

from .case import Case

if TYPE_CHECKING:
    from .script import Script

TRIAL, CASE, TARGET, LARGE, CHECK, CALL, BEATS, PHASE, SLOTS = range(9)
"""The heartbeat's slots: the job's trials so far; this trial's case, target, and family if it is
large; the check, and its calls of the target so far; all calls so far; and one of the phases."""
OUTSIDE, CALLING, FIRST_CALL, LOADING = range(4)

HUNG, CRASHED = "hung", "ended its process"
CUT_SHORT = "the target was cut short after repeated hangs or crashes"
TOO_SLOW = "not judged: the target is too slow for this large case"


class Interrupted(Exception):
    """A target did not get through a script."""

    def __init__(self, cause: str, detail: str = "") -> None:
        super().__init__(cause, detail)
        self.cause, self.detail = cause, detail
        self.script: Script = ()


class TargetRaised(Interrupted):
    """The target's own code raised an exception."""


class TargetStalled(Interrupted):
    """The target is known to hang or crash here, or is not to be called at all."""


class Stall(NamedTuple):
    """Where a worker hung or died, by the heartbeat's slots. At call 0, the place is unknown."""

    trial: int = 0
    case: int = 0
    target: int = 0
    large: int = 0
    check: int = 0
    call: int = 0
    what: str = ""
    waited: float = 0.0
    killed: bool = False
    """Whether it died of a signal that other processes send."""

    @property
    def too_slow(self) -> bool:
        """Whether time ran out on a large case, which is no fault."""
        return bool(self.large and self.waited)


class Avoid(NamedTuple):
    """What a job must not run into again."""

    stalls: Mapping[tuple[int, int], Stall]
    """By case and target."""
    cut: Mapping[int, int]
    """By target: the last trial of the job in which it may be called."""
    slow: Set[tuple[int, int]]
    """Each target and family of large cases that it is too slow for."""


@cache
def tag(name: str) -> int:
    """A name as a number that fits the heartbeat."""
    return zlib.crc32(name.encode(errors="replace"))


def describe(error: BaseException) -> str:
    """An exception's type and message, also where its own methods fail to give them."""
    try:
        text = f"{type(error).__name__}: {error}"
    except BaseException:
        text = f"{type(error).__name__}: (its message cannot be printed)"
    return text[:500].encode(errors="backslashreplace").decode()


class Watchdog:
    """In a worker the heartbeat is shared memory. Anywhere else it is a list that nobody reads."""

    def __init__(self) -> None:
        self.heartbeat: MutableSequence[int] = [0] * SLOTS
        self.avoid = Avoid({}, {}, set())
        self.supervised = False
        self._warm: set[tuple[str, str]] = set()
        self._phase, self._check = CALLING, ""
        self._stall: Stall | None = None

    def begin(self, name: str, case: Case | None = None) -> None:
        """Start a target's trial on a case, or on being loaded. It may raise `TargetStalled`."""
        beat, target, (stalls, cut, slow) = self.heartbeat, tag(name), self.avoid
        number, dtype = (case.fingerprint, case.dtype) if case else (0, "")
        large = tag(case.family) if case and case.large else 0
        beat[TRIAL] = trial = beat[TRIAL] + 1
        beat[CASE], beat[TARGET], beat[LARGE] = number, target, large
        self.enter("")
        self._phase = CALLING if (name, dtype) in self._warm else FIRST_CALL
        self._warm.add((name, dtype))
        self._stall = stall = stalls.get((number, target))
        if stall is None and trial > cut.get(target, trial):
            raise TargetStalled(CUT_SHORT)
        if (target, large) in slow or (stall and stall.too_slow):
            raise TargetStalled(TOO_SLOW)
        if stall and not stall.call:
            self.finish()

    def enter(self, check: str) -> None:
        """Start a check that calls the target again."""
        self._check, self.heartbeat[CHECK], self.heartbeat[CALL] = check, tag(check), 0

    def finish(self) -> None:
        """End a trial. One that is known to stall raises `TargetStalled`, at the latest here."""
        if stall := self._stall:
            self._stall, what = None, stall.what
            if self._check and tag(self._check) == stall.check:
                what += f", on the case as the check {self._check} varies it"
            raise TargetStalled(HUNG if stall.waited else CRASHED, what)

    def call(self, function: Callable[..., Any], *args: Any) -> Any:
        """Run code of the target's. Whatever it raises becomes `TargetRaised`."""
        beat = self.heartbeat
        beat[CALL] += 1
        if self._stall and (self._stall.check, self._stall.call) == (beat[CHECK], beat[CALL]):
            self.finish()
        beat[BEATS] += 1
        beat[PHASE] = self._phase
        try:
            return function(*args)
        except BaseException as error:
            if isinstance(error, KeyboardInterrupt) and not self.supervised:
                raise
            detail = describe(error)
            raise TargetRaised(f"raised {detail.partition(':')[0]}", detail) from error
        finally:
            beat[PHASE] = OUTSIDE

    @contextmanager
    def loading(self) -> Iterator[None]:
        """Importing and compiling may take much longer than a call."""
        before, self.heartbeat[PHASE] = self.heartbeat[PHASE], LOADING
        try:
            yield
        finally:
            self.heartbeat[BEATS] += 1
            self.heartbeat[PHASE] = before


watchdog = Watchdog()
