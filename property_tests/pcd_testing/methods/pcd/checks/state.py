"""The life of the moving averages: what clears them, what must not, and how they are saved."""

from itertools import pairwise
from typing import Any

import torch
from torch import nn

from pcd_reference import Problem

from ....core.registry import check
from ....core.verdict import Verdict, interrupted, skip, worst
from ....core.watchdog import TargetRaised
from ..aggregator import KINDS, AggregatorTrial, unclaimable
from ..driver import BUILD, CALL, NEW, Response


def _starts_afresh(trial: AggregatorTrial, starts: list[int], cause: str) -> Verdict | None:
    if not starts or trial.case.gaps:
        return None
    steps = range(starts[-1], len(trial.seen))
    first, *rest = (trial.calls[i] for i in steps)
    return unclaimable(trial.repeats(trial.rerun([first._replace(before=""), *rest]), cause, steps))


@check("reset", *KINDS)
def reset(trial: AggregatorTrial) -> Verdict | None:
    """After `reset()` the target answers as a fresh one does."""
    starts = [i for i in range(1, len(trial.seen)) if trial.calls[i].before == "reset"]
    if starts and not trial.driver.has("reset"):
        return skip("the target has no `reset`")
    return _starts_afresh(trial, starts, "state outlives reset()")


@check("new-row-count", *KINDS)
def new_row_count(trial: AggregatorTrial) -> Verdict | None:
    """After a change of m the target answers as a fresh one does."""
    counts = [(i, len(e.norms)) for i, e in enumerate(trial.expected) if e.status != "non_finite"]
    starts = [i for (_, old), (i, new) in pairwise(counts) if new != old]
    return _starts_afresh(trial, starts, "state outlives a change of m")


@check("non-finite-keeps-state", *KINDS)
def non_finite_keeps_state(trial: AggregatorTrial) -> Verdict | None:
    """A call with nan or inf leaves no trace: the later answers are those without it."""
    calls = () if trial.case.gaps else trial.calls[: len(trial.seen)]
    kept = [
        i
        for i, call in enumerate(calls)
        if trial.expected[i].status != "non_finite" or call.before == "reset"
    ]
    if len(kept) in (0, len(calls)) or kept[-1] == len(kept) - 1 or trial.case.state:
        return None
    cause = "a non-finite call changes the state"
    return unclaimable(trial.repeats(trial.rerun([calls[i] for i in kept]), cause, kept))


@check("reassign", *KINDS)
def reassign(trial: AggregatorTrial) -> Verdict | None:
    """Assigning `tau`, `beta` and `eps` has the effect of passing them to the constructor."""
    if not trial.has_history:
        return None
    if not trial.driver.can_reassign("tau", "beta", "eps"):
        return skip("the target has no `tau`, `beta` and `eps` to reassign")
    build = "instance = target(tau=0.7, beta=0.25, eps=3.0)"
    build += "\ninstance.tau = $tau\ninstance.beta = $beta\ninstance.eps = $eps"
    return unclaimable(trial.repeats(trial.rerun(build=build), "an assignment is ignored"))


def saves_state(instance: Any) -> bool:
    """Every module inherits `state_dict`, which does not mean that its author put anything in."""
    if not (hasattr(instance, "state_dict") and hasattr(instance, "load_state_dict")):
        return False
    if not isinstance(instance, nn.Module) or type(instance).state_dict is not nn.Module.state_dict:
        return True
    return bool(list(instance.buffers()) or instance.state_dict())


_RESTORE = f"""file = io.BytesIO()
torch.save(instance.state_dict(), file)
{BUILD}
instance.load_state_dict(torch.load(io.BytesIO(file.getvalue()), weights_only=True))
{CALL}"""


@check("state-round-trip", *KINDS)
def state_round_trip(trial: AggregatorTrial) -> Verdict | None:
    """The state goes through `state_dict`, `torch.save` and `torch.load(weights_only=True)` into a
    fresh object, and the run continues bit for bit."""
    calls = trial.calls[: len(trial.seen)]
    if not any(call.before == "restore" for call in calls):
        return None
    if not trial.driver.interpreter.read("$saves(instance)", saves=saves_state).value:
        return skip("the target has no `state_dict`")
    try:
        seen = trial.rerun(call=lambda i: _RESTORE if calls[i].before == "restore" else CALL)
    except TargetRaised as raised:
        cause = "the state does not load"
        return interrupted(raised)._replace(outcome="fail", cause=cause, expected="the same run")
    return trial.identical(seen, "the run differs after loading the state")


