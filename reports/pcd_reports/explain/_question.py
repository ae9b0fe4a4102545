"""Which step is to be explained, under which settings, and after which steps."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from pcd_reference import ExactPCD, Problem
from pcd_testing import Call, PCDCase
from pcd_testing.inputs import InputError, Recording, SavedState, SavedStep

Floats = NDArray[np.float64]


class Overrides(NamedTuple):
    """Settings that take the place of the file's. `primary` is a row's index or name."""

    tau: float | tuple[float, ...] | None = None
    beta: float | None = None
    eps: float | None = None
    primary: str | None = None
    state: SavedState | None = None


class Stretch(NamedTuple):
    """Consecutive steps from one starting state, with the primary moved to the first row."""

    case: PCDCase
    gramians: list[Floats]


@dataclass(frozen=True)
class Question:
    """The steps up to the one to explain, which ends the last stretch.

    `order` lists that step's rows in the file, primary first, and `names` follows it.
    """

    recording: Recording
    stretches: list[Stretch]
    order: list[int]
    names: list[str]
    bare_qp: bool
    recorded: list[str]
    """The status that training saw at each step, unless the question has changed a setting."""

    @property
    def call(self) -> Call:
        return self.stretches[-1].case.calls[-1]

    @property
    def from_gramian(self) -> bool:
        return self.recording.kind == "gramian"


def pose(recording: Recording, overrides: Overrides, step: int | None, bare_qp: bool) -> Question:
    """Combine a file with the flags, or raise `InputError` where they do not go together."""
    count = len(recording.steps)
    if step is not None and not 1 <= step <= count:
        raise InputError(f"--step is {step}, and must be from 1 to {count}")
    entries = recording.steps[:step]
    states = [entry.state for entry in entries]
    if overrides.state is not None:
        rows, m = len(overrides.state.mantissa), len(entries[0].rows)
        if overrides.state.count and rows != m:
            raise InputError(f"--state is for {rows} rows, and the file has {m}")
        states = [overrides.state, *[None] * (len(entries) - 1)]
    starts = [i for i, state in enumerate(states) if i == 0 or state is not None]
    stretches = [
        _stretch(recording, entries[start:end], states[start], overrides)
        for start, end in zip(starts, [*starts[1:], len(entries)], strict=True)
    ]
    order = _order(recording, entries[-1], overrides)
    named = recording.names is not None and len(recording.names) == len(order)
    names = [recording.names[i] if named and recording.names else f"g{i + 1}" for i in order]
    bare_qp = bare_qp or recording.kind == "qp"
    unchanged = not bare_qp and all(value is None for value in overrides)
    recorded = [entry.status for entry in entries if entry.status and unchanged]
    return Question(recording, stretches, order, names, bare_qp, recorded)


def _stretch(
    recording: Recording, entries: list[SavedStep], state: SavedState | None, overrides: Overrides
) -> Stretch:
    orders = [_order(recording, entry, overrides) for entry in entries]
    if len({order[0] for order in orders if order}) > 1:
        raise InputError("the primary changes between steps; pass --primary")
    calls, gramians = [], []
    for entry, order in zip(entries, orders, strict=True):
        settings = _settings(entry, overrides)
        rows = entry.rows[order] if any(order[:1]) else entry.rows
        problem = Problem(rows, settings.tau, entry.dtype or recording.dtype)
        calls.append(Call(problem, settings.beta, settings.eps))
        if entry.gramian is not None:
            gramians.append(entry.gramian[np.ix_(order, order)])
    start = None
    if state is not None and state.count and len(state.mantissa) == len(orders[0]):
        mantissa, shift = np.frexp(state.mantissa[orders[0]])
        exponent = state.exponent[orders[0]] + shift
        start = state.count, tuple(mantissa.tolist()), tuple(exponent.tolist())
    return Stretch(PCDCase(tuple(calls), state=start), gramians)


def _settings(entry: SavedStep, overrides: Overrides) -> ExactPCD:
    settings = ExactPCD()
    for name in ("tau", "beta", "eps"):
        for value in (getattr(entry, name), getattr(overrides, name)):
            try:
                if value is not None:
                    setattr(settings, name, value)
            except ValueError as error:
                raise InputError(f"--{error}") from None
    secondaries = max(len(entry.rows) - 1, 0)
    if isinstance(settings.tau, tuple) and len(settings.tau) != secondaries:
        raise InputError(
            f"--tau has {len(settings.tau)} values, and needs one, or one per secondary "
            f"({secondaries} here); write decimals with a point"
        )
    return settings


def _order(recording: Recording, entry: SavedStep, overrides: Overrides) -> list[int]:
    m, names, given = len(entry.rows), recording.names or [], overrides.primary
    if given is None:
        primary = entry.primary or 0
    elif given in names[:m]:
        primary = names.index(given)
    elif given in map(str, range(m)):
        primary = int(given)
    else:
        named = f" or one of {', '.join(map(repr, names))}" if names else ""
        raise InputError(f"--primary is {given!r}, and must be an index from 0 to {m - 1}{named}")
    return sorted(range(m), key=lambda i: i != primary)
