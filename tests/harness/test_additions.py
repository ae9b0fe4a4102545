"""Families and checks that a user registers reach the workers."""

import json
import subprocess
import sys

PLUGIN = """
from pcd_reference import Problem
from pcd_testing import Call, PCDCase, check, family, require

@family("aggregator")
def one_column(rng, dtype):
    '''Rows with a single column.'''
    return PCDCase((Call(Problem([[rng.uniform(1, 2)], [rng.uniform(1, 2)]], 0.02, dtype)),))

@check("points-down", "aggregator", core=True)
def points_down(trial):
    '''No aggregator meets this.'''
    return require("got[0] < 0", "it points up", got=trial.seen[0].got, expected="below zero")
"""
SCRIPT = """
from pcd_testing import Plan, Workers, built_in, run_chunk

with Workers(1) as workers:
    tally = workers.call(run_chunk, Plan(built_in("pcd.PCD"), families=["one-column"]), range(3))
found = {(one.check, *one.families) for one in tally.findings.values()}
assert found == {("points-down", "one-column")}
"""


def test_from_a_script(tmp_path):
    (tmp_path / "script.py").write_text(PLUGIN + SCRIPT)
    subprocess.run([sys.executable, tmp_path / "script.py"], check=True)


def test_from_a_plugin(tmp_path):
    (tmp_path / "mine.py").write_text(PLUGIN)
    words = (
        "verify --plugin mine.py --target pcd.PCD --family one-column --dtype float32 --problems 3"
    )
    done = subprocess.run([sys.executable, "-m", "pcd_reports", *words.split()], cwd=tmp_path)
    (finding,) = json.loads((tmp_path / "out/verify/report.json").read_text())["findings"]
    assert (done.returncode, finding["check"], finding["count"]) == (1, "points-down", 3)
    assert "assert got[0] < 0, 'it points up'" in finding["test"]
