"""The forms of input that must work, and the ones that must be refused."""

import math
import warnings
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np
import torch
from torch import Tensor

from .._cases import Call
from .._driver import Driver, Settings, can_reassign, settings_of
from .._targets import Target
from .._tensors import to_array, unchanged
from .._verdicts import PASS, Verdict, require, skip, worst
from .._watch import TargetRaised, watch
from ._base import PCD_KINDS, check
from ._pcd_trial import PCDTrial
from ._state import has_history, identical


class _Feeding(Driver):
    def __init__(self, target: Target, form: Callable[[Tensor], Tensor]) -> None:
        super().__init__(target)
        self.form = form

    def invoke(self, instance: Any, tensor: Tensor) -> Any:
        return super().invoke(instance, self.form(tensor))


def _column_major(tensor: Tensor) -> Tensor:
    return tensor.T.contiguous().T


def _among_nans(tensor: Tensor) -> Tensor:
    m, n = tensor.shape
    view = tensor.new_full((m + 1, 2 * n + 1), math.nan)[1:, 1::2]
    return view.copy_(tensor)


def _read_only(tensor: Tensor) -> Tensor:
    if not (tensor.is_cpu and tensor.numel()):
        return tensor
    with warnings.catch_warnings(action="ignore"):
        memory = tensor.view(torch.uint8).numpy().tobytes()
        return torch.frombuffer(memory, dtype=tensor.dtype).view(tensor.shape)


@check("input-layout", *PCD_KINDS)
def input_layout(trial: PCDTrial) -> Verdict | None:
    """Column-major, strided and read-only input gives the same result."""
    if not trial.replayable:
        return None
    forms = (_column_major, _among_nans, _read_only)
    runs = (_Feeding(trial.target, form).run(trial.calls) for form in forms)
    return worst([trial.repeats(run, "the result depends on the layout") for run in runs])


@check("no-graph", *PCD_KINDS)
def no_graph(trial: PCDTrial) -> Verdict | None:
    """Input that requires a gradient gives the same result, with no autograd graph."""
    if not trial.replayable:
        return None
    inputs: list[Tensor] = []

    def tracked(tensor: Tensor) -> Tensor:
        inputs.append(tensor.requires_grad_())
        return tensor

    run = _Feeding(trial.target, tracked).run(trial.calls)
    for i, seen in enumerate(run.seen):
        if not inputs[i].requires_grad:
            return require(False, "the input is cut from its graph", "no graph", "requires_grad", i)
        if getattr(seen.result, "requires_grad", False):
            return require(False, "the result carries a graph", "requires_grad", "no graph", i)
    return trial.repeats(run, "requires_grad changes the result")


@check("output-kept", *PCD_KINDS)
def output_kept(trial: PCDTrial) -> Verdict | None:
    """A result is not overwritten by later calls."""
    for i, (direction, weights, flaw, _, result, *_) in enumerate(trial.seen[:-1]):
        returned = direction if weights is None else weights
        if not flaw and not unchanged(result, returned):
            return require(False, "a later call changes the result", to_array(result), returned, i)
    return PASS if len(trial.seen) > 1 else None


def _with_nan_in_the_corners(gramian: Tensor) -> Tensor:
    gramian[0, -1] = gramian[-1, 0] = math.nan
    return gramian


@check("non-finite-off-diagonal", "weighting")
def non_finite_off_diagonal(trial: PCDTrial) -> Verdict | None:
    """A nan in the Gramian gives all nan, also where its diagonal is finite."""
    if len(trial.calls) > 1 or not trial.replayable or trial.rulings[0][0] != "direction":
        return None
    (seen,) = _Feeding(trial.target, _with_nan_in_the_corners).run(trial.calls).seen
    assert seen.weights is not None
    return require(np.isnan(seen.weights).all(), "not all nan", seen.weights, "all nan")


class _TauAs(Driver):
    def __init__(self, target: Target, tau: object) -> None:
        super().__init__(target)
        self.tau = tau

    def build(self, settings: Settings) -> Any:
        return watch.call(self.target.load(), **settings | {"tau": self.tau})


@check("tau-forms", *PCD_KINDS)
def tau_forms(trial: PCDTrial) -> Verdict | None:
    """τ as a list, an array or a tensor gives the same result, for each form that the target
    accepts."""
    tau = trial.calls[0].problem.tau
    if len(trial.calls) > 1 or not trial.replayable or not len(tau) or trial.case.size > 24:
        return None
    verdicts: list[Verdict | None] = []
    for form in (tau.tolist(), tau.copy(), torch.tensor(tau)):
        try:
            run = _TauAs(trial.target, form).run(trial.calls)
        except TargetRaised:
            verdicts.append(skip("the target takes no vector τ"))
        else:
            verdicts.append(trial.repeats(run, "the result depends on the form of τ"))
    return worst(verdicts)


