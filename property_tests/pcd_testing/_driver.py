"""Feed a sequence of calls to an aggregator or a weighting, and note what comes back."""

import math
from collections.abc import Callable, Sequence
from functools import cache
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from ._cases import Call, State
from ._json import Array
from ._targets import Target
from ._tensors import TORCH_DTYPES, to_array, to_tensor, unchanged
from ._truth import rounded_gramian
from ._watch import TargetRaised, watch

Settings = dict[str, Any]
STATUSES = ("optimal", "infeasible", "zero_primary", "zero_direction", "non_finite")


class Seen(NamedTuple):
    """What one call returned."""

    direction: Array
    """The output, or w @ J of a weighting. All nan where the result had the wrong form."""
    weights: Array | None
    flaw: tuple[str, str, str] | None
    """A wrong type, shape, dtype or device: the cause, what came and what should have."""
    untouched: bool
    result: Any
    last_step: Any
    status: Any
    """`last_step.status` as it was after the call, where the target has one."""


class Run(NamedTuple):
    """The calls that could be made, and why the next could not."""

    seen: list[Seen]
    stopped: str
    instance: Any


def settings_of(call: Call, previous: Settings | None = None) -> Settings:
    """τ is a float where it is uniform, and stays as it was where there is no secondary."""
    shares = call.problem.tau.tolist()
    tau = tuple(shares) if len(set(shares)) > 1 else shares[0] if shares else 0.02
    if not shares and previous and isinstance(previous["tau"], float):
        tau = previous["tau"]
    return {"tau": tau, "beta": call.beta, "eps": call.eps}


def _with_any_vector(use: Callable[[Any], Any], value: Any) -> Any:
    """Offer a vector τ as a tensor, and as a list to a target that refuses that."""
    if not isinstance(value, tuple):
        return use(value)
    try:
        return use(torch.from_numpy(np.array(value)))
    except TargetRaised:
        return use(list(value))


class Driver:
    """The plain way to use a target. A check that varies one thing overrides one method."""

    def __init__(self, target: Target) -> None:
        self.target = target
        self.gramian = target.kind == "weighting"

    def build(self, settings: Settings) -> Any:
        """A fresh instance."""
        factory = self.target.load()
        return _with_any_vector(
            lambda tau: watch.call(factory, **settings | {"tau": tau}), settings["tau"]
        )

    def assign(self, instance: Any, name: str, value: Any) -> None:
        """Change one setting."""
        _with_any_vector(lambda one: watch.call(setattr, instance, name, one), value)

    def prepare(self, instance: Any, call: Call, index: int, settings: Settings) -> Any:
        """The instance that takes the next call."""
        return instance

    def invoke(self, instance: Any, tensor: Tensor) -> Any:
        """Make the call."""
        return watch.call(instance, tensor)

    def run(self, calls: Sequence[Call], state: State | None = None) -> Run:
        """Make the calls in order, for as long as the target has what they need."""
        current = settings_of(calls[0])
        instance = self.build(current)
        seen: list[Seen] = []
        if state and not _load_state(instance, state):
            return Run(seen, "the target cannot load a state in the format of pcd.PCD", instance)
        for index, call in enumerate(calls):
            if call.before == "reset":
                if hasattr(instance, "reset"):
                    watch.call(instance.reset)
                else:
                    instance = self.build(current)
            if index:
                wanted = settings_of(call, current)
                for name, value in wanted.items():
                    if value != current[name]:
                        if not can_reassign(self.target, instance, name):
                            return Run(seen, f"the target has no `{name}` to reassign", instance)
                        self.assign(instance, name, value)
                current = wanted
            problem = call.problem
            given = rounded_gramian(problem, problem.dtype) if self.gramian else problem.rows
            if given is None:
                return Run(seen, "the dtype cannot represent the Gramian", instance)
            instance = self.prepare(instance, call, index, current)
            tensor = to_tensor(given, problem.dtype, self.target.device)
            result = self.invoke(instance, tensor)
            seen.append(self._observe(instance, call, result, tensor, given))
        return Run(seen, "", instance)

    def _observe(
        self, instance: Any, call: Call, result: Any, tensor: Tensor, given: Array
    ) -> Seen:
        rows = call.problem.rows
        length = rows.shape[0 if self.gramian else 1]
        values = to_array(result)
        flaw = _flaw(result, length, call.problem.dtype, tensor.device)
        if values is None or values.shape != (length,):
            values = np.full(length, math.nan)
        direction, weights = values, None
        if self.gramian:
            direction, weights = values @ rows, values
        last_step, status = watch.call(_report_of, instance)
        return Seen(direction, weights, flaw, unchanged(tensor, given), result, last_step, status)


def can_reassign(target: Target, instance: Any, *names: str) -> bool:
    """Whether the instance offers these settings for reassignment."""
    if not all(hasattr(instance, name) for name in names):
        return False
    declared = any(isinstance(getattr(type(instance), name, None), property) for name in names)
    return declared or isinstance(instance, nn.Module) or _heeds_assignments(target)


@cache
def _heeds_assignments(target: Target) -> bool:
    """A bare class may only keep copies of its arguments. Then assigning them all does nothing."""
    driver, rows = Driver(target), np.array([[1.0, 0, 0], [-1, 1, 0], [-1, 0, 2]])
    given = to_tensor(rows @ rows.T if driver.gramian else rows, "float64", target.device)
    try:
        kept, changed = (driver.build({"tau": 0.25, "beta": 0.9, "eps": 0.0}) for _ in range(2))
        for name, value in {"tau": (0.5, 0.75), "beta": 0.5, "eps": 1.0}.items():
            driver.assign(changed, name, value)
        results = [driver.invoke(one, given * k) for one in (kept, changed) for k in (4, 1)]
    except TargetRaised:
        return False
    return repr(to_array(results[1])) != repr(to_array(results[3]))


def _report_of(instance: Any) -> tuple[Any, Any]:
    last_step = getattr(instance, "last_step", None)
    return last_step, getattr(last_step, "status", None)


def _flaw(
    result: Any, length: int, dtype: str, device: torch.device
) -> tuple[str, str, str] | None:
    if not isinstance(result, Tensor):
        return "the result is not a tensor", type(result).__name__, "a tensor"
    if result.shape != (length,):
        return "the result has the wrong shape", str(tuple(result.shape)), str((length,))
    if result.dtype is not TORCH_DTYPES[dtype]:
        return "the result has the wrong dtype", str(result.dtype), f"torch.{dtype}"
    if result.device != device:
        return "the result is on the wrong device", str(result.device), str(device)
    return None


def _load_state(instance: Any, state: State) -> bool:
    saved = watch.call(instance.state_dict) if hasattr(instance, "state_dict") else {}
    if not {"count", "mantissa", "exponent"} <= set(saved):
        return False
    for name, value in zip(("count", "mantissa", "exponent"), state, strict=True):
        saved[name] = torch.tensor(value, dtype=saved[name].dtype)
    watch.call(instance.load_state_dict, saved)
    return True
