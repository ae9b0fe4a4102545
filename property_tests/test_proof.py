"""The harness catches every planted fault, and leaves correct implementations alone."""

import json
import subprocess
import sys
from functools import cache

import pytest

from pcd_fuzz import Campaign
from pcd_testing import CHECKS, Plan, built_in, run_chunk

from .planted.catalogue import CAUGHT_BY, CORRECT, FAULTS, NARROW, SOUND
from .printed import assert_shows

PROBLEMS = 1000
ON_SEQUENCES = {"moving-average", "reset", "new-row-count", "state-round-trip", "bad-settings"}
OURS_ALONE = {"status", "diagnostics", "active-set", "promise", "cosmos-promise", "bad-gramian"}
"""These check what the planted implementations do not offer."""


@cache
def drawn(role, seed):
    """What `pcd verify --problems 1000` gives to one target in this role."""
    plan = Plan((next(one for one in FAULTS.values() if one.role == role),), seed)
    return [(index, plan.draw(index)) for index in range(PROBLEMS)]


def catches(name, seed):
    """The failures of the fault's own check on those problems, with the cheap problems first."""
    target, check = FAULTS[name], CHECKS[CAUGHT_BY[name]]
    is_large = getattr(target.load(), "needs_a_large_case", False)
    family = getattr(target.load(), "likeliest_family", "")

    def cost(numbered):
        case = numbered[1]
        return (
            case.large != is_large,
            case.family != family,
            case.large and case.cost,
            (case.steps == 1) == (check.id in ON_SEQUENCES),
            case.steps > 12,
        )

    for index, case in sorted(drawn(target.role, seed), key=cost):
        if (verdict := check(target, case)).failed:
            yield index, verdict


@pytest.mark.parametrize("name", FAULTS)
def test_a_thousand_problems_catch_the_fault(name, thorough):
    is_large = getattr(FAULTS[name].load(), "needs_a_large_case", False)
    for seed in range(10 if thorough else 2 - is_large):
        index, verdict = next(catches(name, seed), (None, None))
        assert verdict, f"{CAUGHT_BY[name]} misses it on seed {seed}"
        if thorough or not is_large:  # A run makes that check too, among all the others.
            run = Plan((FAULTS[name],), seed).judge(index)
            assert CAUGHT_BY[name] in [one.check for one in run.failures]
        # The alarm comes of the fault, not of the implementation that it was planted in.
        sound = SOUND[FAULTS[name].role]
        if CAUGHT_BY[name] in OURS_ALONE:
            sound = next(one for one in built_in("pcd") if one.role == sound.role)
        assert not CHECKS[CAUGHT_BY[name]](sound, verdict.case).failed
        if not seed:
            assert_shows(verdict, FAULTS[name], sound)


def test_the_search_finds_a_fault_that_blind_draws_miss():
    def first_failure(target, search):
        return Campaign(Plan((target,), 3, thorough=False), search).first_failure(2000)

    fault = NARROW["ShortDirectionVanishesOnceRunning"]
    assert first_failure(fault, search=True) is not None
    assert first_failure(fault, search=False) is None
    assert first_failure(CORRECT["Rows"], search=True) is None


def test_each_named_fault_exists():
    assert CAUGHT_BY.keys() == FAULTS.keys()


def test_each_check_has_a_planted_fault():
    assert set(CHECKS) - set(CAUGHT_BY.values()) == set()


@pytest.mark.parametrize("name", CORRECT)
def test_no_false_alarm(name, thorough):
    first = list(CORRECT).index(name)
    for seed in range(first, first + (3 if thorough else 1)):
        tally = run_chunk(Plan((CORRECT[name],), seed), range(PROBLEMS if thorough else 100))
        assert list(tally.findings.values()) == []
        passed = sum(count for key, count in tally.outcomes.items() if key[-1] == "pass")
        assert passed > tally.problems / 2


def verify(out, problems, *targets):
    flags = [word for one in targets for word in (f"--{one.kind}", one.source)]
    command = [sys.executable, "-m", "pcd_reports", "verify", *flags, "--out", out]
    done = subprocess.run([*command, "--problems", str(problems), "--workers", "1"], check=False)
    return done.returncode, json.loads((out / "report.json").read_text())


def test_the_command_blames_the_faults_and_only_them(tmp_path):
    names = ["CertificateNegated", "NoiseRescaled", "ZeroAtZero"]
    code, report = verify(tmp_path, 400, CORRECT["Exact"], *(FAULTS[name] for name in names))
    assert code == 1
    found = {(one["target"].rpartition(":")[2], one["check"]) for one in report["findings"]}
    assert {target for target, _ in found} == set(names)
    assert found >= {(name, CAUGHT_BY[name]) for name in names}


def test_the_command_passes_the_exact_answer(tmp_path):
    code, report = verify(tmp_path, 200, CORRECT["Exact"])
    assert (code, report["passed"], report["problems"]) == (0, True, 200)
