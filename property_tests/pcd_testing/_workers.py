"""Run functions of the harness where a target can hang or crash without ending the run."""

import os
import pickle
import signal
import subprocess
import sys
import threading
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from contextlib import suppress
from itertools import islice
from queue import SimpleQueue
from typing import Any, NamedTuple, Self, TypeVar

from ._targets import Target
from ._verdicts import Verdict
from ._watch import Excuses, tag

_Result = TypeVar("_Result")
_STRIKES = 8
"""A target is cut short after this many crashes. A hang counts once for each timeout waited."""
_ATTEMPTS = 3
"""A job is given up after its process has ended this many times outside any target."""
_THREADS = ("OMP", "OPENBLAS", "MKL", "NUMBA")
_PROGRAM = """import sys; sys.path[:] = sys.argv[3:]
from pcd_testing._supervisor import main; main(float(sys.argv[1]), int(sys.argv[2]))"""


class Stuck(NamedTuple):
    """Where a worker hung or died."""

    case: int
    target: int
    trial: int
    in_target: bool
    what: str
    waited: float
    killed: bool = False
    """Whether it died of a signal that other processes send."""


class _Supervisor:
    """The handle of one supervising process, which is started again if it is lost."""

    def __init__(self, timeout: float) -> None:
        self.timeout, self.closed = timeout, False
        self.process = self._start()

    def _start(self) -> subprocess.Popen[bytes]:
        return subprocess.Popen(
            [sys.executable, "-c", _PROGRAM, str(self.timeout), str(os.getpid()), *sys.path],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            env=os.environ | {f"{library}_NUM_THREADS": "1" for library in _THREADS},
            start_new_session=True,  # Ctrl-C is for the owner to handle.
        )

    def exchange(self, job: bytes) -> tuple[Any, BaseException | Stuck | None]:
        """Run a job, and return its result or what went wrong."""
        process = self.process
        assert process.stdin and process.stdout
        try:
            pickle.dump(job, process.stdin)
            process.stdin.flush()
            reply = pickle.load(process.stdout)
        except (EOFError, OSError, ValueError, pickle.UnpicklingError):
            if self.closed:
                raise RuntimeError("the workers have been closed") from None
            self.stop()
            self.process = self._start()
            return None, Stuck(0, 0, 0, False, "lost its supervisor", 0.0)
        return pickle.loads(reply)  # type: ignore[no-any-return]

    def stop(self) -> None:
        """End the process and whatever it started."""
        if self.process.returncode is None:
            with suppress(ProcessLookupError, PermissionError):
                os.killpg(self.process.pid, signal.SIGKILL)
            self.process.wait()
        for pipe in (self.process.stdin, self.process.stdout):
            with suppress(OSError):
                assert pipe
                pipe.close()


class Workers:
    """Processes for functions that judge targets. Use it in a `with` statement.

    When a target hangs for `timeout` seconds in one call, or ends its process, the function runs
    again from its start, and that target gets an `error` verdict on that case without being
    called. A target that does so repeatedly is cut short: its further cases are skipped.
    """

    def __init__(self, count: int = 1, timeout: float = 5.0) -> None:
        if count < 1:
            raise ValueError(f"workers must be 1 or more; got {count}")
        if not 0 < timeout < float("inf"):
            raise ValueError(f"timeout must be a positive number of seconds; got {timeout}")
        self.count, self.timeout = count, timeout
        self._lock = threading.Lock()
        self._errors: dict[tuple[int, int], Verdict] = {}
        self._strikes: Counter[int] = Counter()
        self._all = [_Supervisor(timeout) for _ in range(count)]
        self._idle: SimpleQueue[_Supervisor] = SimpleQueue()
        for supervisor in self._all:
            self._idle.put(supervisor)

    def call(self, function: Callable[..., _Result], *args: Any) -> _Result:
        """`function(*args)` in a worker. The function must be importable, and all else pickle."""
        supervisor = self._idle.get()
        try:
            return self._see_through(supervisor, function, args)  # type: ignore[no-any-return]
        finally:
            self._idle.put(supervisor)

    def _see_through(self, supervisor: _Supervisor, function: Any, args: Any) -> Any:
        reached: dict[int, int] = {}
        suspects: set[tuple[int, int]] = set()
        losses = 0
        while True:
            with self._lock:
                cut = {target: reached.get(target, 0) for target in self._cut()}
                excuses = Excuses(dict(self._errors), cut)
            result, trouble = supervisor.exchange(pickle.dumps((function, args, excuses)))
            if trouble is None:
                return result
            if not isinstance(trouble, Stuck):
                raise trouble
            if not trouble.in_target:
                losses += 1
                if losses < _ATTEMPTS:
                    continue
                if not trouble.trial or losses > _ATTEMPTS + _STRIKES:
                    raise RuntimeError(f"a worker {trouble.what} outside any target, repeatedly")
            elif trouble.killed and trouble[:2] not in suspects and len(suspects) < _ATTEMPTS:
                suspects.add(trouble[:2])  # It may have come from outside, and so not come again.
                continue
            # What the target answered before it was cut short is kept, unless it fails there too.
            reached[trouble.target] = 0 if trouble.target in cut else trouble.trial
            self._strike(trouble)

    def _strike(self, stuck: Stuck) -> None:
        cause = "hung" if stuck.waited else "ended its process"
        verdict = Verdict("error", cause=cause, got=stuck.what, expected="an answer")
        with self._lock:
            self._errors[stuck.case, stuck.target] = verdict
            self._strikes[stuck.target] += max(round(stuck.waited / self.timeout), 1)

    def _cut(self) -> set[int]:
        return {target for target, strikes in self._strikes.items() if strikes >= _STRIKES}

    def map(
        self, function: Callable[..., _Result], jobs: Iterable[tuple[Any, ...]]
    ) -> Iterator[tuple[tuple[Any, ...], _Result]]:
        """Each tuple of arguments with its result, as they finish. `jobs` is read lazily."""
        waiting = iter(jobs)
        running: dict[Future[_Result], tuple[Any, ...]] = {}
        threads = ThreadPoolExecutor(self.count)
        try:
            while True:
                for args in islice(waiting, self.count - len(running)):
                    running[threads.submit(self.call, function, *args)] = args
                if not running:
                    return
                for future in wait(running, return_when=FIRST_COMPLETED).done:
                    yield running.pop(future), future.result()
        finally:
            threads.shutdown(wait=False)

    def cut_short(self, targets: Iterable[Target]) -> list[str]:
        """The names of those targets that are no longer called."""
        with self._lock:
            return [target.name for target in targets if tag(target.name) in self._cut()]

    def forgive(self) -> None:
        """Call every target again, except on the cases that it is known to hang or crash on."""
        with self._lock:
            self._strikes.clear()

    def close(self) -> None:
        """End the processes at once."""
        for supervisor in self._all:
            supervisor.closed = True
            supervisor.stop()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()
