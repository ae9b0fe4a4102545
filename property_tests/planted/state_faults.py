"""Aggregators with one fault each, in the moving averages and their upkeep."""

import copy
from decimal import Decimal

import numpy as np
import torch

from .correct import Buffered, Rows


class EpsilonOutsideTheRoot(Rows):
    """1/(√v + ε) for 1/√(v + ε)."""

    def root(self, average):
        return (average / self.correction()).sqrt() + Decimal(self.eps)


class EpsilonBeforeTheCorrection(Rows):
    def root(self, average):
        return ((average + Decimal(self.eps)) / self.correction()).sqrt()


class EpsilonAsAFloor(Rows):
    def root(self, average):
        return max(average / self.correction(), Decimal(self.eps)).sqrt()


class EpsilonIgnored(Rows):
    def root(self, average):
        return (average / self.correction() + Decimal("1e-8")).sqrt()


class BetaIgnored(Rows):
    def __setattr__(self, name, value):
        super().__setattr__(name, value)
        self.__dict__["beta"] = 0.999


class DividesByZeroRoot(Rows):
    """Gives nan with ε = 0 and a secondary that has always been zero."""

    def step(self, rows, u):
        output = super().step(rows, u)
        return output if all(map(self.root, self.averages[1:])) else output * np.nan


class NoBiasCorrection(Rows):
    def correction(self):
        return 1


class BiasCorrectionOneStepAhead(Rows):
    def correction(self):
        return 1 - Decimal(self.beta) ** (self.count + 1)


class AveragesStartAtTheFirstNorm(Rows):
    def advance(self, lengths):
        super().advance(lengths)
        if self.count == 1:
            self.averages = [length**2 for length in lengths]

    def correction(self):
        return 1


class NanCountsAsAStep(Rows):
    def finite(self, rows):
        finite = super().finite(rows)
        self.count += bool(not finite and self.count)
        return finite


class NanResets(Rows):
    def finite(self, rows):
        if not super().finite(rows):
            self.reset()
        return super().finite(rows)


class ResizesBeforeLookingForNan(Rows):
    def finite(self, rows):
        self.resize(len(rows))
        return super().finite(rows)


class ZeroPrimaryLeavesTheState(Rows):
    def step(self, rows, u):
        if len(rows) and self.finite(rows) and not rows[self.primary].any():
            return self.nothing(rows)
        return super().step(rows, u)


class InfeasibleStepLeavesTheState(Rows):
    def advance(self, lengths):
        self.before = self.count, self.averages
        super().advance(lengths)

    def fallback(self, rows):
        self.count, self.averages = self.before
        return super().fallback(rows)


class ZeroRowsDoNotDecay(Rows):
    def advance(self, lengths):
        before = self.averages
        super().advance(lengths)
        triples = zip(lengths, self.averages, before, strict=True)
        self.averages = [new if length else old for length, new, old in triples]


class NewRowCountKeepsTheAverages(Rows):
    def resize(self, m):
        self.averages = (self.averages + [Decimal(0)] * m)[:m]


class NewRowCountKeepsTheCount(Rows):
    def resize(self, m):
        count = self.count
        super().resize(m)
        self.count = count


class NewColumnCountResets(Rows):
    columns = None

    def measure(self, rows):
        if self.columns not in (None, rows.shape[1]):
            self.clear(len(rows))
        self.columns = rows.shape[1]
        return super().measure(rows)


class ResetForgetsTheCount(Rows):
    def reset(self):
        self.averages = [Decimal(0)] * len(self.averages)


class ResetDoesNothing(Rows):
    def reset(self):
        pass


class NewTauResets(Rows):
    def __setattr__(self, name, value):
        super().__setattr__(name, value)
        if name == "tau":
            self.reset()


class NewTauIgnored(Rows):
    def __init__(self, *args, **kwargs):
        super().__init__(*args, **kwargs)
        self.first_tau = self.tau

    def taus(self, count):
        return np.resize(self.first_tau if np.size(self.first_tau) else self.tau, count)


class StateSharedByInstances(Rows):
    shared = {}  # noqa: RUF012  The fault itself.
    count = property(lambda self: self.shared["t"], lambda self, t: self.shared.update(t=t))
    averages = property(lambda self: self.shared["v"], lambda self, v: self.shared.update(v=v))


class SavesSevenDigits(Rows):
    def get_extra_state(self):
        return {"count": self.count, "averages": [f"{v:.7e}" for v in self.averages]}


class SavesNoCount(Rows):
    def set_extra_state(self, state):
        super().set_extra_state(state | {"count": min(state["count"], 1)})


class LoadsNothing(Rows):
    def set_extra_state(self, state):
        pass


class SavesAPickledObject(Rows):
    """Its checkpoint does not open with `weights_only=True`."""

    def get_extra_state(self):
        return {"count": self.count, "averages": self.averages}


class FreshObjectRefusesTheState(Buffered):
    load_state_dict = torch.nn.Module.load_state_dict


