"""The flags that settle an ambiguous input file, for every command that reads one.

Each is the keyword of the same name of `pcd_testing.inputs.read_input`, whose messages name them.
"""

from typing import Annotated

import typer

_PANEL = "Reading the file"

Key = Annotated[
    str | None,
    typer.Option(
        "--key",
        metavar="NAME",
        help="The array or case to read, where the file holds several.",
        rich_help_panel=_PANEL,
    ),
]
Transpose = Annotated[
    bool,
    typer.Option("--transpose", help="The objectives are the columns.", rich_help_panel=_PANEL),
]
Decimal = Annotated[
    str | None,
    typer.Option(
        "--decimal",
        metavar="point|comma",
        help="The decimal mark of a text file.",
        rich_help_panel=_PANEL,
    ),
]
Lines = Annotated[
    str | None,
    typer.Option(
        "--lines",
        metavar="FIRST-LAST",
        help="The lines of a text file that hold the rows, such as 2-5 or 2-.",
        rich_help_panel=_PANEL,
    ),
]
NameColumn = Annotated[
    bool | None,
    typer.Option(
        "--name-column/--no-name-column",
        help="Whether a first column of numbers holds labels.",
        rich_help_panel=_PANEL,
        show_default=False,
    ),
]
