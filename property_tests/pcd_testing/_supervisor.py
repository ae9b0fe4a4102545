"""The program behind one of `Workers`: it pays for the imports once, then forks and watches.

Jobs come pickled on standard input and replies leave on standard output. The job itself runs in a
child process, which is replaced when a target hangs in it or ends it.
"""

import gc
import multiprocessing
import os
import pickle
import signal
import sys
import time
import traceback
from collections.abc import MutableSequence
from contextlib import ExitStack
from multiprocessing.connection import Connection
from typing import Any

import torch
from numba.core import event

from ._checks import CHECKS
from ._watch import (
    CALLING,
    CASE,
    CHECK,
    ENTRIES,
    FIRST_CALL,
    LOADING,
    PHASE,
    SLOTS,
    TARGET,
    TRIAL,
    tag,
    watch,
)
from ._workers import Stuck

_POLL_SECONDS = 0.1
_FIRST_CALL = 3
"""A target's first case in a process, for each dtype, may take this many timeouts per call."""
_LOADING_SECONDS = 90.0


class _Compiling(event.Listener):  # type: ignore[misc]
    """Time that numba spends compiling is not a hang."""

    def __init__(self) -> None:
        self.spans: list[ExitStack] = []

    def on_start(self, _: Any) -> None:
        self.spans.append(ExitStack())
        self.spans[-1].enter_context(watch.loading())

    def on_end(self, _: Any) -> None:
        self.spans.pop().close()


def _work(pipe: Connection, beacon: MutableSequence[int], inherited: list[int]) -> None:
    for descriptor in inherited:
        os.close(descriptor)
    torch.set_num_threads(1)
    watch.beacon = beacon
    event.register("numba:compiler_lock", _Compiling())
    while True:
        try:
            job = pipe.recv_bytes()
        except EOFError:
            return
        beacon[TRIAL] = 0
        try:
            function, args, watch.excuses = pickle.loads(job)
            reply = pickle.dumps((function(*args), None))
        except Exception as error:
            error.add_note(f"in a worker:\n{traceback.format_exc()}")
            reply = pickle.dumps((None, error))
        pipe.send_bytes(reply)


class _Child:
    """One process that runs jobs."""

    def __init__(self, descriptors: list[int]) -> None:
        context: Any = multiprocessing.get_context("fork")
        self.beacon = context.RawArray("q", SLOTS)
        self.pipe, far_end = context.Pipe()
        args = far_end, self.beacon, [*descriptors, self.pipe.fileno()]
        self.process = context.Process(target=_work, args=args)
        self.process.start()
        far_end.close()

    def run(self, job: bytes, timeout: float, owner: int) -> bytes | Stuck:
        """The reply to a job, or where it got stuck."""
        limits = {CALLING: timeout, FIRST_CALL: _FIRST_CALL * timeout, LOADING: _LOADING_SECONDS}
        state, since = None, time.monotonic()
        try:
            self.pipe.send_bytes(job)
            while not self.pipe.poll(_POLL_SECONDS):
                if os.getppid() != owner:
                    self.stop()
                    sys.exit(1)
                if not self.process.is_alive():
                    raise EOFError
                now = self.beacon[ENTRIES], self.beacon[PHASE]
                if now != state:
                    state, since = now, time.monotonic()
                elif now[1] in limits and time.monotonic() - since > limits[now[1]]:
                    return self._stuck(f"gave no answer in {limits[now[1]]:g} s", limits[now[1]])
            reply: bytes = self.pipe.recv_bytes()
        except (EOFError, OSError):
            self.process.join(1.0)
            code = self.process.exitcode or 0
            how = f"exit code {code}" if code >= 0 else signal.strsignal(-code)
            killed = -code in (signal.SIGKILL, signal.SIGTERM, signal.SIGINT)
            return self._stuck(f"ended its process ({how})", 0.0)._replace(killed=killed)
        return reply

    def _stuck(self, what: str, waited: float) -> Stuck:
        self.stop()
        beacon = self.beacon
        for name in CHECKS:
            if tag(name) == beacon[CHECK]:
                what += f", on the case as the check {name} varies it"
        return Stuck(beacon[CASE], beacon[TARGET], beacon[TRIAL], bool(beacon[PHASE]), what, waited)

    def stop(self) -> None:
        """End the process, whatever it is doing."""
        self.process.kill()
        self.process.join()
        self.pipe.close()


def main(timeout: float, owner: int) -> None:
    """Serve jobs until standard input closes."""
    jobs, replies = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb")
    nowhere = os.open(os.devnull, os.O_RDWR)
    for descriptor in range(3):  # A target's prints must reach neither the replies nor the user.
        os.dup2(nowhere, descriptor)
    gc.freeze()
    child = None
    try:
        while True:
            job = pickle.load(jobs)
            child = child or _Child([jobs.fileno(), replies.fileno()])
            reply = child.run(job, timeout, owner)
            if isinstance(reply, Stuck):
                child, reply = None, pickle.dumps((None, reply))
            pickle.dump(reply, replies)
            replies.flush()
    except (EOFError, BrokenPipeError):
        pass
    finally:
        if child:
            child.stop()
