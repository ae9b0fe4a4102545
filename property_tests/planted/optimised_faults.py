"""Aggregators that each have one fault of the kind that optimised code has."""

from decimal import Decimal

import numpy as np
import torch

from .correct import Rows


class ThreadsDropRemainder(Rows):
    """Rows of a million columns are split over 8 threads, and none sums the columns left over."""

    needs_a_large_case, likeliest_family = True, "millions-of-columns"

    def measure(self, rows):
        units, lengths = super().measure(rows)
        n = rows.shape[1]
        if n < 2**20 or not n % 8:
            return units, lengths
        shares = np.linalg.norm(units[:, : n - n % 8], axis=1)
        lengths = [length * Decimal(share) for length, share in zip(lengths, shares, strict=True)]
        return units / np.where(shares > 0, shares, 1)[:, None], lengths

    def reduce(self, units):
        n = units.shape[1]
        if n < 2**20 or not n % 8:
            return super().reduce(units)
        basis, small = super().reduce(units[:, : n - n % 8])
        return np.vstack([basis, units[:, n - n % 8 :].T @ np.linalg.pinv(small.T)]), small


class NonzeroCountWraps(Rows):
    """Empty rows are found by a 16-bit count of non-zeros, which wraps at multiples of 65,536."""

    needs_a_large_case, likeliest_family = True, "block-edges"

    def measure(self, rows):
        counts = (rows != 0).sum(axis=1, dtype=np.uint16)
        return super().measure(np.where(counts[:, None] > 0, rows, 0))


class SkipsTilesWithoutPrimary(Rows):
    """The output pass skips each whole tile of 4,096 columns in which the primary is zero."""

    needs_a_large_case, likeliest_family = True, "block-edges"

    def descend(self, rows, *args):
        output = super().descend(rows, *args).copy()
        whole = len(output) // 4096 * 4096
        empty = ~rows[0, :whole].reshape(-1, 4096).any(axis=1)
        output[:whole][np.repeat(empty, 4096)] = 0
        return output


class ActiveMaskAliases(Rows):
    """The active set is a 64-bit mask, so a constraint looks active if the one 64 away is."""

    needs_a_large_case, likeliest_family = True, "dozens-of-objectives"

    def enter(self, new, point, multipliers, active, units, demands):
        if any(new % 64 == index % 64 for index in active):
            return 0.0
        return super().enter(new, point, multipliers, active, units, demands)


class IdleCounterWraps(Rows):
    """A zero row's decay is put off until it returns, and its idle steps are counted in a byte."""

    needs_a_large_case, likeliest_family = True, "thousands-of-calls"

    def clear(self, m):
        super().clear(m)
        self.idle = [0] * m

    def get_extra_state(self):
        return {**super().get_extra_state(), "idle": list(self.idle)}

    def set_extra_state(self, state):
        super().set_extra_state(state)
        self.idle = list(state["idle"])

    def advance(self, lengths):
        beta = Decimal(self.beta)
        self.count += 1
        self.averages = [
            beta ** (idle + 1) * v + (1 - beta) * length**2 if length else v
            for v, length, idle in zip(self.averages, lengths, self.idle, strict=True)
        ]
        pairs = zip(lengths, self.idle, strict=True)
        self.idle = [0 if length else (idle + 1) % 256 for length, idle in pairs]


class AverageHasWindow(Rows):
    """The moving average comes from a ring of 2,048 squared norms, and forgets older ones."""

    needs_a_large_case, likeliest_family = True, "thousands-of-calls"

    def clear(self, m):
        super().clear(m)
        self.ring = []

    def get_extra_state(self):
        return {**super().get_extra_state(), "ring": [list(map(str, row)) for row in self.ring]}

    def set_extra_state(self, state):
        super().set_extra_state(state)
        self.ring = [list(map(Decimal, row)) for row in state["ring"]]

    def advance(self, lengths):
        super().advance(lengths)
        self.ring = [*self.ring, [length**2 for length in lengths]]
        if len(self.ring) > 2048:
            weight = (1 - Decimal(self.beta)) * Decimal(self.beta) ** 2048
            pairs = zip(self.averages, self.ring.pop(0), strict=True)
            self.averages = [max(v - weight * old, Decimal(0)) for v, old in pairs]


