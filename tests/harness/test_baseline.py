"""The gate lets unchanged code through, however inexact, and stops what got worse."""

import json
import shutil
from dataclasses import replace
from pathlib import Path
from xml.etree import ElementTree

import pytest
import torch
from typer.testing import CliRunner

import pcd
from pcd_reports.cli import build_app
from pcd_testing import Claim, GaveUp, Plan, Record, Target, parametrize_with_checks, run_chunk
from pcd_testing.core import gate
from pcd_testing.core.answers import Answer
from pcd_testing.core.baseline import Baseline
from pcd_testing.core.gate import compare
from pcd_testing.core.loading import load
from pcd_testing.core.runner import InProcess

FILE = Path(__file__).with_name("inexact.py")
SAMPLE = Path(__file__).with_name("samples") / "baseline-v1"
FAMILIES = ("gaussian", "nearly-opposite")
pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")


def target(name, **more):
    return Target("aggregator", f"{FILE}:{name}" if isinstance(name, str) else name, **more)


def baseline_of(one, problems=40):
    plan = Plan((one,), 0, ("float64", "float32"), FAMILIES)
    made = Baseline.of(plan, problems, run_chunk(plan, range(problems)).answers)
    return Baseline.from_json(json.loads(json.dumps(made.to_json(), allow_nan=False)))


def change(baseline, one):
    plan = baseline.plan_for([one])
    answers = run_chunk(plan, range(baseline.problems)).answers
    return compare(baseline, plan, answers, InProcess())[one.name]


@pytest.fixture
def few_copies(monkeypatch):
    """Fewer copies can only make the gate stricter, and a failure is then found sooner."""
    monkeypatch.setattr(gate, "_COPIES", 4)


@pytest.fixture(scope="module")
def old():
    return baseline_of(target("Old"))


@pytest.mark.parametrize("name", ["Old", "Reordered"])
def test_unchanged_code_passes_however_inexact(old, name):
    assert sum(bool(x.failed) for row in old.answers for x in row.by_target.values()) > 15
    found = change(old, target(name))
    assert (found.compared, found.worse, found.smallest) == (40, 0, None)


@pytest.mark.parametrize(
    "name",
    ["NoProjection", "TenfoldRidge", "FewerIterations", "WrongAtFiveRows", "RaisesAtFiveRows"],
)
def test_worse_code_fails_with_a_test_that_the_old_code_passes(old, name, few_copies):
    worse = change(old, target(name)).smallest
    assert worse.new_error > 1.5 * worse.old_error
    assert worse.problem.startswith("5×") or "Five" not in name

    def run(source):
        exec(source, space := {})
        next(value for key, value in space.items() if key.startswith("test_"))()

    with pytest.raises(AssertionError):
        run(worse.test)
    run(worse.test.replace(f"module.{name}", "module.Old"))


def test_the_old_answer_is_shown(old, few_copies):
    worse = change(old, target("TenfoldRidge")).smallest
    call = old.plan_for([target("Old")]).draw(worse.index).calls[0]
    rows = torch.tensor(call.problem.rows)
    answer = load(f"{FILE}:Old")(call.problem.tau, call.beta, call.eps)(rows)
    assert worse.old == pytest.approx(
        answer[: len(worse.old)], rel=1e-5, abs=1e-6 * abs(answer).max()
    )
    assert worse.old != worse.new != worse.expected


def test_what_got_better_is_told(old):
    found = change(old, target(pcd.PCD))
    assert found.worse == 0 and found.better > 15 and "direction" in found.mended


def test_a_claim_hides_no_regression(few_copies):
    claimed = {"claim": Claim(rtol=0.5)}
    assert change(baseline_of(target("Old", **claimed)), target("TenfoldRidge", **claimed)).worse


class Noisy:
    """Its error is drawn afresh from the input's bits, as rounding noise on hard input is."""

    salt = 0

    def __init__(self, tau, beta, eps):
        self.inner = pcd.PCD(tau, beta, eps)

    def __call__(self, rows):
        noise = hash((self.salt, *rows.flatten().tolist())) % 1000 / 1000
        return self.inner(rows) * (1 + 0.01 * noise**3)


class OtherNoise(Noisy):
    salt = 1


def test_noise_far_beyond_the_pass_mark_is_no_regression():
    noisy, other = baseline_of(target(Noisy)), baseline_of(target(OtherNoise))
    errors = [
        [x.error for row in one.answers for x in row.by_target.values()] for one in (noisy, other)
    ]
    assert sum(new > 10 * before > 1e-6 for before, new in zip(*errors, strict=True)) > 2
    assert change(noisy, target(OtherNoise)).worse == 0


def test_exact_code_is_held_to_the_pass_mark():
    assert change(baseline_of(target(pcd.PCD)), target(Noisy)).worse > 20


def test_giving_up_is_worse_than_answering(old):
    class Tired(load(f"{FILE}:Old")):
        def multipliers(self, hessian, violations):
            raise GaveUp

    assert change(old, target(Tired)).smallest.check == "completes"


