"""Faults of fast code that show only on long rows, on many objectives, or late in a run."""

from decimal import Decimal

import numpy as np
import torch

from .correct import Rows, Solver, Weighting, instance


class _InBlocks(Rows):
    """A pass that measures the rows and one that sums them, either of which may be at fault."""

    needs_a_large_case, likeliest_family = True, "block-edges"

    def measured(self, rows):
        return rows

    def written(self, output):
        return output

    def step(self, rows, u):
        measured = self.measured(rows)
        output = super().step(measured, u)
        if measured is not rows:
            weights = np.linalg.lstsq(measured.T, output)[0] if self.finite(measured) else None
            output = np.full(rows.shape[1], np.nan) if weights is None else weights @ rows
        return self.written(output)


class DropsTheLastPartialBlock(_InBlocks):
    def measured(self, rows):
        n = rows.shape[1]
        return rows[:, : n - n % 2**16] if n > 2**16 and n % 2**16 else rows


class DropsAFullLastBlock(_InBlocks):
    def measured(self, rows):
        n = rows.shape[1]
        return rows[:, : -(2**14)] if n > 2**14 and not n % 2**14 else rows


class DropsALoneLastColumn(_InBlocks):
    def measured(self, rows):
        return rows[:, :-1] if rows.shape[1] > 2**15 and rows.shape[1] % 2**15 == 1 else rows


class CountsBlockEdgesTwice(_InBlocks):
    def measured(self, rows):
        return np.hstack([rows, rows[:, 2**14 :: 2**14]]) if rows.shape[1] > 2**14 else rows


class SkipsBlocksWhoseEndsAreZero(_InBlocks):
    def measured(self, rows):
        if rows.shape[1] <= 2**14:
            return rows
        blocks = np.array_split(rows, range(4096, rows.shape[1], 4096), axis=1)
        return np.hstack([one * one[:, [0, -1]].any() for one in blocks])


class OutputIndexHasSixteenBits(_InBlocks):
    def written(self, output):
        return output[np.arange(len(output)).astype(np.uint16)]


class AddsBlockSumsInTheInputsDtype(_InBlocks):
    def forward(self, jacobian):
        output = super().forward(jacobian)
        if len(output) <= 2**14 or not output.any():
            return output
        total, squares = output.new_zeros(()), (output.double() / output.double().norm()) ** 2
        for block in squares.split(8):
            total += block.sum().to(output)
        return output / total.sqrt()


class _InMillions(_InBlocks):
    likeliest_family = "millions-of-columns"


class MeasuresTheFirstMillionColumns(_InMillions):
    def measured(self, rows):
        return rows[:, : 2**20] if rows.shape[1] > 2**20 else rows


class SamplesEveryOtherColumn(_InMillions):
    def measured(self, rows):
        return rows[:, ::2] * 2**0.5 if rows.shape[1] > 2**21 else rows


class ThreadsLeaveARemainderUnwritten(_InMillions):
    def written(self, output):
        n = len(output)
        return np.where(np.arange(n) < n - n % 16, output, 0.0) if n > 2**20 else output


class LooksForNanInTheFirstMillion(_InMillions):
    def measured(self, rows):
        missed = self.finite(rows[:, : 2**20]) and not self.finite(rows)
        return rows[:, : 2**20] if missed else rows


class LeavesOldOutputInZeroBlocks(_InBlocks):
    old = np.zeros(0)

    def step(self, rows, u):
        output = super().step(rows, u)
        if len(output) == len(self.old) > 2**13 and self.finite(self.old):
            output = np.where(rows.any(axis=0), output, self.old)
        self.old = output
        return output


class KnowsARepeatByItsFirstColumns(_InBlocks):
    old = np.zeros((0, 0))

    def measured(self, rows):
        same = rows.shape == self.old.shape and np.array_equal(rows[:, :64], self.old[:, :64])
        self.old = self.old if same and rows.shape[1] > 2**13 else rows
        return self.old


class _InACrowd:
    needs_a_large_case, likeliest_family = True, "dozens-of-objectives"


class ActiveSetHoldsThirtyTwo(_InACrowd, Rows):
    def enter(self, new, point, multipliers, active, units, demands):
        if len(active) == 32:
            return 0.0
        return super().enter(new, point, multipliers, active, units, demands)


class ActiveMaskHasSixtyFourBits(_InACrowd, Rows):
    def project(self, goal, units, demands, u):
        return super().project(goal, units[:64], demands[:64], u)


class WeightingIndexesRowsWithASignedByte(_InACrowd, Weighting):
    def raw(self, weights, rows, length):
        return super().raw(weights, rows, length) * (np.arange(1, len(rows) + 1) < 128)


@instance
class StopsAfterAHundredRounds(_InACrowd, Solver):
    rounds = 100


class KeepsAveragesForThirtyTwoRows(_InACrowd, Rows):
    def advance(self, lengths):
        super().advance(lengths)
        self.averages[32:] = [length**2 * self.correction() for length in lengths[32:]]


class WarmStartKeepsItsConstraints(_InACrowd, Rows):
    """With many rows, it tries the last active set first and keeps it wherever that is feasible."""

    held = np.zeros(0, bool)

    def project(self, goal, units, demands, u):
        answer = super().project(goal, units, demands, u)
        if answer and len(units) > 20:
            active = answer[1] > 0
            self.held = active | self.held if len(self.held) == len(units) else active
            return self.on_face(goal, units[self.held], demands[self.held]), answer[1]
        return answer


class _LateInARun(Rows):
    needs_a_large_case, likeliest_family = True, "thousands-of-calls"


class CountSaturates(_LateInARun):
    def advance(self, lengths):
        super().advance(lengths)
        self.count = min(self.count, 1023)


class BiasCorrectionEndsEarly(_LateInARun):
    def correction(self):
        return super().correction() if self.count < 2000 else 1


class AveragesAWindowOfCalls(_LateInARun):
    """Its ring buffer holds a thousand calls."""

    def clear(self, m):
        super().clear(m)
        self.window = []

    def advance(self, lengths):
        super().advance(lengths)
        self.window.append(lengths)
        if len(self.window) > 1000:
            share = (1 - Decimal(self.beta)) * Decimal(self.beta) ** 1000
            pairs = zip(self.averages, self.window.pop(0), strict=True)
            self.averages = [max(v - share * old**2, Decimal(0)) for v, old in pairs]


class SolvesEveryTenthCallOnceWarm(_LateInARun):
    def descend(self, rows, *rest):
        if self.count > 500 and self.count % 10:
            return self.weights @ rows
        output = super().descend(rows, *rest)
        if self.count >= 500:
            self.weights = np.linalg.lstsq(rows.T, output)[0]
        return output


class SkipsACallToTidyUp(_LateInARun):
    def forward(self, jacobian):
        output = super().forward(jacobian)
        return torch.zeros_like(output) if self.count == 1777 else output


class AveragesFreezeOnceSteady(_LateInARun):
    """After 1,500 calls, an average that would move by under a thousandth is left as it is."""

    def advance(self, lengths):
        old = self.averages
        super().advance(lengths)
        if self.count > 1500:
            pairs = zip(old, self.averages, strict=True)
            self.averages = [v if abs(new - v) < v / 1000 else new for v, new in pairs]
