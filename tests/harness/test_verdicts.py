"""A verdict is true of the call that failed, and a pass means something."""

import json
import math
import os
import signal
import subprocess
import sys
import time
from dataclasses import replace
from random import Random
from types import SimpleNamespace

import numpy as np
import psutil
import pytest
import torch
from typer.testing import CliRunner

import pcd
from pcd_fuzz import shrink_findings, standalone_test
from pcd_reference import Problem, exact_mgda
from pcd_reports.cli import build_app
from pcd_reports.render import compare_runs, write_reports
from pcd_testing import (
    CHECKS,
    FAMILIES,
    Call,
    Claim,
    ExpectedFailure,
    GaveUp,
    PCDCase,
    Plan,
    Record,
    Tally,
    Target,
    built_in,
    judge,
    run_cases,
    run_chunk,
)
from pcd_testing.core.own_time import OwnTime
from pcd_testing.core.runner import InProcess
from pcd_testing.core.stubs import EmptyClaim, refuse_empty_claims

ORDINARY = Claim(scope="ordinary")
SMALL = ("gaussian", "zero-rows", "crowded", "ordinary-edges", "lifecycle")
CONFLICT = [[1.0, 0.0, 0.0], [-1.0, 1.0, 0.0]]


def record_of(source, problems=60, kind="aggregator", families=SMALL, expected=(), **options):
    plan = Plan((Target(kind, source, "it", **options),), 0, ("float64",), families)
    tally = run_chunk(plan, range(problems))
    record = Record.of("verify", "", plan, tally, expected_failures=expected, environment={})
    return Record.from_json(json.loads(json.dumps(record.to_json(), allow_nan=False)))


def command(*words):
    return CliRunner().invoke(build_app(), list(map(str, words)), catch_exceptions=False)


def nan_where(is_hit):
    class Faulty(pcd.PCD):
        def forward(self, jacobian):
            return super().forward(jacobian) * (torch.nan if is_hit(self, jacobian) else 1)

    return Faulty


def scaled(factor):
    class Scaled(pcd.PCD):
        def forward(self, jacobian):
            return super().forward(jacobian) * factor

    return Scaled


# The scope and the input are those of the call that failed.

BEYOND_A_CLAIM = {
    "a zero row without ε": (lambda it, j: it.eps == 0 and not j.any(1).all(), ORDINARY),
    "a huge row": (lambda _, j: j.nan_to_num(0, 0, 0).norm(dim=1).max() > 1.01e5, ORDINARY),
    "more rows than columns": (lambda _, j: j.shape[0] > j.shape[1], ORDINARY),
    "five rows": (lambda _, j: len(j) > 4, Claim(max_objectives=4)),
}


@pytest.mark.parametrize("name", BEYOND_A_CLAIM)
def test_a_target_that_passes_a_claim_is_never_said_to_fail_within_it(name):
    is_hit, claim = BEYOND_A_CLAIM[name]
    within, whole = (record_of(nan_where(is_hit), claim=one) for one in (claim, Claim()))
    assert within.passed and not whole.passed
    assert claim in whole.tightest_claims("it")
    assert any(one.varied for one in whole.tally.findings.values()), "a check must have led there"
    if claim is ORDINARY:
        assert {harm for fault in whole.faults for harm in fault.shares} == {
            "wrong on extreme input"
        }
    assert "mended" not in compare_runs(whole, within).headline.replace("0 mended", "")


def test_the_input_that_is_shown_is_the_one_that_the_check_made(single, tmp_path):
    target = Target("aggregator", nan_where(BEYOND_A_CLAIM["a zero row without ε"][0]), "it")
    plan = Plan((target,))
    tally = run_cases(plan, [single(CONFLICT)])
    (finding,) = tally.findings.values()
    assert (finding.check, finding.harm) == ("zero-secondary", "wrong on extreme input")
    assert not finding.varied.calls[0].problem.rows.any(axis=1).all()
    for path in write_reports(Record.of("verify", "", plan, tally), tmp_path):
        assert "= [0, 0, 0]" in path.read_text("utf-8"), path.name


def test_calls_after_the_one_that_raises_do_not_count():
    class RaisesOnItsSecondCall(pcd.PCD):
        def forward(self, jacobian):
            assert self.last_step is None
            return super().forward(jacobian)

    calls = [Call(Problem(np.array(CONFLICT) * size)) for size in (1, 2, 1e100)]
    tally = run_cases(Plan((Target("aggregator", RaisesOnItsSecondCall),)), [PCDCase(tuple(calls))])
    (finding,) = tally.findings.values()
    assert (finding.step, finding.harm) == (1, "wrong on ordinary input")


