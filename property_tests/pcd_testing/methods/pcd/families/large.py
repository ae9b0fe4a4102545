"""Dozens of objectives, and thousands of calls."""

import math
from random import Random

import numpy as np

from pcd_reference import Problem, round_to

from ....core.case import Case
from ....core.draws import chance, decades
from ....core.registry import family
from ....core.vectors import Array
from ..cases import Call, PCDCase
from .draws import KINDS, firm_tau, noise

_CROWDS = (
    *((128, "all"), (128, "last"), (128, "some"), (128, "crowded")),
    *((72, "run"), (100, "all"), (128, "opposite"), (65, "some")),
    *((48, "crowded"), (33, "all"), (24, "all"), (40, "run")),
    *((96, "one"), (70, "crowded"), (36, "run"), (128, "one")),
)
"""By variant, the number of rows and which of them are active."""


def _with_active(rng: Random, m: int, active: list[int]) -> Array:
    """Rows for which these secondaries are the active ones, where τ is small."""
    n = m + rng.randint(1, 8)
    rows = np.eye(m, n)[:, ::-1] + noise(rng, m, n) * 0.3 / math.sqrt(n)
    rows[:, 0] += rng.uniform(0.1, 0.2)
    pushes = np.zeros(m)
    pushes[active] = [rng.uniform(0.5, 1.0) / math.sqrt(len(active)) for _ in active]
    slacks = np.where(pushes, 0.0, 0.15)
    free = noise(rng, n) / math.sqrt(n)
    answer = free + np.linalg.lstsq(rows[1:], slacks[1:] - rows[1:] @ free)[0]
    rows[0] = answer / np.linalg.norm(answer) - 1.5 * pushes @ rows
    return rows


def _crowd(rng: Random, m: int, form: str) -> Array:
    secondaries = range(1, m)
    if form == "crowded":  # Far more constraints than columns, so that many enter and leave.
        rows = noise(rng, m, m // 4)
        rows[1:, 0] = np.abs(rows[1:, 0]) + 1.5
        rows[0, 0] = -math.sqrt(m)
        return rows
    count = {"all": m - 1, "last": 0, "one": 1}.get(form, rng.randint(m // 4, m // 2))
    rows = _with_active(rng, m, rng.sample(secondaries, count) or [m - 1])
    if form == "opposite":
        rows[-1] = -rows[rng.randrange(m // 2, m - 1)]
    return rows


@family(*KINDS, variants=len(_CROWDS))
def dozens_of_objectives(rng: Random, dtype: str, variant: int) -> Case:
    """From 24 to 128 rows, with all, some, any one or only the last of the secondaries active.
    Some have far fewer columns than rows, two opposite rows, or three calls between which the
    active set changes."""
    m, form = _CROWDS[variant]
    tau = [rng.uniform(0.005, 0.04) for _ in range(m - 1)] if variant % 3 else 0.02
    calls = []
    for _ in range(3 if form == "run" else 1):
        rows = _crowd(rng, m, form) * [[2.0 ** rng.randint(-2, 2)] for _ in range(m)]
        # The referee's integers grow with m times the digits of an entry.
        rows = round_to(rows, "float16") if m > 48 else rows
        calls.append(Call(Problem(rows, 0.5 if form == "opposite" else tau, dtype), beta=0.9))
    if form == "run":
        calls[-1] = calls[-1]._replace(before="restore")
    return PCDCase(tuple(calls))


_RUNS = (
    *((4200, "drifting"), (10_100, "jumping"), (2100, "steady")),
    *((2100, "jumping"), (2100, "still")),
)
"""By variant, about how many calls there are, and how the rows move."""


@family("aggregator", "weighting", variants=len(_RUNS))
def thousands_of_calls(rng: Random, dtype: str, variant: int) -> Case:
    """From 2,100 to 10,100 calls, with rows that stay as they are, jitter about one place, drift in
    size and direction, or jump. Between jumps, a secondary or a column may stay zero, or every
    constraint slack. A jump, a nan, and often saving and loading come last."""
    length, form = _RUNS[variant]
    m = 3 if length < 4000 else 2
    size, tau = 1.0 if dtype == "float16" else decades(rng, -1, 1), firm_tau(rng, m)

    def moved() -> Array:
        rows: Array = np.eye(m, m + 1) + 0.12 * noise(rng, m, m + 1).clip(-2, 2)
        rows[0] += [rng.uniform(-1, 0.8 if chance(rng, 3) else -0.3) for _ in rows[1:]] @ rows[1:]
        rows *= [[size * decades(rng, -1, 1)] for _ in rows]
        return rows

    stops, gaps = [moved()], list[int]()
    for stretch in range(1 if form in ("steady", "still") else 5):
        if form == "jumping":
            stops, gaps = [*stops, moved()], [*gaps, 0]
            stops[-1][-1] *= stretch != 1  # A loss that is met for a while.
            stops[-1][:, -1] *= stretch != 3  # A parameter that is frozen for a while.
        stops.append(moved() if form == "drifting" else stops[-1])
        gaps.append((length if form in ("steady", "still") else length // 5) + rng.randint(0, 20))
    if form == "jumping":  # Every constraint is slack for a while, and then none is.
        for side, gap in ((1, 250), (-1, 12)):
            rows = size * np.eye(m, m + 1)
            rows[0, 1:m] = side * size
            rows[1:] /= 100 if side > 0 else 1
            stops, gaps = [*stops, rows, rows], [*gaps, 0, gap]
    stops += [moved(), moved() * math.nan, moved(), moved()]
    # The bias correction shows only where ε is as large as a square.
    beta, eps = 0.9 if variant == 3 else 0.999, size * size if variant % 4 < 2 else 1e-8
    calls = [Call(Problem(rows, tau, dtype), beta, eps) for rows in stops]
    if length < 5000:  # Saving and loading is checked by making the whole run again.
        calls[-1] = calls[-1]._replace(before="restore")
    jitter = 0.0 if form == "still" or variant == 0 else 0.1
    return PCDCase(tuple(calls), gaps=(*gaps, 0, 0, 0, 0), jitter=jitter)
