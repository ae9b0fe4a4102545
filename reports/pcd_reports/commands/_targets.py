"""The options that choose the targets and what they claim."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Annotated, Any, NamedTuple

import torch

from pcd_testing import Case, Claim, Plan, Target, built_in
from pcd_testing.core.loading import import_module
from pcd_testing.core.watchdog import describe

from ._options import Names, option, option_group
from ._refusing import refuse, refusing

_BUILT_IN = (
    "pcd, pcd-triton, torchjd, daqp, quadprog, qpsolvers:NAME, or one part such as pcd.PCD. Each "
    "target option can be repeated; with none, the target is pcd."
)
_METHOD = "What the targets implement: pcd, dualproj, upgrad, mgda, or a method of a --plugin."
_PLUGIN = "A module or file that registers checks, families or methods."
_ARRAYS = "What your targets are given. Default: numpy for a solver, and otherwise torch."
_RTOL = "An answer this near the right one passes every numeric check."
_SCOPE = "ordinary is only such input as training brings."

Plugins = Annotated[Names, option("--plugin MODULE", "Targets", _PLUGIN)]


class Chosen(NamedTuple):
    """What the target options come to."""

    targets: tuple[Target, ...]
    named: bool
    """Whether the user named any, where otherwise they are our own."""
    device: str

    def suited_to(self, plan: Plan, cases: Sequence[Case]) -> Plan:
        """The plan for a run on these alone. Our own targets that take none are left out."""
        suited = tuple(one for one in plan.targets if any(map(one.takes, cases)))
        return plan if self.named or not suited else replace(plan, targets=suited)


def _source(flag: str, text: str) -> Any:
    return option(f"{flag} S", "Targets", f"{text} S is module:name or path:name.")


def _choose(
    target: Annotated[Names, option("--target NAME", "Targets", _BUILT_IN)] = None,
    solver: Annotated[Names, _source("--solver", "Called as name(gramian, tau).")] = None,
    aggregator: Annotated[
        Names, _source("--aggregator", "Built with tau, beta and eps; takes a Jacobian.")
    ] = None,
    weighting: Annotated[
        Names, _source("--weighting", "Built with tau, beta and eps; takes a Gramian.")
    ] = None,
    scalarizer: Annotated[
        Names, _source("--scalarizer", "Built with lambda_ and weights; takes losses.")
    ] = None,
    trainer: Annotated[
        Names,
        _source("--trainer", "Built with params, tau, beta and eps; its backward takes losses."),
    ] = None,
    method: Annotated[str, option("--method NAME", "Targets", _METHOD)] = "pcd",
    plugin: Plugins = None,
    device: Annotated[str, option("--device DEVICE", "Targets", "Where the tensors live.")] = "cpu",
    arrays: Annotated[str, option("--arrays torch|numpy|jax", "Targets", _ARRAYS)] = "",
    rtol: Annotated[float, option("--rtol X", "Claim", _RTOL)] = 0.0,
    scope: Annotated[str, option("--scope all|ordinary", "Claim", _SCOPE)] = "all",
    max_objectives: Annotated[
        int | None, option("--max-objectives M", "Claim", "Nothing larger is drawn.")
    ] = None,
) -> Chosen:
    _check_device(device)
    load_plugins(plugin)
    kinds = {"solver": solver, "aggregator": aggregator, "weighting": weighting}
    kinds |= {"scalarizer": scalarizer, "trainer": trainer}
    other = "" if method == "pcd" else method  # Each kind then has its default method.
    with refusing(ValueError):
        claim = Claim(rtol, scope, max_objectives)
        own = [
            Target(kind, source, device=device, method=other, arrays=arrays)
            for kind, sources in kinds.items()
            for source in sources or ()
        ]
        if arrays and not own:
            refuse("--arrays is for a target of your own, as in --aggregator mylib:PCD")
        names = target or ([] if own else ["pcd"])
        found = [one for name in names for one in built_in(name, device, method=other)]
    targets = tuple(replace(one, claim=claim) for one in (*found, *own))
    return Chosen(targets, bool(target or own), device)


with_targets = option_group("chosen", _choose)


def load_plugins(places: Names) -> None:
    """Import the modules that add to the harness. One that fails exits 2."""
    for place in places or ():
        try:
            import_module(place)
        except Exception as error:
            refuse(f"cannot load the plugin {place}: {describe(error)}")


def _check_device(device: str) -> None:
    try:
        torch.zeros(1, device=device).tolist()
    except (RuntimeError, AssertionError, ImportError) as error:
        cause = f"device must be one that torch can use here; got {device!r}: {error}"
        refuse(cause.splitlines()[0])
