"""A solver's calls, first made in a worker, since one that runs on in C can't be stopped here."""

from contextlib import suppress
from time import perf_counter
from typing import Any, NamedTuple

from pcd_testing import call
from pcd_testing.core.watchdog import CRASHED, Interrupted, watchdog

from ._workload import Entrant

TIMEOUT = 0.6
LONGEST = 3 * TIMEOUT
"""The seconds after which a call is stopped. A worker allows three timeouts in a first trial."""


class Rehearsal(NamedTuple):
    """How many of the inputs were answered, and what became of the next call, if it was made."""

    answered: int
    stopped: str = ""
    crashed: bool = False


def rehearse(label: str, entrant: Entrant, problems: Any, budget: float) -> Rehearsal:
    """In a worker, give an entrant its inputs until the budget is spent or a call is stopped."""
    answered = 0
    try:
        watchdog.begin(label)
        timed = entrant.prepare(entrant.target.load(), problems)
        with entrant.target.running():
            for given in timed.inputs:
                start = perf_counter()
                with suppress(Exception):  # The check that follows reports it.
                    call(timed.call, given)
                answered += 1
                if answered > 1 and (budget := budget - (perf_counter() - start)) < 0:
                    break
    except Interrupted as stalled:
        return Rehearsal(answered, stalled.detail, stalled.cause == CRASHED)
    return Rehearsal(answered)