@check("copy", *KINDS)
def copies(trial: AggregatorTrial) -> Verdict | None:
    """A deep copy and a pickled copy of a module continue the run bit for bit, whatever the
    original does."""
    if not trial.has_history:
        return None
    if not isinstance(trial.instance, nn.Module):
        return skip("the target is not a module")

    def halfway(duplicate: str) -> Verdict | None:
        try:
            trial.driver.interpreter.read(duplicate)
        except TargetRaised:
            return skip("the target cannot be copied")
        code = f"original, instance = instance, {duplicate}\noriginal(given.clone())\n{CALL}"
        seen = trial.rerun(call=lambda i: code if i == len(trial.calls) // 2 else CALL)
        return trial.identical(seen, "a copy runs differently")

    return worst(map(halfway, ("copy.deepcopy(instance)", "pickle.loads(pickle.dumps(instance))")))


@check("independent-instances", *KINDS)
def independent_instances(trial: AggregatorTrial) -> Verdict | None:
    """Building and calling other instances between the calls changes nothing."""
    if not trial.has_history:
        return None
    seen = trial.rerun(call=f"other = {NEW}\nother(given.clone())\n{CALL}")
    return unclaimable(trial.repeats(seen, "instances share state"))


@check("state-survives-casts", *KINDS)
def state_survives_casts(trial: AggregatorTrial) -> Verdict | None:
    """`.half()` and `.to()` between the calls change nothing."""
    if not trial.has_history:
        return None
    if not trial.driver.has("half", "to"):
        return skip("the target has no `half` and `to`")
    casts = "instance.to(torch.bfloat16)", "instance.half()"
    seen = trial.rerun(call=lambda i: f"{casts[i % 2]}\n{CALL}" if i else CALL)
    tau = seen[-1].got.interpreter.read("getattr(getattr(instance, 'tau', None), 'dtype', None)")
    if tau.value in (torch.half, torch.bfloat16):
        return skip("the target's τ is a buffer, which a cast rounds")
    return trial.repeats(seen, "a cast rounds the state")


@check("eval-mode", *KINDS)
def eval_mode(trial: AggregatorTrial) -> Verdict | None:
    """The averages of a module advance in `eval()` mode too."""
    if not trial.has_history:
        return None
    if not isinstance(trial.instance, nn.Module):
        return skip("the target is not a module")
    seen = trial.rerun(call=f"instance.eval()\n{CALL}")
    return unclaimable(trial.repeats(seen, "eval() changes the result"))


def _last_repeats(trial: AggregatorTrial, seen: list[Response], cause: str) -> Verdict | None:
    last = len(trial.calls) - 1
    return trial.repeats(seen[last:], cause, [last])


@check("autocast", *KINDS)
def autocast(trial: AggregatorTrial) -> Verdict | None:
    """Calls under `torch.autocast` leave the same state. `pcd.PCD` also gives the same results."""
    if not trial.has_history:
        return None
    code = f"with torch.autocast(given.device.type, dtype=torch.bfloat16):\n    {CALL}"
    seen = trial.rerun(call=lambda i: code if i < len(trial.calls) - 1 else CALL)
    if trial.target.strict:
        return trial.repeats(seen, "autocast changes the result")
    return _last_repeats(trial, seen, "autocast changes the state")


@check("state-spans-dtypes", *KINDS)
def state_spans_dtypes(trial: AggregatorTrial) -> Verdict | None:
    """The state carries over when the earlier calls bring the same numbers in float64."""
    if not trial.has_history or trial.case.dtype == "float64":
        return None
    *earlier, last = trial.calls
    wide = [call._replace(problem=Problem(call.problem.rows, call.problem.tau)) for call in earlier]
    return _last_repeats(trial, trial.rerun([*wide, last]), "a change of dtype changes the state")
