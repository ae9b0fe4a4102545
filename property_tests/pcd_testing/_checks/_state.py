"""The life of the moving averages: what clears them, what must not, and how they are saved."""

import copy
import io
import pickle
from collections.abc import Callable
from itertools import pairwise
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from pcd_reference import Problem

from .._cases import Call
from .._driver import Driver, Run, Settings, can_reassign
from .._targets import Target
from .._verdicts import PASS, Verdict, require, skip, worst
from .._watch import TargetRaised, watch
from ._base import PCD_KINDS, check
from ._pcd_trial import PCDTrial


def has_history(trial: PCDTrial) -> bool:
    """Whether the case is a short sequence, which the checks on state replay."""
    return len(trial.calls) > 1 and trial.replayable


def identical(trial: PCDTrial, run: Run, cause: str) -> Verdict:
    """Whether a run gave the same bits as the plain one."""
    for i, (seen, plain) in enumerate(zip(run.seen, trial.seen, strict=False)):
        if not np.array_equal(seen.direction, plain.direction, equal_nan=True):
            return require(False, cause, seen.direction, plain.direction, i)
    return PASS


def _starts_afresh(trial: PCDTrial, starts: list[int], cause: str) -> Verdict | None:
    if not starts:
        return None
    steps = range(starts[-1], len(trial.seen))
    first, *rest = (trial.calls[i] for i in steps)
    return trial.repeats(trial.rerun([first._replace(before=""), *rest]), cause, steps)


@check("reset", *PCD_KINDS)
def reset(trial: PCDTrial) -> Verdict | None:
    """After `reset()` the target answers as a fresh one does."""
    starts = [i for i in range(1, len(trial.seen)) if trial.calls[i].before == "reset"]
    if starts and not hasattr(trial.instance, "reset"):
        return skip("the target has no `reset`")
    return _starts_afresh(trial, starts, "state outlives reset()")


@check("new-row-count", *PCD_KINDS)
def new_row_count(trial: PCDTrial) -> Verdict | None:
    """After a change of m the target answers as a fresh one does."""
    counts = [(i, len(e.norms)) for i, e in enumerate(trial.expected) if e.status != "non_finite"]
    starts = [i for (_, old), (i, new) in pairwise(counts) if new != old]
    return _starts_afresh(trial, starts, "state outlives a change of m")


@check("non-finite-keeps-state", *PCD_KINDS)
def non_finite_keeps_state(trial: PCDTrial) -> Verdict | None:
    """A call with nan or inf leaves no trace: the later answers are those without it."""
    calls = trial.calls[: len(trial.seen)]
    kept = [
        i
        for i, call in enumerate(calls)
        if trial.expected[i].status != "non_finite" or call.before == "reset"
    ]
    if len(kept) in (0, len(calls)) or kept[-1] == len(kept) - 1 or trial.case.state:
        return None
    cause = "a non-finite call changes the state"
    return trial.repeats(trial.rerun([calls[i] for i in kept]), cause, kept)


class _Reassigning(Driver):
    def build(self, settings: Settings) -> Any:
        instance = super().build({"tau": 0.7, "beta": 0.25, "eps": 3.0})
        for name, value in settings.items():
            self.assign(instance, name, value)
        return instance


@check("reassign", *PCD_KINDS)
def reassign(trial: PCDTrial) -> Verdict | None:
    """Assigning `tau`, `beta` and `eps` has the effect of passing them to the constructor."""
    if not has_history(trial):
        return None
    if not can_reassign(trial.target, trial.instance, "tau", "beta", "eps"):
        return skip("the target has no `tau`, `beta` and `eps` to reassign")
    return trial.repeats(_Reassigning(trial.target).run(trial.calls), "an assignment is ignored")


class _Restoring(Driver):
    def prepare(self, instance: Any, call: Call, index: int, settings: Settings) -> Any:
        if call.before != "restore":
            return instance
        file, fresh = io.BytesIO(), self.build(settings)
        watch.call(torch.save, watch.call(instance.state_dict), file)
        file.seek(0)
        watch.call(fresh.load_state_dict, watch.call(torch.load, file, weights_only=True))
        return fresh


def _saves_state(instance: Any) -> bool:
    """Every module inherits `state_dict`, which does not mean that its author put anything in."""
    if not (hasattr(instance, "state_dict") and hasattr(instance, "load_state_dict")):
        return False
    if not isinstance(instance, nn.Module) or type(instance).state_dict is not nn.Module.state_dict:
        return True
    return any(part._buffers for part in instance.modules()) or bool(
        watch.call(instance.state_dict)
    )


@check("state-round-trip", *PCD_KINDS)
def state_round_trip(trial: PCDTrial) -> Verdict | None:
    """The state goes through `state_dict`, `torch.save` and `torch.load(weights_only=True)` into a
    fresh object, and the run continues bit for bit."""
    if not any(call.before == "restore" for call in trial.calls[: len(trial.seen)]):
        return None
    if not _saves_state(trial.instance):
        return skip("the target has no `state_dict`")
    try:
        run = _Restoring(trial.target).run(trial.calls, trial.case.state)
    except TargetRaised as raised:
        return require(False, "the state does not load", raised.verdict().got, "the same run")
    return identical(trial, run, "the run differs after loading the state")


