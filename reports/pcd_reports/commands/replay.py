"""`pcd replay`: judge targets on the cases of a corpus."""

from pathlib import Path
from typing import Annotated

import typer

from pcd_fuzz import load_corpus
from pcd_reports.text import one_line
from pcd_testing import Plan, Record, Tally, read_expected_failures
from pcd_testing.core.runner import given

from . import _options as options
from ._refusing import refusing
from ._running import conclude, judge_into, make_folder, not_run, require_a_claim
from ._targets import Chosen, with_targets

Corpus = Annotated[
    Path, typer.Argument(metavar="CORPUS", help="A folder of saved cases, or one of its files.")
]


@with_targets
def command(
    context: typer.Context,
    corpus: Corpus,
    chosen: Chosen,
    expected_failures: options.ExpectedFailures = None,
    workers: options.WorkerCount = None,
    timeout: options.Timeout = 5.0,
    out: options.Out = Path("out/replay"),
    verbose: options.Verbose = False,
) -> None:
    """Make every check on every case of a corpus, whichever target it was found on.

    Exits 0 if all held, 1 if a target failed, 2 if the call was wrong, 130 if it was interrupted.

    Example: pcd replay out/fuzz/corpus --aggregator mylib:PCD
    """
    with refusing(ValueError):
        expected = read_expected_failures(expected_failures) if expected_failures else ()
        entries = load_corpus(corpus)
        files, cases = list(entries), [entry.case for entry in entries.values()]
        plan = chosen.suited_to(Plan(chosen.targets), cases)
    require_a_claim(plan, 0, expected, cases)
    make_folder(out)

    record = Record.of("replay", options.repeat_command(context), plan, Tally())
    record.not_run, record.expected_failures = not_run(plan), expected
    judge_into(record, plan, given(plan, cases), len(cases), workers, timeout, out)
    for index in sorted({finding.index for finding in record.tally.findings.values()}):
        typer.echo(one_line(f"Case {index} fails: {files[index]}"))
    conclude(record, out, verbose)
