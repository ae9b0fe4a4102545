"""DualProj, UPGrad and MGDA in floating point, and variants of them with one fault each."""

import numpy as np
import torch
from scipy.optimize import nnls

from pcd_testing import Target

from .projection import factor


class DualProj:
    """Non-negative least squares on unit rows in float64, in steps that a fault can override."""

    method, kind = "dualproj", "aggregator"
    ridge = 1e-11
    """At the level of rounding, this keeps rows that cancel from getting huge multiples."""

    def __call__(self, matrix):
        rows = matrix.double().numpy(force=True)
        exponents = np.frexp(np.abs(rows).max(axis=1))[1]
        scaled = np.ldexp(rows, -exponents[:, None])
        lengths = np.linalg.norm(scaled, axis=1)
        # Sizes are in units of the row that sets the answer's, so that nothing overflows.
        power = self.power(exponents[lengths > 0].tolist() or [0])
        units = scaled / np.where(lengths > 0, lengths, 1)[:, None]
        sizes = np.ldexp(lengths, np.minimum(exponents - power, 500))
        return matrix.new_tensor(np.ldexp(self.combine(units, sizes), power))

    def combine(self, units, sizes):
        return self.solve(units, sizes) @ units

    def power(self, exponents):
        return max(exponents)

    def solve(self, units, sizes):
        """The multiples of the unit rows that add up to the answer."""
        return self.project(units, sizes / len(sizes))

    def project(self, units, start):
        return start + self.least_squares(units.T, -(start @ units))

    def least_squares(self, matrix, goal):
        ridge = self.ridge * np.eye(matrix.shape[1])
        size = np.abs(goal).max() or 1.0
        padded = np.append(goal / size, np.zeros(len(ridge)))
        return size * nnls(np.vstack([matrix, ridge]), padded, maxiter=100 * len(ridge))[0]


class UPGrad(DualProj):
    method = "upgrad"

    def solve(self, units, sizes):
        return sum(self.project(units, start) for start in np.diag(sizes / len(sizes)))


class MGDA(DualProj):
    method = "mgda"

    def power(self, exponents):
        return min(exponents)

    def solve(self, units, sizes):
        if not sizes.all():
            return np.zeros(len(sizes))
        shares = sizes.min() / sizes
        found = self.least_squares(np.vstack([units.T, shares]), np.eye(units.shape[1] + 1)[-1])
        return found * (sizes.min() / (found @ shares))


class FromGramian:
    kind = "weighting"

    def __call__(self, gramian):
        matrix = gramian.double().numpy(force=True)
        sizes = np.sqrt(matrix.diagonal())
        safe = np.where(sizes > 0, sizes, 1)
        return gramian.new_tensor(self.solve(factor(matrix) / safe[:, None], sizes) / safe)


class InFloat32:
    """As careful, but with float32 rows and sums unless the input is float64."""

    def __call__(self, matrix):
        self.work = np.float64 if matrix.dtype == torch.float64 else np.float32
        self.ridge = max(4 * np.finfo(self.work).eps, 1e-11)
        return super().__call__(matrix)

    def combine(self, units, sizes):
        units = units.astype(self.work)
        multiples = self.solve(units.astype(float), sizes)
        top = multiples.max() or 1.0
        return ((multiples / top).astype(self.work) @ units).astype(float) * top


class StoppedEarly:
    """Fifty sweeps of coordinate descent."""

    def least_squares(self, matrix, goal):
        found = np.zeros(matrix.shape[1])
        for j in [*np.flatnonzero(matrix.any(axis=0))] * 50:
            column = matrix[:, j]
            found[j] = max(found[j] + column @ (goal - matrix @ found) / (column @ column), 0.0)
        return found


class LargeRidge:
    """This adds 1e-8 to the Gramian of the unit rows."""

    ridge = 1e-4


class DropsTheLastRow:
    def least_squares(self, matrix, goal):
        if matrix.shape[1] < 4:
            return super().least_squares(matrix, goal)
        return np.append(super().least_squares(matrix[:, :-1], goal), 0.0)


