"""The matrices that are timed, and the right answers for those too long to referee directly."""

import math
from collections.abc import Callable, Iterator, Sequence

import numpy as np
import torch
from torch import Tensor

from pcd_reference import ExactPCD, Problem

TAU = 0.02
SETTINGS = {"tau": TAU, "beta": 0.999, "eps": 1e-8}
_LEAN = 0.5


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


class LongRowReferee:
    """Judges the outputs for a sequence of Jacobians with independent rows, given by index.

    The exact method is run on a square factor of each float64 Gramian, which poses the same
    problem in other coordinates.
    """

    def __init__(self, rows: Callable[[int], Tensor], count: int, method: str = "pcd") -> None:
        exact = ExactPCD(TAU)
        self.rows, self.count, self.method = rows, count, method
        self._weights: list[Tensor] = []
        self._output = lambda factor: exact.step(factor).output

    def gramian(self, index: int) -> Tensor:
        """Return the float64 Gramian of a step's rows."""
        return torch.stack([chunk @ chunk.T for chunk in _chunks(self.rows(index))]).sum(0)

    def error(self, index: int, output: Tensor) -> float:
        """Return the relative error of the output at a step."""
        while len(self._weights) <= index:
            gramian = self.gramian(len(self._weights))
            factor = np.linalg.cholesky(gramian.numpy(force=True))
            self._weights.append(
                gramian.new_tensor(np.linalg.solve(factor.T, self._output(factor)))
            )
        rows = self.rows(index)
        if output.shape != rows.shape[1:]:
            raise ValueError(f"the output has shape {tuple(output.shape)}, not ({rows.shape[1]},)")
        wrong = whole = self._weights[index].new_zeros(())
        for chunk, got in zip(_chunks(rows), _chunks(output.detach()), strict=True):
            expected = self._weights[index] @ chunk
            wrong, whole = wrong + (got - expected).square().sum(), whole + expected.square().sum()
        return math.sqrt(wrong / whole)


def _chunks(tensor: Tensor) -> Iterator[Tensor]:
    return (chunk.double() for chunk in tensor.split(2**16 if tensor.is_cpu else 2**22, dim=-1))


def shape_name(shape: Sequence[int]) -> str:
    """Such as "3 × 10⁷"."""
    return " × ".join(map(_power_name, shape))


def _power_name(number: int) -> str:
    power = round(math.log10(number))
    return f"10{'⁰¹²³⁴⁵⁶⁷⁸⁹'[power]}" if power >= 3 and number == 10**power else str(number)
