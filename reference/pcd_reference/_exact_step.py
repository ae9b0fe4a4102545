"""What one call of `ExactPCD` found."""

import math
from collections.abc import Callable
from functools import cached_property, wraps
from operator import mul

import numpy as np

from ._dyadic import Dyadic, dyadic, root, split, to_float
from ._exact import margin_of, raw_certificate, solve_scaled
from ._formats import Array, Mask
from ._long_rows import scale
from ._problem import Problem, lattice_of


def _per_row(compute: Callable[["ExactStep"], list[float]]) -> "cached_property[Array]":
    """A lazy vector, which is all nan after input that was not finite."""

    @wraps(compute)
    def vector(step: "ExactStep") -> Array:
        if step.status == "non_finite":
            return np.full(len(step._rows), math.nan)
        return np.array(compute(step), dtype=np.float64)

    return cached_property(vector)


class ExactStep:
    """The status and output of a step, and diagnostics that are computed when first read.

    Vectors have one entry per row, in the rows' order. The diagnostics describe d̃, which is
    taken to be g̃₁ where the step is `infeasible` and 0 where it is `zero_primary`. Values beyond
    float64's range become inf or 0, and after `non_finite` they are nan.
    """

    status: str
    """Exact for the bits given: `infeasible` and `zero_direction` only where exactly so."""
    output: Array

    def __init__(
        self, problem: Problem, scales: list[Dyadic] | None, primary: int, tau: list[float]
    ) -> None:
        self._rows = rows = problem.rows
        self._primary, self._tau = primary, tau
        self._ray: list[int] | None = None
        # d̃ = Σ weights[i] · aᵢ · 2^unit / denominator, and g̃ᵢ = factors[i] · aᵢ.
        self._weights, self._unit, self._denominator = [0] * len(rows), 0, 1
        if scales is None:
            self.status, self.output = "non_finite", np.full(rows.shape[1], math.nan)
            return
        self._scales = scales
        self._lattice = lattice = lattice_of(problem)
        self._factors = [(s, p + e) for (s, p), e in zip(scales, lattice.exponents, strict=True)]
        self.status, self.output = self._solve()

    def _solve(self) -> tuple[str, Array]:
        lattice, primary = self._lattice, self._primary
        gram = lattice.gram
        if not gram or not gram[primary][primary]:
            return "zero_primary", np.zeros(self._rows.shape[1])
        (weights, denominator), unit = solve_scaled(gram, self._factors, primary, self._tau)
        if not denominator:
            self._ray = weights
            self._weights[primary], self._unit = self._factors[primary]
            return "infeasible", self._rows[primary].copy()
        self._weights, self._unit, self._denominator = weights, unit, denominator
        if weights.count(0) == len(weights) - 1:
            return "optimal", self._rows[primary].copy()
        square = lattice.square(weights)
        if not square:
            return "zero_direction", np.zeros(self._rows.shape[1])
        ratio, power = root(square, gram[primary][primary])
        return "optimal", lattice.combine(weights, lattice.exponents[primary] - power, ratio)

    @_per_row
    def norms(self) -> list[float]:
        """‖gᵢ‖."""
        gram, exponents = self._lattice.gram, self._lattice.exponents
        return [to_float(*root(gram[i][i], 1, 2 * e)) for i, e in enumerate(exponents)]

    @_per_row
    def scales(self) -> list[float]:
        """The sᵢ in g̃ᵢ = sᵢgᵢ."""
        return [to_float(*value) for value in self._scales]

    @cached_property
    def active(self) -> Mask:
        """The secondaries whose multipliers are positive."""
        return np.array([w > 0 and i != self._primary for i, w in enumerate(self._weights)], bool)

    @_per_row
    def multipliers(self) -> list[float]:
        """The weights of the normalised rows in d̃, with 1 at the primary."""
        return [
            1.0
            if i == self._primary
            else to_float(self._weights[i], self._unit - power, self._denominator * factor)
            for i, (factor, power) in enumerate(self._factors)
        ]

    @_per_row
    def demands(self) -> list[float]:
        """τⱼ‖g̃ⱼ‖ / ‖g̃₁‖, with 0 at the primary."""
        gram, tau = self._lattice.gram, self._tau.copy()
        tau.insert(self._primary, 0.0)
        return [
            self._over_primary((share * factor) ** 2 * gram[j][j], place + power, 1)
            for j, ((factor, power), (share, place)) in enumerate(
                zip(self._factors, map(dyadic, tau), strict=False)
            )
        ]

    @cached_property
    def length(self) -> float:
        """‖d̃‖ / ‖g̃₁‖."""
        if self.status == "non_finite":
            return math.nan
        square = self._lattice.square(self._weights)
        return self._over_primary(square, self._unit, self._denominator)

    @cached_property
    def terms(self) -> float:
        """(‖g̃₁‖ + Σ μⱼ‖g̃ⱼ‖) / ‖g̃₁‖. Far above `length`, it says that d̃ comes of cancellation."""
        if self.status == "non_finite":
            return math.nan
        gram = self._lattice.gram
        return sum(
            self._over_primary(weight * weight * gram[i][i], self._unit, self._denominator)
            for i, weight in enumerate(self._weights)
        )

    @_per_row
    def progress(self) -> list[float]:
        """g̃ⱼ·d̃ / ‖g̃ⱼ‖², to set against τⱼ; nan at the primary and at zero rows."""
        return [
            to_float(
                sum(map(mul, row, self._weights)),
                self._unit - power,
                self._denominator * factor * row[j],
            )
            if row[j] and j != self._primary
            else math.nan
            for j, (row, (factor, power)) in enumerate(
                zip(self._lattice.gram, self._factors, strict=True)
            )
        ]

    @cached_property
    def certificate(self) -> Array:
        """Farkas multipliers of the raw rows where `infeasible`, and zeros otherwise."""
        if self._ray is None:
            return np.zeros(len(self._rows))
        return raw_certificate(self._ray, self._lattice.exponents)

    @cached_property
    def margin(self) -> float:
        """The margin of the secondaries."""
        if self.status == "non_finite":
            return math.nan
        return margin_of(self._lattice, (j for j in range(len(self._rows)) if j != self._primary))

    @cached_property
    def problem(self) -> Problem:
        """The QP on the normalised rows, primary first. Rounding them to float64 perturbs it."""
        rows = self._rows
        if self.status != "non_finite" and len(rows):
            mantissas, powers = zip(*(split(*value) for value in self._scales), strict=True)
            rows = scale(rows, np.clip(powers, -4000, 4000)[:, None]) * np.array(mantissas)[:, None]
        order = sorted(range(len(rows)), key=lambda i: i != self._primary)
        return Problem(rows[order], self._tau)

    def _over_primary(self, square: int, exponent: int, denominator: int) -> float:
        """√square · 2^exponent / denominator, in units of ‖g̃₁‖."""
        if not square:
            return 0.0
        if self.status == "zero_primary":
            return math.inf
        primary = self._primary
        factor, power = self._factors[primary]
        ratio, place = root(square, self._lattice.gram[primary][primary])
        return to_float(ratio, place + exponent - power, denominator * factor)

    def __repr__(self) -> str:
        return f"ExactStep(status={self.status!r}, output={self.output!r})"
