"""Checks on what an aggregator or a weighting returned, against the referee."""

import math

import numpy as np

from .. import _tolerances as tolerances
from .._driver import STATUSES
from .._expectation import INFEASIBLE, OPTIMAL, StepExpectation
from .._geometry import norm, unit
from .._targets import KINDS
from .._tensors import to_array
from .._verdicts import PASS, Verdict, measure, require, skip, worst
from .._watch import watch
from ._base import PCD_KINDS, Trial, check
from ._pcd_trial import PCDTrial


@check("completes", *KINDS, core=True)
def completes(trial: Trial) -> Verdict:
    """The target gets through the case without raising, hanging or ending its process."""
    return skip(trial.stopped) if trial.stopped else PASS


@check("output-form", *PCD_KINDS, core=True)
def output_form(trial: PCDTrial) -> Verdict | None:
    """The result has the right shape. That of an aggregator or a weighting is a tensor of the
    input's dtype on the input's device."""
    for i, seen in enumerate(trial.seen):
        if seen.flaw:
            return require(False, *seen.flaw, i)
    return PASS if trial.seen else None


@check("input-untouched", *PCD_KINDS, core=True)
def input_untouched(trial: PCDTrial) -> Verdict | None:
    """The input holds the same numbers after the call."""
    for i, seen in enumerate(trial.seen):
        if not seen.untouched:
            return require(False, "the input was changed", "other numbers", "the same", i)
    return PASS if trial.seen else None


@check("finite-output", *PCD_KINDS, core=True)
def finite_output(trial: PCDTrial) -> Verdict | None:
    """Finite input gives a finite result, wherever the dtype can represent the answer."""
    if "finite-output" in trial.by_check:
        return worst(trial.by_check["finite-output"])
    return PASS if any(name != "non-finite" for name, _ in trial.rulings) else None


_RULINGS = {
    "non-finite": "Any nan or inf in the input makes every entry of the output nan.",
    "few-rows": "One row gives g₁, and no rows give zeros.",
    "zero-primary": "A zero primary gives a zero output.",
    "infeasible": "Where the problem must be infeasible, the answer falls back to g₁.",
    "zero-direction": "With every τ = 0, a direction of at most 2u‖g̃₁‖ gives a zero output.",
    "direction": "Where the problem must be solved, the answer is within the pass mark of the "
    "exact one. For an aggregator or a weighting, this covers the first call.",
    "moving-average": "Each later call is within the pass mark of the exact answer for the whole "
    "history, under its own τ, β and ε.",
}


def _enter_ruling(name: str, summary: str) -> None:
    def rule(trial: PCDTrial) -> Verdict | None:
        return worst(trial.by_check[name]) if name in trial.by_check else None

    rule.__doc__ = summary
    check(name, *PCD_KINDS, core=True)(rule)


for _name, _summary in _RULINGS.items():
    _enter_ruling(_name, _summary)


def _solved(trial: PCDTrial) -> list[int]:
    """The calls that had a finite answer and a QP to solve."""
    names = ("direction", "moving-average")
    return [i for i, (name, _) in enumerate(trial.rulings) if name in names]


@check("infeasible-bits", *PCD_KINDS, core=True)
def infeasible_bits(trial: PCDTrial) -> Verdict | None:
    """The fallback is g₁ itself, with no entry rounded or rescaled."""
    verdicts: list[Verdict | None] = []
    for i, (name, ruling) in enumerate(trial.rulings):
        if name == "infeasible" and not ruling.failed:
            got, primary = trial.seen[i].direction, trial.expected[i].problem.rows[0]
            same = got.tolist() == primary.tolist()
            verdicts.append(require(same, "near g₁ but not equal to it", got, primary, i))
    return worst(verdicts)


@check("norm", *PCD_KINDS, core=True)
def output_norm(trial: PCDTrial) -> Verdict | None:
    """The output has the norm of g₁ or is zero, also where the status is undecidable."""
    verdicts: list[Verdict | None] = []
    for i in _solved(trial):
        expected, length = trial.expected[i], norm(trial.seen[i].direction)
        if length:
            error, u = abs(length / expected.scale - 1), expected.u
            spread = u + tolerances.gramian_norm_shift(u, trial.terms[i])
            mark = tolerances.pass_mark(u, spread) + expected.grain
            if error > mark:
                mark = tolerances.pass_mark(u, spread, expected.floor) + expected.grain
            verdicts.append(measure(error, mark, "not the norm of g₁", length, expected.scale, i))
    return worst(verdicts)


@check("promise", "aggregator", core=True)
def promise(trial: PCDTrial) -> Verdict | None:
    """Outside the band, `pcd.PCD` is within 2u plus the floor of the exact answer. Other targets
    are not held to this."""
    if not trial.target.strict:
        return None
    verdicts: list[Verdict | None] = []
    for i in _solved(trial):
        expected, got = trial.expected[i], trial.seen[i].direction
        if expected.allowed == (OPTIMAL,) and expected.resolved:
            error = expected.error(got, expected.exact)
            rounding = tolerances.PROMISE * expected.u + expected.grain
            mark = rounding + tolerances.LOW_FLOOR
            if error > mark:
                mark = rounding + expected.floor
            verdicts.append(measure(error, mark, "beyond the promise", got, expected.exact, i))
    return worst(verdicts)


