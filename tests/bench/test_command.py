"""`pcd bench`, from its options to its files."""

import json
from pathlib import Path

import pytest
import torch
from typer.testing import CliRunner

import pcd
from pcd_reports.bench import BenchRecord
from pcd_reports.bench.running import GROUPS
from pcd_reports.cli import build_app

SAMPLE = Path(__file__).parent / "data" / "report-v1.json"


@pytest.fixture(autouse=True)
def one_thread():
    """Threads that wait for a busy core would make these runs slow."""
    before = torch.get_num_threads()
    torch.set_num_threads(1)
    yield
    torch.set_num_threads(before)


def bench(out, *options):
    return CliRunner().invoke(build_app(), ["bench", "--tiny", "--out", str(out), *options])


def test_a_tiny_run_checks_and_times_every_group(tmp_path):
    done = bench(tmp_path, "--baseline", str(SAMPLE))
    assert done.exit_code == 0, done.output
    record = BenchRecord.load(tmp_path)
    assert list(dict.fromkeys(one.group for one in record.workloads)) == list(GROUPS)
    for one in record.workloads:
        assert one.result("pcd").median and one.result("pcd").correct
        assert not any(result.wrong for result in one.results), one
    assert record.command.startswith("pcd bench") and "--tiny" in record.command
    assert "torch" in record.environment
    for text in (done.stdout, *((tmp_path / f"report.{x}").read_text() for x in ("md", "html"))):
        assert "goals met" in text and "timed in both runs" in text


def test_a_wrong_answer_of_ours_exits_1(tmp_path, monkeypatch):
    monkeypatch.setattr(pcd, "PCD", lambda tau: lambda rows: rows[0])
    done = bench(tmp_path, "--only", "short")
    assert done.exit_code == 1 and "Ours answered wrongly in 2 workloads" in done.stdout
    assert json.loads((tmp_path / "report.json").read_text())["passed"] is False


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        (["--only", "fast"], "--only must be one of solve, batch"),
        (["--device", "tpu"], "--device must be cpu, cuda or cuda:N; got 'tpu'"),
        (["--device", "cuda:999"], "--device is cuda:999, but torch"),
        (["--only", "solve", "--cold"], "add --only startup"),
        (["--baseline", "absent.json"], "absent.json: No such file"),
        (["--baseline", __file__], "--baseline must be the record of a benchmark"),
    ],
)
def test_a_wrong_call_exits_2_before_any_work(tmp_path, options, cause):
    done = bench(tmp_path / "out", *options)
    assert done.exit_code == 2 and cause in done.stderr
    assert not (tmp_path / "out").exists()


def test_the_help_names_every_group():
    words = CliRunner().invoke(build_app(), ["bench", "--help"]).stdout
    assert all(group in words for group in GROUPS)