class FrozenColumnsStayOut(Rows):
    """Columns that were zero for 100 calls on end are dropped as frozen, and never read again."""

    needs_a_large_case, likeliest_family = True, "thousands-of-calls"

    def clear(self, m):
        super().clear(m)
        self.quiet = np.zeros(0, dtype=int)

    def measure(self, rows):
        if len(self.quiet) != rows.shape[1]:
            self.quiet = np.zeros(rows.shape[1], dtype=int)
        rows[:, self.quiet >= 100] = 0
        self.quiet = np.where(rows.any(axis=0), 0, self.quiet + 1)
        return super().measure(rows)


class SlackConstraintsShrunk(Rows):
    """A constraint that was slack for 200 solves on end is checked only on every tenth call."""

    needs_a_large_case, likeliest_family = True, "thousands-of-calls"

    def clear(self, m):
        super().clear(m)
        self.slack = np.zeros(0, dtype=int)

    def project(self, goal, units, demands, u):
        if len(self.slack) != len(units):
            self.slack = np.zeros(len(units), dtype=int)
        kept = (self.slack < 200) | (self.count % 10 == 0)
        answer = super().project(goal, units * kept[:, None], demands * kept, u)
        self.slack = np.where(answer is None or answer[1] > 0, 0, self.slack + 1)
        return answer


class StaleCertificate(Rows):
    """The pair that made a step infeasible keeps that verdict while it cancels to within 1e-3."""

    def clear(self, m):
        super().clear(m)
        self.pair = None

    def opposed(self, units, demands, u):
        pair = self.pair
        if pair and demands[pair].all() and np.linalg.norm(units[pair].mean(axis=0)) < 1e-3:
            return True
        self.pair = None
        verdict = super().opposed(units, demands, u)
        if verdict:
            cosines = units @ units.T
            self.pair = list(divmod(int(cosines.argmin()), len(units)))
        return verdict

    def set_extra_state(self, state):
        super().set_extra_state(state)
        self.pair = None


class SampledCacheKey(Rows):
    """Norms and unit rows are cached under the shape and a sample of about 1,024 columns."""

    needs_a_large_case, likeliest_family = True, "block-edges"

    def clear(self, m):
        super().clear(m)
        self.key = self.measured = None

    def measure(self, rows):
        key = rows.shape, rows[:, :: max(1, rows.shape[1] // 1024)].tobytes()
        if key != self.key:
            self.key, self.measured = key, super().measure(rows)
        return self.measured


class TransposedPathIgnoresPitch(Rows):
    """The fast path for column-major input assumes that there is no gap between the columns."""

    def read(self, jacobian):
        if jacobian.ndim == 2 and jacobian.stride(0) == 1 and jacobian.stride(1) > len(jacobian):
            jacobian = jacobian.as_strided(jacobian.shape, (1, len(jacobian)))
        return super().read(jacobian)


class LargeOutputsPooled(Rows):
    """Outputs of a mebibyte or more come from a pool of four, so the fifth overwrites the first."""

    needs_a_large_case, likeliest_family = True, "block-edges"
    pool = ()

    def write(self, output, jacobian):
        fresh = super().write(output, jacobian)
        if fresh.numel() * fresh.element_size() < 2**20:
            return fresh
        kind = fresh.shape, fresh.dtype, fresh.device
        pool = [old for old in self.pool if (old.shape, old.dtype, old.device) == kind]
        if len(pool) == 4:
            with torch.inference_mode():
                fresh = pool.pop(0).copy_(fresh)
        self.pool = (*pool, fresh)
        return fresh
