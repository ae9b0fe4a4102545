"""`pcd verify`: judge implementations against the exact referee."""

import time
from itertools import chain
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from pcd_reports.cli import refuse
from pcd_reports.commands import _options as options
from pcd_reports.commands._judging import judge_into
from pcd_reports.commands._reading import Decimal, Key, Lines, NameColumn, Transpose
from pcd_reports.commands._summary import conclude

if TYPE_CHECKING:
    from pcd_testing import Case

_PROBLEMS = 10_000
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


@options.with_targets
def command(
    context: typer.Context,
    chosen: options.Chosen,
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

    Example: pcd verify --aggregator mylib:PCD --scope ordinary --rtol 1e-4
    """
    started = time.monotonic()
    from pcd_testing import Record, Tally
    from pcd_testing.core.runner import drawn, given

    plan = options.make_plan(
        chosen.targets, seed, dtype or (None if chosen.named else _OWN_DTYPES), family
    )
    expected = options.read_expected(expected_failures)
    reading = {"key": key, "transpose": transpose, "decimal": decimal, "lines": lines}
    cases = _read_cases(inputs or [], dtype or [], name_column=name_column, **reading)
    count = problems if problems is not None else 0 if inputs else _PROBLEMS
    if not count + len(cases):
        refuse("--problems must be 1 or more where there is no --input; got 0")
    options.make_folder(out)

    record = Record.of(
        "verify", options.repeat_command(context, problems=count, seed=seed), plan, Tally()
    )
    record.not_run = options.not_run(plan) if count else ["No problems were drawn."]
    record.expected_failures = expected
    source, total = chain(drawn(plan, count), given(plan, cases, count)), count + len(cases)
    with options.start_workers(plan.targets, workers, total, timeout) as pool:
        record.seconds = time.monotonic() - started
        judge_into(record, plan, source, total, pool, out)
    record.not_run += options.not_drawn(plan, record.tally) if count else []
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
