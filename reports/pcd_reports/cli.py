"""The `pcd` command. Exit codes: 0 all held, 1 a target under test failed, 2 the call was wrong."""

import gc
import importlib
import os
import pkgutil
import sys
import traceback
from contextlib import nullcontext

import typer

from pcd_reports import commands
from pcd_reports.commands._interrupts import deferred

_WITH_REPORTS = ("verify", "fuzz", "replay")
_WITH_WORKERS = (*_WITH_REPORTS, "explain")


def build_app(command: str = "") -> typer.Typer:
    """Return the application, with one subcommand per module of `pcd_reports.commands`.

    If `command` names one, the others are left out, since their imports take time.
    """
    app = typer.Typer(no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False)

    @app.callback()
    def overview() -> None:
        """Verify, fuzz, explain, plot and benchmark implementations of PCD and COSMOS."""

    names = [one.name for one in pkgutil.iter_modules(commands.__path__) if one.name[0] != "_"]
    for name in [command] if command in names else names:
        app.command(name)(importlib.import_module(f"{commands.__name__}.{name}").command)
    return app


def _start(command: str) -> typer.Typer:
    """Build the application, and fork any workers while nothing but the imports has run."""
    gc.disable()  # Importing torch makes many objects and little garbage.
    if command in _WITH_WORKERS:
        # The libraries read these when they are imported, and each worker is to use one core.
        for library in ("OMP", "OPENBLAS", "MKL", "NUMBA"):
            os.environ[f"{library}_NUM_THREADS"] = "1"
    with deferred() if command in _WITH_REPORTS else nullcontext():
        app = build_app(command)
    if command in _WITH_WORKERS:
        from pcd_reports.commands._running import default_workers
        from pcd_testing.core.supervisor import fork_spares

        fork_spares(default_workers())
    gc.freeze()
    gc.enable()
    return app


def main() -> None:
    """Run the command line. Python's own exit code for an exception would blame a target."""
    try:
        _start("".join(sys.argv[1:2]))(prog_name="pcd")
    except Exception:
        traceback.print_exc()
        sys.exit(2)