def test_a_failure_that_shrinks_to_ordinary_input_is_called_so(single):
    plan = Plan(
        (Target("aggregator", nan_where(lambda _, rows: len(rows) > 1 and rows.shape[1] > 2)),)
    )
    tally = run_cases(plan, [single(np.array(CONFLICT) * 1.234e100)])
    record = Record.of("verify", "", plan, tally)
    assert record.tightest_claims("Faulty") == [ORDINARY]
    shrink_findings(tally, plan.targets, InProcess())
    assert record.faults[0].lead.harm == "wrong on ordinary input"
    assert record.tightest_claims("Faulty") == []


class VectorsOnly(pcd.COSMOS):
    def forward(self, values):
        assert values.ndim == 1
        return super().forward(values)


def test_ordinary_losses_are_a_vector():
    assert record_of(VectorsOnly, 40, "scalarizer", (), claim=ORDINARY).passed
    faults = record_of(VectorsOnly, 40, "scalarizer", ()).faults
    assert {harm for fault in faults for harm in fault.shares} == {"wrong on extreme input"}


@pytest.mark.parametrize("dtype", ["float64", "float32", "float16", "bfloat16"])
def test_the_ordinary_scope_is_drawn_to_its_edges(dtype):
    cases = [FAMILIES["ordinary-edges"](Random(seed), dtype) for seed in range(60)]
    rows = [case.calls[0].problem.rows for case in cases if case.ordinary]
    norms = np.concatenate([np.linalg.norm(one, axis=1) for one in rows])
    assert len(rows) > 45 and norms.min() < 1.05e-4 and norms.max() > 6e4
    assert any(np.array_equal(one, one[0, 0] * np.eye(2)) and one[0, 0] > 1e4 for one in rows)


@pytest.mark.parametrize("height", [0.5, 1e-17])
def test_the_references_agree_with_an_aggregator_also_on_a_rightful_fallback(single, height):
    case = single([[0.0, -1.0], [1.0, 0.0], [-1.0, height]])
    rulings = {one[:2]: one.ruling for one in judge(case, built_in("pcd.PCD")).comparisons}
    assert rulings["pcd.PCD", "enumeration"] == rulings["pcd.PCD", "cvxpy"] == "agree"
    assert rulings["cvxpy", "exact"] == ("agree" if height == 0.5 else "both")


# A finding is one symptom.


def test_an_error_in_length_is_one_fault_under_its_own_name():
    record = record_of(scaled(1.01), 20, families=["gaussian"])
    (fault,) = record.faults
    assert (fault.lead.cause, fault.lead.harm) == ("wrong length", "wrong on ordinary input")
    assert fault.shares == {"wrong on ordinary input": (20, pytest.approx(0.01))}
    assert record.tally.together["it", "direction", "wrong length", "norm", "not the norm of g₁"]
    entry = ExpectedFailure("known", check=("direction",), max_error=0.011)
    assert replace(record, expected_failures=(entry,)).passed


def test_each_symptom_keeps_its_own_count():
    class Three(scaled(1.01)):
        def forward(self, jacobian):
            direction = super().forward(jacobian) * (torch.nan if len(jacobian) == 3 else 1)
            jacobian.data.mul_(1 + (len(jacobian) == 2))
            return direction

    plan = Plan((Target("aggregator", Three),), 0, ("float64",), ("gaussian",))
    sizes = [plan.draw(index).objectives for index in range(30)]
    faults = record_of(Three, 30, families=["gaussian"]).faults
    counts = {one.lead.check: one.cases for one in faults}
    assert counts["finite-output"] == sizes.count(3) > 0
    assert counts["input-untouched"] == sizes.count(2) > 0
    assert counts["direction"] == 30 - sizes.count(3)
    # A nan that only the varied call gives is not hidden behind the plain call's 1%.
    assert counts["zero-secondary"] == sizes.count(2)


def test_a_result_of_the_wrong_shape_is_not_called_a_nan(single):
    sources = {"aggregator": lambda **_: torch.Tensor.detach, "solver": lambda gramian, _: gramian}
    for kind, source in sources.items():
        failures = judge(single(CONFLICT), [Target(kind, source)]).failures
        assert [one.check for one in failures] == ["output-form"]


# A pass means something.


