"""Correct implementations of PCD, on which the harness must raise no alarm."""

import math
from decimal import Decimal
from types import SimpleNamespace

import numpy as np
import torch
from scipy.optimize import nnls

from pcd_reference import ExactPCD, margin

from .projection import Projection, factor_for_solving, nearest_to_origin, polar


def roundoff(tensor):
    return torch.finfo(tensor.dtype).eps / 2


def as_array(tensor):
    return tensor.detach().double().cpu().numpy().copy()


def instance(cls):
    """Solvers are called, not built."""
    return cls()


class Exact:
    """The exact answer, with the contract's resolution. It has only `__call__` and `reset`."""

    def __init__(self, tau, beta, eps):
        self._exact = ExactPCD(tau, beta, eps)

    def reset(self):
        self._exact.reset()

    def __call__(self, jacobian):
        rows, u = as_array(jacobian), roundoff(jacobian)
        step = self._exact.step(rows)
        output = step.output
        if step.status == "optimal" and margin(rows[step.demands > 0]) <= 2 * u:
            output = rows[0]
        elif step.status == "optimal" and not step.demands.any() and step.length <= 4 * u:
            output = np.zeros_like(output)
        return torch.tensor(output).to(jacobian)


class Rows(Projection, torch.nn.Module):
    """The whole interface, from a QR factorisation of the rows and averages kept as decimals."""

    def __init__(self, tau=0.02, beta=0.999, eps=1e-8, *, primary=0):
        super().__init__()
        self.tau, self.beta, self.eps, self.primary = tau, beta, eps, primary
        self.clear(0)

    def accepts(self, name, values):
        top = {"tau": values <= 1, "beta": values < 1, "eps": values < math.inf}[name]
        return bool(((values >= 0) & top).all())

    def __setattr__(self, name, value):
        if name in ("tau", "beta", "eps"):
            values = torch.as_tensor(value, dtype=torch.float64).detach().cpu()
            if not self.accepts(name, values):
                raise ValueError(f"{name} is out of range: {value!r}")
            value = values.tolist()
        super().__setattr__(name, value)

    def clear(self, m):
        self.count, self.averages = 0, [Decimal(0)] * m

    def reset(self):
        self.clear(0)

    def get_extra_state(self):
        return {"count": self.count, "averages": [str(v) for v in self.averages]}

    def set_extra_state(self, state):
        self.count, self.averages = state["count"], [Decimal(v) for v in state["averages"]]

    def read(self, jacobian):
        return as_array(jacobian)

    def write(self, output, jacobian):
        return torch.tensor(output).to(jacobian)

    def finite(self, rows):
        return np.isfinite(rows).all()

    def measure(self, rows):
        return polar(rows)

    def resize(self, m):
        if m != len(self.averages):
            self.clear(m)

    def advance(self, lengths):
        beta = Decimal(self.beta)
        self.count += 1
        self.averages = [
            beta * v + (1 - beta) * length**2
            for v, length in zip(self.averages, lengths, strict=True)
        ]

    def correction(self):
        return 1 - Decimal(self.beta) ** self.count

    def root(self, average):
        return (average / self.correction() + Decimal(self.eps)).sqrt()

    def normalised(self, length, root):
        return length / root if root else Decimal(0)

    def sizes(self, lengths):
        """The ‖g̃ᵢ‖."""
        pairs = zip(lengths, self.averages, strict=True)
        return [self.normalised(length, self.root(v)) for length, v in pairs]

    def order(self, m):
        """The primary's row, then the others."""
        return [self.primary, *(i for i in range(m) if i != self.primary)]

    def taus(self, count):
        if isinstance(self.tau, list) and len(self.tau) != count:
            raise ValueError(f"tau must have {count} values; got {self.tau}")
        return np.broadcast_to(self.tau, count)

    def demands(self, taus, sizes):
        return [Decimal(tau) * size for tau, size in zip(taus, sizes[1:], strict=True)]

    def reduce(self, units):
        """An orthonormal basis, and the rows in it."""
        basis, triangle = np.linalg.qr(units.T)
        return basis, triangle.T

    def vanishes(self, length, terms, demands, u):
        return length <= max(4 * u, 5e-10) * terms and demands.max(initial=0) <= 1e-10 * terms

    def fallback(self, rows):
        return rows[0]

    def nothing(self, rows):
        return np.zeros(rows.shape[1])

    def rescale(self, direction, length):
        half = float(length.sqrt())
        return direction / np.linalg.norm(direction) * half * half

    def step(self, rows, u):
        m = len(rows)
        taus = self.taus(m - 1) if m else []
        if not self.finite(rows):
            return np.full(rows.shape[1], np.nan)
        self.resize(m)
        units, lengths = self.measure(rows)
        self.advance(lengths)
        if not m:
            return np.zeros(rows.shape[1])
        order, sizes = self.order(m), self.sizes(lengths)
        if not sizes[order[0]]:
            return self.nothing(rows[order])
        sizes = [sizes[i] for i in order]
        demands = self.demands(taus, sizes)
        unit = max([sizes[0], *demands])
        demands = np.array([float(demand / unit) for demand in demands])
        primary = float(sizes[0] / unit)
        return self.descend(rows[order], units[order], lengths[order[0]], primary, demands, u)

    def descend(self, rows, units, length, primary, demands, u):
        basis, small = self.reduce(units)
        answer = self.project(primary * small[0], small[1:], demands, u)
        if answer is None:
            return self.fallback(rows)
        point, multipliers = answer
        if not multipliers.any():
            return rows[0]
        if self.vanishes(np.linalg.norm(point), primary, demands, u):
            return np.zeros(rows.shape[1])
        return self.rescale(self.expand(basis, point), length)

    def expand(self, basis, point):
        return basis @ (point / np.abs(point).max())

    def forward(self, jacobian):
        return self.write(self.step(self.read(jacobian), roundoff(jacobian)), jacobian)


