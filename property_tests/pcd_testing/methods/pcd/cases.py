"""A sequence of calls of PCD."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Literal, NamedTuple, Self

from pcd_reference import ExactPCD, Problem

from ...core.case import Case
from ...core.files import Json, encode, require_version
from ...core.printer import abridged, row_name
from . import edits

InitialState = tuple[int, tuple[float, ...], tuple[int, ...]]
"""(count, mantissa, exponent), where the moving average of row i is mantissa[i] · 2^exponent[i]."""

_VERSION = 1
_SHOWN_CALLS, _SHOWN_ROWS = 3, 12
_BEFORE = {"": "", "reset": ", after reset()", "restore": ", after a round trip through state_dict"}


class Call(NamedTuple):
    """One call of an aggregator: the rows and τ of `problem`, under `beta` and `eps`.

    A setting that differs from the previous call's is reassigned on the same object. `before`
    asks for a `reset()`, or for a round trip through `state_dict`, just ahead of the call.
    """

    problem: Problem
    beta: float = 0.999
    eps: float = 1e-8
    before: Literal["", "reset", "restore"] = ""


@dataclass(frozen=True, eq=False)
class PCDCase(Case):
    """Calls fed in order to one fresh object, which starts from `state` if there is one.

    The primary is always the first row. A solver is given the Gramian of each call in turn.
    """

    calls: tuple[Call, ...]
    family: str = "custom"
    state: InitialState | None = None

    kind = "pcd"
    passes = edits.PASSES

    def __post_init__(self) -> None:
        if not self.calls:
            raise ValueError("calls must hold at least one Call; got none")

    @property
    def dtype(self) -> str:
        """The dtype of the last call."""
        return self.calls[-1].problem.dtype

    @property
    def size(self) -> int:
        return sum(call.problem.rows.size for call in self.calls)

    @property
    def objectives(self) -> int:
        return max(len(call.problem.rows) for call in self.calls)

    @property
    def steps(self) -> int:
        return len(self.calls)

    @cached_property
    def large(self) -> bool:
        shapes = (call.problem.rows.shape for call in self.calls)
        return len(self.calls) > 300 or any(m > 20 or n > 8200 for m, n in shapes)

    def until(self, step: int) -> Self:
        return replace(self, calls=self.calls[: step + 1])

    def pieces(self) -> Iterator[Case]:
        return edits.pieces(self)

    def contents(self) -> Iterator[object]:
        for problem, beta, eps, before in self.calls:
            yield problem.dtype, problem.rows.shape, float(beta), float(eps), before
            yield problem.rows
            yield problem.tau
        yield self.state

    def to_json(self) -> Json:
        calls = [{**call._asdict(), "problem": call.problem.to_json()} for call in self.calls]
        return {
            "version": _VERSION,
            "kind": self.kind,
            "family": self.family,
            "calls": calls,
            "state": encode(self.state),
        }

    @classmethod
    def from_json(cls, data: Mapping[str, Any]) -> Self:
        require_version(data, _VERSION, "a case")
        if (state := data["state"]) is not None:
            ExactPCD().set_state(*state)  # The referee checks it.
            state = int(state[0]), tuple(map(float, state[1])), tuple(map(int, state[2]))
        return cls(tuple(map(_call_from_json, data["calls"])), str(data["family"]), state)

    def describe(self, step: int) -> str:
        last = min(max(step, _SHOWN_CALLS - 1), len(self.calls) - 1)
        first, lines = max(last + 1 - _SHOWN_CALLS, 0), []
        if self.state is not None:
            count, mantissa, exponent = self.state
            averages = [f"{a!r}·2^{b}" for a, b in zip(mantissa, exponent, strict=True)]
            lines.append(f"from the state t = {count}, v = {abridged(averages)}")
        if first:
            lines.append(f"… the first {first} of {len(self.calls)} calls are in report.json")
        for i in range(first, last + 1):
            mark = ", the one in question" if i == step else ""
            heading = f"call {i + 1} of {len(self.calls)}{mark}: " if len(self.calls) > 1 else ""
            lines.append(heading + _describe(self.calls[i]))
        return "\n".join(lines)


def _call_from_json(data: Mapping[str, Any]) -> Call:
    settings = ExactPCD(beta=data["beta"], eps=data["eps"])
    if data["before"] not in tuple(_BEFORE):
        raise ValueError(f"`before` must be empty, reset or restore; got {data['before']!r}")
    return Call(Problem.from_json(data["problem"]), settings.beta, settings.eps, data["before"])


def _describe(call: Call) -> str:
    rows, dtype, taus = call.problem.rows, call.problem.dtype, set(call.problem.tau.tolist())
    tau = "" if not taus else repr(min(taus)) if len(taus) == 1 else abridged(call.problem.tau)
    parts = [
        "{}×{} {}".format(*rows.shape, dtype),
        tau and f"τ = {tau}",
        f"β = {call.beta}, ε = {call.eps}",
    ]
    lines = [", ".join(filter(None, parts)) + _BEFORE[call.before]]
    lines += [f"{row_name(i)} = {abridged(row, dtype)}" for i, row in enumerate(rows[:_SHOWN_ROWS])]
    if len(rows) > _SHOWN_ROWS:
        lines.append(f"… {len(rows) - _SHOWN_ROWS:,} more rows")
    return "\n".join(lines)
