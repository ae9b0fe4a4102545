"""`pcd replay`: judge targets on the cases of a corpus."""

import time
from pathlib import Path
from typing import Annotated

import typer

from pcd_reports.cli import refuse
from pcd_reports.commands import _options as options
from pcd_reports.commands._summary import conclude

_CHUNK = 50

Corpus = Annotated[
    Path, typer.Argument(metavar="CORPUS", help="A folder of saved cases, or one of its files.")
]


def command(
    context: typer.Context,
    corpus: Corpus,
    target: options.Names = None,
    solver: options.Solvers = None,
    aggregator: options.Aggregators = None,
    weighting: options.Weightings = None,
    scalarizer: options.Scalarizers = None,
    device: options.Device = "cpu",
    expected_failures: options.ExpectedFailures = None,
    workers: options.WorkerCount = None,
    timeout: options.Timeout = 5.0,
    out: options.Out = Path("out/replay"),
) -> None:
    """Make every check on every case of a corpus, whichever target it was found on.

    Exits 0 if all held, 1 if a target failed, 2 if the call was wrong.
    """
    started = time.monotonic()
    from pcd_fuzz import load_corpus, shrink_findings
    from pcd_reports.render import one_line
    from pcd_testing import Record, Tally, run_cases

    targets = options.make_targets(target, solver, aggregator, weighting, scalarizer, device)
    plan = options.make_plan(targets, 0, None, None)
    expected = options.read_expected(expected_failures)
    try:
        entries = load_corpus(corpus)
    except ValueError as error:
        refuse(error)
    options.make_folder(out)

    files, cases = list(entries), [entry.case for entry in entries.values()]
    jobs = [(plan, cases[start : start + _CHUNK], start) for start in range(0, len(cases), _CHUNK)]
    tally, processes = Tally(), min(workers or options.default_workers(), len(jobs))
    with options.start_workers(plan.targets, processes, timeout) as pool:
        for _, part in pool.map(run_cases, jobs):
            tally.merge(part)
        gaps = options.not_run(plan, pool.cut_short(plan.targets))
        shrink_findings(tally, plan.targets, pool)

    judged = {name for name, _, _, outcome in tally.outcomes if outcome != "skip"}
    if not judged:
        refuse(f"none of the cases in {corpus} is one that the targets can be given")
    gaps += [f"No case suited {one.name}." for one in plan.targets if one.name not in judged]
    for index in sorted({finding.index for finding in tally.findings.values()}):
        typer.echo(one_line(f"Case {index} fails: {files[index]}"))
    kinds: dict[str, str] = {one.name: one.kind for one in plan.targets}
    seconds = time.monotonic() - started
    command = options.repeat_command(context)
    conclude(Record("replay", command, 0, kinds, tally, seconds, gaps, expected), out)
