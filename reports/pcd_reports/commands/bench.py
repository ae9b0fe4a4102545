"""`pcd bench`: time ours beside the peers."""

from pathlib import Path
from typing import Annotated

import typer

from pcd_reports.cli import refuse
from pcd_reports.commands._options import make_folder, repeat_command

_ONLY = "Run only this group: solve, batch, contrast, short, long, cosmos, training or startup."


def command(
    context: typer.Context,
    out: Annotated[Path, typer.Option(help="The folder for the reports.")] = Path("out/bench"),
    only: Annotated[list[str] | None, typer.Option(metavar="GROUP", help=_ONLY)] = None,
    device: Annotated[str, typer.Option(help="Where tensors live: cpu, cuda or cuda:N.")] = "cpu",
    baseline: Annotated[
        Path | None, typer.Option(help="An earlier run's report.json or folder, to compare with.")
    ] = None,
    tiny: Annotated[bool, typer.Option("--tiny", help="A few small workloads, for CI.")] = False,
    cold: Annotated[
        bool, typer.Option("--cold", help="Also time first calls with nothing compiled yet.")
    ] = False,
) -> None:
    """Time the solver, PCD, COSMOS and a training step beside their peers.

    Exits 1 only if an answer of ours is wrong. A missed goal is reported and fails nothing.
    """
    from rich import progress
    from rich.console import Console

    from pcd_reports.bench import BenchRecord, compare, running, write_reports
    from pcd_reports.bench._reports import show
    from pcd_reports.render import one_line
    from pcd_testing._files import write_json

    try:
        earlier = None if baseline is None else BenchRecord.load(baseline)
    except ValueError as error:
        refuse(f"--baseline must be the record of a benchmark: {one_line(error, 400)}")
    settings = running.Settings(device, tiny, cold)
    try:
        chosen = running.workloads(settings, only or ())
    except ValueError as error:
        refuse(error)
    make_folder(out)

    console = Console(stderr=True, markup=False, highlight=False)
    columns = progress.BarColumn(), progress.MofNCompleteColumn(), "{task.description}"
    # A thread that redrew the bar would be timed along with the runners.
    bar = progress.Progress(
        *columns,
        console=console,
        auto_refresh=False,
        transient=True,
        disable=not console.is_terminal,
    )
    task = bar.add_task("", total=len(chosen))

    def starting(index: int, name: str) -> None:
        bar.update(task, completed=index, description=name, refresh=True)
        if bar.disable:
            console.print(f"{index + 1}/{len(chosen)}  {name}")

    with bar:
        record = running.run(chosen, settings, repeat_command(context), starting)
    changes = None if earlier is None else compare(earlier, record)
    show(record, changes)
    try:
        write_json(out / "report.json", record.to_json())
        written = [out / "report.json", *write_reports(record, out, changes)]
    except OSError as error:
        refuse(f"cannot write the reports to {out}: {error.strerror}")
    typer.echo(f"Reports: {', '.join(map(str, written))}")
    raise typer.Exit(0 if record.passed else 1)