class OneSweep:
    """Each constraint is met once, in the order of the rows."""

    def least_squares(self, matrix, goal):
        found = np.zeros(matrix.shape[1])
        for j, column in enumerate(matrix.T):
            found[j] = max(column @ (goal - matrix @ found), 0.0) / (column @ column or 1.0)
        return found


class NegativeMultipliers:
    """What nnls leaves active is solved with the most nearly active row too, whatever its sign."""

    def least_squares(self, matrix, goal):
        found = super().least_squares(matrix, goal)
        chosen = found > 0
        if chosen.any() and not chosen.all():
            chosen[np.where(chosen, np.inf, (matrix @ found - goal) @ matrix).argmin()] = True
            found[chosen] = np.linalg.lstsq(matrix[:, chosen], goal, rcond=1e-6)[0]
        return found


class SlightlyShort:
    def solve(self, units, sizes):
        return super().solve(units, sizes) * (1 - 1e-5)


class ShortRowsAreZero:
    def __call__(self, matrix):
        return super().__call__(matrix * (matrix.double().norm(dim=1, keepdim=True) > 1e-4))


class SmallEntriesAreZero:
    def combine(self, units, sizes):
        return super().combine(np.where(np.abs(units) < 0.01, 0.0, units), sizes)


class RidgeGrowsWithTheColumns:
    def combine(self, units, sizes):
        self.ridge = 1e-4 * units.shape[1]
        return super().combine(units, sizes)


class SquaresInTheInputsDtype:
    def __call__(self, matrix):
        return super().__call__(matrix) + 0 * matrix.square().sum()


class ReturnsFloat64:
    def __call__(self, matrix):
        return super().__call__(matrix).double()


class OverwritesItsInput:
    def __call__(self, matrix):
        result = super().__call__(matrix)
        matrix.mul_(0.5)
        return result


class RemembersTheLastCall:
    """The answer is drawn towards the one before, as a warm start that stops early would be."""

    last = None

    def solve(self, units, sizes):
        found, last = super().solve(units, sizes), self.last
        self.last = found
        return found if last is None or last.shape != found.shape else found + 1e-3 * (last - found)


class ProjectsOnlyTheMean:
    def solve(self, units, sizes):
        return DualProj.solve(self, units, sizes)


_SOUND = (DualProj, UPGrad, MGDA)
_SHARED = {
    StoppedEarly: "direction",
    LargeRidge: "direction",
    DropsTheLastRow: "no-conflict",
    OneSweep: "reorder-rows",
    NegativeMultipliers: "{}-optimality",
    SlightlyShort: "{}-optimality",
    ShortRowsAreZero: "scale-problem",
    SmallEntriesAreZero: "rotate-columns",
    RidgeGrowsWithTheColumns: "zero-columns",
}
_PLANTED = {
    **{(fault, base): check for fault, check in _SHARED.items() for base in _SOUND},
    **{
        (f, FromGramian, base): _SHARED[f] for f in (LargeRidge, DropsTheLastRow) for base in _SOUND
    },
    (ProjectsOnlyTheMean, UPGrad): "upgrad-linear",
    (SquaresInTheInputsDtype, DualProj): "finite-output",
    (ReturnsFloat64, UPGrad): "output-form",
    (OverwritesItsInput, FromGramian, MGDA): "input-untouched",
    (RemembersTheLastCall, MGDA): "direction",
}


def _target(*bases):
    """Make the class that mixes these, under a name such as MGDAFromGramianLargeRidge."""
    name = "".join(base.__name__ for base in reversed(bases))
    made = globals().setdefault(name, type(name, bases, {}))
    return Target(made.kind, f"{__file__}:{name}", name, method=made.method)


_VARIANTS = ((), (FromGramian,), (InFloat32,))
CORRECT = {
    one.name: one for mixed in _VARIANTS for base in _SOUND for one in [_target(*mixed, base)]
}
FAULTS, CAUGHT_BY = {}, {}
for _bases, _check in _PLANTED.items():
    _fault = _target(*_bases)
    FAULTS[_fault.name], CAUGHT_BY[_fault.name] = _fault, _check.format(_fault.method)