def test_a_tolerance_that_zero_would_meet_decides_nothing(single):
    def outcome(target, height):
        return CHECKS["direction"](target, single([[1, 0], [-1, height]], 0.0, "float32")).outcome

    zero = Target("solver", lambda *_: [0.0, 0.0])
    assert (outcome(zero, 0.5), outcome(zero, 1e-7)) == ("fail", "undecidable")
    doubled = Target("aggregator", scaled(2.5), claim=Claim(rtol=2))
    assert outcome(doubled, 0.5) == "undecidable"


def test_no_error_that_a_pass_reports_is_as_large_as_the_answer():
    families = ("nearly-opposite", "against-primary", "mirrored", "extreme-scale")
    plan = Plan(built_in("pcd")[:3], families=families, thorough=False)
    tally = run_chunk(plan, range(1, 300))
    assert not tally.findings and 0 < max(tally.accuracy.values()) < 1


def test_a_correctly_rounded_subnormal_answer_has_no_error(single):
    case = single(np.array([[7.0, 3.0], [-9.0, 5.0]]) * 2.0**-24, dtype="float16")
    verdict = CHECKS["direction"](*built_in("pcd.PCD"), case)
    assert (verdict.outcome, verdict.error) == ("pass", 0.0) and verdict.residual > 0.01


def test_a_zero_answer_of_mgda_is_measured_against_the_rows(single):
    def off_by(size, **options):
        def aggregate(rows):
            return rows.new_tensor(exact_mgda(Problem(rows.numpy())).direction) + size * rows[0]

        target = Target("aggregator", lambda: aggregate, method="mgda", **options)
        return judge(single([[3.0, 4.0], [0.0, 0.0]], dtype="float32"), [target]).failures

    assert not off_by(1e-7)
    assert off_by(1e-3)[0].error == pytest.approx(2e-3)
    assert not off_by(1e-3, claim=Claim(rtol=1e-2))


def plan_of(kind, method="", **claim):
    return Plan((Target(kind, "never:loaded", method=method, claim=Claim(**claim)),))


@pytest.mark.parametrize(
    ("plan", "entries"),
    [
        (plan_of("aggregator", "dualproj", rtol=2, scope="ordinary"), ()),
        (plan_of("weighting", "mgda", rtol=1, scope="ordinary"), ()),
        (plan_of("aggregator", "dualproj"), ("direction", "*-optimality", "no-conflict")),
        *((plan_of(kind), ("*",)) for kind in ("solver", "aggregator", "scalarizer", "trainer")),
    ],
)
def test_what_a_stub_would_pass_is_refused(plan, entries):
    expected = (ExpectedFailure("known", check=entries),) if entries else ()
    with pytest.raises(EmptyClaim, match="a stub that returns"):
        refuse_empty_claims(plan, 20, expected)
    narrow = (ExpectedFailure("known", check=entries or ("*",), max_error=1e-3),)
    target = replace(plan.targets[0], claim=Claim(rtol=1e-3))
    refuse_empty_claims(Plan((target,)), 1000, narrow)


def test_a_problem_that_a_stub_gets_right_is_no_reason_to_refuse(single):
    easy = single([[1.0, 1.0], [1.0, 0.0]])
    assert refuse_empty_claims(plan_of("solver", rtol=1e-3), 0, (), [easy]) is None
    with pytest.raises(EmptyClaim):
        refuse_empty_claims(plan_of("solver", rtol=0.9), 0, (), [easy, single(CONFLICT)])


@pytest.mark.parametrize("name", ["verify", "fuzz"])
def test_the_commands_refuse_such_a_claim_and_write_nothing(name, tmp_path):
    words = "--method dualproj --aggregator never:loaded --scope ordinary --rtol 5 --problems 20"
    result = command(name, *words.split(), "--out", tmp_path / "out")
    assert result.exit_code == 2 and "a stub that returns zeros" in result.output
    assert not (tmp_path / "out").exists()


def test_nothing_is_mended_by_deleting_the_algorithm():
    def deleted(tau, beta, eps):
        return lambda jacobian: jacobian.detach().mean(0)

    faulty = nan_where(lambda _, jacobian: len(jacobian) == 3)
    old, gone, right = (
        record_of(one, 20, families=["gaussian"]) for one in (faulty, deleted, pcd.PCD)
    )
    assert ", 0 mended" in compare_runs(old, gone).headline
    assert compare_runs(old, right).headline.startswith(f"0 new failures, {len(old.faults)} mended")


