"""`pcd compare`: what changed between two saved runs."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer
from rich import box
from rich.console import Console
from rich.table import Column, Table

from pcd_reports.cli import refuse

if TYPE_CHECKING:
    from pcd_reports.render import Changes

Old = Annotated[Path, typer.Argument(metavar="OLD", help="The earlier report.json, or its folder.")]
New = Annotated[Path, typer.Argument(metavar="NEW", help="The later one.")]
Markdown = Annotated[
    bool, typer.Option("--markdown", help="Print Markdown that fits a pull-request comment.")
]


def command(old: Old, new: New, markdown: Markdown = False) -> None:
    """Compare two saved runs: new failures, mended ones and changed timings.

    Exits 1 if NEW has a new failure or a much worse one, even one that is expected, 0 if not, and 2
    if the two cannot be compared. A timing never sets the exit code.

    Example: pcd compare before/report.json out/verify --markdown
    """
    from pcd_reports.saved import compare_records, read_record

    try:
        changes = compare_records(read_record(old), read_record(new))
    except ValueError as error:
        refuse(error)
    if markdown:
        typer.echo(changes.markdown())
    else:
        _print(changes)
    raise typer.Exit(1 if changes.regressed else 0)


def _print(changes: "Changes") -> None:
    from pcd_reports.render import one_line

    console = Console(markup=False, highlight=False, emoji=False)
    if not console.is_terminal:
        console.width = max(console.width, 200)
    for title, header, rows in changes.sections:
        if rows:
            table = Table(*(Column(name, overflow="fold") for name in header), box=box.SIMPLE_HEAD)
            for row in rows:
                table.add_row(*map(one_line, row))
            console.print(title, style="bold")
            console.print(table)
    console.print(changes.headline, style="bold red" if changes.regressed else "bold")
