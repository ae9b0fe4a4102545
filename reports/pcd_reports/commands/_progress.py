"""What `pcd fuzz` shows while it runs: a bar on a terminal, and a line now and then in a log."""

import time
from typing import Self

from rich import progress

from pcd_fuzz import Progress
from pcd_reports.text import one_line, plain_console

_LOG_SECONDS = 10.0
_ANNOUNCED = 30
"""So many kinds of failure are named as they come. The rest are counted."""


class CampaignDisplay:
    """Use it in a `with` statement, and pass `update` to the campaign."""

    def __init__(self, problems: int | None, seconds: float | None) -> None:
        self._limits = problems, seconds
        self._console = plain_console(stderr=True)
        self._bar = progress.Progress(
            progress.BarColumn(),
            progress.TextColumn("{task.description}"),
            progress.TimeRemainingColumn(),
            console=self._console,
            transient=True,
            disable=not self._console.is_terminal,
        )
        self._task = self._bar.add_task("Starting", total=1.0)
        self._announced: set[tuple[str, str, str]] = set()
        self._earlier_seconds: float | None = None
        self._logged = 0.0

    def __enter__(self) -> Self:
        self._bar.start()
        return self

    def __exit__(self, *_: object) -> None:
        if self._console.is_terminal:
            self._bar.stop()

    def update(self, now: Progress) -> None:
        """Show the count, the rate of this run, and each new kind of failure."""
        tally = now.tally
        if self._earlier_seconds is None:
            self._earlier_seconds = now.seconds
            if now.resumed:
                self._say(f"Resuming after {now.resumed:,} problems.")
        for target, check, _, cause in tally.findings:
            if (target, check, cause) not in self._announced and len(self._announced) < _ANNOUNCED:
                self._announced.add((target, check, cause))
                self._say(f"Found: {target} fails {check}: {cause}")
        if tally.problems == now.resumed:
            return
        rate = (tally.problems - now.resumed) / (now.seconds - self._earlier_seconds)
        text = f"{tally.problems:,} problems, {rate:,.0f} a second, {len(tally.findings)} findings"
        pairs = zip((tally.problems, now.seconds), self._limits, strict=True)
        share = min(max(done / limit for done, limit in pairs if limit), 1.0)
        if share == 1 and tally.findings:
            text += ", shrinking them"
        self._bar.update(self._task, completed=share, description=text)
        if self._bar.disable and (share == 1 or time.monotonic() - self._logged > _LOG_SECONDS):
            self._logged = time.monotonic()
            self._say(f"{share:4.0%}  {text}")

    def _say(self, text: str) -> None:
        self._console.print(one_line(text), soft_wrap=True)
