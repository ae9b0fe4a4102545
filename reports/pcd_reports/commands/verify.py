"""`pcd verify`: judge implementations against the exact referee."""

import time
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer
from rich.console import Console
from rich.progress import MofNCompleteColumn, Progress

from pcd_reports.cli import refuse
from pcd_reports.commands import _options as options
from pcd_reports.commands._reading import Decimal, Key, Lines, NameColumn, Transpose
from pcd_reports.commands._summary import conclude

if TYPE_CHECKING:
    from pcd_testing import Case, Plan, Tally, Workers

_PROBLEMS = 10_000
_CHUNK = 50
_OWN_DTYPES = ["float64", "float32"]

Problems = Annotated[
    int | None,
    typer.Option(
        "--problems",
        metavar="N",
        min=0,
        help=f"How many to draw. Default: {_PROBLEMS:,}, or none beside --input.",
        rich_help_panel="Problems",
    ),
]
Inputs = Annotated[
    list[Path] | None,
    typer.Option(
        "--input",
        metavar="FILE",
        help="A Jacobian of your own, or a sequence of them. Can be repeated.",
        rich_help_panel="Problems",
    ),
]


def command(
    context: typer.Context,
    target: options.Names = None,
    solver: options.Solvers = None,
    aggregator: options.Aggregators = None,
    weighting: options.Weightings = None,
    scalarizer: options.Scalarizers = None,
    device: options.Device = "cpu",
    expected_failures: options.ExpectedFailures = None,
    problems: Problems = None,
    seed: options.Seed = 0,
    dtype: options.Dtypes = None,
    family: options.Families = None,
    inputs: Inputs = None,
    workers: options.WorkerCount = None,
    timeout: options.Timeout = 5.0,
    out: options.Out = Path("out/verify"),
    key: Key = None,
    transpose: Transpose = False,
    decimal: Decimal = None,
    lines: Lines = None,
    name_column: NameColumn = None,
) -> None:
    """Judge PCD and COSMOS, ours or yours, against exact arithmetic.

    With no target named, this verifies our own code in float64 and float32. A named target is
    verified in all four dtypes. Exits 0 if all held, 1 if a target failed, 2 if the call was wrong.
    """
    started = time.monotonic()
    from pcd_fuzz import shrink_findings
    from pcd_testing import Record

    named = any((target, solver, aggregator, weighting, scalarizer))
    targets = options.make_targets(target, solver, aggregator, weighting, scalarizer, device)
    plan = options.make_plan(targets, seed, dtype or (None if named else _OWN_DTYPES), family)
    expected = options.read_expected(expected_failures)
    reading = {"key": key, "transpose": transpose, "decimal": decimal, "lines": lines}
    cases = _read_cases(inputs or [], dtype or [], name_column=name_column, **reading)
    count = problems if problems is not None else 0 if inputs else _PROBLEMS
    if not count + len(cases):
        refuse("--problems must be 1 or more where there is no --input; got 0")
    options.make_folder(out)

    processes = min(workers or options.default_workers(), -(-count // _CHUNK) + len(cases))
    with options.start_workers(plan.targets, processes, timeout) as pool:
        tally = _judge_all(plan, count, cases, pool)
        cut_short = pool.cut_short(plan.targets)
        if tally.findings:
            with Console(stderr=True).status("Shrinking the failures"):
                shrink_findings(tally, plan.targets, pool)

    judged = {name for name, _, _, outcome in tally.outcomes if outcome != "skip"}
    if not judged:
        refuse("none of the problems is one that the targets can be given")
    gaps = options.not_run(plan, cut_short) if count else ["No problems were drawn."]
    gaps += [f"No problem suited {one.name}." for one in plan.targets if one.name not in judged]
    record = Record(
        "verify",
        options.repeat_command(context, problems=count, seed=seed),
        seed,
        {one.name: one.kind for one in plan.targets},
        tally,
        time.monotonic() - started,
        gaps,
        expected,
    )
    conclude(record, out)


def _read_cases(files: list[Path], dtypes: list[str], **reading: Any) -> list["Case"]:
    from pcd_testing.inputs import InputError, cases_of, read_input

    cases: list[Case] = []
    for file in files:
        try:
            recording = read_input(file, **reading)
            cases += cases_of(recording, dtypes)
        except InputError as error:
            refuse(error)
        except ValueError as error:
            refuse(f"{file}: {error}")
        for note in recording.notes:
            typer.echo(note, err=True)
    return cases


def _judge_all(plan: "Plan", count: int, cases: list["Case"], pool: "Workers") -> "Tally":
    from pcd_testing import Tally, run_cases, run_chunk

    chunks = ((plan, range(start, min(start + _CHUNK, count))) for start in range(0, count, _CHUNK))
    own = ((plan, [case], index) for index, case in enumerate(cases, count))
    tally, console = Tally(), Console(stderr=True)
    columns = *Progress.get_default_columns(), MofNCompleteColumn()
    with Progress(*columns, console=console, transient=console.is_terminal) as progress:
        bar = progress.add_task("Verifying", total=count + len(cases))
        for results in (pool.map(run_chunk, chunks), pool.map(run_cases, own)):
            for _, part in results:
                tally.merge(part)
                progress.update(bar, completed=tally.problems)
    return tally