@check("no-demand", *PCD_KINDS, core=True)
def no_demand(trial: PCDTrial) -> Verdict | None:
    """With every τ = 0 the problem is never infeasible: the output works against no secondary,
    even where they are opposite."""
    verdicts: list[Verdict | None] = []
    for i in _solved(trial):
        expected, got = trial.expected[i], trial.seen[i].direction
        if not expected.demanding and not expected.resolved and got.any():
            cosines = expected.geometry.units @ unit(got)
            # The answer projects g₁ on a cone, so its cosine with g₁ is ‖d̃‖ / ‖g̃₁‖.
            length = max(float(cosines[0]), expected.u)
            terms = expected.terms if expected.margin > expected.must_fail else 1.0
            mark = (2 * expected.must_solve + tolerances.pass_mark(expected.u * terms)) / length
            against, cause = max(-float(cosines[1:].min()), 0.0), "a constraint is dropped"
            verdicts.append(measure(against, mark + expected.grain, cause, got, expected.exact, i))
    return worst(verdicts)


@check("status", *PCD_KINDS, core=True)
def status(trial: PCDTrial) -> Verdict | None:
    """A reported status is one that the verdict table allows, and fits the result."""
    verdicts: list[Verdict | None] = []
    for i, (seen, expected) in enumerate(zip(trial.seen, trial.expected, strict=True)):
        claimed = seen.status
        if claimed is None:
            return skip("the target has no `last_step.status`")
        if len(expected.norms) < 2 or trial.rulings[i][1].outcome == "skip":
            continue
        named = next((name for name in STATUSES if claimed == name), None)
        if named not in expected.allowed and trial.rulings[i][1].outcome != "undecidable":
            return require(False, "wrong status", str(claimed), " or ".join(expected.allowed), i)
        if named == INFEASIBLE:
            error = expected.error(seen.direction, expected.problem.rows[0])
            fits = expected.demanding and error <= expected.mark(0.0)
        else:
            fits = named in (OPTIMAL, "non_finite") or not seen.direction.any()
        verdicts.append(require(fits, "the status does not fit", seen.direction, str(claimed), i))
    return worst(verdicts)


@check("diagnostics", *PCD_KINDS)
def diagnostics(trial: PCDTrial) -> Verdict | None:
    """The norms, scales, cosines, progress, multipliers and active set in `last_step` describe the
    step that was taken."""
    i = len(trial.seen) - 1
    if i not in _solved(trial) or trial.stopped:
        return None
    expected, step = trial.expected[i], trial.seen[i].last_step
    names = ("norms", "scales", "cosines", "progress", "multipliers", "active")
    got = {name: to_array(watch.call(getattr, step, name, None)) for name in names}
    shaped = {k: v for k, v in got.items() if v is not None and v.shape == (len(expected.norms),)}
    if len(shaped) < len(names):
        return skip("the target has no `last_step` with the vectors of pcd.Step")
    exact, units = expected.step, expected.geometry.units
    if not 1e-150 < min(filter(None, expected.norms)) <= max(expected.norms) < 1e150:
        return None
    errors = {
        "norms": (_relative(shaped["norms"], exact.norms), exact.norms),
        "scales": (_relative(shaped["scales"], exact.scales), exact.scales),
        "cosines": (
            norm((shaped["cosines"] - units @ units[0])[exact.norms > 0]),
            units @ units[0],
        ),
    }
    # Multipliers are coordinates in the nearly tight rows, so those must be well apart.
    mark = tolerances.pass_mark(expected.u, expected.u) / tolerances.WELL_CONDITIONED**2
    if trial.is_exact(i) and expected.is_well_conditioned(mark):
        errors |= _solution_errors(expected, shaped)
    verdicts: list[Verdict | None] = []
    for name, (error, right) in errors.items():
        verdicts.append(measure(error, mark, f"wrong {name}", shaped[name], right, i))
    return worst(verdicts)


def _relative(got: np.ndarray, exact: np.ndarray) -> float:
    return norm(np.where(got == exact, 0.0, got / exact - 1))


def _solution_errors(
    expected: StepExpectation, got: dict[str, np.ndarray]
) -> dict[str, tuple[float, np.ndarray]]:
    """Each error as a length in the QP, over the terms of d̃."""
    exact = expected.step
    sizes = exact.norms * exact.scales
    shares = sizes / (sizes[0] * exact.terms)
    if not shares.max() < math.inf:
        return {}
    rows = np.flatnonzero(shares)[1:]
    slack = np.abs(exact.progress[rows] - expected.problem.tau[rows - 1]) * shares[rows]
    misplaced = np.where(got["active"][rows], slack, (exact.multipliers * shares)[rows])
    return {
        "progress": (norm(((got["progress"] - exact.progress) * shares)[rows]), exact.progress),
        "multipliers": (norm((got["multipliers"] - exact.multipliers) * shares), exact.multipliers),
        "active": (norm(misplaced), exact.active),
    }
