"""Run records made from verdicts that are written out here, so that no solver has to run."""

from types import SimpleNamespace

import numpy as np
import pytest
from typer.testing import CliRunner

from pcd_reference import Problem
from pcd_reports.cli import build_app
from pcd_reports.render import write_reports
from pcd_testing import Call, Judgement, PCDCase, Record, Tally, Verdict
from pcd_testing.core.verdict import AngleError, Comparison

ROWS = [[1.0, 0.0], [-1.0, 1.0]]
HOSTILE = (
    "</script><script>window.hit=1</script><img src=x onerror=window.hit=1>"
    "\"'|`` @octocat ]]> \x00\x1b[31m\ud800\u202e\n# <a href='x'>y</a>&amp;[bold]{{7*7}}\\"
)


def case_of(rows=ROWS, dtype="float32", family="gaussian"):
    return PCDCase((Call(Problem(rows, 0.02, dtype)),), family)


def verdict(outcome="pass", target="mine", check="direction", case=None, **fields):
    if outcome in ("fail", "error"):
        answers = {"got": np.array([1.0, 0.0]), "expected": np.array([0.6, 0.8])}
        fields = {"cause": "wrong direction", "residual": 0.5, **answers, **fields}
    fields = {"residual": 1e-7, "tolerance": 0.0 if outcome == "skip" else 1e-5, **fields}
    return Verdict(outcome, check=check, target=target, case=case or case_of(), **fields)


def record_of(verdicts, pairs=(), angles=(), **fields):
    """One problem for each verdict. The pairs and the angles go with the first."""
    tally = Tally()
    for index, one in enumerate(verdicts):
        answers = (np.array([1.0, 0.0]), np.array([0.6, 0.8]), np.array([0.6, 0.8]))
        comparisons = [] if index else [Comparison(*pair, 0, answers) for pair in pairs]
        errors = [] if index else [AngleError(*angle) for angle in angles]
        tally.add(index, Judgement(one.case, [one], comparisons, errors))
    fields = {
        "kind": "verify",
        "command": "pcd verify --seed 0",
        "seed": 0,
        "targets": {one.target: "aggregator" for one in verdicts},
        "environment": {"python": "3.12"},
        "seconds": 2.0,
        **fields,
    }
    return Record(tally=tally, **fields)


@pytest.fixture(scope="session")
def make():
    return SimpleNamespace(case=case_of, verdict=verdict, record=record_of)


@pytest.fixture
def hostile():
    """A record with text that looks like markup wherever a user's text can go."""
    from dataclasses import replace

    from pcd_testing import ExpectedFailure

    case = case_of(family=HOSTILE)
    record = record_of(
        [
            verdict("fail", HOSTILE, case=case, cause=HOSTILE, got=HOSTILE, expected=HOSTILE),
            verdict("error", HOSTILE, "completes", case, cause=HOSTILE, got=HOSTILE),
            verdict("skip", HOSTILE, HOSTILE, case, cause=HOSTILE),
        ],
        pairs=[(HOSTILE, "exact", "second")],
        angles=[("<a href='x'>y</a><br><b>z</b>", 0.01, 1.0, "fail"), (HOSTILE, 0.1, 1.0, "fail")],
        command=HOSTILE,
        not_run=[HOSTILE],
        notes={HOSTILE: HOSTILE},
        environment={HOSTILE: HOSTILE},
        expected_failures=(
            ExpectedFailure(HOSTILE, check=("completes",)),
            ExpectedFailure(HOSTILE, check=("never",)),
        ),
    )
    for key, finding in record.tally.findings.items():
        record.tally.findings[key] = replace(finding, test=f"```\n{HOSTILE}")
    return record


@pytest.fixture
def render(tmp_path):
    """Write a record's reports, and return their texts."""

    def run(record):
        html, markdown, junit = (
            path.read_text("utf-8") for path in write_reports(record, tmp_path)
        )
        return SimpleNamespace(html=html, markdown=markdown, junit=junit, folder=tmp_path)

    return run


@pytest.fixture(scope="session")
def pcd():
    """Run the command line in this process."""
    app = build_app()
    return lambda *words: CliRunner().invoke(app, list(map(str, words)), catch_exceptions=False)
