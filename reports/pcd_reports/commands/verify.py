"""`pcd verify`: judge implementations against the exact referee."""

from itertools import chain
from pathlib import Path
from typing import Annotated

import typer

from pcd_reference import DTYPES
from pcd_reports.explain import pose
from pcd_reports.inputs import InputError, cases_of, read_input
from pcd_testing import Case, Plan, Record, Tally, Workers, read_expected_failures
from pcd_testing.core.baseline import Baseline
from pcd_testing.core.gate import Change, compare
from pcd_testing.core.runner import drawn, given

from . import _options as options
from ._baseline import renewed, repeated
from ._options import option
from ._reading import Reading, Settings, with_reading, with_settings
from ._refusing import refuse, refusing
from ._running import conclude, judge_into, make_folder, not_drawn, not_run, require_a_claim
from ._targets import Chosen, with_targets

_PROBLEMS, _BASELINE_PROBLEMS = 10_000, 1000
_OWN_DTYPES = ("float64", "float32")

_COUNT = f"How many to draw. Default: {_PROBLEMS:,}, or none beside --input."
_BASELINE = "Repeat the run in DIR, and fail only where an answer is materially worse than there."
_UPDATE = f"Make this run the baseline in DIR. A new one has {_BASELINE_PROBLEMS:,} problems."
_INPUT = "A Jacobian of your own, or a sequence of them. Can be repeated."


@with_targets
@with_reading
@with_settings
def command(
    context: typer.Context,
    chosen: Chosen,
    expected_failures: options.ExpectedFailures = None,
    baseline: Annotated[Path | None, option("--baseline DIR", "Baseline", _BASELINE)] = None,
    update_baseline: Annotated[bool, option("--update-baseline", "Baseline", _UPDATE)] = False,
    problems: Annotated[int | None, option("--problems N", "Problems", _COUNT, min=0)] = None,
    seed: options.Seed = 0,
    dtype: options.Dtypes = None,
    family: options.Families = None,
    inputs: Annotated[list[Path] | None, option("--input FILE", "Problems", _INPUT)] = None,
    workers: options.WorkerCount = None,
    timeout: options.Timeout = 5.0,
    out: options.Out = Path("out/verify"),
    verbose: options.Verbose = False,
    *,
    settings: Settings,
    reading: Reading,
) -> None:
    """Judge PCD and COSMOS, ours or yours, against exact arithmetic.

    With no target named, this verifies our own code in float64 and float32. A named target is
    verified in all four dtypes. Exits 0 if all held, 1 if a target failed, 2 if the call was wrong,
    130 if it was interrupted.

    Example: pcd verify --aggregator mylib:PCD --scope ordinary --rtol 1e-4
    """
    dtypes = dtype or (DTYPES if chosen.named else _OWN_DTYPES)
    with refusing(ValueError):
        plan = Plan(chosen.targets, seed, tuple(dtypes), tuple(family or ()))
        expected = read_expected_failures(expected_failures) if expected_failures else ()
    if settings != Settings() and not inputs:
        refuse("--tau and the other settings are for --input; drawn problems bring their own")
    cases = [x for file in inputs or () for x in _read_cases(file, dtype or [], reading, settings)]
    usual = 0 if inputs else _BASELINE_PROBLEMS if baseline else _PROBLEMS
    count, held = usual if problems is None else problems, None
    if update_baseline and not baseline:
        refuse("--update-baseline needs --baseline DIR, the folder to write to")
    if baseline and update_baseline:
        plan, count = renewed(context, baseline, plan, count)
    elif baseline:
        with refusing(ValueError):
            held = Baseline.load(baseline)
        plan = plan if held.problems else chosen.suited_to(plan, cases)
        plan, count = repeated(context, baseline, held, plan, count, len(cases), out), held.problems
    if not count + len(cases):
        refuse("--problems must be 1 or more where there is no --input; got 0")
    if not count:
        plan = chosen.suited_to(plan, cases)
    if not baseline:
        require_a_claim(plan, count, expected, cases)
    make_folder(out)

    repeat = options.repeat_command(context, problems=count, seed=plan.seed)
    record = Record.of("verify", repeat, plan, Tally(), expected_failures=expected)
    record.not_run = not_run(plan) if count else ["No problems were drawn."]
    source = chain(drawn(plan, count), given(plan, cases, count))
    answers = record.tally.answers

    def gate(pool: Workers) -> dict[str, Change]:
        return compare(held or Baseline.of(plan, count, answers), plan, answers, pool, cases)

    total = count + len(cases)
    judge_into(record, plan, source, total, workers, timeout, out, gate if baseline else None)
    if not record.interrupted:
        record.baseline = Baseline.of(plan, count, answers)
        if baseline and update_baseline:
            with refusing(OSError, f"cannot write the baseline to {baseline}: "):
                typer.echo(f"Wrote {record.baseline.save(baseline)}.")
    record.not_run += not_drawn(plan, record.tally) if count and not record.interrupted else []
    conclude(record, out, verbose)


def _read_cases(file: Path, dtypes: list[str], reading: Reading, settings: Settings) -> list[Case]:
    # An `InputError` names its place already.
    with refusing(ValueError, f"{file}: "), refusing(InputError):
        recording = pose(read_input(file, **vars(reading)), **settings.flags(reading.trust))
        cases = list(cases_of(recording, dtypes))
    for note in recording.notes:
        typer.echo(note, err=True)
    return cases
