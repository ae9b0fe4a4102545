"""Sequences of calls, which exercise the moving averages and everything that touches them."""

import math
from functools import cache
from importlib import resources
from random import Random
from typing import Literal

import numpy as np

from pcd_reference import Problem, float_format

from ....core.case import Case
from ....core.draws import chance, decades
from ....core.files import require_version
from ....core.registry import family
from ....core.vectors import Array
from ..cases import Call, PCDCase
from .draws import (
    KINDS,
    firm_tau,
    noise,
    normal,
    some_beta,
)
from .scales import extreme_size

_Before = Literal["", "reset", "restore"]


def _size_and_eps(rng: Random, dtype: str) -> tuple[float, float]:
    """The bias correction is common to all rows, and shows only where ε is as large as a square."""
    size = rng.choice((1.0, 1.0, 10.0, 0.05 if dtype == "float16" else 1e-4))
    return size, rng.choice((1e-8, 0.0, size * size, size * size * 4, 0.0, size * size))


def _spoil(rng: Random, rows: Array) -> None:
    place = rng.randint(0, len(rows) - 1), rng.randint(0, rows.shape[1] - 1)
    rows[place] = rng.choice((math.nan, math.inf, -math.inf))


class _Story:
    """A sequence in the making. Each event is followed by a call that shows up a wrong state."""

    def __init__(self, rng: Random, dtype: str) -> None:
        self.rng, self.dtype, self.calls = rng, dtype, list[Call]()
        self.m, self.n = rng.randint(2, 4), rng.randint(5, 7)
        (self.size, self.eps), self.tau = _size_and_eps(rng, dtype), firm_tau(rng, self.m)
        self.beta = some_beta(rng)
        # Only a float64 row has a square that a float64 state can't hold.
        self.extreme = chance(rng, 4 if dtype == "float64" else 10)
        if self.extreme:
            self.size, self.eps = extreme_size(rng, dtype) / 64, 0.0

    def rows(self, m: int | None = None) -> Array:
        """Rows of varied sizes, with a primary that opposes the first secondary."""
        rows = normal(self.rng, m or self.m, self.n) / 2
        if len(rows) > 1 and rows[0] @ rows[1] > 0:
            rows[0] = -rows[0]
        return rows * [[decades(self.rng, -0.7, 0.7) * self.size] for _ in rows]

    def call(self, rows: Array, before: _Before = "", tau: float | None = None) -> None:
        """Append a call, under the present settings unless `tau` is given."""
        if tau is None and isinstance(self.tau, list) and len(self.tau) != len(rows) - 1:
            tau = 0.5
        problem = Problem(rows, self.tau if tau is None else tau, self.dtype)
        self.calls.append(Call(problem, self.beta, self.eps, before))

    def happen(self, event: str) -> None:
        """One event, and an ordinary call after it."""
        rng, rows = self.rng, self.rows()
        if event in ("nan", "nan in other rows"):
            rows = rows if event == "nan" else self.rows(self.m + 1)
            _spoil(rng, rows)
            self.call(rows)
        elif event == "one row":
            self.call(self.rows(1))
        elif event in ("zero primary", "zero secondary", "all zero"):
            rows[{"zero primary": 0, "zero secondary": 1}.get(event, slice(None))] = 0.0
            self.call(rows)
        elif event == "no solution":
            rows[-1] = -rows[-2]  # Infeasible, or for two rows a direction that vanishes.
            self.call(rows, tau=None if self.m > 2 else 0.0)
            if self.m > 2:  # Then all but the same rows, which a verdict that is kept gets wrong.
                nudge = 512 * max(float_format(self.dtype).unit_roundoff, 2e-7)
                self.call(rows * (1 + min(nudge, 0.25) * noise(rng, *rows.shape).clip(-2, 2)))
        elif event == "rows":
            self.m = rng.choice([other for other in (2, 3, 4) if other != self.m])
            self.tau = firm_tau(rng, self.m)
        elif event == "columns":
            self.n += 1 if self.n < 6 else rng.choice((1, -1, -1))
        elif event == "tau":
            self.tau = firm_tau(rng, self.m)
            if chance(rng, 2):  # The same rows again, which a cache would answer as before.
                self.call(self.calls[-1].problem.rows)
        elif event == "beta":
            self.beta = rng.choice([other for other in (0.5, 0.0, 0.99) if other != self.beta])
        elif event == "eps":
            self.eps = 0.0 if self.eps else min(self.size, 1e100) ** 2
        self.call(
            self.rows(), "reset" if event == "reset" else "restore" if event == "restore" else ""
        )


