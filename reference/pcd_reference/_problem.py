"""The question and the answer that every solver shares."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from ._formats import Array, Mask, float_format, round_to
from ._lattice import Lattice

_VERSION = 1


class NoAnswer(RuntimeError):
    """A floating-point reference gave up. This says nothing about the problem."""


def checked_tau(tau: ArrayLike) -> float | tuple[float, ...]:
    """A number, or one number per secondary, each in [0, 1]."""
    if type(tau) is float and 0 <= tau <= 1:
        return tau
    try:
        values = np.asarray(tau, dtype=np.float64)
    except (TypeError, ValueError):
        values = np.array(math.nan)
    entries = values.ravel().tolist()
    if values.ndim > 1 or not all(0 <= entry <= 1 for entry in entries):
        raise ValueError(f"tau must be a number in [0, 1] or a vector of them; got {tau!r}")
    return tuple(entries) if values.ndim else float(values)


def tau_per_secondary(tau: float | tuple[float, ...], m: int) -> list[float]:
    """Spread a checked `tau` over the secondaries of m rows."""
    count = max(m - 1, 0)
    if not isinstance(tau, tuple):
        return [tau] * count
    if len(tau) != count:
        raise ValueError(f"tau must have one value per secondary, {count} here; got {len(tau)}")
    return list(tau)


@dataclass(frozen=True, eq=False, init=False)
class Problem:
    """Minimise ½‖d − g₁‖² subject to gⱼ·d ≥ τⱼ‖gⱼ‖², where g₁ is the first of `rows`.

    The rows are copied, rounded to `dtype` and held as read-only float64. They may hold nan and
    inf, which the solvers refuse. Two problems are equal when their bits are, all nans alike.
    """

    rows: Array
    tau: Array
    dtype: str

    def __init__(self, rows: ArrayLike, tau: ArrayLike = 0.02, dtype: str = "float64") -> None:
        rounded = round_to(rows, dtype)
        if rounded.ndim != 2:
            raise ValueError(f"rows must have shape (m, n); got shape {rounded.shape}")
        taus = np.array(tau_per_secondary(checked_tau(tau), len(rounded)))
        rounded.setflags(write=False)
        taus.setflags(write=False)
        self.__dict__.update(rows=rounded, tau=taus, dtype=dtype)

    @cached_property
    def gramian(self) -> Array:
        """rows @ rows.T in float64, where it may overflow or underflow. A read-only array."""
        with np.errstate(all="ignore"):
            gramian = self.rows @ self.rows.T
        gramian.setflags(write=False)
        return gramian

    def to_json(self) -> dict[str, Any]:
        """A dict of strict JSON, with nan and the infinities as strings."""
        rows = [[x if math.isfinite(x) else repr(x) for x in row] for row in self.rows.tolist()]
        return {
            "version": _VERSION,
            "dtype": self.dtype,
            "shape": list(self.rows.shape),
            "rows": rows,
            "tau": self.tau.tolist(),
        }

    @classmethod
    def from_json(cls, data: Mapping[str, Any]) -> "Problem":
        """The inverse of `to_json`. Anything else raises ValueError."""
        fields = ("version", "dtype", "shape", "rows", "tau")
        if not isinstance(data, Mapping):
            raise ValueError(f"a problem must be a JSON object; got {type(data).__name__}")
        if data.get("version", _VERSION) != _VERSION:
            raise ValueError(
                f"the problem has format version {data['version']!r}, and this release reads "
                f"version {_VERSION}; a newer one needs a newer pcd-harness"
            )
        if missing := [field for field in fields if field not in data]:
            raise ValueError(f"a problem needs {', '.join(fields)}; missing {', '.join(missing)}")
        try:
            m, n = data["shape"]
            rows = np.array([[float(x) for x in row] for row in data["rows"]] or np.zeros((0, n)))
            if rows.shape != (m, n):
                raise ValueError(f"got shape {rows.shape}")
        except (TypeError, ValueError, OverflowError) as error:
            raise ValueError(f"rows must be numbers of shape {data['shape']!r}: {error}") from None
        return cls(rows, data["tau"], data["dtype"])

    def _key(self) -> tuple[object, ...]:
        rows = np.where(np.isnan(self.rows), math.nan, self.rows)
        return self.dtype, rows.shape, rows.tobytes(), self.tau.tobytes()

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Problem) and self._key() == other._key()

    def __hash__(self) -> int:
        return hash(self._key())

    def __reduce__(self) -> tuple[Any, ...]:
        return Problem, (self.rows, self.tau, self.dtype)


def as_problem(rows: Problem | ArrayLike) -> Problem:
    """Wrap bare rows, and pass a problem through."""
    return rows if isinstance(rows, Problem) else Problem(rows)


def is_finite(rows: Array) -> bool:
    """Whether there is neither nan nor inf."""
    return bool(np.count_nonzero(np.isfinite(rows)) == rows.size)


def require_finite(rows: Array) -> None:
    """Refuse rows that pose no QP."""
    if not is_finite(rows):
        i, j = np.argwhere(~np.isfinite(rows))[0]
        raise ValueError(f"rows must be finite; got {rows[i, j]} in row {i}, column {j}")


def lattice_of(problem: Problem) -> Lattice:
    """The integer form of the rows, computed once per problem."""
    lattice: Lattice | None = problem.__dict__.get("_lattice")
    if lattice is None:
        require_finite(problem.rows)
        digits = 1 - math.frexp(float_format(problem.dtype).unit_roundoff)[1]
        lattice = problem.__dict__["_lattice"] = Lattice(problem.rows, digits)
    return lattice


@dataclass(frozen=True, slots=True, eq=False)
class Answer:
    """A solution of a `Problem`. Every vector but `direction` has one entry per row.

    Where feasible, direction = weights @ rows with weights[0] = 1, `active` marks the positive
    multipliers and `certificate` is zero. Otherwise the direction is g₁, the weights are
    [1, 0, …] and `certificate` is y ≥ 0 with Σ yⱼgⱼ = 0 and Σ yⱼτⱼ‖gⱼ‖² > 0.
    """

    feasible: bool
    direction: Array
    weights: Array
    active: Mask
    certificate: Array


def primary_answer(problem: Problem, certificate: Array | None = None) -> Answer:
    """The answer d = g₁: optimal without a certificate, the fallback with one."""
    m, n = problem.rows.shape
    weights = np.zeros(m)
    weights[:1] = 1.0
    direction = problem.rows[0].copy() if m else np.zeros(n)
    farkas = np.zeros(m) if certificate is None else certificate
    return Answer(certificate is None, direction, weights, np.zeros(m, dtype=bool), farkas)
