"""From a file that `pcd verify --input` has read to cases for the harness."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from pcd_reference import Problem
from pcd_testing import Call, Case, PCDCase

from ._recording import Recording, SavedStep

FAMILY = "input"


def cases_of(recording: Recording, dtypes: Sequence[str]) -> Iterator[Case]:
    """The steps as one sequence, in the file's dtype or rounded to each of `dtypes`.

    Few targets can load a saved state, so a stretch that starts from one is a further case.
    """
    if recording.case is not None:
        yield replace(recording.case, family=FAMILY)
        return
    steps = recording.steps
    starts = [i for i, entry in enumerate(steps) if entry.state is not None]
    for dtype in dtypes or [recording.dtype]:
        calls = tuple(_call(entry, dtype) for entry in steps)
        yield PCDCase(calls, FAMILY)
        for start, end in zip(starts, [*starts[1:], len(steps)], strict=False):
            state, order = steps[start].state, _primary_first(steps[start])
            if state is not None and len(state.mantissa) == len(order):
                averages = (tuple(part[order].tolist()) for part in state[1:])
                yield PCDCase(calls[start:end], FAMILY, (state.count, *averages))  # type: ignore[arg-type]


def _primary_first(entry: SavedStep) -> list[int]:
    return sorted(range(len(entry.rows)), key=lambda row: row != (entry.primary or 0))


def _call(entry: SavedStep, dtype: str) -> Call:
    rows = entry.rows[_primary_first(entry)] if entry.primary else entry.rows
    problem = Problem(rows, dtype=dtype) if entry.tau is None else Problem(rows, entry.tau, dtype)
    given = {"beta": entry.beta, "eps": entry.eps}
    return Call(problem, **{name: value for name, value in given.items() if value is not None})  # type: ignore[arg-type]