class HalfCastsTheState(Buffered):
    _apply = torch.nn.Module._apply


class NormalisesBeforeTheUpdate(Rows):
    def advance(self, lengths):
        self.before = self.averages if self.count else None
        super().advance(lengths)

    def sizes(self, lengths):
        pairs = zip(lengths, self.before or self.averages, strict=True)
        return [self.normalised(length, self.root(v or length**2)) for length, v in pairs]


class AveragesNormsNotSquares(Rows):
    def advance(self, lengths):
        super().advance([length.sqrt() for length in lengths])

    def root(self, average):
        return super().root(average**2 / self.correction())


class CountStopsAtAHundred(Rows):
    def correction(self):
        return 1 - Decimal(self.beta) ** min(self.count, 100)


class CountStopsAt255(Rows):
    def correction(self):
        return 1 - Decimal(self.beta) ** min(self.count, 255)


class ZeroBetaMeansDefault(Rows):
    def __setattr__(self, name, value):
        super().__setattr__(name, (value or 0.999) if name == "beta" else value)


class ZeroEpsilonMeansTiny(Rows):
    def __setattr__(self, name, value):
        super().__setattr__(name, (value or 1e-38) if name == "eps" else value)


class NewBetaIgnoredOnceRunning(Rows):
    def __setattr__(self, name, value):
        held = self.__dict__.get("beta")
        super().__setattr__(name, value)
        if name == "beta" and self.__dict__.get("count"):
            self.__dict__["beta"] = held


class NewEpsilonResets(Rows):
    def __setattr__(self, name, value):
        super().__setattr__(name, value)
        if name == "eps":
            self.reset()


class ResetRestoresTheFirstSettings(Rows):
    def __init__(self, *args, **kwargs):
        super().__init__(*args, **kwargs)
        self.first = self.beta, self.eps

    def reset(self):
        super().reset()
        self.beta, self.eps = self.first


class ZeroDirectionLeavesTheState(InfeasibleStepLeavesTheState):
    fallback = Rows.fallback

    def vanishes(self, *sizes):
        if vanishes := super().vanishes(*sizes):
            self.count, self.averages = self.before
        return vanishes


class SingleRowSkipsTheState(Rows):
    def step(self, rows, u):
        return rows[0] if len(rows) == 1 and self.finite(rows) else super().step(rows, u)


class OnlyMoreRowsReset(Rows):
    def resize(self, m):
        self.averages = self.averages[:m]
        super().resize(m)


class OneStatePerRowCount(Rows):
    """Takes up the old averages when an earlier m comes back."""

    def resize(self, m):
        shelf = self.__dict__.setdefault("shelf", {})
        shelf[len(self.averages)] = self.count, self.averages
        self.count, self.averages = shelf.get(m, (0, [Decimal(0)] * m))

    def reset(self):
        self.shelf = {}
        super().reset()


class InfinityCountsAsAStep(Rows):
    def finite(self, rows):
        self.count += bool(np.isinf(rows).any() and self.count)
        return super().finite(rows)


class AveragesNeverFall(Rows):
    """AMSGrad's maximum."""

    def advance(self, lengths):
        before = self.averages
        super().advance(lengths)
        self.averages = list(map(max, before, self.averages))


class LoadsTheAveragesAsFloats(Rows):
    """Right until a square leaves float64's range."""

    def set_extra_state(self, state):
        super().set_extra_state(state)
        self.averages = [v if 0 < float(v) < np.inf else Decimal(0) for v in self.averages]


class FirstCallAfterLoadingResets(Rows):
    loaded = False

    def set_extra_state(self, state):
        super().set_extra_state(state)
        self.loaded = True

    def resize(self, m):
        if self.loaded:
            self.loaded = False
            self.reset()
        super().resize(m)


class RepeatedRowsAreCached(Rows):
    last = None, None

    def step(self, rows, u):
        if self.last[0] != rows.tobytes() or not self.count:
            self.last = rows.tobytes(), super().step(rows, u)
        return self.last[1]


class EvalFreezesTheAverages(Rows):
    def advance(self, lengths):
        if self.training or not self.count:
            super().advance(lengths)


class StoresBeforeValidating(Rows):
    def __setattr__(self, name, value):
        if name == "beta":
            self.__dict__[name] = value
        super().__setattr__(name, value)


class CopiesShareTheAverages(Rows):
    def advance(self, lengths):
        shared = self.averages
        super().advance(lengths)
        shared[:], self.averages = self.averages, shared

    def __deepcopy__(self, memo):
        return copy.copy(self)


class ArrayTauIsItsMean(Rows):
    def __setattr__(self, name, value):
        super().__setattr__(name, value.mean() if isinstance(value, np.ndarray) else value)


class WideThresholdOnceRunning(Rows):
    """From the second call on, secondaries within 2e-3 rad of opposite are infeasible."""

    def resolution(self, u):
        return max(super().resolution(u), 1e-3 if self.count > 1 else 0.0)