class Single(Rows):
    """Holds unit rows, and forms the direction, in float32, unless the input is wider."""

    def forward(self, jacobian):
        self.working = np.float64 if jacobian.dtype == torch.float64 else np.float32
        return super().forward(jacobian)

    def reduce(self, units):
        return super().reduce(units.astype(self.working).astype(np.float64))

    def expand(self, basis, point):
        point = point / np.abs(point).max()
        return (basis.astype(self.working) @ point.astype(self.working)).astype(np.float64)


class Buffered(Rows):
    """Keeps its state in buffers, as most modules do."""

    get_extra_state = torch.nn.Module.get_extra_state
    set_extra_state = torch.nn.Module.set_extra_state

    @property
    def count(self):
        return int(self.steps)

    @count.setter
    def count(self, value):
        self.register_buffer("steps", torch.tensor(value))

    @property
    def averages(self):
        pairs = zip(self.digits.tolist(), self.powers.tolist(), strict=True)
        return [Decimal(digits).scaleb(power) for digits, power in pairs]

    @averages.setter
    def averages(self, values):
        digits = [float(v.scaleb(-v.adjusted())) for v in values]
        self.register_buffer("digits", torch.tensor(digits, dtype=torch.float64))
        self.register_buffer("powers", torch.tensor([v.adjusted() for v in values]).long())

    def _apply(self, fn, recurse=True):
        return self

    def load_state_dict(self, state, *args, **kwargs):
        self.clear(len(state["digits"]))
        return super().load_state_dict(state, *args, **kwargs)


class LeastDistance:
    """Non-negative least squares picks the active set. Settings are private; it has no `reset`."""

    class _Inner(Rows):
        def project(self, goal, units, demands, u):
            if self.opposed(units, demands, u):
                return None
            system = np.vstack([units.T, demands - units @ goal])
            if not (system[-1] > 0).any():
                return goal, np.zeros(len(units))
            shares = nnls(system, np.eye(len(system))[-1], maxiter=100 * len(units))[0]
            active = shares > 0
            if active.sum() <= len(goal) and np.linalg.cond(units[active]) < 1e6:
                point = self.on_face(goal, units[active], demands[active])
                if (demands - units @ point <= self.allowance(point, demands)).all():
                    return point, shares
            return super().project(goal, units, demands, u)

    def __init__(self, **settings):
        self._inner = self._Inner(**settings)

    def __call__(self, jacobian):
        return self._inner(jacobian)


