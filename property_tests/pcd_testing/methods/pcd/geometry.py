"""A QP stripped of its scales, and how sensitive its answer is."""

import math
import random
from collections.abc import Iterator
from functools import cached_property
from itertools import combinations, islice

import numpy as np

from pcd_reference import Problem, float_format, solve_exact

from ...core.vectors import Array
from . import tolerances


class Geometry:
    """Minimise ‖d − lead · e₁‖ subject to eⱼ·d ≥ demands[j], where eᵢ is row i at unit length.

    The largest of `lead` and the demands is 1, and entry 0 of the demands is 0.
    """

    def __init__(self, rows: Array, lead: float, demands: list[float]) -> None:
        self.lead, self.demands = lead, np.array(demands)
        # Scaling by powers of two keeps the bits, so dependent rows stay dependent.
        self._shifts = -np.frexp(np.abs(rows).max(axis=1, initial=0.0))[1][:, None]
        self._rows = np.ldexp(rows, self._shifts)
        self._norms = np.sqrt((self._rows**2).sum(axis=1))
        self.units: Array = self._rows / np.where(self._norms, self._norms, 1.0)[:, None]

    def solve(self, rows: Array | None = None) -> tuple[Array, float]:
        """The exact d and the summed lengths of its terms, for these rows or for moved ones."""
        rows = (self._rows if rows is None else rows).copy()
        norms = np.where(self._norms, self._norms, 1.0)
        rows[0] *= self.lead / norms[0] / 2
        answer = solve_exact(Problem(rows, (self.demands / norms / 2)[1:]))
        return 2 * answer.direction, self.lead + 2 * float(answer.weights[1:] @ self._norms[1:])

    def after_rounding(self, dtype: str) -> Iterator[Array]:
        """Exact directions after each non-zero entry moves by one rounding, without end."""
        number, rng = float_format(dtype), random.Random(0)
        step = max(number.unit_roundoff, 2.0**-52)  # Less would round back in float64.
        half_subnormal = np.ldexp(number.smallest_subnormal, self._shifts) / 2
        moves = np.maximum(np.abs(self._rows) * step, half_subnormal) * (self._rows != 0)
        while True:
            yield self.solve(self._rows + moves * self._signs(rng))[0]

    def after_tilting(self, angle: float) -> Iterator[Array]:
        """Exact directions after each secondary moves by `angle` times its length, without end."""
        rng = random.Random(0)
        moves = self._norms[:, None] * (angle / math.sqrt(self._rows.shape[1]))
        moves[0] = 0.0
        while True:
            yield self.solve(self._rows + moves * self._signs(rng))[0]

    def after_opening(self, angle: float) -> Array:
        """The exact direction after each secondary leans towards the primary by `angle`.

        That relaxes all constraints at once, which random tilts of many rows seldom do.
        """
        moves = np.outer(self._norms * angle, self.units[0])
        moves[0] = 0.0
        return self.solve(self._rows + moves)[0]

    def after_lifting(self, height: float) -> tuple[Array, float]:
        """As `solve`, after each secondary rises by `height` into a dimension of its own.

        That changes only the Gramian's diagonal, by height².
        """
        lifts = np.diag(self._norms * height)[:, 1:]
        return self.solve(np.hstack([self._rows, lifts]))

    def _signs(self, rng: random.Random) -> Array:
        bits = np.frombuffer(rng.randbytes(self._rows.size), np.uint8) & 1
        return bits.reshape(self._rows.shape) * 2.0 - 1.0

    def tight(self, d: Array, reach: float) -> list[int]:
        """The non-zero secondaries whose slack at d is at most `reach`."""
        near = (self.units @ d - self.demands <= reach) & (self._norms > 0)
        return [j for j in np.flatnonzero(near).tolist() if j]

    def singular_values(self, chosen: list[int]) -> list[float]:
        """One for each chosen unit row, in descending order."""
        values = np.linalg.svd(self._square[chosen], compute_uv=False).tolist() if chosen else []
        return [*values, *[0.0] * (len(chosen) - len(values))]

    def gramian_shift(
        self, u: float, d: Array, terms: float, active: list[int], exchanging: bool
    ) -> float:
        """`tolerances.gramian_shift`, over the working sets that rounding can lead to.

        It can add a row that is nearly tight. With `exchanging`, it can also drop others for it.
        """
        shift = tolerances.gramian_shift(u, terms, self.singular_values(active))
        near = self.tight(d, tolerances.FACTOR * shift + tolerances.TIGHT * terms)
        others = [j for j in near if j not in active]
        sets = [near, *([*active, j] for j in others)]
        if exchanging:
            tried = islice(_exchanges(active, others), tolerances.EXCHANGES)
            sets += [chosen for chosen in tried if self._can_be_active(chosen, u, d, terms)]
        values = [sigma for chosen in sets for sigma in self.singular_values(chosen)]
        return max(shift, tolerances.gramian_shift(u, terms, values))

    def _can_be_active(self, chosen: list[int], u: float, d: Array, terms: float) -> bool:
        """Whether these rows are independent, and give d to within the Gramian's rounding.

        That rounding moves each slack by u · terms, and the multipliers by the inverse times that.
        """
        rows, wanted = self.units[chosen], d - self.lead * self.units[0]
        left, values, right = np.linalg.svd(rows, full_matrices=False)
        if len(values) < len(chosen) or values[-1] < u:
            return False
        multipliers = left @ (right @ wanted / values)
        reach = u * terms * np.abs(left / values**2 @ left.T).sum(axis=1)
        missed = float(np.linalg.norm(wanted - multipliers @ rows))
        return bool((multipliers >= -reach).all()) and missed <= math.sqrt(u) * terms

    @cached_property
    def _square(self) -> Array:
        """Rows with the same inner products as the unit rows, and no more columns than needed."""
        m, n = self.units.shape
        return self.units if n <= 4 * m else np.asarray(np.linalg.qr(self.units.T, mode="r")).T


def _exchanges(active: list[int], others: list[int]) -> Iterator[list[int]]:
    """The working sets that take in some of the others, nearest to the active set first."""
    for count in range(1, len(others) + 1):
        for added in combinations(others, count):
            for dropped in range(min(count, len(active)) + 1):
                for kept in combinations(active, len(active) - dropped):
                    yield [*kept, *added]
