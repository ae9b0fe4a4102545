"""The harness catches every planted fault, and leaves correct implementations alone."""

import json
import random

import pytest
from typer.testing import CliRunner

from pcd_fuzz import Campaign
from pcd_reports.cli import build_app
from pcd_testing import CHECKS, Plan, built_in, case_from_json, run_chunk

from .planted.catalogue import CAUGHT_BY, CORRECT, FAULTS, NARROW, SOUND
from .printed import assert_shows
from .witnesses import PROBLEMS, needs_a_large_case, search, stored

OURS_ALONE = {"status", "diagnostics", "active-set", "promise", "cosmos-promise", "bad-gramian"}
"""These check what the planted implementations do not offer."""
SAMPLE = random.Random(0).sample(sorted(FAULTS), 16)
"""The faults that the quick profile searches for. The thorough one searches for all."""


def pytest_generate_tests(metafunc):
    if "searched" in metafunc.fixturenames:
        thorough = metafunc.config.getoption("--hypothesis-profile") == "thorough"
        metafunc.parametrize("searched", FAULTS if thorough else SAMPLE)


def sound_twin(name):
    """The implementation that a fault was planted in, or ours where the check needs ours."""
    sound = SOUND[FAULTS[name].role]
    if CAUGHT_BY[name] in OURS_ALONE:
        return next(one for one in built_in("pcd") if one.role == sound.role)
    return sound


def assert_comes_of_the_fault(name, index, verdict, seed, thorough):
    if thorough or not needs_a_large_case(name):  # A run makes that check too, among the others.
        run = Plan((FAULTS[name],), seed).judge(index, verdict.case)
        assert CAUGHT_BY[name] in [one.check for one in run.failures]
    assert not CHECKS[CAUGHT_BY[name]](sound_twin(name), verdict.case).failed


@pytest.mark.parametrize("name", FAULTS)
def test_the_stored_witness_shows_the_fault(name, thorough):
    assert name in stored(), "run: python -m property_tests.witnesses"
    verdict = CHECKS[CAUGHT_BY[name]](FAULTS[name], case_from_json(stored()[name]))
    assert verdict.failed
    assert_comes_of_the_fault(name, 0, verdict, 0, thorough)
    assert_shows(verdict, FAULTS[name], sound_twin(name))


def test_a_thousand_problems_catch_the_fault(searched, thorough):
    for seed in range(10) if thorough else [1]:
        index, verdict = search(searched, seed)
        assert verdict, f"{CAUGHT_BY[searched]} misses it on seed {seed}"
        assert_comes_of_the_fault(searched, index, verdict, seed, thorough)


def test_the_search_finds_a_fault_that_blind_draws_miss():
    def first_failure(target, search):
        return Campaign(Plan((target,), 3, thorough=False), search).first_failure(2000)

    fault = NARROW["ShortDirectionVanishesOnceRunning"]
    assert first_failure(fault, search=True) is not None
    assert first_failure(fault, search=False) is None
    assert first_failure(CORRECT["Rows"], search=True) is None


def test_each_named_fault_exists():
    assert CAUGHT_BY.keys() == FAULTS.keys() >= stored().keys()


def test_each_check_has_a_planted_fault():
    assert set(CHECKS) - set(CAUGHT_BY.values()) == set()


@pytest.mark.parametrize("name", CORRECT)
def test_no_false_alarm(name, thorough):
    first = list(CORRECT).index(name)
    for seed in range(first, first + (3 if thorough else 1)):
        tally = run_chunk(Plan((CORRECT[name],), seed), range(PROBLEMS if thorough else 50))
        assert list(tally.findings.values()) == []
        passed = sum(count for key, count in tally.outcomes.items() if key[-1] == "pass")
        assert passed > 0.4 * tally.problems  # A Gramian in half precision decides little.


@pytest.mark.parametrize("name", ["Rows", "Weighting", "FullSolver"])
def test_no_false_alarm_on_groups_that_nearly_cancel(name):
    """Most of these problems defeat a solve from the rounded Gramian that has no ridge."""
    plan = Plan((CORRECT[name],), families=("mirrored", "repeated", "fan", "several-groups"))
    tally = run_chunk(plan, (10, 118, 191, 333, 355, 413, 455, 591, 387, 408, 760))
    assert list(tally.findings.values()) == []


def verify(out, problems, *targets, families=()):
    flags = [word for one in targets for word in (f"--{one.kind}", one.source)]
    flags += [word for name in families for word in ("--family", name)]
    words = ["verify", *flags, "--out", str(out), "--problems", str(problems), "--workers", "1"]
    code = CliRunner().invoke(build_app(), words, catch_exceptions=False).exit_code
    return code, json.loads((out / "report.json").read_text())


def test_the_command_blames_the_faults_and_only_them(tmp_path):
    names = ["CertificateNegated", "NoiseRescaled", "ZeroAtZero"]
    targets = CORRECT["Exact"], *(FAULTS[name] for name in names)
    code, report = verify(
        tmp_path, 40, *targets, families=("opposite", "no-demand", "cosmos-edges")
    )
    assert code == 1
    found = {(one["target"].rpartition(":")[2], one["check"]) for one in report["findings"]}
    assert {target for target, _ in found} == set(names)
    assert found >= {(name, CAUGHT_BY[name]) for name in names}


def test_the_command_passes_the_exact_answer(tmp_path):
    code, report = verify(tmp_path, 50, CORRECT["Exact"])
    assert (code, report["passed"], report["problems"]) == (0, True, 50)
