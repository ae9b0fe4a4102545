"""The `pcd` command. Exit codes: 0 all held, 1 a target under test failed, 2 the call was wrong."""

import importlib
import pkgutil
import sys
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from typing import NoReturn

import typer

from pcd_reports import commands


def refuse(cause: object) -> NoReturn:
    """End a command whose call or input was wrong: the cause as plain text, and exit code 2."""
    typer.echo(f"error: {cause}", err=True)
    raise typer.Exit(2)


@contextmanager
def refusing(kind: type[Exception], lead: str = "") -> Iterator[None]:
    """Refuse the call if the block raises that kind of error, whose message follows `lead`."""
    try:
        yield
    except kind as error:
        refuse(f"{lead}{error}")


def build_app() -> typer.Typer:
    """Return the application, with one subcommand per module of `pcd_reports.commands`."""
    app = typer.Typer(no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False)

    @app.callback()
    def overview() -> None:
        """Verify, fuzz, explain, plot and benchmark implementations of PCD and COSMOS."""

    for found in pkgutil.iter_modules(commands.__path__):
        if not found.name.startswith("_"):
            module = importlib.import_module(f"{commands.__name__}.{found.name}")
            app.command(found.name)(module.command)
    return app


def main() -> None:
    """Run the command line. Python's own exit code for an exception would blame a target."""
    try:
        build_app()(prog_name="pcd")
    except Exception:
        traceback.print_exc()
        sys.exit(2)
