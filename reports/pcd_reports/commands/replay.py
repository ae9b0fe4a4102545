"""`pcd replay`: judge targets on the cases of a corpus."""

from pathlib import Path
from typing import Annotated

import typer

from pcd_reports.cli import refuse
from pcd_reports.commands import _options as options
from pcd_reports.commands._judging import judge_into
from pcd_reports.commands._summary import conclude

Corpus = Annotated[
    Path, typer.Argument(metavar="CORPUS", help="A folder of saved cases, or one of its files.")
]


@options.with_targets
def command(
    context: typer.Context,
    corpus: Corpus,
    chosen: options.Chosen,
    expected_failures: options.ExpectedFailures = None,
    workers: options.WorkerCount = None,
    timeout: options.Timeout = 5.0,
    out: options.Out = Path("out/replay"),
) -> None:
    """Make every check on every case of a corpus, whichever target it was found on.

    Exits 0 if all held, 1 if a target failed, 2 if the call was wrong.

    Example: pcd replay out/fuzz/corpus --aggregator mylib:PCD
    """
    from pcd_fuzz import load_corpus
    from pcd_reports.render import one_line
    from pcd_testing import Record, Tally
    from pcd_testing.core.runner import given

    plan = options.make_plan(chosen.targets, 0, None, None)
    expected = options.read_expected(expected_failures)
    try:
        entries = load_corpus(corpus)
    except ValueError as error:
        refuse(error)
    options.make_folder(out)

    files, cases = list(entries), [entry.case for entry in entries.values()]
    record = Record.of("replay", options.repeat_command(context), plan, Tally())
    record.not_run, record.expected_failures = options.not_run(plan), expected
    with options.start_workers(plan.targets, workers, len(cases), timeout) as pool:
        judge_into(record, plan, given(plan, cases), len(cases), pool, out)
    for index in sorted({finding.index for finding in record.tally.findings.values()}):
        typer.echo(one_line(f"Case {index} fails: {files[index]}"))
    conclude(record, out)
