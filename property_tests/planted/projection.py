"""The small QP in float64, in steps that a fault can override."""

from decimal import Decimal

import numpy as np
from scipy.optimize import nnls


def polar(rows):
    """Unit rows and their lengths. The lengths are decimals, whose squares cannot overflow."""
    peaks = np.abs(rows).max(axis=1, initial=0)
    scaled = rows / np.where(peaks > 0, peaks, 1)[:, None]
    norms = np.linalg.norm(scaled, axis=1)
    lengths = [Decimal(peak) * Decimal(norm) for peak, norm in zip(peaks, norms, strict=True)]
    return scaled / np.where(norms > 0, norms, 1)[:, None], lengths


def factor(gramian, ridge=0.0):
    """Rows whose Gramian is the given one, or the nearest that is not indefinite.

    With a `ridge`, no eigenvalue of their cosines is below that.
    """
    norms = np.sqrt(np.diag(gramian))
    safe = np.where(norms > 0, norms, 1)
    values, vectors = np.linalg.eigh(gramian / safe[:, None] / safe)
    if ridge:
        values += ridge - values.min(initial=0)
    else:
        values[values < 8e-16 * values.max(initial=0)] = 0
    return polar(vectors * np.sqrt(values))[0] * norms[:, None]


def nearest_to_origin(units):
    """The margin of some unit rows, and the convex combination that attains it."""
    if not len(units):
        return np.inf, np.zeros(0)
    system = np.vstack([units.T, np.ones(len(units))])
    shares = nnls(system, np.eye(len(system))[-1], maxiter=100 * len(units))[0]
    shares /= shares.sum()
    return np.linalg.norm(shares @ units), shares


def factor_for_solving(gramian, u, primary=0):
    """Where secondaries cancel, a ridge keeps their weights from growing on the rounding alone."""
    rows = factor(gramian)
    units = polar(rows[np.arange(len(rows)) != primary])[0]
    cancel = nearest_to_origin(units[units.any(axis=1)])[0] <= 7 * np.sqrt(u)
    return factor(gramian, 4 * u) if cancel else rows


class Projection:
    """The point nearest to a goal with `units @ point ≥ demands`, by a dual active-set method."""

    rounds = 10_000

    def resolution(self, u):
        """The margin up to which secondaries count as opposite."""
        return max(4 * u, 1e-7)

    def opposed(self, units, demands, u):
        return nearest_to_origin(units[demands > 0])[0] <= self.resolution(u)

    def allowance(self, point, demands):
        """The violation that is put down to rounding."""
        return 1e-14 * (np.linalg.norm(point) + demands)

    def blockers(self, shift):
        """The active constraints whose multipliers fall as another's rises."""
        return np.flatnonzero(shift > 1e-13)

    def on_face(self, goal, normals, demands):
        """The goal's projection where these constraints hold as equalities, with no cancelling."""
        basis, triangle = np.linalg.qr(normals.T, mode="complete")
        k = len(normals)
        fixed, free = basis[:, :k], basis[:, k:]
        return fixed @ np.linalg.solve(triangle[:k].T, demands) + free @ (free.T @ goal)

    def project(self, goal, units, demands, u):
        """The point and the multipliers, or None where there is no such point."""
        if self.opposed(units, demands, u):
            return None
        point, multipliers, active = goal, np.zeros(len(units)), []
        waived = ~units.any(axis=1)
        for _ in range(self.rounds):
            excess = demands - units @ point - self.allowance(point, demands)
            excess[active] = excess[waived] = 0
            if not (excess > 0).any():
                break
            new = int(excess.argmax())
            entered = self.enter(new, point, multipliers.copy(), active.copy(), units, demands)
            if isinstance(entered, tuple):
                multipliers, active = entered
                point = self.on_face(goal, units[active], demands[active])
            elif entered > 0:
                return None
            else:
                waived[new] = True
        # The sums of the steps lose digits where the active rows are nearly dependent.
        multipliers[active] = np.linalg.lstsq(units[active].T, point - goal, rcond=1e-300)[0]
        return point, multipliers

    def enter(self, new, point, multipliers, active, units, demands):
        """The next multipliers and active set, or the demand of a combination that cancels."""
        while True:
            shift = np.linalg.lstsq(units[active].T, units[new], rcond=1e-300)[0]
            away = units[new] - shift @ units[active]
            full = np.inf
            if np.linalg.norm(away) > 1e-13 * (1 + np.abs(shift).sum()):
                full = (demands[new] - units[new] @ point) / (away @ away)
            limits = [(multipliers[active[i]] / shift[i], i) for i in self.blockers(shift)]
            length, leaving = min([(full, -1), *limits])
            if length == np.inf:
                return demands[new] - np.where(shift < -1e-13, shift, 0) @ demands[active]
            multipliers[active] -= length * shift
            multipliers[new] += length
            if leaving < 0:
                return multipliers, [*active, new]
            point = point + length * away
            multipliers[active.pop(leaving)] = 0
