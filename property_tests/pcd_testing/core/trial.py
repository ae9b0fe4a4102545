"""One target's run on one case, which the checks look at and vary."""

from collections.abc import Callable
from typing import Concatenate, NamedTuple, ParamSpec, TypeVar

import torch

from .case import Case
from .script import Factory, Observed, observe
from .target import Target
from .vectors import Array, to_tensor
from .verdict import AngleError, Verdict, interrupted
from .watchdog import Interrupted, watchdog

_Result = TypeVar("_Result")
_Arguments = ParamSpec("_Arguments")


class Output(NamedTuple):
    """What a target answered on one call, beside the referee's answer."""

    value: Array
    exact: Array
    verdict: Verdict
    is_exact: bool
    """Whether it passed for the exact answer, and not for a fallback that is allowed too."""
    status: str | None = None
    """What the target said of it, if anything."""


class Party(NamedTuple):
    """A target or a reference, as one side of a comparison."""

    name: str
    outputs: dict[int, Output]
    differ: Callable[[int, Array, Array], bool] | None = None
    rtol: float = 0.0
    """What it claims. An answer within that is right, and two within it agree."""


class Trial:
    """Building one runs the target on the case as it stands."""

    question = ""
    """Among a method's kinds of target, those with the same question are compared."""
    stopped = ""
    """Why the target could not be given all of the case."""
    precision = ""
    """The arithmetic that the target needed for its last answer, where it has several."""
    samples_references = False
    """Whether a run asks for `references` on some cases only."""

    def __init__(self, target: Target, case: Case) -> None:
        self.target, self.case = target, case

    def run(
        self,
        function: Callable[Concatenate[Factory, _Arguments], _Result],
        /,
        *args: _Arguments.args,
        **kwargs: _Arguments.kwargs,
    ) -> Observed[_Result]:
        """`function(target, ...)`, where `target` is the function or class under test."""
        return observe(self.target).do(function, *args, **kwargs)

    def tensor(self, values: Array) -> torch.Tensor:
        """The values in the case's dtype, which must hold them, on the target's device."""
        return to_tensor(values, self.case.dtype, self.target.device)

    @classmethod
    def prepare(cls, target: Target, case: Case) -> None:
        """Work out and keep whatever needs no target. This is for speed alone."""

    @classmethod
    def rehearse(cls, target: Target, case: Case) -> None:
        """Make the plain calls and judge nothing, so that they can be timed."""

    def outputs(self) -> dict[int, Output]:
        """By call, the answers that can be compared with another target's."""
        return {}

    def differ(self, step: int, one: Array, other: Array) -> bool:
        """Whether two answers are further apart than rounding explains."""
        raise NotImplementedError

    def references(self) -> list[Party]:
        """The answers of independent solvers, which a thorough run compares too."""
        return []

    def angles(self, parties: list[Party]) -> list[AngleError]:
        """Points for the chart of errors against the angle from opposite."""
        return []


def attempt(
    target: Target, case: Case, function: Callable[[Target, Case], _Result]
) -> _Result | Verdict:
    """`function(target, case)`, or the verdict on a target that raises, hangs or crashes in it."""
    try:
        watchdog.begin(target.name, case)
        try:
            with target.running():
                return watchdog.run(function, target, case)
        finally:
            watchdog.finish()
    except Interrupted as error:
        return interrupted(error)
