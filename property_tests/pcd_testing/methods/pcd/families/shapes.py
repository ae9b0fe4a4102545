"""Single problems, by the way their rows lie to each other."""

import math
from random import Random

import numpy as np

from pcd_reference import Problem, float_format, round_to

from ....core.case import Case
from ....core.draws import chance, decades
from ....core.registry import family
from ....core.vectors import Array, norm, unit
from ..cases import Call, PCDCase
from ..tolerances import cancellation_limit, margin_limits, pass_mark
from .draws import (
    KINDS,
    across,
    integers,
    noise,
    normal,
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


def _just_above(rng: Random, limit: float, reach: float) -> float:
    """A number up to `reach` decades above a limit, more often near it."""
    return limit * decades(rng, 0.02, rng.choice((0.5, reach / 2, reach)))


@family(*KINDS, weight=5)
def barely_violated(rng: Random, dtype: str) -> Case:
    """A primary that misses one constraint by a little more than rounding, and meets the rest."""
    m = rng.randint(2, 4)
    rows = units(rng, m, m + rng.randint(1, 3))
    rows *= np.where(rows @ rows[0] < 0, -1.0, 1.0)[:, None]
    tau = rows[1:] @ rows[0] / 2
    hair = _just_above(rng, 4 * pass_mark(float_format(dtype).unit_roundoff), 5)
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


def _plane(rng: Random, n: int) -> tuple[Array, Array]:
    """Two unit vectors at right angles: axes, so that the angle is exact, or any."""
    if chance(rng, 3):
        return np.eye(n)[0], np.eye(n)[1]
    first = units(rng, 1, n)[0]
    return first, across(rng, first)


@family(*KINDS, weight=6, band=True)
def against_primary(rng: Random, dtype: str) -> Case:
    """A secondary at or near the opposite of the primary, which leaves a short direction."""
    n = rng.randint(2, 5)
    first, side = _plane(rng, n)
    angle = rng.choice((0.0, decades(rng, -2, 0), decades(rng, -8, -1), decades(rng, -4, 0), 0.0))
    size = rng.choice((1.0, 2.0, rng.uniform(0.2, 5.0)))
    rows = [first, size * (angle * side - first), *normal(rng, rng.choice((0, 0, 1, 2)), n)]
    tau = rng.choice((0.02, decades(rng, -4, -1), decades(rng, -9, -3), _just_above(rng, 1e-9, 4)))
    return single(rng, shuffled(rng, rows), dtype, tau)


@family(*KINDS, weight=9, band=True)
def no_demand(rng: Random, dtype: str) -> Case:
    """Every τ is 0: the direction vanishes, nearly vanishes, or runs between opposite
    secondaries."""
    count, n = rng.randint(1, 3), rng.randint(2, 5)
    if chance(rng, 3):  # Just too short to be a direction, or just too long to be none.
        u, (first, side) = float_format(dtype).unit_roundoff, _plane(rng, n)
        long = _just_above(rng, 2 * cancellation_limit(u, chance(rng, 4)), 3)
        angle = rng.choice((long, long, u * rng.uniform(1.0, 2.0)))
        return single(rng, [first, min(angle, 1.0) * side - first], dtype, tau=0.0)
    exact = chance(rng, 2)
    secondaries = round_to((integers if exact else normal)(rng, count, n), dtype)
    shares = [float(rng.randint(1, 3)) if exact else rng.uniform(0.2, 2) for _ in range(count)]
    primary, form = -(shares @ secondaries), rng.randint(0, 3)
    if form == 2:
        primary = primary + decades(rng, -9, -0.5) * norm(primary) * across(rng, secondaries[0])
    elif form == 3:
        primary = normal(rng, 1, n)[0]
        opposite = -secondaries[0] * rng.choice((1.0, 2.0, rng.uniform(0.3, 3)))
        if chance(rng, 2):  # A thin wedge, perhaps with one of its sides twice.
            tilt = decades(rng, -16, -6) * norm(opposite) * across(rng, opposite)
            opposite = np.tile(opposite + tilt, (rng.choice((1, 1, 2)), 1))
        secondaries = np.vstack([secondaries, opposite])
    return single(rng, shuffled(rng, [primary, *secondaries]), dtype, tau=0.0)


@family(*KINDS, weight=2, band=True)
def thin_wedge(rng: Random, dtype: str) -> Case:
    """Two or three secondaries with τ = 0 that cancel to within 1e-6 to 1e-18, among others that
    may demand something. An ordinary call follows, which shows what they left in the state."""
    n = rng.randint(2, 5)
    sides, others = normal(rng, rng.randint(1, 2), n), normal(rng, rng.randint(0, 2), n)
    last = decades(rng, -18, -6) * normal(rng, 1, n) - [rng.uniform(0.3, 2) for _ in sides] @ sides
    rows = np.vstack([normal(rng, 1, n), sides, last, others])
    tau = [0.0] * (len(sides) + 1) + [0.1 * chance(rng, 6) for _ in others]
    rows = np.vstack([rows, rows[1 : rng.choice((1, 1, 2, 3))]])
    calls = [Call(Problem(rows, tau + [0.0] * (len(rows) - 1 - len(tau)), dtype), 0.9)]
    if chance(rng, 3):
        calls.append(Call(Problem(normal(rng, len(rows), len(rows) + 1), 0.5, dtype), 0.9))
    return PCDCase(tuple(calls))


def _clear_tau(rng: Random, m: int) -> float | list[float]:
    """Often large enough to count as a demand in every dtype."""
    return rng.choice((0.02, 0.5, 0.2, 1.0)) if rng.randint(0, 3) else some_tau(rng, m)


@family(*KINDS, weight=6, band=True)
def opposite(rng: Random, dtype: str) -> Case:
    """Two secondaries that are opposite, exactly or up to rounding."""
    m = rng.choice((3, 3, 4, 5))
    rows = round_to(normal(rng, m, rng.randint(2, 6)), dtype)
    rows[2] = -rows[1] * rng.choice((1.0, rng.uniform(0.1, 10), rng.uniform(0.1, 10), 4.0))
    tau = _clear_tau(rng, m)
    if chance(rng, 6):
        return single(rng, rows, dtype, [0.5, *(rng.choice((0.0, 0.5)) for _ in range(m - 2))])
    return single(rng, shuffled(rng, rows), dtype, tau)


def _thin(rng: Random, dtype: str) -> float:
    """A margin: anywhere from 5e-9 up, or just outside the band of a Jacobian or a Gramian."""
    low, high = margin_limits(dtype, chance(rng, 3))
    above, below = _just_above(rng, high, 3), low * rng.uniform(0.4, 1.0)
    return min(
        rng.choice((decades(rng, -8.3, -1.3), above, above, below, decades(rng, -8.3, -1.3))), 0.4
    )


@family(*KINDS, weight=10, band=True)
def nearly_opposite(rng: Random, dtype: str) -> Case:
    """Two secondaries from 1e-8 to 1 radian short of opposite, and at the edges of the band."""
    n, angle = rng.randint(2, 5), 2 * _thin(rng, dtype)
    first, side = _plane(rng, n)
    other = (math.sin(angle) * side - math.cos(angle) * first) * rng.choice(
        (1.0, rng.uniform(0.3, 3))
    )
    tau = rng.choice((0.02, 0.5, 0.2, min(angle * rng.uniform(0.1, 2), 1.0)))
    return single(rng, [normal(rng, 1, n)[0], first, other], dtype, tau)


@family(*KINDS, weight=5, band=True)
def cancelling(rng: Random, dtype: str) -> Case:
    """Three or more secondaries with a positive combination that is zero, or nearly."""
    count = rng.randint(2, 4)
    n, exact = count + rng.randint(0, 2), chance(rng, 3)
    rows = (integers if exact else normal)(rng, count + 1, n)
    shares = [float(rng.randint(1, 3)) if exact else rng.uniform(0.3, 2) for _ in range(count)]
    rows = np.vstack([rows, -(shares @ round_to(rows[1:], dtype))])
    if chance(rng, 2):
        lift = [[rng.uniform(-2, 2)], *([_thin(rng, dtype) * norm(row)] for row in rows[1:])]
        rows = np.hstack([rows, lift])
    return single(rng, shuffled(rng, rows), dtype, _clear_tau(rng, len(rows)))
