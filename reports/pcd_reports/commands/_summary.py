"""How a run ends: the reports on disk, the tables in the terminal, and the exit code."""

from collections import Counter
from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING, NoReturn

import typer
from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from pcd_reports.cli import refuse

if TYPE_CHECKING:
    from pcd_testing import Record

_SHOWN_FAULTS = 8
_WORDS = {"fail": "failed", "error": "errors", "undecidable": "undecidable", "skip": "skipped"}


def write(record: "Record", out: Path) -> None:
    """Write the four reports, or exit 2."""
    from pcd_reports.render import write_reports

    try:
        record.save(out / "report.json")
        write_reports(record, out)
    except OSError as error:
        refuse(f"cannot write the reports to {out}: {error}")


def conclude(record: "Record", out: Path) -> NoReturn:
    """Write the reports, print the summary, and exit 0 if all held and 1 if not."""
    write(record, out)
    console = Console(markup=False, highlight=False, emoji=False)
    print_summary(record, console)
    console.print(
        _plain(f"Reports: {out / 'report.html'}, .md, .json and junit.xml"), soft_wrap=True
    )
    raise typer.Exit(0 if record.passed else 1)


def print_summary(record: "Record", console: Console) -> None:
    """The table by family and dtype, the table by target, and what failed or did not run."""
    console.print(_family_table(record))
    console.print(_target_table(record))
    for line, style in _lines(record):
        console.print(_plain(line, style), soft_wrap=True)


def _plain(text: str, style: str = "") -> Text:
    """A target's names and messages are shown, never obeyed: no markup, no control codes."""
    return Text("".join(one if one.isprintable() else " " for one in text), style)


def _cell(counts: Counter[str]) -> Text:
    cell = Text(f"{counts['pass']} ok" if counts else "")
    for outcome, word in _WORDS.items():
        if counts[outcome]:
            style = "bold red" if outcome in ("fail", "error") else "dim"
            cell.append(f" {counts[outcome]}{word[0].upper()}", style)
    return cell


def _family_table(record: "Record") -> Table:
    cells: dict[str, dict[str, Counter[str]]] = {}
    for (_, family, dtype, outcome), count in sorted(record.tally.outcomes.items()):
        cells.setdefault(family, {}).setdefault(dtype, Counter())[outcome] += count
    dtypes = sorted({dtype for row in cells.values() for dtype in row}, reverse=True)
    table = Table(
        title="Cases by family and dtype, summed over the targets",
        caption=", ".join(f"{word[0].upper()} {word}" for word in _WORDS.values()),
        box=box.SIMPLE_HEAD,
        collapse_padding=True,
        pad_edge=False,
    )
    table.add_column("family", no_wrap=True)
    for dtype in dtypes:
        table.add_column(dtype)
    for family, row in cells.items():
        table.add_row(_plain(family), *(_cell(row.get(dtype, Counter())) for dtype in dtypes))
    return table


def _target_table(record: "Record") -> Table:
    table = Table(box=box.SIMPLE_HEAD)
    table.add_column("target", overflow="fold")
    for heading in ("ok", *_WORDS.values()):
        table.add_column(heading, justify="right")
    for name in record.targets:
        counts: Counter[str] = Counter()
        for (target, _, _, outcome), count in record.tally.outcomes.items():
            counts[outcome] += count if target == name else 0
        table.add_row(_plain(name), *(f"{counts[outcome]:,}" for outcome in ("pass", *_WORDS)))
    return table


def _lines(record: "Record") -> Iterable[tuple[str, str]]:
    from pcd_reports.render import Overview, counted, extent

    tally, unexpected, overview = record.tally, record.unexpected, Overview(record)
    for name in record.targets:
        faults = [one for one in overview.faults if one.lead.target == name and not one.excuse]
        if facts := overview.facts(name):
            yield name, "bold"
        yield from ((f"  {label}: {value}", "") for label, value in facts.items())
        for number, fault in enumerate(faults[:_SHOWN_FAULTS], start=1):
            lead, style = fault.lead, "red" if fault.matters else "yellow"
            what = f"{lead.harm.capitalize()}. Fails {lead.check}: {lead.cause}"
            yield f"  {number}. {what} ({extent(fault)})", style
        if len(faults) > _SHOWN_FAULTS:
            yield f"  … and {len(faults) - _SHOWN_FAULTS} more in the report.", "red"
    if expected := len(tally.findings) - len(unexpected):
        yield f"Expected failures that happened: {expected}.", "yellow"
    for entry in record.stale:
        yield f"Stale expected failure, which did not happen: {entry}", "yellow"
    for (first, second, ruling), count in sorted(tally.pairs.items()):
        if second == "exact" and ruling == "second" and first not in record.targets:
            yield f"The {first} reference missed {count:,}, which does not fail the run.", "yellow"
    for sentence in record.not_run:
        yield f"Not run: {sentence}", "dim"
    size = f"{counted(tally.problems, 'problem')} ({counted(tally.steps, 'call')})"
    size += f" in {record.seconds:.0f} s"
    size += f" on {record.device}" if record.device not in ("", "cpu") else ""
    if record.passed:
        words = (
            "unexpected failure"
            if expected
            else "answer outside the claim"
            if record.claims
            else "wrong answer"
        )
        yield (
            f"PASSED: {size}, with no {words}.",
            "bold green",
        )
    else:
        failing = ", ".join(dict.fromkeys(finding.target for finding in unexpected))
        yield f"FAILED: {failing}, on {size}.", "bold red"