class _Uncopyable(Exception):
    pass


class _Copying(Driver):
    """Halfway through, go on with a copy, after giving the original one more call."""

    def __init__(self, target: Target, duplicate: Callable[[Any], Any], at: int) -> None:
        super().__init__(target)
        self.duplicate, self.at = duplicate, at
        self.original: Any = None

    def prepare(self, instance: Any, call: Call, index: int, settings: Settings) -> Any:
        if index != self.at:
            return instance
        self.original = instance
        try:
            return watch.call(self.duplicate, instance)
        except TargetRaised:
            raise _Uncopyable from None

    def invoke(self, instance: Any, tensor: Tensor) -> Any:
        if self.original is not None:
            super().invoke(self.original, tensor.clone())
        self.original = None
        return super().invoke(instance, tensor)


@check("copy", *PCD_KINDS)
def copies(trial: PCDTrial) -> Verdict | None:
    """A deep copy and a pickled copy of a module continue the run bit for bit, whatever the
    original does."""
    if not has_history(trial):
        return None
    if not isinstance(trial.instance, nn.Module):
        return skip("the target is not a module")
    verdicts: list[Verdict | None] = []
    for duplicate in (copy.deepcopy, lambda instance: pickle.loads(pickle.dumps(instance))):
        try:
            run = _Copying(trial.target, duplicate, len(trial.calls) // 2).run(trial.calls)
        except _Uncopyable:
            verdicts.append(skip("the target cannot be copied"))
        else:
            verdicts.append(identical(trial, run, "a copy runs differently"))
    return worst(verdicts)


class _BesideAnother(Driver):
    def prepare(self, instance: Any, call: Call, index: int, settings: Settings) -> Any:
        self.other = self.build(settings)
        return instance

    def invoke(self, instance: Any, tensor: Tensor) -> Any:
        super().invoke(self.other, tensor.clone())
        return super().invoke(instance, tensor)


@check("independent-instances", *PCD_KINDS)
def independent_instances(trial: PCDTrial) -> Verdict | None:
    """Building and calling other instances between the calls changes nothing."""
    if not has_history(trial):
        return None
    return trial.repeats(_BesideAnother(trial.target).run(trial.calls), "instances share state")


class _Casting(Driver):
    def prepare(self, instance: Any, call: Call, index: int, settings: Settings) -> Any:
        if index % 2:
            watch.call(instance.half)
        elif index:
            watch.call(instance.to, torch.bfloat16)
        return instance


@check("state-survives-casts", *PCD_KINDS)
def state_survives_casts(trial: PCDTrial) -> Verdict | None:
    """`.half()` and `.to()` between the calls change nothing."""
    if not has_history(trial):
        return None
    if not (hasattr(trial.instance, "half") and hasattr(trial.instance, "to")):
        return skip("the target has no `half` and `to`")
    run = _Casting(trial.target).run(trial.calls)
    if getattr(getattr(run.instance, "tau", None), "dtype", None) in (torch.half, torch.bfloat16):
        return skip("the target's τ is a buffer, which a cast rounds")
    return trial.repeats(run, "a cast rounds the state")


class _Evaluating(Driver):
    def prepare(self, instance: Any, call: Call, index: int, settings: Settings) -> Any:
        watch.call(instance.eval)
        return instance


@check("eval-mode", *PCD_KINDS)
def eval_mode(trial: PCDTrial) -> Verdict | None:
    """The averages of a module advance in `eval()` mode too."""
    if not has_history(trial):
        return None
    if not isinstance(trial.instance, nn.Module):
        return skip("the target is not a module")
    return trial.repeats(_Evaluating(trial.target).run(trial.calls), "eval() changes the result")


class _UnderAutocast(Driver):
    def __init__(self, target: Target, calls: int) -> None:
        super().__init__(target)
        self.calls = calls

    def invoke(self, instance: Any, tensor: Tensor) -> Any:
        self.calls -= 1
        with torch.autocast(tensor.device.type, dtype=torch.bfloat16, enabled=self.calls >= 0):
            return super().invoke(instance, tensor)


def _last_repeats(trial: PCDTrial, run: Run, cause: str) -> Verdict | None:
    last = len(trial.calls) - 1
    return trial.repeats(run._replace(seen=run.seen[last:]), cause, [last])


@check("autocast", *PCD_KINDS)
def autocast(trial: PCDTrial) -> Verdict | None:
    """Calls under `torch.autocast` leave the same state. `pcd.PCD` also gives the same results."""
    if not has_history(trial):
        return None
    run = _UnderAutocast(trial.target, len(trial.calls) - 1).run(trial.calls)
    if trial.target.strict:
        return trial.repeats(run, "autocast changes the result")
    return _last_repeats(trial, run, "autocast changes the state")


@check("state-spans-dtypes", *PCD_KINDS)
def state_spans_dtypes(trial: PCDTrial) -> Verdict | None:
    """The state carries over when the earlier calls bring the same numbers in float64."""
    if not has_history(trial) or trial.case.dtype == "float64":
        return None
    *earlier, last = trial.calls
    wide = [call._replace(problem=Problem(call.problem.rows, call.problem.tau)) for call in earlier]
    return _last_repeats(trial, trial.rerun([*wide, last]), "a change of dtype changes the state")
