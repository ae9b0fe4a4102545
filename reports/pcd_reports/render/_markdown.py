"""report.md: the run, short enough for a comment on a pull request."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from pcd_testing import Finding

from ..text import duration, input_text, markdown_block, markdown_table, number, percent, value_text
from ..text import markdown_code as code
from ..text import markdown_text as text
from ._agreement import pairs_of
from ._overview import Counts, Overview, extent, figures, standing_of
from ._room import COMMENT_BYTES, Part, Room, fitted

_RATIO = "Worst measured error ÷ tolerance"


def markdown_report(overview: Overview) -> str:
    """The verdict and a row for each target, with the rest folded away."""
    return fitted(lambda room: "\n\n".join(_blocks(overview, room)) + "\n", COMMENT_BYTES)


def _blocks(overview: Overview, room: Room) -> Iterator[str]:
    record, (sign, word, _) = overview.record, overview.standing
    yield f"## {sign} pcd {text(record.kind, 20)}: {word.lower()}"
    yield overview.sentence(code, text)
    targets = room.take(list(overview.targets.items()), 20)
    header = ("Target", "Result", "Cases", "Failed", "Undecidable", _RATIO)
    yield from _table(header, targets, (_target_row(overview, *item) for item in targets.shown))
    for name, _ in room.take(targets.shown, 8).shown:
        if facts := [f"- {label}: {value}" for label, value in overview.facts(name, code).items()]:
            yield "\n".join([code(name, 60), *facts])
    if record.stale:
        yield "**Expected failures that did not happen**"
        yield from _bullets(room.take(record.stale, 10))
    if overview.faults:
        yield from _failures(overview, room)
    yield from _families(overview, room)
    yield from _agreement(overview, room)
    if record.not_run:
        yield from _folded("Not run", _bullets(room.take(record.not_run, 20)))
    if overview.skips:
        skips = room.take(overview.skips, 20)
        rows = ([code(t, 60), text(c, 60), text(why), f"{n:,}"] for (t, c, why), n in skips.shown)
        header_row = ("Target", "Check", "Reason", "Times")
        yield from _folded("Skipped checks", _table(header_row, skips, rows))
    device = [("device", record.device)] * bool(record.device)
    about = room.take([*device, *record.notes.items(), *record.environment.items()], 30)
    lines = ([text(label, 60), text(value_text(value))] for label, value in about.shown)
    yield from _folded("The run", _table(("Fact", "Value"), about, lines))
    yield f"The run took {duration(record.seconds)}. To repeat it:"
    yield markdown_block(record.command, "sh")


def _target_row(overview: Overview, name: str, counts: Counts) -> list[str]:
    sign, word, _ = standing_of(counts)
    expected = f" + {counts['expected']:,} expected" if counts["expected"] else ""
    return [
        *(code(name, 60), f"{sign} {word}", f"{counts.judged:,}"),
        *(f"{counts.failed:,}{expected}", f"{counts['undecidable']:,}"),
        number(overview.closest[name]) if name in overview.closest else "–",
    ]


def _failures(overview: Overview, room: Room) -> Iterator[str]:
    faults = room.take(overview.faults, 12)
    yield "### Faults, the most harmful first"
    rows = (
        [
            code(one.lead.target, 60),
            f"! expected: {text(one.excuse)}"
            if one.excuse
            else f"✗ {text(one.lead.harm or 'fails')}",
            *(text(one.lead.check, 60), text(one.lead.cause), text(extent(one))),
        ]
        for one in faults.shown
    )
    yield from _table(("Target", "Harm", "Check", "Cause", "Extent"), faults, rows)
    examples = (
        block for fault in room.take(faults.shown, 3).shown for block in _example(fault.lead)
    )
    yield from _folded("Smallest inputs of the first of these", examples)


def _example(finding: Finding) -> Iterator[str]:
    yield f"{code(finding.target, 60)}, {text(finding.check, 60)}: {text(finding.cause)}"
    given = value_text(input_text(finding.case, finding.step, finding.index), 1200)
    lines = (f"{label}: {value_text(value, 300)}" for label, value in figures(finding).items())
    yield markdown_block("\n".join([f"The input: {given}", "", *lines]), "text", 2500)
    if 0 < len(finding.test) <= 2000:
        yield markdown_block(finding.test, "python")


def _families(overview: Overview, room: Room) -> Iterator[str]:
    sums: dict[str, dict[str, Counts]] = {}
    for (_, family, dtype), counts in overview.cells.items():
        sums.setdefault(family, {}).setdefault(dtype, Counts()).update(counts)
    if sums:
        dtypes, families = overview.dtypes[:4], room.take(sorted(sums), 40)
        rows = ([text(f, 60), *(_cell(sums[f].get(d)) for d in dtypes)] for f in families.shown)
        header = ["Family", *(text(dtype, 20) for dtype in dtypes)]
        key = "Cases of all targets: ✓ passed, ✗ failed, ! failed as expected, ≈ undecidable."
        yield from _folded("By family and dtype", [key, *_table(header, families, rows)])


def _cell(counts: Counts | None) -> str:
    if counts is None:
        return "–"
    signs = {"✗": counts.failed, "!": counts["expected"], "✓": counts["pass"]}
    parts = [f"{sign} {n:,}" for sign, n in (signs | {"≈": counts["undecidable"]}).items() if n]
    return ", ".join(parts) or "skipped"


def _agreement(overview: Overview, room: Room) -> Iterator[str]:
    pairs = room.take(pairs_of(overview.record.tally), 25)
    rows = []
    for pair in pairs.shown:
        total, who = pair.rulings.total(), pair.otherwise(code)
        agreed = f"{percent(pair.rulings['agree'], total)} of {total:,}"
        rows.append([f"{code(pair.first, 60)} and {code(pair.second, 60)}", agreed, who or "–"])
    if rows:
        yield from _folded("Agreement", _table(("Pair", "Agree", "Otherwise"), pairs, rows))


def _table(header: Sequence[str], part: Part[Any], rows: Iterable[Sequence[str]]) -> Iterator[str]:
    """The rows of a part, and how many were left out."""
    yield markdown_table(header, rows)
    yield from _more(part)


def _bullets(part: Part[Any]) -> Iterator[str]:
    yield "\n".join(f"- {text(item, 300)}" for item in part.shown)
    yield from _more(part)


def _more(part: Part[Any]) -> Iterator[str]:
    if part.more:
        yield f"… and {part.more:,} more in `report.json`."


def _folded(summary: str, blocks: Iterable[str]) -> list[str]:
    return [f"<details><summary>{summary}</summary>", *blocks, "</details>"]
