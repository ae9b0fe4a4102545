"""Run a campaign from wherever it stands."""

import time
from collections.abc import Callable
from contextlib import ExitStack, closing
from dataclasses import dataclass, field
from itertools import takewhile
from pathlib import Path

from pcd_testing import Tally, Workers, load_targets
from pcd_testing.core.runner import run

from . import _identity
from ._chunk import Campaign
from ._corpus import save_corpus
from ._dask import Cluster
from ._ledger import CampaignError, Ledger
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
        return self.tally.not_run()


@dataclass
class _Counted(Tally):
    """A chunk's tally, with the code that ran for it."""

    code: dict[str, _identity.Source] = field(default_factory=dict)


@dataclass(frozen=True)
class _Chunk:
    campaign: Campaign
    span: range

    def __call__(self) -> _Counted:
        tally = self.campaign.run(self.span)
        return _Counted(**vars(tally), code=_identity.code(self.campaign.plan.targets, {}))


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
    before_shrinking: Callable[[Progress], None] = lambda progress: None,
) -> Progress:
    """Run until the campaign in `folder` has this many problems, or has run this long in all.

    The findings come back shrunk, and are saved in `folder`/corpus. `on_progress` is called at the
    start and after each chunk is stored, and `before_shrinking` once, if there are findings.

    Raises:
        CampaignError: A limit is wrong, the folder holds another campaign or a running one, or the
            cluster cannot be used.
        TargetError: A target cannot be loaded.
    """
    _check_limits(problems, seconds, workers)
    targets = campaign.plan.targets
    with ExitStack() as stack:
        ledger = stack.enter_context(Ledger(folder))
        cluster = None if scheduler is None else stack.enter_context(Cluster(scheduler, timeout))
        local = stack.enter_context(Workers(1 if cluster else workers, timeout))
        ledger.open(_identity.settings(campaign), restart)
        local.call(load_targets, targets)
        ledger.require_code(local.call(_identity.code, targets, ledger.code))
        resumed, origin = ledger.tally.problems, time.monotonic() - ledger.seconds
        on_progress(Progress(ledger.tally, ledger.seconds, resumed))

        def has_time(span: range) -> bool:
            return seconds is None or not span.start or time.monotonic() - origin < seconds

        source = (_Chunk(campaign, span) for span in takewhile(has_time, ledger.missing(problems)))
        with closing(run(source, cluster or local)) as results:
            for chunk, tally in results:
                assert isinstance(tally, _Counted)
                ledger.require_code(tally.code)
                ledger.add(chunk.span, tally, time.monotonic() - origin)
                on_progress(Progress(ledger.tally, ledger.seconds, resumed))
        ledger.fold()
        if ledger.tally.findings:
            before_shrinking(Progress(ledger.tally, ledger.seconds, resumed))
        # The ledger keeps the cases as found, so that a longer run shrinks what a fresh one would.
        shrink_findings(ledger.tally, targets, local)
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
