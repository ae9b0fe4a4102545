"""Thousands of calls from a few: the rows of the calls in a gap between two listed ones."""

import numpy as np
import torch

from ...core.vectors import Array, to_tensor


def between(first: torch.Tensor, last: torch.Tensor, count: int, jitter: float) -> torch.Tensor:
    """Jacobians that move evenly from one to the other, with a relative noise of `jitter`."""
    start, end = first.double().cpu().numpy(), last.double().cpu().numpy()
    shares = np.arange(1, count + 1)[:, None, None] / (count + 1)
    # NumPy keeps this generator's stream the same in every release.
    noise = np.random.RandomState(count).uniform(-jitter, jitter, (count, *start.shape))
    return torch.from_numpy((start + shares * (end - start)) * (1 + noise)).to(first)


def rows_between(first: Array, last: Array, dtype: str, count: int, jitter: float) -> Array:
    """The numbers that `between` gives in this dtype."""
    ends = (to_tensor(rows, dtype, "cpu") for rows in (first, last))
    with np.errstate(all="ignore"):
        return between(next(ends), next(ends), count, jitter).double().numpy()


def gramians_of(jacobians: torch.Tensor) -> torch.Tensor:
    """The Gramian of each, rounded once."""
    return (jacobians.double() @ jacobians.double().mT).to(jacobians)