_BAD_SETTINGS = {
    "tau": (-0.01, 1.01, math.nan, (0.5, 1.01), (-0.01, 0.5), (0.5, math.nan)),
    "beta": (-0.01, 1.0, 1.5, math.nan),
    "eps": (-1e-9, math.nan),
}


def refusals(attempts: Iterable[tuple[str, Callable[[], object]]], what: str) -> Verdict:
    """Every attempt must raise. A target that refuses none has no validation to judge."""
    accepted, count = [], 0
    for label, attempt in attempts:
        count += 1
        try:
            attempt()
        except TargetRaised:
            continue
        accepted.append(label)
    if len(accepted) == count:
        return skip(f"the target does not validate {what}")
    return require(not accepted, "a bad setting is accepted", ", ".join(accepted), "an exception")


def _bad_settings(use: Callable[[str, Any], object]) -> list[tuple[str, Callable[[], object]]]:
    return [
        (f"{name}={value}", lambda name=name, value=value: use(name, value))  # type: ignore[misc]
        for name, values in _BAD_SETTINGS.items()
        for value in values
    ]


def _has_setters(cls: Any, names: Iterable[str]) -> bool:
    """Whether assigning runs the author's code."""
    if cls.__setattr__ not in (object.__setattr__, torch.nn.Module.__setattr__):
        return True
    return all(isinstance(getattr(cls, name, None), property) for name in names)


@check("bad-settings", *PCD_KINDS)
def bad_settings(trial: PCDTrial) -> Verdict | None:
    """Settings outside their ranges, and nan, are refused when building and when reassigning,
    which then changes nothing. COSMOS has no default λ. This is skipped for a target that validates
    nothing, and plain attributes count as no way to reassign."""
    if not has_history(trial) or len(trial.calls) > 4:
        return None
    driver, good = trial.driver, settings_of(trial.calls[0])
    attempts = _bad_settings(lambda name, value: driver.build(good | {name: value}))
    built = refusals(attempts, "its settings")
    if built.outcome != "pass" or not all(hasattr(trial.instance, name) for name in good):
        return built
    attempts = _bad_settings(lambda name, value: driver.assign(driver.build(good), name, value))
    assigned = refusals(attempts, "assignments")
    if assigned.outcome == "skip" and _has_setters(type(trial.instance), good):
        return require(False, "a bad setting is accepted", "every assignment", "an exception")
    return worst([built, assigned, _keeps_what_it_had(driver, good)])


def _keeps_what_it_had(driver: Driver, good: Settings) -> Verdict:
    for name in good:
        instance = driver.build(good)
        before = to_array(watch.call(getattr, instance, name))
        try:
            driver.assign(instance, name, -0.01)
        except TargetRaised:
            if before is not None and not unchanged(watch.call(getattr, instance, name), before):
                return require(False, "a refused setting is kept", f"{name}=-0.01", "the old value")
    return PASS


class _Accepted(Exception):
    pass


class _AfterRefusal(Driver):
    """Before the last call, try it with a τ of the wrong length."""

    def __init__(self, target: Target, last: int, length: int) -> None:
        super().__init__(target)
        self.last, self.length = last, length
        self.tau: Any = None

    def prepare(self, instance: Any, call: Call, index: int, settings: Settings) -> Any:
        self.tau = settings["tau"] if index == self.last else None
        return instance

    def invoke(self, instance: Any, tensor: Tensor) -> Any:
        if self.tau is not None:
            try:
                self.assign(instance, "tau", tuple(np.linspace(0.1, 0.2, self.length).tolist()))
                super().invoke(instance, tensor.clone())
            except TargetRaised:
                self.assign(instance, "tau", self.tau)
            else:
                raise _Accepted
        return super().invoke(instance, tensor)


@check("tau-length", *PCD_KINDS)
def tau_length(trial: PCDTrial) -> Verdict | None:
    """A vector τ of the wrong length is refused. `pcd.PCD` also keeps its state as it was."""
    if not has_history(trial) or trial.rulings[-1][0] != "moving-average":
        return None
    if not can_reassign(trial.target, trial.instance, "tau"):
        return skip("the target has no `tau` to reassign")
    m = len(trial.expected[-1].norms)
    # One value may pass for a number, and m values for one per row, so neither is tried.
    length = trial.case.rng("length").choice((m + 1, m - 2)) if m > 3 else m + 1
    try:
        run = _AfterRefusal(trial.target, len(trial.calls) - 1, length).run(trial.calls)
    except _Accepted:
        good = settings_of(trial.calls[0])
        attempts = _bad_settings(lambda name, value: trial.driver.build(good | {name: value}))
        if (validation := refusals(attempts, "its settings")).outcome == "skip":
            return validation
        return require(False, "a τ of the wrong length is accepted", "a result", "an exception")
    return (
        identical(trial, run, "a refused call changes the state") if trial.target.strict else PASS
    )
