"""What `pcd verify` and `pcd replay` do with their cases."""

import time
from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING

from rich.console import Console
from rich.progress import MofNCompleteColumn, Progress

from pcd_reports.cli import refuse
from pcd_reports.commands._summary import write

if TYPE_CHECKING:
    from pcd_testing import Plan, Record, Workers
    from pcd_testing.core.runner import Job


def judge_into(
    record: "Record", plan: "Plan", source: Iterable["Job"], total: int, pool: "Workers", out: Path
) -> None:
    """Fill the record. Its reports are written before shrinking, which may take long."""
    from pcd_fuzz import shrink_findings
    from pcd_testing.core.plan import UnmetClaim
    from pcd_testing.core.runner import run

    started, tally, console = time.monotonic() - record.seconds, record.tally, Console(stderr=True)
    columns = *Progress.get_default_columns(), MofNCompleteColumn()
    with Progress(*columns, console=console, transient=console.is_terminal) as progress:
        bar = progress.add_task("Verifying", total=total)
        try:
            for _, part in run(source, pool):
                tally.merge(part)
                progress.update(bar, completed=tally.problems)
        except UnmetClaim as error:
            refuse(error)
    judged = {name for name, _, _, outcome in tally.outcomes if outcome != "skip"}
    if not judged:
        refuse(
            " ".join(
                ["none of the problems is one that the targets can be given.", *tally.not_run()]
            )
        )
    record.not_run[:0] = tally.not_run()
    record.not_run += [
        f"No problem suited {one.name}." for one in plan.targets if one.name not in judged
    ]
    record.seconds = time.monotonic() - started
    if tally.findings:
        write(record, out)
        with console.status("Shrinking the failures"):
            shrink_findings(tally, plan.targets, pool)
        record.seconds = time.monotonic() - started
