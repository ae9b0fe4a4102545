"""The draws that PCD's families share."""

from collections.abc import Sequence
from random import Random
from statistics import NormalDist

import numpy as np
from numpy.typing import ArrayLike

from pcd_reference import Problem

from ....core.draws import chance, decades
from ....core.vectors import Array, unit
from ..cases import Call, PCDCase

KINDS = ("solver", "aggregator", "weighting")
_quantile = NormalDist().inv_cdf


def normal(rng: Random, m: int, n: int) -> Array:
    """Standard normal entries, each drawn by itself."""
    uniform = rng.uniform
    return np.array([_quantile(0.5 + uniform(-0.4999, 0.4999)) for _ in range(m * n)]).reshape(m, n)


def noise(rng: Random, *shape: int) -> Array:
    """Standard normal entries from a single draw, where there are too many to draw one by one."""
    return np.random.default_rng(rng.randint(0, 2**32)).standard_normal(shape)


def integers(rng: Random, m: int, n: int, reach: int = 4) -> Array:
    """Small whole numbers, which every dtype holds exactly."""
    return np.array([rng.randint(-reach, reach) for _ in range(m * n)], float).reshape(m, n)


def units(rng: Random, m: int, n: int) -> Array:
    """Rows of length 1."""
    return np.array([unit(row) for row in normal(rng, m, n)])


def across(rng: Random, row: Array) -> Array:
    """A unit vector at right angles to the row."""
    along, other = unit(row), normal(rng, 1, len(row))[0]
    return unit(other - (other @ along) * along)


def just_above(rng: Random, limit: float, reach: float) -> float:
    """A number up to `reach` decades above a limit, more often near it."""
    return limit * decades(rng, 0.02, rng.choice((0.5, reach / 2, reach)))


def plane(rng: Random, n: int) -> tuple[Array, Array]:
    """Two unit vectors at right angles: axes, so that the angle is exact, or any."""
    if chance(rng, 3):
        return np.eye(n)[0], np.eye(n)[1]
    first = units(rng, 1, n)[0]
    return first, across(rng, first)


def shuffled(rng: Random, rows: Sequence[Array] | Array) -> Array:
    """The rows with the secondaries in another order."""
    rest = list(range(1, len(rows)))
    return np.array(
        [rows[0], *(rows[rest.pop(rng.randint(0, k - 1))] for k in range(len(rest), 0, -1))]
    )


def some_tau(rng: Random, m: int) -> float | list[float]:
    """The default, another positive number, or a vector."""
    form = rng.randint(0, 2)
    if form == 2:
        return [rng.uniform(0.01, 1.0) for _ in range(m - 1)]
    return rng.choice((0.1, 0.25, 0.5, 0.9)) if form else 0.02


def firm_tau(rng: Random, m: int) -> float | list[float]:
    """Demands large enough for the scales to show in the answer."""
    return (
        [rng.uniform(0.1, 1.0) for _ in range(m - 1)]
        if chance(rng, 2)
        else rng.choice((0.5, 0.2, 0.9))
    )


def some_beta(rng: Random) -> float:
    """The default, or one that forgets sooner or later."""
    return rng.choice((0.999, 0.9, 0.5, 0.0, 0.99, 0.9, 0.3, 0.9999))


def single(
    rng: Random, rows: ArrayLike, dtype: str, tau: ArrayLike | None = None, eps: float | None = None
) -> PCDCase:
    """A case of one call, with settings drawn unless given."""
    tau = some_tau(rng, len(rows)) if tau is None else tau  # type: ignore[arg-type]
    eps = rng.choice((1e-8, 0.0, 1e-8, 0.0, 1e-8, 0.0, 1e-3, 1.0)) if eps is None else eps
    return PCDCase((Call(Problem(rows, tau, dtype), some_beta(rng), eps),))
