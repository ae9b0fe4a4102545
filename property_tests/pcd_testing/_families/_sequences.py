"""Sequences of calls, which exercise the moving averages and everything that touches them."""

import math
from functools import cache
from importlib import resources
from random import Random
from typing import Literal

import numpy as np

from pcd_reference import Problem, float_format

from .._cases import Call, Case, PCDCase
from .._json import Array, require_version
from ._base import chance, decades, family, noise, normal, some_beta
from ._scales import extreme_size

_BEFORE: tuple[Literal["", "reset", "restore"], ...] = ("", "", "", "restore", "", "reset")


def _firm_tau(rng: Random, m: int) -> float | list[float]:
    """Demands large enough for the scales to show in the answer."""
    return (
        [rng.uniform(0.1, 1.0) for _ in range(m - 1)]
        if chance(rng, 2)
        else rng.choice((0.5, 0.2, 0.9))
    )


def _size_and_eps(rng: Random, dtype: str) -> tuple[float, float]:
    """The bias correction is common to all rows, and shows only where ε is as large as a square."""
    size = rng.choice((1.0, 1.0, 10.0, 0.05 if dtype == "float16" else 1e-4))
    return size, rng.choice((1e-8, 0.0, 0.0, size * size, size * size * 10, 1e-8))


def _spoil(rng: Random, rows: Array) -> None:
    place = rng.randint(0, len(rows) - 1), rng.randint(0, rows.shape[1] - 1)
    rows[place] = rng.choice((math.nan, math.inf, -math.inf))


@family(13, slow=True)
def lifecycle(rng: Random, dtype: str) -> Case:
    """Two to seven calls with non-finite, zero and infeasible ones among them, and with resets,
    changes of m, of n and of the settings, and saving and loading in between."""
    m, n = rng.randint(2, 4), rng.randint(5, 7)
    (size, eps), beta, tau = _size_and_eps(rng, dtype), some_beta(rng), _firm_tau(rng, m)
    if chance(rng, 10):
        size, eps = extreme_size(rng, dtype) / 32, 0.0
    calls: list[Call] = []
    count, eventful = rng.randint(2, 7), not chance(rng, 4)
    for index in range(count):
        event = rng.randint(0, 13) if eventful and index < count - 1 else 0
        if event == 1:
            m = rng.choice([other for other in (2, 3, 4, 1) if other != m])
        elif event == 2:
            n = rng.randint(5, 7)
        elif event == 3:
            beta = some_beta(rng)
        elif event == 4:
            eps = rng.choice((0.0, 1e-8, min(size, 1e100) ** 2))
        if event == 5 or (isinstance(tau, list) and len(tau) != m - 1):
            tau = _firm_tau(rng, m)
        rows = normal(rng, m, n) * [[decades(rng, -0.7, 0.7) * size] for _ in range(m)]
        shares = tau
        if event in (6, 7):
            if isinstance(tau, float) and chance(rng, 3):
                rows = np.vstack([rows, rows[:1]])
            _spoil(rng, rows)
        elif event == 8:
            rows[0] = 0.0
        elif event == 9:
            rows[rng.choice((-1, slice(None)))] = 0.0  # type: ignore[index]
        elif event == 10 and m > 2:
            rows[2] = -rows[1]
        elif event == 11 and m > 1:
            rows[1], shares = -rows[0], 0.0
        before = rng.choice(_BEFORE) if eventful else ""
        calls.append(Call(Problem(rows, shares, dtype), beta, eps, before))
    return PCDCase(tuple(calls))


@family(2, slow=True)
def sequence(rng: Random, dtype: str) -> Case:
    """Fifty calls, and now and then 300, that decay, spike, hold a nan or change m."""
    count = 300 if chance(rng, 12) else 50
    m, n = (2, 3) if count > 50 else (rng.randint(2, 4), rng.randint(5, 7))
    (size, eps), beta, tau = _size_and_eps(rng, dtype), some_beta(rng), _firm_tau(rng, m)
    if count > 50:
        beta, eps = 0.999, size * size
    steps = (noise(rng, m, n) + 0.3 * noise(rng, count, m, n)) * size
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


@family(2, slow=True)
def recorded(rng: Random, dtype: str) -> Case:
    """Stretches of Jacobians recorded in training on scikit-learn's digits, with 2, 3 and 5
    objectives, reduced to as many columns."""
    steps = rng.choice(_recordings())
    count = min(rng.choice((1, 4, 12, 30)), len(steps))
    start, tau = rng.randint(0, len(steps) - count), rng.choice((0.02, 0.1, 0.5))
    return PCDCase(tuple(Call(Problem(rows, tau, dtype)) for rows in steps[start : start + count]))
