"""Single problems, by the way their rows lie to each other."""

import math
from random import Random

import numpy as np

from pcd_reference import Problem, float_format

from ....core.case import Case
from ....core.draws import chance, decades
from ....core.registry import family
from ....core.vectors import norm, unit
from ..cases import Call, PCDCase
from ..tolerances import pass_mark
from .draws import (
    KINDS,
    across,
    integers,
    just_above,
    noise,
    normal,
    plane,
    shuffled,
    single,
    some_tau,
    units,
)


@family(*KINDS, weight=8)
def gaussian(rng: Random, dtype: str) -> Case:
    """Ordinary problems: two to five Gaussian rows, with many more columns than rows."""
    m = rng.randint(2, 5)
    rows = normal(rng, m, 3 * m + rng.randint(2, 8))
    return PCDCase((Call(Problem(rows, some_tau(rng, m), dtype)),))


@family(*KINDS, weight=6)
def crowded(rng: Random, dtype: str) -> Case:
    """Secondaries that lean one way and a primary that leans the other, in few columns, so that
    constraints enter the active set and have to leave it."""
    m, n = rng.randint(3, 7), rng.randint(2, 5)
    axis, rows = units(rng, 1, n)[0], normal(rng, m, n)
    rows[1:] += np.outer(np.abs(rows[1:] @ axis) - rows[1:] @ axis + rng.uniform(0.2, 1.5), axis)
    rows[0] -= rng.uniform(0, 3) * axis
    return single(rng, rows, dtype)


