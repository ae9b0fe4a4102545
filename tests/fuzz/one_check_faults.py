"""Faults for the checks that no planted fault fails alone. Each is right on the plain call."""

from types import SimpleNamespace

import numpy as np
import torch

import pcd

ROWS = np.array([[1.0, 0.25, 0.5], [-2.0, 1.0, 0.0], [-0.5, -0.25, 3.0]])
VALUES = np.array([[1.0, 2.0], [0.5, 3.0]])


class KnowsOneJacobian(pcd.PCD):
    def forward(self, given):
        return super().forward(given) * (1 if np.array_equal(given.detach(), ROWS) else -1)


class KnowsOneGramian(pcd.PCDWeighting):
    def forward(self, given):
        return super().forward(given) * (1 if np.array_equal(given.detach(), ROWS @ ROWS.T) else -1)


class NegatedWeighting(pcd.PCDWeighting):
    def forward(self, given):
        return -super().forward(given)


class SymmetricInTheRows(pcd.PCD):
    def forward(self, given):
        return super().forward(given[given[:, 0].argsort(descending=True)])


class SlightlyOff(pcd.PCD):
    def forward(self, given):
        return super().forward(given) * (1 + 1e-6)


class AlwaysNan(pcd.PCD):
    def forward(self, given):
        return super().forward(given) * torch.nan


class RaisesOnThreeRows(pcd.PCD):
    def forward(self, given):
        return super().forward(given) if len(given) != 3 else {}["three"]


class Reports:
    def __init__(self, tau, beta, eps):
        self.inner = pcd.PCD(tau, beta, eps)

    def __call__(self, given):
        output = self.inner(given)
        names = ("status", "norms", "scales", "cosines", "progress", "multipliers", "active")
        self.last_step = SimpleNamespace(**{n: getattr(self.inner.last_step, n) for n in names})
        self.spoil(self.last_step)
        return output


class WrongStatus(Reports):
    def spoil(self, step):
        step.status = "zero_direction"


class WrongDiagnostics(Reports):
    def spoil(self, step):
        step.multipliers, step.active = 2 * step.multipliers, ~step.active


class CopiesForget(pcd.PCD):
    def __deepcopy__(self, memo):
        return CopiesForget(self.tau, self.beta, self.eps)


class MisreadsAnArray(pcd.PCD):
    def __init__(self, tau, beta, eps):
        super().__init__(tau[::-1].copy() if isinstance(tau, np.ndarray) else tau, beta, eps)


class CutsALongTau(pcd.PCD):
    def forward(self, given):
        if np.ndim(self.tau):
            self.tau = list(self.tau)[: len(given) - 1]
        return super().forward(given)


class NewDtypeResets(pcd.PCD):
    def forward(self, given):
        if given.dtype != getattr(self, "seen", given.dtype):
            self.reset()
        self.seen = given.dtype
        return super().forward(given)


def _solver(spoil):
    def solve(gramian, tau):
        solution = pcd.solve_qp(gramian, tau)
        names = ("weights", "feasible", "status", "active", "certificate")
        result = SimpleNamespace(**{name: getattr(solution, name) for name in names})
        vars(result).update(spoil(result, gramian))
        return result

    return solve


knows_one_gramian = _solver(
    lambda r, g: {} if np.array_equal(g, ROWS @ ROWS.T) else {"weights": 3 * r.weights}
)
halves = _solver(lambda r, g: {"weights": r.weights / 2})
overshoots = _solver(lambda r, g: {"weights": r.weights * np.resize([1, 3, -1], g.shape[-1])})
wrong_status = _solver(lambda r, g: {"status": "infeasible", "active": ~r.active})
short = _solver(lambda r, g: {"weights": r.weights[1:]})
not_a_number = _solver(lambda r, g: {"weights": r.weights * np.nan})
raises = _solver(lambda r, g: {}["no"])


class KnowsOneLoss(pcd.COSMOS):
    def forward(self, values):
        known = np.array_equal(values.detach(), VALUES)
        return super().forward(values) + (0 if known else 1 + values.flatten()[0])


class RaisesOnLosses(pcd.COSMOS):
    def forward(self, values):
        raise RuntimeError("no")
