"""Run a campaign from wherever it stands."""

import time
from collections.abc import Callable
from contextlib import ExitStack, closing
from dataclasses import dataclass
from itertools import takewhile
from pathlib import Path

from pcd_testing import Tally, Workers

from . import _dask, _identity
from ._chunk import RESTED, Campaign
from ._corpus import save_corpus
from ._ledger import CampaignError, Ledger
from ._local import run_locally
from ._shrink import shrink_findings


@dataclass(frozen=True)
class Progress:
    """Where a campaign stands, over all the runs that made it up."""

    tally: Tally
    seconds: float
    resumed: int
    """The problems that earlier runs had finished."""

    @property
    def not_run(self) -> list[str]:
        """A sentence for each target that was left out of some problems."""
        return [
            f"{target} was left out of {count:,} problems, in chunks where it kept hanging or "
            "ending its process."
            for (target, _, reason), count in sorted(self.tally.skips.items())
            if reason == RESTED
        ]


def run_campaign(
    campaign: Campaign,
    folder: str | Path,
    *,
    problems: int | None = None,
    seconds: float | None = None,
    workers: int = 1,
    scheduler: str | None = None,
    timeout: float = 5.0,
    restart: bool = False,
    on_progress: Callable[[Progress], None] = lambda progress: None,
) -> Progress:
    """Run until the campaign in `folder` has this many problems, or has run this long in all.

    The findings come back shrunk, and are saved in `folder`/corpus. `on_progress` is called at the
    start and after each chunk is stored.

    Raises:
        CampaignError: A limit is wrong, the folder holds another campaign or a running one, or the
            cluster cannot be used.
        TargetError: A target cannot be loaded.
    """
    _check_limits(problems, seconds, workers)
    targets = campaign.plan.targets
    with ExitStack() as stack:
        ledger = stack.enter_context(Ledger(folder))
        client = None if scheduler is None else stack.enter_context(_dask.connect(scheduler))
        pool = [stack.enter_context(Workers(1, timeout)) for _ in range(1 if client else workers)]
        digests = pool[0].call(_identity.code, targets)
        ledger.open(_identity.settings(campaign), digests, restart)
        resumed, origin = ledger.tally.problems, time.monotonic() - ledger.seconds
        on_progress(Progress(ledger.tally, ledger.seconds, resumed))

        def has_time(span: range) -> bool:
            return seconds is None or not span.start or time.monotonic() - origin < seconds

        spans = takewhile(has_time, ledger.missing(problems))
        if client:
            results = _dask.run_on_cluster(campaign, spans, client, digests, timeout)
        else:
            results = run_locally(campaign, spans, pool)
        with closing(results):
            for span, tally in results:
                ledger.add(span, tally, time.monotonic() - origin)
                on_progress(Progress(ledger.tally, ledger.seconds, resumed))
        ledger.fold()
        # The ledger keeps the cases as found, so that a longer run shrinks what a fresh one would.
        shrink_findings(ledger.tally, targets, pool[0])
        save_corpus(ledger.tally.findings.values(), Path(folder, "corpus"))
    return Progress(ledger.tally, ledger.seconds, resumed)


def _check_limits(problems: int | None, seconds: float | None, workers: int) -> None:
    if problems is None and seconds is None:
        raise CampaignError("a campaign needs a number of problems or of seconds; got neither")
    if problems is not None and problems < 1:
        raise CampaignError(f"problems must be 1 or more; got {problems}")
    if seconds is not None and not 0 < seconds < float("inf"):
        raise CampaignError(f"seconds must be a positive number; got {seconds}")
    if workers < 1:
        raise CampaignError(f"workers must be 1 or more; got {workers}")
