"""The forms of input that must work, and the ones that must be refused."""

import math
import warnings
from typing import Any

import numpy as np
import torch

from ....core.refusals import all_refused, validates
from ....core.registry import check
from ....core.script import Observed, TensorLiteral, catching
from ....core.vectors import equal, to_array
from ....core.verdict import PASS, Verdict, require, skip, worst
from ....core.watchdog import TargetRaised
from ..aggregator import KINDS, AggregatorTrial
from ..driver import BUILD, CALL, Driver, Settings, forms_of, settings_of


def among_nans(tensor: torch.Tensor) -> torch.Tensor:
    """The same numbers as every other column of a larger matrix."""
    m, n = tensor.shape
    return tensor.new_full((m + 1, 2 * n + 1), math.nan)[1:, 1::2].copy_(tensor)


def read_only(tensor: torch.Tensor) -> torch.Tensor:
    """The same numbers in the memory of a bytes object."""
    if not (tensor.is_cpu and tensor.numel()):
        return tensor
    with warnings.catch_warnings(action="ignore"):
        memory = tensor.view(torch.uint8).numpy().tobytes()
        return torch.frombuffer(memory, dtype=tensor.dtype).view(tensor.shape)


_PADDED = "torch.cat([given.T, given.T * math.nan], 1).T[: len(given)]"


@check("input-layout", *KINDS)
def input_layout(trial: AggregatorTrial) -> Verdict | None:
    """Strided, read-only and column-major input, padded or not, gives the same result."""
    if not trial.replayable:
        return None
    runs = (
        trial.rerun(call=f"given = {form}\n{CALL}", strided=among_nans, frozen=read_only)
        for form in ("given.T.contiguous().T", "$strided(given)", "$frozen(given)", _PADDED)
    )
    return worst(trial.repeats(seen, "the result depends on the layout") for seen in runs)


@check("no-graph", *KINDS)
def no_graph(trial: AggregatorTrial) -> Verdict | None:
    """Input that requires a gradient gives the same result, with no autograd graph."""
    if not trial.replayable:
        return None
    responses = trial.rerun(call=f"given.requires_grad_()\n{CALL}")
    rules = (
        ("given", True, "the input is cut from its graph"),
        ("output", False, "the result carries a graph"),
    )
    for i, seen in enumerate(responses):
        for tensor, (name, wanted, cause) in zip(seen.tensors, rules, strict=True):
            if getattr(tensor, "requires_grad", False) != wanted:
                got = seen.got.beside(not wanted, *[f"{name}.requires_grad"] * 2)
                return require("got == expected", cause, i, got=got, expected=wanted)
    return trial.repeats(responses, "requires_grad changes the result")


@check("output-kept", *KINDS)
def output_kept(trial: AggregatorTrial) -> Verdict | None:
    """A result is not overwritten by later calls."""
    if trial.case.layers or trial.case.gaps:
        return None  # There `refilled-buffer` holds on to the results.
    for i, seen in enumerate(trial.seen[:-1]):
        returned = seen.direction if seen.weights is None else seen.weights
        if seen.form == seen.right_form and not equal(to_array(seen.tensors[1]), returned):
            # The plain script keeps no result, so a second one shows it.
            keeping = f"{CALL}\nkept, expected = output, to_array(output)"
            *_, last = trial.rerun(call=lambda k, i=i, code=keeping: code if k == i else CALL)
            read, cause = last.got.interpreter.read, "a later call changes the result"
            shown = require(
                "equal(got, expected)",
                cause,
                i,
                got=read("to_array(kept)"),
                expected=read("expected"),
            )
            return (
                shown
                if shown.failed
                else Verdict("fail", 0, 0, cause, to_array(seen.tensors[1]), returned, i)
            )
    return PASS if len(trial.seen) > 1 else None


@check("non-finite-off-diagonal", "weighting")
def non_finite_off_diagonal(trial: AggregatorTrial) -> Verdict | None:
    """A nan in the Gramian gives all nan, also where its diagonal is finite."""
    if len(trial.calls) > 1 or not trial.replayable or trial.rulings[0][0] != "direction":
        return None
    (seen,) = trial.rerun(call=f"given[0, -1] = given[-1, 0] = math.nan\n{CALL}")
    got = seen.got.beside(seen.weights, "to_array(output)", "the weights")
    return require("np.isnan(got).all()", "not all nan", got=got, expected="all nan")