@family(*KINDS, weight=3, slow=True)
def many_objectives(rng: Random, dtype: str) -> Case:
    """Six to twenty rows, with many or all of the secondaries active."""
    if chance(rng, 3):  # A primary against every secondary, which takes the most iterations.
        m = rng.randint(17, 20)
        rows = noise(rng, m, 2 * m)
        rows[1:, 0] = np.abs(rows[1:, 0]) + 2.0
        rows[0] = rows[0] / 4 - rows[1:].sum(axis=0)
        return single(rng, rows, dtype, tau=rng.choice((0.02, 0.05)))
    m = rng.randint(6, 20)
    rows = noise(rng, m, rng.choice((m + 4, m, m // 2 + 1)))
    rows[1:, 0] = np.abs(rows[1:, 0]) + rng.uniform(0.3, 2.0)
    rows[0] -= rng.uniform(0, 2) * rows[1:].mean(axis=0)
    return single(rng, rows, dtype)


@family(*KINDS, weight=3)
def rank_deficient(rng: Random, dtype: str) -> Case:
    """Rows that span fewer dimensions than there are rows, exactly or up to rounding."""
    m = rng.randint(2, 6)
    rank = rng.randint(1, m - 1)
    n, draw = rank + rng.randint(0, 3), rng.choice((integers, normal))
    mixture = draw(rng, m, rank)
    if draw is normal or chance(rng, 2):  # Otherwise rounding would decide what is feasible.
        mixture[1:, 0] = np.abs(mixture[1:, 0]) + 1
    return single(rng, mixture @ (draw(rng, rank, n) + np.eye(rank, n)), dtype)


@family(*KINDS, weight=5)
def parallel(rng: Random, dtype: str) -> Case:
    """Rows that are duplicates, multiples or near multiples of each other."""
    m = rng.randint(2, 4)
    rows = list(rng.choice((integers, normal))(rng, m, rng.randint(m, m + 3)))
    if chance(rng, 2):
        rows[0] = rows[0] - 2 * rows[1]
    for _ in range(rng.randint(1, 3)):
        source = rows[rng.choice((1, 1, m - 1, 0))]
        twin = source * rng.choice((1.0, 1.0, 2.0, 0.25, rng.uniform(0.1, 10)))
        if chance(rng, 3):
            twin = twin + decades(rng, -9, -1) * norm(twin) * across(rng, twin)
        rows.append(twin)
    return single(rng, shuffled(rng, rows), dtype)


@family(*KINDS, weight=5)
def zero_rows(rng: Random, dtype: str) -> Case:
    """Zero secondaries and zero primaries, often with ε = 0."""
    m = rng.randint(2, 6)
    rows = normal(rng, m, rng.randint(m, m + 3))
    for _ in range(rng.randint(1, 2)):
        rows[rng.choice((1, m - 1, rng.randint(1, m - 1), 1, 0))] = 0.0
    tau = [rng.uniform(0.05, 1.0) for _ in range(m - 1)] if chance(rng, 2) else None
    return single(rng, rows, dtype, tau, eps=rng.choice((0.0, 1e-8)))


@family(*KINDS, weight=3)
def few_rows(rng: Random, dtype: str) -> Case:
    """One row or none, one column or none."""
    m, n = rng.choice(((1, 3), (0, 3), (1, 1), (1, 5), (0, 1), (0, 4), (2, 1), (3, 1), (2, 0)))
    return single(rng, normal(rng, m, n) * rng.choice((1.0, 1e-3, 100.0, 1.0, 0.0)), dtype)


@family("aggregator", "weighting", weight=3)
def non_finite(rng: Random, dtype: str) -> Case:
    """A nan or an infinity anywhere, also beside a zero primary or opposite secondaries."""
    m, n = rng.randint(1, 4), rng.randint(1, 5)
    rows = normal(rng, m, n)
    if chance(rng, 2):
        rows[0] = 0.0
    if m > 2 and chance(rng, 3):
        rows[2] = -rows[1]
    rows[rng.choice((m - 1, rng.randint(0, m - 1))), rng.randint(0, n - 1)] = rng.choice(
        (math.nan, math.inf, -math.inf)
    )
    if chance(rng, 4):  # At the far end of a long row.
        rows = np.hstack([np.outer(rows.any(axis=1), np.ones(rng.choice((64, 1024)))), rows])
    return single(rng, rows, dtype, tau=rng.choice((0.02, 0.0, 0.5)))


@family(*KINDS, weight=5)
def degenerate_vertex(rng: Random, dtype: str) -> Case:
    """More constraints meet at the answer than it takes to fix it, or miss it by a hair."""
    m, n = rng.randint(2, 6), rng.randint(2, 4)
    rows, vertex = units(rng, m, n), units(rng, 1, n)[0] * rng.uniform(0.2, 1.0)
    rows += np.outer(np.where(rows @ vertex < 0, -2, 0) * (rows @ unit(vertex)) + 0.2, unit(vertex))
    rows = np.array([unit(row) for row in rows])
    pushes = [rng.choice((0.0, rng.uniform(0.0, 1.0))) for _ in range(m - 1)]
    rows[0] = vertex - pushes @ rows[1:]
    length = norm(rows[0]) or 1.0
    rows[0] /= length
    hairs = [rng.choice((0.0, 1.0, -1.0, 1.0)) * decades(rng, -11, -2) for _ in range(m - 1)]
    tau = rows[1:] @ vertex / length + np.array(hairs) * rng.randint(0, 1)
    return single(rng, rows, dtype, np.clip(tau, 0.0, 1.0), eps=0.0)


@family(*KINDS, weight=3)
def nearly_parallel(rng: Random, dtype: str) -> Case:
    """Secondaries from 1e-12 to 0.01 radians apart that are all tight at the answer, or within a
    few roundings of it. The answer may be short."""
    n = rng.randint(2, 5)
    first, side = plane(rng, n)
    others = [unit(first + rng.uniform(0.3, 2) * across(rng, first)) for _ in range(n - 2)]
    apart = [decades(rng, *rng.choice(((-9, -5), (-12, -2)))) for _ in range(rng.randint(1, 2))]
    twins = [unit(first + angle * across(rng, first)) for angle in apart]
    rows = np.array([first, *twins, *others[: rng.randint(0, n - 2)]])
    length = rng.choice((1.0, 1.0, decades(rng, -2, 0), decades(rng, -8, -2)))
    answer = length * (first + rng.uniform(0, 0.4) * side)
    pushes = [rng.uniform(1.5, 3), *(rng.uniform(0.1, 2) * rng.randint(0, 1) for _ in rows[1:])]
    primary = answer - pushes @ rows
    hairs = [rng.choice((0.0, 1.0, -1.0)) * decades(rng, -17, -12) for _ in rows]
    tau = np.clip(rows @ answer / (norm(primary) or 1.0) + hairs, 0.0, 1.0)
    return single(rng, [primary, *rows], dtype, tau, eps=0.0)


@family(*KINDS, weight=5)
def barely_violated(rng: Random, dtype: str) -> Case:
    """A primary that misses one constraint by a little more than rounding, and meets the rest."""
    m = rng.randint(2, 4)
    rows = units(rng, m, m + rng.randint(1, 3))
    rows *= np.where(rows @ rows[0] < 0, -1.0, 1.0)[:, None]
    tau = rows[1:] @ rows[0] / 2
    hair = just_above(rng, 4 * pass_mark(float_format(dtype).unit_roundoff), 5)
    j = rng.randint(0, m - 2)
    tau[j] = 2 * tau[j] + min(hair, 0.3)
    return single(rng, rows, dtype, np.clip(tau, 0.0, 1.0), eps=0.0)


@family(*KINDS, weight=2)
def small_integers(rng: Random, dtype: str) -> Case:
    """Entries from −3 to 3, which tie, cancel and stand at right angles exactly."""
    m = rng.randint(2, 6)
    rows = integers(rng, m, rng.randint(2, 4), rng.randint(1, 3))
    return single(rng, rows, dtype, tau=rng.choice((0.2, 0.02, 0.5, 1.0)))


@family(*KINDS, weight=4)
def extreme_tau(rng: Random, dtype: str) -> Case:
    """τ of 0, of 1, and of both with others between."""
    m = rng.randint(2, 5)
    rows = normal(rng, m, m + rng.randint(1, 4))
    mixed = [rng.choice((1.0, 0.0, 0.5, 1e-3)) for _ in range(m - 1)]
    j = rng.randint(0, m - 2)
    if not chance(rng, 4):  # A τ of 0 shows only where its secondary opposes the primary.
        mixed[j] = 0.0
        rows[j + 1] -= (rows[j + 1] @ unit(rows[0]) + rng.uniform(0.5, 2.0)) * unit(rows[0])
    return single(rng, rows, dtype, rng.choice((0.0, 1.0, mixed, mixed, mixed)))
