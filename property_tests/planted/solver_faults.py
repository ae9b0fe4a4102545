"""Solvers with one fault each."""

import numpy as np

from .correct import Solver, instance
from .projection import factor


@instance
class NeverDrops(Solver):
    def blockers(self, shift):
        return []


@instance
class StopsAfterThreeRounds(Solver):
    rounds = 3


@instance
class StopsAfterSixRounds(Solver):
    rounds = 6


@instance
class DependenceBelowFloat32(Solver):
    """Takes float64's threshold whatever the Gramian's dtype."""

    def resolution(self, u):
        return super().resolution(2.0**-53)


@instance
class NearlyOppositeIsInfeasible(Solver):
    """Gives up on secondaries within 1e-4 rad of opposite."""

    def resolution(self, u):
        return max(super().resolution(u), 5e-5)


@instance
class OnlyPairsCanConflict(Solver):
    def read(self, gramian):
        return factor(gramian.astype(np.float64))

    def opposed(self, units, demands, u):
        return False

    def project(self, goal, units, demands, u):
        answer = super().project(goal, units, demands, u)
        if answer is None and (units @ units.T).min() > -0.999:
            return goal, np.zeros(len(units))
        return None if Solver.opposed(self, units, demands, u) else answer


@instance
class OppositeIsInfeasibleAtZeroTau(Solver):
    def opposed(self, units, demands, u):
        return super().opposed(units, units.any(axis=1), u)


@instance
class LooseStoppingRule(Solver):
    def allowance(self, point, demands):
        return 1e-4 * np.linalg.norm(point)


@instance
class RidgeOnTheGramian(Solver):
    def read(self, gramian):
        return super().read(gramian + 1e-12 * np.eye(len(gramian)))


@instance
class SolvesInFloat32(Solver):
    def weights(self, multipliers):
        with np.errstate(over="ignore"):
            return super().weights(multipliers.astype(np.float32))


@instance
class DemandWithoutTheSquare(Solver):
    """Asks for g·d ≥ τ‖g‖."""

    def demands(self, tau, norms):
        return tau * (norms[1:] > 0)


@instance
class SolverUsesMeanTau(Solver):
    def demands(self, tau, norms):
        return tau.sum() / max(len(tau), 1) * norms[1:]


@instance
class ClipsMultipliers(Solver):
    def weights(self, multipliers):
        return super().weights(multipliers.clip(max=1e6))


@instance
class ZeroWeightsWhereInfeasible(Solver):
    def fallback(self, m):
        return np.zeros(m)


@instance
class AlwaysClaimsFeasible(Solver):
    def solve(self, gramian, tau):
        weights, _, certificate = super().solve(gramian, tau)
        return weights, True, certificate


@instance
class CertificateOfUnitRows(Solver):
    def certificate(self, rows, tau):
        return super().certificate(rows, tau) * np.linalg.norm(rows, axis=1)


@instance
class CertificateNegated(Solver):
    def certificate(self, rows, tau):
        return -super().certificate(rows, tau)


@instance
class BatchReversed(Solver):
    def batch(self, gramians, tau):
        return super().batch(gramians[::-1], tau)


@instance
class OverwritesTheGramian(Solver):
    def read(self, gramian):
        rows = super().read(gramian)
        if gramian.flags.writeable:
            gramian[...] = np.tril(gramian)
        return rows


@instance
class CachesByGramian(Solver):
    """Remembers its last answer, and forgets that τ may differ."""

    last = None, None

    def solve(self, gramian, tau):
        if self.last[0] != gramian.tobytes():
            self.last = gramian.tobytes(), super().solve(gramian, tau)
        return self.last[1]


@instance
class NormalisesTheGramian(Solver):
    def demands(self, tau, norms):
        return tau * norms[0] * (norms[1:] > 0)


@instance
class ZeroPrimaryNeedsNoSolve(Solver):
    def demands(self, tau, norms):
        return super().demands(tau, norms) * (norms[0] > 0)


@instance
class TinyRowsAreZero(Solver):
    def read(self, gramian):
        return super().read(gramian) * (np.diag(gramian) > 1e-30)[:, None]


@instance
class SixteenConstraintsAtMost(Solver):
    def project(self, goal, units, demands, u):
        kept = np.arange(len(units)) < 16
        return super().project(goal, units * kept[:, None], demands * kept, u)


@instance
class OverwritesTau(Solver):
    def __call__(self, gramian, tau):
        result = super().__call__(gramian, tau)
        tau *= 0.5
        return result


@instance
class ActiveMeansViolatedAtTheStart(Solver):
    def __call__(self, gramian, tau):
        result = super().__call__(gramian, tau)
        result.active = gramian[..., 0] < np.r_[0, tau] * gramian.diagonal(0, -2, -1)
        return result


@instance
class OneInfeasibleSpoilsTheBatch(Solver):
    def batch(self, gramians, tau):
        answers = super().batch(gramians, tau)
        if all(feasible for _, feasible, _ in answers):
            return answers
        return [(self.fallback(len(ray)), False, ray) for _, _, ray in answers]


@instance
class CertificateOfEveryRow(Solver):
    def certificate(self, rows, tau):
        certificate = super().certificate(rows, tau)
        return np.maximum(certificate, certificate.max() * np.r_[0, tau] / 2)


@instance
class StopsAfterSixteenRounds(Solver):
    rounds = 16


@instance
class SolverWeightsSumToOne(Solver):
    def weights(self, multipliers):
        return super().weights(multipliers) / (1 + multipliers.sum())


@instance
class TakesAnyMatrix(Solver):
    """Right on every Gramian, but it does not refuse other matrices as our own solver does."""

    strict = True

    def __call__(self, gramian, tau):
        m = len(gramian)
        square = gramian[:, :m]
        return super().__call__((square + square.T) / 2, np.resize(tau, m - 1))