def test_a_printed_test_of_a_package_called_pcd_tests_that_package(single, tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))
    (tmp_path / "pcd").mkdir()
    (tmp_path / "pcd" / "__init__.py").write_text("from pcd.core import solve_qp")
    (tmp_path / "pcd" / "core.py").write_text("def solve_qp(gramian, tau):\n    return [1.0, 7.0]")
    target = Target("solver", f"{tmp_path / 'pcd'}:solve_qp")
    exec(standalone_test(CHECKS["direction"](target, single(CONFLICT)), target), names := {})
    (test,) = (value for name, value in names.items() if name.startswith("test_"))
    with pytest.raises(AssertionError, match="wrong direction"):
        test()
    assert sys.modules["pcd"] is pcd
    (tmp_path / "pcd" / "core.py").write_text("def solve_qp(gramian, tau):\n    return [1, 0.52]")
    test()


def test_ctrl_c_leaves_a_report_of_this_run_that_is_no_pass(tmp_path):
    (tmp_path / "mine.py").write_text(
        "import pathlib, time\n"
        "def solve(gramian, tau):\n"
        "    pathlib.Path('called').touch(), time.sleep(100)\n"
    )
    record_of(pcd.PCD, 1).save(tmp_path / "report.json")
    words = "-m pcd_reports verify --solver mine:solve --timeout 100 --workers 1 --out ."
    options = {"cwd": tmp_path, "stdout": subprocess.PIPE, "text": True}
    # A shell starts a background job with Ctrl-C ignored, which its children inherit.
    options["preexec_fn"] = lambda: signal.signal(signal.SIGINT, signal.SIG_DFL)
    with subprocess.Popen([sys.executable, *words.split()], **options) as running:
        while not (tmp_path / "called").exists() and running.poll() is None:
            time.sleep(0.05)
        assert not (tmp_path / "report.json").exists()  # So not even a kill leaves the old one.
        running.send_signal(signal.SIGINT)
        said = running.communicate()[0]
    assert running.returncode == 130 and said.startswith("INTERRUPTED")
    assert not Record.load(tmp_path / "report.json").passed
    assert "<error" in (tmp_path / "junit.xml").read_text()
    assert "Interrupted" in (tmp_path / "report.html").read_text("utf-8")


# Giving up is not being wrong.


def by_flag():
    return SimpleNamespace(weights=None, feasible=False, converged=False)


def by_exception():
    raise GaveUp("100 iterations were not enough")


def by_a_namesake():
    raise type("GaveUp", (RuntimeError,), {})


@pytest.mark.parametrize("giving_up", [by_flag, by_exception, by_a_namesake])
@pytest.mark.parametrize(("most", "passes"), [(4, True), (2, False)])
def test_a_solver_may_give_up_but_not_mostly(giving_up, most, passes, tmp_path):
    def solve(gramian, tau):
        return giving_up() if gramian.shape[-1] > most else pcd.solve_qp(gramian, tau)

    record = record_of(solve, 20, "solver", ["gaussian"])
    (gave_up,) = record.tally.gave_up.values()
    assert not record.tally.findings and record.passed is passes
    assert gave_up.case.objectives == most + 1
    said = write_reports(record, tmp_path)[1].read_text("utf-8")
    assert f"gave up on {gave_up.count} problems, {gave_up.count} of them ordinary" in said


def test_a_hang_is_no_wrong_answer(single, tmp_path):
    verdict = judge(case := single(CONFLICT), built_in("pcd.PCD")).verdicts[0]
    hung = judge(case, [])._replace(verdicts=[verdict._replace(outcome="error", cause="hung")])
    record = Record("verify", "", 0, {"pcd.PCD": "aggregator"}, Tally.of([(0, hung)]))
    said = write_reports(record, tmp_path)[1].read_text("utf-8")
    assert "gave no wrong answer, but none in time" in said and "Wrong on" not in said


@pytest.mark.parametrize(
    ("program", "is_kept_waiting"), [("while True: pass", True), ("input()", False)]
)
def test_time_that_a_worker_is_kept_waiting_is_not_its_own(program, is_kept_waiting):
    code = f"print(flush=True)\n{program}"
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-S", "-c", code], **pipes) as worker:
        try:
            worker.stdout.readline()
            if is_kept_waiting:
                os.kill(worker.pid, signal.SIGSTOP)
            wanted = psutil.STATUS_STOPPED if is_kept_waiting else psutil.STATUS_SLEEPING
            while psutil.Process(worker.pid).status() != wanted:
                time.sleep(0.01)
            clock = OwnTime(worker.pid)
            charged = math.fsum(clock.share_of(1.0) for _ in range(10))
        finally:
            worker.kill()
    assert charged == pytest.approx(0.1 if is_kept_waiting else 10)