def redrawn(baseline, count):
    other = [row._replace(mark="----") for row in baseline.answers[:count]]
    return replace(baseline, answers=(*other, *baseline.answers[count:]))


def test_other_problems_or_checks_are_refused_with_the_way_out(old):
    assert change(redrawn(old, 2), target("Old")).compared == 38
    with pytest.raises(ValueError, match=r"only 30 of .* --update-baseline"):
        change(redrawn(old, 10), target("Old"))
    fewer = replace(old, targets=(old.targets[0]._replace(checks=["completes"]),))
    with pytest.raises(ValueError, match=r"other checks.* --update-baseline"):
        fewer.plan_for([target("Old")])
    with pytest.raises(ValueError, match="can't be held against"):
        old.plan_for([Target("solver", "pcd:solve_qp")])


def test_a_stored_baseline_opens():
    stored = Baseline.load(SAMPLE)
    assert (stored.seed, stored.problems, len(stored.answers)) == (0, 12, 12)
    answers = [row.by_target["inexact.py:Old"] for row in stored.answers]
    assert any(one.failed and one.deviation for one in answers)
    assert all(Answer.from_json(one.to_json()).failed == one.failed for one in answers)


@pytest.fixture
def verify(tmp_path, monkeypatch):
    shutil.copy(FILE, tmp_path)
    monkeypatch.chdir(tmp_path)

    def run(name, words):
        command = f"verify --aggregator inexact.py:{name} --workers 1 {words}"
        done = CliRunner().invoke(build_app(), command.split(), catch_exceptions=False)
        return done.exit_code, " ".join(done.output.split())

    return run


def test_the_command_keeps_a_baseline_and_holds_to_it(verify):
    draws = "--problems 12 --seed 3 --family gaussian --dtype float64"
    assert verify("Old", f"--baseline kept --update-baseline {draws}")[0] == 0
    stored = Path("kept/baseline.json").read_text()
    assert len(stored.splitlines()) == 12 + 2
    assert verify("Reordered", "--baseline kept --out same")[0] == 0

    code, said = verify("NoProjection", "--baseline same")  # Any run's folder will do.
    assert code == 1 and all(word in said for word in ("got worse", "old:", "new:", "exact:"))
    (held,) = Record.load("out/verify/report.json").gate.values()
    failed = ElementTree.parse("out/verify/junit.xml").findall(".//testcase[failure]")
    assert [test.get("name") for test in failed] == ["baseline"]
    assert held.smallest.test in Path("out/verify/report.md").read_text("utf-8")
    assert "against the baseline" in Path("out/verify/report.html").read_text("utf-8")
    assert Path("kept/baseline.json").read_text() == stored

    tests = parametrize_with_checks(target("NoProjection"), baseline="kept").args[1]
    with pytest.raises(pytest.fail.Exception, match="Worse than the baseline on"):
        tests[0].values[0]()
    assert verify("NoProjection", "--baseline kept --update-baseline")[0] == 0
    renewed = Baseline.load("kept")
    assert (renewed.seed, renewed.problems, renewed.families) == (3, 12, ("gaussian",))
    parametrize_with_checks(target("NoProjection"), baseline="kept").args[1][0].values[0]()


def test_a_run_of_our_own_code_on_a_file_serves_as_a_baseline(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("rows.csv").write_text("1,0\n-1,1\n")
    for more in ("--out first", "--baseline first"):
        result = CliRunner().invoke(build_app(), f"verify --input rows.csv --dtype float64 {more}")
        assert result.exit_code == 0, result.output
    assert Record.load("out/verify/report.json").gate["pcd.PCD"].compared == 1


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        ("--baseline absent", "--update-baseline"),
        ("--baseline earlier", "each problem's error"),
        ("--update-baseline", "needs --baseline"),
        ("--baseline kept --seed 5", "--seed differs"),
        ("--baseline run --out run", "would replace the baseline"),
    ],
)
def test_a_wrong_call_exits_2(verify, old, words, cause):
    old.save(Path("kept"))
    for name, record in {"run": {"baseline": old.to_json()}, "earlier": {"version": 1}}.items():
        Path(name).mkdir()
        Path(name, "report.json").write_text(json.dumps(record))
    code, said = verify("Old", words)
    assert code == 2 and cause in said


def test_two_targets_are_compared_first_and_under_their_claim(verify):
    def differing(words):
        both = (
            "--aggregator inexact.py:TenfoldRidge --problems 12 --family gaussian --dtype float64"
        )
        said = verify("Old", f"{both} {words}")[1]
        assert said.index("They differ by more than") < said.index("Largest relative error")
        tally = Record.load("out/verify/report.json").tally
        names = "inexact.py:Old", "inexact.py:TenfoldRidge"
        return (
            sum(n for key, n in tally.apart.items() if key[:2] == names),
            tally.nearer[names],
            said,
        )

    count, nearer, said = differing("")
    assert count >= nearer > 3 and f"rounding in {count} of 12 cases" in said
    assert f"the nearer was inexact.py:Old in {nearer}" in said
    fewer, _, said = differing("--rtol 0.01")
    assert fewer < count and "more than the claimed 0.01" in said
