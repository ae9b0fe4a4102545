"""What a target is judged on. A case is plain data, so any failure can be stored and replayed."""

import hashlib
import random
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Literal, NamedTuple

import numpy as np

from pcd_reference import ExactPCD, Problem, round_to

from ._json import Array, Json, encode, require_version

_VERSION = 1
State = tuple[int, tuple[float, ...], tuple[int, ...]]
"""(count, mantissa, exponent), where the moving average of row i is mantissa[i] · 2^exponent[i]."""


class Call(NamedTuple):
    """One call of an aggregator: the rows and τ of `problem`, under `beta` and `eps`.

    A setting that differs from the previous call's is reassigned on the same object. `before`
    asks for a `reset()`, or for a round trip through `state_dict`, just ahead of the call.
    """

    problem: Problem
    beta: float = 0.999
    eps: float = 1e-8
    before: Literal["", "reset", "restore"] = ""


class _Content:
    """Identity by content: the family is a label, and two cases with equal numbers are equal."""

    def _parts(self) -> Iterator[object]:
        raise NotImplementedError

    @cached_property
    def fingerprint(self) -> int:
        """63 bits of a hash of the numbers, the same on every machine."""
        digest = hashlib.blake2b(digest_size=8)
        for part in self._parts():
            digest.update(part.tobytes() if isinstance(part, np.ndarray) else repr(part).encode())
        return int.from_bytes(digest.digest()) >> 1

    def rng(self, purpose: str) -> random.Random:
        """Randomness for a check, derived from the content so that a replay repeats it."""
        return random.Random(f"{self.fingerprint}/{purpose}")

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Content) and self.fingerprint == other.fingerprint

    def __hash__(self) -> int:
        return self.fingerprint


@dataclass(frozen=True, eq=False)
class PCDCase(_Content):
    """Calls fed in order to one fresh object, which starts from `state` if there is one.

    The primary is always the first row. A solver is given the Gramian of each call in turn.
    """

    calls: tuple[Call, ...]
    family: str = "custom"
    state: State | None = None

    def __post_init__(self) -> None:
        if not self.calls:
            raise ValueError("calls must hold at least one Call; got none")

    @property
    def dtype(self) -> str:
        """The dtype of the last call."""
        return self.calls[-1].problem.dtype

    @property
    def size(self) -> int:
        """How many numbers the case holds."""
        return sum(call.problem.rows.size for call in self.calls)

    def to_json(self) -> Json:
        """Lossless, strict JSON, which `case_from_json` reads."""
        calls = [{**call._asdict(), "problem": call.problem.to_json()} for call in self.calls]
        return {
            "version": _VERSION,
            "kind": "pcd",
            "family": self.family,
            "calls": calls,
            "state": encode(self.state),
        }

    def _parts(self) -> Iterator[object]:
        for problem, beta, eps, before in self.calls:
            yield problem.dtype, problem.rows.shape, float(beta), float(eps), before
            yield problem.rows
            yield problem.tau
        yield self.state


@dataclass(frozen=True, eq=False)
class CosmosCase(_Content):
    """Values and weights of one shape, rounded to `dtype`. No weights means the default ones."""

    values: Array
    weights: Array | None
    lambda_: float
    dtype: str = "float64"
    family: str = "custom"

    def __post_init__(self) -> None:
        object.__setattr__(self, "values", np.asarray(round_to(self.values, self.dtype)))
        if self.weights is not None:
            object.__setattr__(self, "weights", np.asarray(round_to(self.weights, self.dtype)))
            if self.weights.shape != self.values.shape:
                raise ValueError(
                    f"weights must have the values' shape, {self.values.shape}; "
                    f"got {self.weights.shape}"
                )
        if not 0 <= self.lambda_ < np.inf:
            raise ValueError(f"lambda_ must be a finite number ≥ 0; got {self.lambda_!r}")

    @property
    def size(self) -> int:
        """How many values the case holds."""
        return self.values.size

    def to_json(self) -> Json:
        """Lossless, strict JSON, which `case_from_json` reads."""
        return {
            "version": _VERSION,
            "kind": "cosmos",
            "family": self.family,
            "dtype": self.dtype,
            "values": encode(self.values),
            "weights": encode(self.weights),
            "lambda_": self.lambda_,
        }

    def _parts(self) -> Iterator[object]:
        yield self.dtype, self.values.shape, float(self.lambda_)
        yield self.values
        yield self.weights


Case = PCDCase | CosmosCase


def case_from_json(data: Mapping[str, Any]) -> Case:
    """The inverse of a case's `to_json`. Anything else raises ValueError."""
    require_version(data, _VERSION, "a case")
    try:
        family = str(data["family"])
        if data["kind"] == "cosmos":
            values = np.array(data["values"], np.float64)
            weights = None if data["weights"] is None else np.array(data["weights"], np.float64)
            return CosmosCase(values, weights, float(data["lambda_"]), data["dtype"], family)
        if data["kind"] != "pcd":
            raise ValueError(f"a case's kind must be pcd or cosmos; got {data['kind']!r}")
        state = None if data["state"] is None else as_state(*data["state"])
        return PCDCase(tuple(map(_call_from_json, data["calls"])), family, state)
    except KeyError as error:
        raise ValueError(f"a case needs the field {error}") from None
    except (TypeError, OverflowError) as error:
        raise ValueError(f"a field of the case has the wrong type: {error}") from None


def as_state(count: Any, mantissa: Any, exponent: Any) -> State:
    """A checked `State` of plain numbers."""
    ExactPCD().set_state(count, mantissa, exponent)
    return int(count), tuple(map(float, mantissa)), tuple(map(int, exponent))


def _call_from_json(data: Mapping[str, Any]) -> Call:
    settings = ExactPCD(beta=data["beta"], eps=data["eps"])
    if data["before"] not in ("", "reset", "restore"):
        raise ValueError(f"`before` must be empty, reset or restore; got {data['before']!r}")
    return Call(Problem.from_json(data["problem"]), settings.beta, settings.eps, data["before"])
