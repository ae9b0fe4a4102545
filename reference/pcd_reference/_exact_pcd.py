"""PCD over a sequence of Jacobians, in high precision."""

import math
from functools import lru_cache
from numbers import Integral, Real

import numpy as np
from numpy.typing import ArrayLike

from ._dyadic import Dyadic, add, dyadic, root
from ._exact_step import ExactStep
from ._problem import Problem, as_problem, checked_tau, is_finite, lattice_of, tau_per_secondary

_PLACES = 256


class ExactPCD:
    """The aggregator, with nothing rounded but its moving averages and their roots.

    The averages vᵢ ← βvᵢ + (1 − β)‖gᵢ‖² keep 192 bits and the scales 1/√(vᵢ/(1 − βᵗ) + ε) keep 128,
    both with unbounded exponents. The QP for those scales is solved exactly, and proved.
    """

    def __init__(
        self, tau: ArrayLike = 0.02, beta: float = 0.999, eps: float = 1e-8, *, primary: int = 0
    ) -> None:
        self.tau = tau
        self.beta = beta
        self.eps = eps
        self.primary = primary
        self.reset()

    @property
    def tau(self) -> float | tuple[float, ...]:
        """A number in [0, 1], or one for each row but the primary."""
        return self._tau

    @tau.setter
    def tau(self, value: ArrayLike) -> None:
        self._tau = checked_tau(value)

    @property
    def beta(self) -> float:
        """The decay of the averages. The bias correction uses its current value."""
        return self._beta

    @beta.setter
    def beta(self, value: float) -> None:
        if not (isinstance(value, (float, Real)) and 0 <= value < 1):
            raise ValueError(f"beta must be a number in [0, 1); got {value!r}")
        self._beta = float(value)

    @property
    def eps(self) -> float:
        """What is added under the root."""
        return self._eps

    @eps.setter
    def eps(self, value: float) -> None:
        if not (isinstance(value, (float, Real)) and 0 <= value < math.inf):
            raise ValueError(f"eps must be a finite number ≥ 0; got {value!r}")
        self._eps = float(value)

    @property
    def primary(self) -> int:
        """The primary's row."""
        return self._primary

    @primary.setter
    def primary(self, value: int) -> None:
        self._primary = _whole("primary", value)

    def reset(self) -> None:
        """Forget every step so far."""
        self._count = 0
        self._averages: tuple[Dyadic, ...] = ()

    def copy(self) -> "ExactPCD":
        """An independent aggregator with the same settings and state."""
        twin = object.__new__(type(self))
        twin.__dict__.update(self.__dict__)
        return twin

    def set_state(self, count: int, mantissa: ArrayLike, exponent: ArrayLike) -> None:
        """Resume after `count` steps, with vᵢ = mantissa[i] · 2^exponent[i]."""
        steps = _whole("count", np.asarray(count).item())
        tops, powers = np.asarray(mantissa, np.float64), np.asarray(exponent, np.float64)
        if tops.ndim != 1 or tops.shape != powers.shape:
            raise ValueError(
                "mantissa and exponent must be vectors of one length; "
                f"got shapes {tops.shape} and {powers.shape}"
            )
        if not is_finite(tops) or (tops < 0).any():
            raise ValueError(f"mantissa must be finite and ≥ 0; got {tops}")
        # Larger averages come of no finite rows, and the referee's integers grow with them.
        if not is_finite(powers) or (powers % 1).any() or (powers > 10_000).any():
            raise ValueError(f"exponent must hold whole numbers up to 10000; got {powers}")
        pairs = zip(map(dyadic, tops.tolist()), powers.tolist(), strict=True)
        self._averages = tuple((top, place + int(power)) for (top, place), power in pairs)
        self._count = steps

    def step(self, rows: Problem | ArrayLike) -> ExactStep:
        """Take one step. Of a `Problem` only the rows count: τ is this aggregator's own."""
        problem = as_problem(rows)
        m = len(problem.rows)
        tau = tau_per_secondary(self._tau, m) if m else []
        if self._primary >= m > 0:
            raise ValueError(f"primary must be below the number of rows, {m}; got {self._primary}")
        if not is_finite(problem.rows):
            return ExactStep(problem, None, self._primary, tau)
        lattice = lattice_of(problem)
        count, previous = self._count + 1, self._averages
        if len(previous) != m:
            count, previous = 1, ((0, 0),) * m

        kept, place = dyadic(self._beta)
        fresh = (1 << -place) - kept
        correction = _bias_correction(self._beta, count)
        eps, eps_place = dyadic(self._eps)
        averages, scales = [], []
        for i, (old, old_place) in enumerate(previous):
            square, square_place = lattice.gram[i][i], 2 * lattice.exponents[i]
            new, new_place = add(
                kept * old, place + old_place, fresh * square, place + square_place
            )
            averages.append((new, new_place))
            # With c = 1 − βᵗ, the scale is √(c / (v + cε)).
            under, under_place = add(new, new_place, correction * eps, eps_place - _PLACES)
            scales.append(root(correction, under, -_PLACES - under_place) if under else (0, 0))

        step = ExactStep(problem, scales, self._primary, tau)
        self._count, self._averages = count, tuple(averages)
        return step

    def __repr__(self) -> str:
        return f"ExactPCD(tau={self.tau}, beta={self.beta}, eps={self.eps}, primary={self.primary})"


def _whole(name: str, value: int) -> int:
    if not isinstance(value, (int, Integral)) or value < 0:
        raise ValueError(f"{name} must be a whole number ≥ 0; got {value!r}")
    return int(value)


@lru_cache(maxsize=1024)
def _bias_correction(beta: float, count: int) -> int:
    """1 − βᵗ in units of 2⁻²⁵⁶. It is at least 2⁻⁵³, so fixed point loses nothing that matters."""
    top, place = dyadic(beta)
    power = 1 << _PLACES
    for bit in f"{count:b}":
        power = power * power >> _PLACES
        if bit == "1":
            power = power * top >> -place
    return (1 << _PLACES) - power
