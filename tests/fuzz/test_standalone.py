"""Every generated test is executed: it fails on the faulty target and passes on correct ones."""

import sys
from pathlib import Path

import numpy as np
import pytest

from pcd_fuzz import standalone_test
from pcd_reference import Problem
from pcd_testing import CHECKS, Call, CosmosCase, PCDCase, Target, built_in
from planted.catalogue import FAULTS, SOUND
from printed import assert_shows, run_printed

OWN = Path(__file__).parent / "one_check_faults.py"
ROWS = np.array([[1.0, 0.25, 0.5], [-2.0, 1.0, 0.0], [-0.5, -0.25, 3.0]])
VALUES = np.array([[1.0, 2.0], [0.5, 3.0]])
WEIGHTS = np.array([[0.5, 0.25], [0.125, 1.0]])


def call(rows=ROWS, tau=(0.25, 0.75), dtype="float64", before=""):
    return Call(Problem(rows, tau if len(rows) == 3 else 0.5, dtype), 0.9, 0.0, before)


def single(*args, **kwargs):
    return PCDCase((call(*args, **kwargs),))


def three(middle=None, dtype="float64", before=""):
    first, other = ROWS * [[1], [8.1], [0.3]], ROWS * [[4], [1], [1]]
    middle = other if middle is None else middle
    return PCDCase(
        (call(first, dtype=dtype), call(middle, dtype=dtype, before=before), call(dtype=dtype))
    )


ONE, HALF, SEQUENCE = single(), single(dtype="bfloat16"), three()
UNROUND = PCDCase((call(ROWS * [[np.pi], [np.e], [0.3]]), call(before="restore")))
"""Its averages need all their digits, so that a save which drops some shows in any arithmetic."""
OPPOSITE = single([[0.3, 1.1], [1.0, 0.0], [-3.0, 0.0]])
AGAINST = single([[1.0, 0.0], [-1.0, 0.25]])
LOSSES = CosmosCase(VALUES, WEIGHTS, 1.0)
FLAT = CosmosCase(VALUES.ravel(), WEIGHTS.ravel(), 0.0)
CHANGED = "reorder-secondaries duplicate-secondary zero-secondary"

# A fault, a case, and the checks that it fails there.
PLANTED = [
    ("ReturnsARowMatrix", ONE, "output-form"),
    ("HalfComesBackAsFloat32", HALF, "output-form"),
    ("NormalisesInPlace", ONE, "input-untouched"),
    ("InfinityPassesAsFinite", single(ROWS + np.array([0, 0, np.inf])), "non-finite"),
    ("NanOnlyInItsColumns", single(ROWS + np.array([0, 0, np.nan])), "non-finite"),
    ("SingleRowNormalised", single([[3.0, 4.0]]), "few-rows"),
    ("ZeroPrimaryFollowsSecondaries", single(ROWS * [[0], [1], [1]]), "zero-primary"),
    ("FallbackIsZero", OPPOSITE, "infeasible"),
    ("FallbackNotBitForBit", OPPOSITE, "infeasible-bits"),
    ("NoiseRescaled", single([[-1, 1e-3], [1, 0], [1, 0]], 0.0, "bfloat16"), "zero-direction"),
    ("InfeasibleAtZeroTau", single(OPPOSITE.calls[0].problem.rows, 0.0), "no-demand"),
    ("TauReversed", ONE, "direction closed-form"),
    ("NotRescaled", ONE, "norm"),
    ("NeverAgainstThePrimary", AGAINST, "can-conflict"),
    ("PrimaryIgnored", ONE, "primary-row"),
    (
        "NoBiasCorrection",
        PCDCase(tuple(c._replace(eps=1.0) for c in SEQUENCE.calls)),
        "moving-average",
    ),
    ("ResetDoesNothing", three(before="reset"), "reset"),
    ("NewRowCountKeepsTheAverages", three(ROWS[:2]), "new-row-count"),
    ("NanResets", three(ROWS * np.nan), "non-finite-keeps-state"),
    ("NewTauIgnored", SEQUENCE, "reassign"),
    ("SavesSevenDigits", UNROUND, "state-round-trip"),
    ("SavesAPickledObject", three(before="restore"), "state-round-trip"),
    ("StateSharedByInstances", SEQUENCE, "independent-instances"),
    ("HalfCastsTheState", SEQUENCE, "state-survives-casts"),
    ("FollowsAutocast", three(dtype="float32"), "autocast"),
    ("AssumesContiguousRows", ONE, "input-layout"),
    ("KeepsTheGraph", ONE, "no-graph"),
    ("RefusesRequiresGrad", ONE, "no-graph"),
    ("ReusesItsOutput", SEQUENCE, "output-kept"),
    ("EvalFreezesTheAverages", SEQUENCE, "eval-mode"),
    ("StoresBeforeValidating", SEQUENCE, "bad-settings"),
    ("LooksForNanOnTheDiagonal", ONE, "non-finite-off-diagonal"),
    ("LambdaHasADefault", FLAT, "bad-settings"),
    ("AcceptsNanTau", SEQUENCE, "bad-settings"),
    ("AcceptsBetaOfOne", SEQUENCE, "bad-settings"),
    ("WeightsOfUnitRows", ONE, "direction"),
    ("WeightingWithoutMemory", three(dtype="float32"), "moving-average"),
    ("UniformWeightsWhereInfeasible", OPPOSITE, "infeasible"),
    ("OverwritesTheGramian", ONE, "input-untouched"),
    ("AlwaysClaimsFeasible", OPPOSITE, "infeasible"),
    ("SolverUsesMeanTau", ONE, "direction agrees-with-enumeration agrees-with-cvxpy"),
    ("CertificateNegated", OPPOSITE, "certificate"),
    ("CertificateOfUnitRows", OPPOSITE, "certificate"),
    ("BatchReversed", ONE, "batch"),
    ("ReturnsAVectorOfOne", LOSSES, "output-form"),
    ("CosineAdded", LOSSES, "cosmos-value"),
    ("CosineDetached", LOSSES, "cosmos-gradient cosmos-gradcheck"),
    ("ZeroAtZero", CosmosCase(0 * VALUES, None, 1.0, "float16"), "cosmos-nan-at-zero"),
    ("LinearTermOverTheNorm", FLAT, "cosmos-lambda-zero"),
    ("NewWeightsIgnored", LOSSES, "cosmos-reassign"),
    ("WeightsLeftOutOfTheState", LOSSES, "cosmos-module"),
    ("AcceptsNanLambda", FLAT, "bad-settings"),
    ("WeightsBroadcast", FLAT, "cosmos-shape-mismatch"),
]
UNPLANTED = [
    ("aggregator", "KnowsOneJacobian", ONE, f"{CHANGED} scale-secondaries scale-primary"),
    ("aggregator", "KnowsOneJacobian", ONE, "rotate-columns zero-columns"),
    ("aggregator", "SymmetricInTheRows", AGAINST, "primary-matters"),
    ("aggregator", "SlightlyOff", single(dtype="float32"), "promise"),
    ("aggregator", "AlwaysNan", ONE, "finite-output"),
    ("aggregator", "RaisesOnThreeRows", ONE, "completes"),
    ("aggregator", "RaisesOnThreeRows", AGAINST, "duplicate-secondary"),
    ("aggregator", "WrongStatus", ONE, "status"),
    ("aggregator", "WrongDiagnostics", ONE, "diagnostics"),
    ("aggregator", "CopiesForget", SEQUENCE, "copy"),
    ("aggregator", "MisreadsAnArray", ONE, "tau-forms"),
    ("aggregator", "CutsALongTau", SEQUENCE, "tau-length"),
    ("aggregator", "NewDtypeResets", three(dtype="float32"), "state-spans-dtypes"),
    ("weighting", "KnowsOneGramian", ONE, f"{CHANGED} scale-primary primary-row"),
    ("weighting", "NegatedWeighting", ONE, "weighting-matches-aggregator"),
    ("solver", "knows_one_gramian", ONE, f"{CHANGED} scale-problem"),
    ("solver", "halves", ONE, "kkt-stationarity kkt-primal"),
    ("solver", "overshoots", ONE, "kkt-dual kkt-complementarity"),
    ("solver", "wrong_status", ONE, "status active-set"),
    ("solver", "short", ONE, "output-form"),
    ("solver", "not_a_number", single(dtype="float32"), "finite-output"),
    ("solver", "raises", ONE, "completes"),
    ("scalarizer", "KnowsOneLoss", LOSSES, "cosmos-aligned cosmos-shape cosmos-permutation"),
    ("scalarizer", "RaisesOnLosses", LOSSES, "completes"),
]