class Weighting(Rows):
    """Weights from a factor of the Gramian."""

    def resolution(self, u):
        return 7 * math.sqrt(u)

    def opposed(self, units, demands, u):
        """Counts the rows without demand too, as a Gramian cannot tell which way they lean."""
        return demands.any() and Projection.opposed(self, units, units.any(axis=1), u)

    def read(self, gramian):
        matrix, u = as_array(gramian), roundoff(gramian)
        return factor_for_solving(matrix, u, self.primary) if np.isfinite(matrix).all() else matrix

    def vanishes(self, length, terms, demands, u):
        return length <= 4 * math.sqrt(u) * terms and not demands.any()

    def fallback(self, rows):
        return np.eye(len(rows))[0]

    def raw(self, weights, rows, length):
        """From weights of the unit rows to weights of the rows as given."""
        pairs = zip(weights, polar(rows)[1], strict=True)
        return np.array([float(Decimal(w) * length / own) if own else 0.0 for w, own in pairs])

    def descend(self, rows, units, length, primary, demands, u):
        answer = self.project(primary * units[0], units[1:], demands, u)
        if answer is None:
            weights = self.fallback(rows)
        else:
            size, weights = np.linalg.norm(answer[0]), np.r_[primary, answer[1].clip(0)]
            is_zero = not size or self.vanishes(size, weights.sum(), demands, u)
            weights = 0 * weights if is_zero else self.raw(weights / size, rows, length)
        return weights[np.argsort(self.order(len(rows)))]


class Solver(Projection):
    """`solve_qp` from a factor of the Gramian, with batches and certificates."""

    resolution, opposed = Weighting.resolution, Weighting.opposed

    def read(self, gramian):
        return factor_for_solving(gramian.astype(np.float64), np.finfo(gramian.dtype).eps / 2)

    def demands(self, tau, norms):
        return tau * norms[1:]

    def certificate(self, rows, tau):
        units, lengths = polar(rows)
        shares, secondaries = 1e-9 * np.r_[0, tau], 1 + np.flatnonzero(lengths[1:])
        shares[secondaries] += nearest_to_origin(units[secondaries])[1]
        return np.array([y / float(n) if n else 0 for y, n in zip(shares, lengths, strict=True)])

    def solve(self, gramian, tau):
        m, u = len(gramian), np.finfo(gramian.dtype).eps / 2
        tau = np.broadcast_to(tau, m - 1)
        if not np.isfinite(gramian).all():
            return np.full(m, np.nan), False, np.zeros(m)
        rows = self.read(gramian)
        units, lengths = polar(rows)
        norms = np.array(lengths, dtype=float)
        demands = self.demands(tau, norms)
        unit = max(norms[0], demands.max(initial=0)) or 1
        answer = self.project(rows[0] / unit, units[1:], demands / unit, float(u))
        if answer is None:
            return self.fallback(m), False, self.certificate(rows, tau)
        return self.weights(answer[1] * unit / np.where(norms > 0, norms, 1)[1:]), True, np.zeros(m)

    def weights(self, multipliers):
        return np.r_[1.0, multipliers]

    def fallback(self, m):
        return np.eye(m)[0]

    def batch(self, gramians, tau):
        return [self.solve(gramian, tau) for gramian in gramians]

    def __call__(self, gramian, tau):
        shape, m = gramian.shape[:-2], gramian.shape[-1]
        answers = self.batch(gramian.reshape(-1, m, m), tau)
        weights, feasible, certificate = map(np.array, zip(*answers, strict=True))
        return SimpleNamespace(
            weights=weights.reshape(*shape, m),
            feasible=feasible.reshape(shape),
            certificate=certificate.reshape(*shape, m),
        )


@instance
class FullSolver(Solver):
    """`Solver` as it is."""


@instance
class BareSolver(Solver):
    """Returns only a list of weights, and takes no batch."""

    def __call__(self, gramian, tau):
        if gramian.ndim != 2:
            raise ValueError("gramian must be a matrix")
        return self.solve(gramian, tau)[0].tolist()
