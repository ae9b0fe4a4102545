"""The matrices that are timed, and the right answers for those too long to referee directly."""

import math
from collections.abc import Iterator, Sequence

import numpy as np
import torch
from torch import Tensor

from pcd_reference import ExactPCD, Problem

TAU = 0.02
_LEAN = 0.5
_CHUNK = 2**16


def unit_problem(m: int, columns: int, rank: int, seed: int) -> Problem:
    """Unit rows of that rank, of which every other secondary conflicts with the primary.

    All the secondaries lean along a second axis too, so that the problem is feasible at any rank.
    """
    rng = np.random.default_rng([m, columns, rank, seed])
    rows = rng.standard_normal((m, rank)) / math.sqrt(rank)
    rows[:, 0] = _signs(m, seed) * rng.uniform(0.5, 1.5, m) * _LEAN
    rows[:, 1] = np.abs(rows[:, 1]) + 0.1
    rows[0] = np.eye(1, rank)
    rows = rows @ np.linalg.qr(rng.standard_normal((columns, rank)))[0].T
    return Problem(rows / np.linalg.norm(rows, axis=1, keepdims=True), TAU)


def jacobian(m: int, n: int, dtype: torch.dtype, device: str, seed: int) -> Tensor:
    """Gaussian rows of unequal lengths, of which every other secondary conflicts."""
    generator = torch.Generator(device).manual_seed(seed)
    rows = torch.randn(m, n, generator=generator, device=device)
    for row, sign in zip(rows[1:], _signs(m, seed)[1:], strict=True):
        row.add_(rows[0], alpha=sign * _LEAN)
    lengths = torch.logspace(1, 2, m, device=device)  # Entries and squares suit float16.
    return rows.mul_(lengths[:, None] / math.sqrt(n)).to(dtype)


def _signs(m: int, seed: int) -> np.ndarray:
    """Half are negative, in an order of the seed's. A lone secondary always conflicts."""
    signs = np.where(np.arange(m - 1) % 2, 1.0, -1.0)
    return np.array([1.0, *np.random.default_rng(seed).permutation(signs)])


class Referee:
    """The errors of PCD's outputs over a sequence of Jacobians with independent rows.

    The exact aggregator is run on a square factor of each float64 Gramian, which poses the same
    problem in other coordinates.
    """

    def __init__(self) -> None:
        self._exact = ExactPCD(TAU)
        self._weights: list[Tensor] = []

    def error(self, index: int, rows: Tensor, output: Tensor) -> float:
        """The relative error of the output at step `index`. Steps are first seen in order."""
        if index == len(self._weights):
            gramian = sum(chunk @ chunk.T for chunk in _chunks(rows))
            factor = np.linalg.cholesky(torch.as_tensor(gramian).cpu().numpy())
            weights = np.linalg.solve(factor.T, self._exact.step(factor).output)
            self._weights.append(torch.from_numpy(weights).to(rows.device))
        wrong = whole = 0.0
        for chunk, got in zip(_chunks(rows), _chunks(output), strict=True):
            expected = self._weights[index] @ chunk
            wrong += float((got - expected).square().sum())
            whole += float(expected.square().sum())
        return math.sqrt(wrong / whole)


def _chunks(tensor: Tensor) -> Iterator[Tensor]:
    return (chunk.double() for chunk in tensor.split(_CHUNK, dim=-1))


def shape_name(shape: Sequence[int]) -> str:
    """Such as "3 × 10⁷"."""
    return " × ".join(map(_power_name, shape))


def _power_name(number: int) -> str:
    power = round(math.log10(number))
    return f"10{'⁰¹²³⁴⁵⁶⁷⁸⁹'[power]}" if power >= 3 and number == 10**power else str(number)
