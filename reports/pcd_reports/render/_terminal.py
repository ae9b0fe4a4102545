"""The summary of a run in the terminal."""

from collections import Counter, defaultdict
from collections.abc import Iterable
from pathlib import Path

from rich import box
from rich.table import Column, Table
from rich.text import Text

from pcd_testing import Record

from ..text import counted, plain_console
from ._overview import Overview, extent

_SHOWN_FAULTS = 8
_WORDS = {"fail": "failed", "error": "errors", "undecidable": "undecidable", "skip": "skipped"}


def print_summary(record: Record, out: Path) -> None:
    """The tables by family and by target, what failed or did not run, and where the reports are."""
    console = plain_console()
    console.print(_family_table(record))
    console.print(_target_table(record))
    for line, style in _lines(record):
        console.print(_plain(line, style), soft_wrap=True)
    reports = f"Reports: {out / 'report.html'}, .md, .json and junit.xml"
    console.print(_plain(reports), soft_wrap=True)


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


def _family_table(record: Record) -> Table:
    cells: dict[str, dict[str, Counter[str]]] = defaultdict(lambda: defaultdict(Counter))
    for (_, family, dtype, outcome), count in sorted(record.tally.outcomes.items()):
        cells[family][dtype][outcome] += count
    dtypes = sorted({dtype for row in cells.values() for dtype in row}, reverse=True)
    table = Table(
        Column("family", no_wrap=True),
        *dtypes,
        title="Cases by family and dtype, summed over the targets",
        caption=", ".join(f"{word[0].upper()} {word}" for word in _WORDS.values()),
        box=box.SIMPLE_HEAD,
        collapse_padding=True,
        pad_edge=False,
    )
    for family, row in cells.items():
        table.add_row(_plain(family), *(_cell(row[dtype]) for dtype in dtypes))
    return table


def _target_table(record: Record) -> Table:
    sums: Counter[tuple[str, str]] = Counter()
    for (target, _, _, outcome), count in record.tally.outcomes.items():
        sums[target, outcome] += count
    numbers = (Column(heading, justify="right") for heading in ("ok", *_WORDS.values()))
    table = Table(Column("target", overflow="fold"), *numbers, box=box.SIMPLE_HEAD)
    for name in record.targets:
        table.add_row(_plain(name), *(f"{sums[name, one]:,}" for one in ("pass", *_WORDS)))
    return table


def _lines(record: Record) -> Iterable[tuple[str, str]]:
    tally, unexpected, overview = record.tally, record.unexpected, Overview(record)
    for name in record.targets:
        faults = [one for one in overview.faults_by_target.get(name, ()) if not one.excuse]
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
        wrong = "answer outside the claim" if record.claims else "wrong answer"
        wrong = "unexpected failure" if expected else wrong
        yield f"PASSED: {size}, with no {wrong}.", "bold green"
    else:
        failing = ", ".join(dict.fromkeys(finding.target for finding in unexpected))
        yield f"FAILED: {failing}, on {size}.", "bold red"