@check("tau-forms", *KINDS)
def tau_forms(trial: AggregatorTrial) -> Verdict | None:
    """τ as a list, an array or a tensor gives the same result, for each form that the target
    accepts."""
    tau = trial.calls[0].problem.tau
    if len(trial.calls) > 1 or not trial.replayable or not len(tau) or trial.case.size > 24:
        return None

    def given_as(form: object) -> Verdict | None:
        try:
            seen = trial.rerun(build=BUILD.replace("$tau", "$form"), form=form)
        except TargetRaised:
            return skip("the target takes no vector τ")
        return trial.repeats(seen, "the result depends on the form of τ")

    return worst(map(given_as, (tau.tolist(), tau, TensorLiteral(tau, "float64"))))


_BAD_SETTINGS = [
    *(("tau", bad) for bad in (-0.01, 1.01, math.nan, (0.5, 1.01), (-0.01, 0.5), (0.5, math.nan))),
    *(("beta", bad) for bad in (-0.01, 1.0, 1.5, math.nan)),
    *(("eps", bad) for bad in (-1e-9, math.nan)),
]


def _built_badly(trial: AggregatorTrial) -> Verdict:
    good = settings_of(trial.calls[0])
    return validates(
        {
            f"{k}={bad}": Driver(trial.target).refuses(BUILD, good | {k: bad})
            for k, bad in _BAD_SETTINGS
        }
    )


def _assigned(trial: AggregatorTrial, good: Settings, name: str, value: Any) -> Observed:
    """Whether the assignment is refused. The script keeps the old value as `before`."""
    driver = Driver(trial.target)
    driver.configure(f"{BUILD}\nbefore = to_array(instance.{name})", good)
    return driver.refuses(f"instance.{name} = ${name}", {name: value})


def _has_setters(cls: Any, names: Settings) -> bool:
    """Whether assigning runs the author's code."""
    if cls.__setattr__ not in (object.__setattr__, torch.nn.Module.__setattr__):
        return True
    return all(isinstance(getattr(cls, name, None), property) for name in names)


@check("bad-settings", *KINDS)
def bad_settings(trial: AggregatorTrial) -> Verdict | None:
    """Settings outside their ranges, and nan, are refused when building and when reassigning,
    which then changes nothing. COSMOS has no default λ. This is skipped for a target that validates
    nothing, and plain attributes count as no way to reassign."""
    if not trial.has_history or len(trial.calls) > 4:
        return None
    built, good = _built_badly(trial), settings_of(trial.calls[0])
    if built.outcome != "pass" or not trial.driver.has(*good):
        return built
    attempts = {f"{k}={bad}": _assigned(trial, good, k, bad) for k, bad in _BAD_SETTINGS}
    verdicts = [built, validates(attempts, "assignments")]
    if _has_setters(type(trial.instance), good):
        verdicts.append(all_refused(attempts, "a bad setting is accepted"))
    for (name, bad), refused in zip(_BAD_SETTINGS, attempts.values(), strict=True):
        if refused.value and isinstance(bad, float) and bad < 0:
            got, expected = map(refused.interpreter.read, (f"to_array(instance.{name})", "before"))
            kept = "expected is None or equal(got, expected)"
            verdicts.append(require(kept, "a refused setting is kept", got=got, expected=expected))
    return worst(verdicts)


@check("tau-length", *KINDS)
def tau_length(trial: AggregatorTrial) -> Verdict | None:
    """A vector τ of the wrong length is refused. `pcd.PCD` also keeps its state as it was."""
    if not trial.has_history or trial.rulings[-1][0] != "moving-average":
        return None
    if not trial.driver.can_reassign("tau"):
        return skip("the target has no `tau` to reassign")
    m, last = len(trial.expected[-1].norms), len(trial.calls) - 1
    # One value may pass for a number, and m values for one per row, so neither is tried.
    length = trial.case.rng("length").choice((m + 1, m - 2)) if m > 3 else m + 1
    code = (
        catching("instance.tau = $wrong\ninstance(given.clone())")
        + f"\ninstance.tau = $tau\n{CALL}"
    )
    verdicts = []
    for form in forms_of({"tau": tuple(np.linspace(0.1, 0.2, length).tolist())}):
        seen = trial.rerun(call=lambda i: code if i == last else CALL, wrong=form["tau"])
        refused = seen[-1].got.interpreter.read("refused")
        if not refused.value and (built := _built_badly(trial)).outcome == "skip":
            return built
        verdicts.append(all_refused({"a result": refused}, "a τ of the wrong length is accepted"))
        if trial.target.strict:
            verdicts.append(trial.identical(seen, "a refused call changes the state"))  # type: ignore[arg-type]
    return worst(verdicts)