_EVENTS = (
    *(
        "none",
        "restore",
        "reset",
        "nan",
        "rows",
        "zero primary",
        "no solution",
        "tau",
        "beta",
        "eps",
    ),
    *("zero secondary", "all zero", "one row", "nan in other rows", "columns"),
    *("restore", "reset", "nan", "rows", "no solution"),
)


@family(*KINDS, weight=16, slow=True)
def lifecycle(rng: Random, dtype: str) -> Case:
    """Up to sixteen calls with non-finite, zero and infeasible ones among them, and with resets,
    changes of m, of n and of the settings, and saving and loading in between."""
    story = _Story(rng, dtype)
    story.call(story.rows(), "restore" if chance(rng, 20) else "")
    steady = chance(rng, 6)
    for turn in range(rng.choice((1, 4, 4, 3, 5))):
        if story.extreme and not turn:
            story.happen("restore")
        else:
            story.happen("none" if steady else rng.choice(_EVENTS))
    return PCDCase(tuple(story.calls))


@family(*KINDS, weight=3, slow=True)
def sequence(rng: Random, dtype: str) -> Case:
    """Fifty calls, and now and then 300, that decay, spike, hold a nan or change m."""
    # What drifts over hundreds of calls is too small to show in a half type.
    count = 300 if chance(rng, 2 if dtype in ("float64", "float32") else 8) else 50
    m, n = (2, 3) if count > 50 else (rng.randint(2, 4), rng.randint(5, 7))
    (size, eps), beta, tau = _size_and_eps(rng, dtype), some_beta(rng), firm_tau(rng, m)
    if count > 50:
        beta, eps = 0.999, size * size
    base = noise(rng, m, n) * [[decades(rng, -0.7, 0.3)] for _ in range(m)]
    base[0] *= -np.sign(base[0] @ base[1])
    steps = base * (1 + 0.5 * noise(rng, count, m, n)) * size
    reach = min(math.log10(float_format(dtype).largest) / 2, 12)
    form, at, row = rng.randint(0, 4), rng.randint(1, count - 10), rng.randint(0, m - 1)
    if form == 0:
        steps[:, row] *= np.logspace(0, -rng.uniform(1, reach), count)[:, None]
    elif form == 1:
        steps[at, row] *= decades(rng, 1, reach)
    elif form == 2:
        _spoil(rng, steps[at])
    elif form == 3:
        steps[at : at + rng.randint(1, 8), row] = 0.0
    calls = [Call(Problem(rows, tau, dtype), beta, eps) for rows in steps]
    if form == 4:
        grown = np.concatenate([steps, noise(rng, count, 1, n) * size], axis=1)
        calls[at:] = [Call(Problem(rows, 0.3, dtype), beta, eps) for rows in grown[at:]]
    calls[-5] = calls[-5]._replace(before="restore")
    return PCDCase(tuple(calls))


@cache
def _recordings() -> list[Array]:
    with resources.files("pcd_testing").joinpath("data/digits.npz").open("rb") as file:
        archive = dict(np.load(file))
    require_version({"version": int(archive.pop("version"))}, 1, "the recorded Jacobians")
    return [archive[name] for name in sorted(archive)]


@family(*KINDS, weight=2, slow=True)
def recorded(rng: Random, dtype: str) -> Case:
    """Stretches of Jacobians recorded in training on scikit-learn's digits, with 2, 3 and 5
    objectives, reduced to as many columns."""
    steps = rng.choice(_recordings())
    count = min(rng.choice((1, 4, 12, 30)), len(steps))
    start, tau = rng.randint(0, len(steps) - count), rng.choice((0.02, 0.1, 0.5))
    return PCDCase(tuple(Call(Problem(rows, tau, dtype)) for rows in steps[start : start + count]))
