import json
from contextlib import nullcontext

import pytest
import typer
from typer.testing import CliRunner

from pcd_reports.commands.explain import command
from pcd_testing.core.runner import InProcess


@pytest.fixture(autouse=True)
def in_process(monkeypatch):
    """Starting a worker for each call would take most of the tests' time."""
    monkeypatch.setattr("pcd_reports.commands.explain.Workers", lambda: nullcontext(InProcess()))


@pytest.fixture(scope="session")
def run():
    """Call `pcd explain` in this process."""
    app = typer.Typer()
    app.command()(command)
    return lambda *words: CliRunner().invoke(app, list(map(str, words)), catch_exceptions=False)


@pytest.fixture
def explained(run):
    """The object that `--json` prints, which must be strict JSON."""

    def parse(*words):
        result = run(*words, "--json")
        assert result.exit_code == 0, result.output
        return json.loads(result.stdout, parse_constant=pytest.fail)

    return parse


@pytest.fixture
def saved(tmp_path):
    def save(data):
        (tmp_path / "input.json").write_text(json.dumps(data))
        return tmp_path / "input.json"

    return save
