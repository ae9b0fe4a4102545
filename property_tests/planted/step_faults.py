"""Aggregators and weightings with one fault each, in what a single step computes."""

from decimal import Decimal
from types import SimpleNamespace

import numpy as np

from .correct import Rows, Weighting, roundoff


class NoiseRescaled(Rows):
    """Stretches a direction that is only rounding noise to ‖g₁‖."""

    def vanishes(self, length, terms, demands, u):
        return length == 0


class ShortDirectionDropped(Rows):
    def vanishes(self, length, terms, demands, u):
        return length <= max(4 * u, 1e-6) * terms


class OppositeWithin1e4IsInfeasible(Rows):
    def resolution(self, u):
        return max(super().resolution(u), 5e-5)


class InfeasibleAtZeroTau(Rows):
    def opposed(self, units, demands, u):
        return super().opposed(units, units.any(axis=1), u)


class ZeroSecondaryIsInfeasible(Rows):
    def opposed(self, units, demands, u):
        return not units.any(axis=1).all() or super().opposed(units, demands, u)


class KeepsEveryConstraint(Rows):
    def blockers(self, shift):
        return []


class ReturnsFourthIterate(Rows):
    rounds = 4


class IgnoresFaintSecondaries(Rows):
    def project(self, goal, units, demands, u):
        faint = (demands > 0) & (demands < 1e-7)
        return super().project(goal, units * ~faint[:, None], demands * ~faint, u)


class TauReversed(Rows):
    def taus(self, count):
        return super().taus(count)[::-1]


class OnlyFirstTau(Rows):
    def taus(self, count):
        return super().taus(count)[:1].repeat(count)


class TauBelowOne(Rows):
    def taus(self, count):
        return super().taus(count).clip(max=0.999)


class ZeroTauMeansDefault(Rows):
    def taus(self, count):
        return super().taus(count) if self.tau else np.full(count, 0.02)


class DemandOfUnitRows(Rows):
    """Right on a first step with ε = 0, where every normalised row has length 1."""

    def demands(self, taus, sizes):
        return super().demands(taus, [sizes[0] if size else size for size in sizes])


class NotRescaled(Rows):
    def expand(self, basis, point):
        return basis @ point

    def rescale(self, direction, length):
        return direction * float(length)


class RescaledWithEpsilon(Rows):
    def expand(self, basis, point):
        return basis @ point

    def rescale(self, direction, length):
        norm = np.linalg.norm(direction)
        return super().rescale(direction, length) * (norm / (norm + 1e-8))


class FallbackIsZero(Rows):
    def fallback(self, rows):
        return np.zeros_like(rows[0])


class FallbackNotBitForBit(Rows):
    def fallback(self, rows):
        units, lengths = self.measure(rows[:1])
        return self.rescale(units[0], lengths[0])


class ZeroPrimaryFollowsSecondaries(Rows):
    def nothing(self, rows):
        return rows.mean(axis=0)


class InfinityPassesAsFinite(Rows):
    def read(self, jacobian):
        rows = super().read(jacobian)
        return np.where(np.isinf(rows), 0, rows)


class NanOnlyInItsColumns(Rows):
    def step(self, rows, u):
        output = super().step(rows, u)
        return output if self.finite(rows) else np.where(np.isfinite(rows).all(axis=0), 0, output)


class FailsWithNoRows(Rows):
    def measure(self, rows):
        rows.max(axis=0)
        return super().measure(rows)


class SingleRowNormalised(Rows):
    def descend(self, rows, units, *rest):
        return units[0] if len(rows) == 1 else super().descend(rows, units, *rest)


class PrimaryIgnored(Rows):
    def order(self, m):
        return list(range(m))


class PrimarySwapped(Rows):
    """Swaps the primary with row 0, so a vector τ meets the wrong rows."""

    def order(self, m):
        order = list(range(m))
        order[0], order[self.primary] = self.primary, 0
        return order


class NeverAgainstThePrimary(Rows):
    """Falls back to g₁ where the answer conflicts with it."""

    def descend(self, rows, units, *rest):
        output = super().descend(rows, units, *rest)
        return rows[0] if self.measure(output[None])[0][0] @ units[0] < 0 else output


class AcceptsNanTau(Rows):
    def accepts(self, name, values):
        return super().accepts(name, values.nan_to_num() if name == "tau" else values)


class AcceptsBetaOfOne(Rows):
    def accepts(self, name, values):
        return super().accepts("tau" if name == "beta" else name, values)


class ValidatesOnlyWhenBuilt(Rows):
    def accepts(self, name, values):
        return hasattr(self, name) or super().accepts(name, values)


class WeightsOfUnitRows(Weighting):
    def raw(self, weights, rows, length):
        return weights


class WeightsSumToOne(Weighting):
    def raw(self, weights, rows, length):
        weights = super().raw(weights, rows, length)
        return weights / weights.sum()


class UniformWeightsWhereInfeasible(Weighting):
    def fallback(self, rows):
        return np.full(len(rows), 1 / len(rows))


class WeightingWithAJacobiansResolution(Weighting):
    resolution = Rows.resolution


class WeightingWithoutMemory(Weighting):
    def resize(self, m):
        self.clear(m)


