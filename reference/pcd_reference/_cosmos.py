"""COSMOS and its gradient, in rationals."""

import math
from dataclasses import dataclass
from numbers import Real

import numpy as np
from flint import fmpq
from numpy.typing import ArrayLike

from ._dyadic import root, to_float
from ._formats import Array
from ._problem import is_finite


@dataclass(frozen=True, slots=True, eq=False)
class ExactCosmos:
    """The value and the gradient, each with the summed sizes of its terms, for tolerances."""

    value: float
    gradient: Array
    value_terms: float
    gradient_terms: Array


def exact_cosmos(values: ArrayLike, weights: ArrayLike | None, lambda_: float) -> ExactCosmos:
    """r·L − λ r·L / (‖r‖‖L‖), and its gradient r − λ (r − L (r·L) / ‖L‖²) / (‖r‖‖L‖).

    Only the root is rounded, to 128 bits. `weights=None` is the uniform preference that sums to
    one. The gradient has the shape of `values`. Everything is nan where an input is not finite,
    and where λ > 0 and the values or the weights are all zero.
    """
    if not (isinstance(lambda_, (float, Real)) and 0 <= lambda_ < math.inf):
        raise ValueError(f"lambda_ must be a finite number ≥ 0; got {lambda_!r}")
    losses = np.asarray(values, dtype=np.float64)
    shape = losses.shape
    preference = np.ones(shape) if weights is None else np.asarray(weights, dtype=np.float64)
    if preference.shape != shape:
        raise ValueError(f"weights must have the values' shape, {shape}; got {preference.shape}")
    undefined = lambda_ > 0 and not (losses.any() and preference.any())
    if undefined or not (is_finite(losses) and is_finite(preference)):
        return ExactCosmos(math.nan, np.full(shape, math.nan), math.nan, np.full(shape, math.nan))

    total = losses.size if weights is None else 1
    pairs = [
        (_rational(r) / total, _rational(x))
        for r, x in zip(preference.ravel().tolist(), losses.ravel().tolist(), strict=True)
    ]
    dot = sum((r * x for r, x in pairs), fmpq())
    dot_terms = sum((abs(r * x) for r, x in pairs), fmpq())
    pull, square = fmpq(), fmpq(1)  # λ / (‖r‖‖L‖) and ‖L‖²
    if lambda_:
        square = sum((x * x for _, x in pairs), fmpq())
        both = square * sum(r * r for r, _ in pairs)
        inverse, power = root(int(both.q), int(both.p))
        pull = _rational(float(lambda_)) * inverse * fmpq(2) ** power
    along, along_terms = dot / square, dot_terms / square
    gradient = [_float(r - pull * (r - x * along)) for r, x in pairs]
    terms = [_float(abs(r) + pull * (abs(r) + abs(x) * along_terms)) for r, x in pairs]
    return ExactCosmos(
        _float(dot * (1 - pull)),
        np.array(gradient).reshape(shape),
        _float(dot_terms * (1 + pull)),
        np.array(terms).reshape(shape),
    )


def _rational(value: float) -> fmpq:
    return fmpq(*value.as_integer_ratio())


def _float(value: fmpq) -> float:
    return to_float(int(value.p), 0, int(value.q))