def own(kind, name):
    return Target(kind, f"{OWN}:{name}", name, strict=name == "SlightlyOff", partner="pcd:PCD")


TABLE = [
    pytest.param(target, case, check, id=f"{target.name}-{check}")
    for target, case, checks in (
        *((FAULTS[name], case, checks) for name, case, checks in PLANTED),
        *((own(kind, name), case, checks) for kind, name, case, checks in UNPLANTED),
    )
    for check in checks.split()
]
OURS = {target.kind: target for target in reversed(built_in("pcd"))}
NEED_OUR_DIAGNOSTICS = ("status", "diagnostics", "active-set")


@pytest.mark.parametrize(("target", "case", "check"), TABLE)
def test_the_test_fails_on_the_fault_and_passes_without_it(target, case, check):
    verdict = CHECKS[check](target, case)
    assert verdict.failed
    sound = [OURS[target.kind], SOUND[target.kind]]
    assert_shows(verdict, target, *sound[: 1 if check in NEED_OUR_DIAGNOSTICS else 2])


def test_a_saved_state_is_loaded_first():
    target = own("aggregator", "AlwaysNan")
    case = PCDCase(ONE.calls, state=(7, (0.5, 0.75, 0.5), (1, 9, -3)))
    source = standalone_test(CHECKS["finite-output"](target, case), target)
    with pytest.raises(AssertionError):
        run_printed(source)
    run_printed(source, [("module.AlwaysNan", "module.pcd.PCD")])


def test_the_fallback_through_the_harness_works_too():
    target = own("aggregator", "WrongStatus")
    source = standalone_test(CHECKS["status"](target, ONE)._replace(script=()), target)
    assert "pcd_testing" in source
    with pytest.raises(AssertionError):
        run_printed(source)
    run_printed(source, [("module.WrongStatus", "module.pcd.PCD")])


@pytest.mark.parametrize("source", ["a folder/bad.py:solve", "pkg_x/deep.py:solve", "bad_x:solve"])
def test_a_relative_source_stays_relative(source, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    for name in ("a folder/bad.py", "pkg_x/__init__.py", "pkg_x/deep.py", "bad_x.py"):
        Path(name).parent.mkdir(exist_ok=True)
        Path(name).write_text("def solve(gramian, tau):\n    return [1.0, 0.0, 0.0]\n")
    target = Target("solver", source)
    test = standalone_test(CHECKS["direction"](target, ONE), target)
    assert str(tmp_path) not in test
    with pytest.raises(AssertionError):
        run_printed(test)