class WeightingSquaresTheNorms(Weighting):
    """Takes the Gramian's diagonal for the norms."""

    def sizes(self, lengths):
        return [size * size for size in super().sizes(lengths)]


class ActsOnlyOnConflict(Rows):
    def descend(self, rows, units, *rest):
        return rows[0] if (units @ units[0] >= 0).all() else super().descend(rows, units, *rest)


class DropsOnlyTheLastWhereInfeasible(Rows):
    def project(self, goal, units, demands, u):
        answer = super().project(goal, units, demands, u)
        if answer is None and len(units) > 2:
            return super().project(goal, units[:-1], demands[:-1], u)
        return answer


class ParallelRowsShareTheFirstDemand(Rows):
    def project(self, goal, units, demands, u):
        repeats = np.tril(units @ units.T > 1 - 1e-14, -1).any(axis=1)
        return super().project(goal, units * ~repeats[:, None], demands * ~repeats, u)


class ZeroTauDropsTheConstraint(Rows):
    def project(self, goal, units, demands, u):
        kept = (demands > 0) | (not demands.any())
        return super().project(goal, units * kept[:, None], demands, u)


class ZeroRowShiftsTau(Rows):
    """Takes zero secondaries out of the rows, but not out of τ."""

    def demands(self, taus, sizes):
        remaining = iter(taus)
        return super().demands([next(remaining) if size else 0.0 for size in sizes[1:]], sizes)


class TwelveObjectivesAtMost(Rows):
    def project(self, goal, units, demands, u):
        return super().project(goal, units[:11], demands[:11], u)


class MoreRowsThanColumnsIsInfeasible(Rows):
    def opposed(self, units, demands, u):
        crowded = np.count_nonzero(demands) > units.shape[1]
        return crowded or super().opposed(units, demands, u)


class RescaledToTheAverageNorm(Rows):
    def rescale(self, direction, length):
        return super().rescale(direction, (self.averages[self.primary] / self.correction()).sqrt())


class FallsBackToRowZero(Rows):
    def fallback(self, rows):
        return rows[min(self.primary, 1)]


class LooksForAZeroPrimaryInRowZero(Rows):
    def step(self, rows, u):
        output = super().step(rows, u)
        return output * 0 if len(rows) and not rows[0].any() else output


class ZeroPrimaryHidesNan(Rows):
    def step(self, rows, u):
        output = super().step(rows, u)
        return self.nothing(rows) if len(rows) and not rows[self.primary].any() else output


class SingleRowHidesInfinity(Rows):
    def step(self, rows, u):
        output = super().step(rows, u)
        return rows[0] if len(rows) == 1 else output


class AcceptsNegativeEpsilon(Rows):
    def accepts(self, name, values):
        return super().accepts(name, values.abs() if name == "eps" else values)


class ShortTauIsRepeated(Rows):
    def taus(self, count):
        if isinstance(self.tau, list) and 1 < len(self.tau) < count:
            return np.resize(self.tau, count)
        return super().taus(count)


class AlwaysReportsOptimal(Rows):
    last_step = SimpleNamespace(status="optimal")


class WeightsClipped(Weighting):
    def raw(self, weights, rows, length):
        return super().raw(weights, rows, length).clip(max=1e4)


class WeightingRescalesNoise(Weighting):
    def vanishes(self, length, terms, demands, u):
        return False


class LooksForNanOnTheDiagonal(Weighting):
    def read(self, gramian):
        return super().read(gramian.nan_to_num() if gramian.diag().isfinite().all() else gramian)


class OffByTenRoundings(Rows):
    """Within the pass mark, but not within what our own aggregator promises."""

    strict = True

    def write(self, output, jacobian):
        return super().write(output * (1 + 10 * roundoff(jacobian)), jacobian)


class ReportsSquaredNorms(Rows):
    def step(self, rows, u):
        norms = np.square(rows).sum(axis=1)
        names = ("norms", "scales", "cosines", "progress", "multipliers", "active")
        self.last_step = SimpleNamespace(**dict.fromkeys(names, norms))
        return super().step(rows, u)


class MeasuresRowsByTheirLargestEntry(Rows):
    """A norm that changes with the basis."""

    def sizes(self, lengths):
        return [
            size * Decimal(top) for size, top in zip(super().sizes(lengths), self.tops, strict=True)
        ]

    def measure(self, rows):
        units, lengths = super().measure(rows)
        self.tops = np.abs(units).max(axis=1, initial=0.0).tolist()
        return units, lengths


class AveragesOverTheColumns(Rows):
    """The mean of the squares for their sum, which shows wherever ε counts."""

    def measure(self, rows):
        self.columns = max(rows.shape[1], 1)
        return super().measure(rows)

    def root(self, average):
        return super().root(average / self.columns)


class LongestRowLeads(Rows):
    def step(self, rows, u):
        self.primary = int(np.abs(rows).max(axis=1).argmax()) if rows.size else 0
        return super().step(rows, u)


class WeightingLeavesOutThePrimary(Weighting):
    partner = "Rows"

    def raw(self, weights, rows, length):
        return super().raw(np.r_[0, weights[1:]], rows, length)
