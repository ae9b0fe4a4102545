"""`PCD` and `PCDWeighting` as subclasses of TorchJD's base classes."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

import pcd
from pcd._arguments import Tau
from pcd.integrations._errors import needs

with needs("torchjd"):
    from torchjd import Stateful
    from torchjd.aggregation import GramianWeightedAggregator, Weighting

__all__ = ["PCD", "PCDWeighting"]


class PCDWeighting(pcd.PCDWeighting, Weighting, Stateful):
    """`pcd.PCDWeighting` as a TorchJD `Weighting`, for the Gramians that autogram computes."""


class PCD(GramianWeightedAggregator, pcd.PCD, Stateful):
    """`pcd.PCD` as a TorchJD `GramianWeightedAggregator`.

    From a Jacobian it is as accurate as `pcd.PCD`. `gramian_weighting` shares its settings and
    its moving average, and hooks on it see each call's Gramian and weights.
    """

    gramian_weighting: "_RowWeighting"

    def __init__(
        self, tau: Tau = 0.02, beta: float = 0.999, eps: float = 1e-8, *, primary: int = 0
    ) -> None:
        super().__init__(_RowWeighting(tau, beta, eps, primary=primary))
        self.weighting = self.gramian_weighting << _gramian_with_rows
        self._engine = self.gramian_weighting._engine

    @torch.compiler.disable
    @torch.no_grad()
    def forward(self, jacobian: Tensor) -> Tensor:
        """Return the direction, of shape (n,), for a Jacobian of shape (m, n)."""
        weights = self.weighting(jacobian)
        direction = _take_source(weights)
        return weights @ jacobian if direction is None else direction

    __repr__ = pcd.PCD.__repr__


class _RowWeighting(PCDWeighting, pcd.PCD):
    """Takes the step on the rows where a Gramian brings them, since it holds half their digits."""

    @torch.compiler.disable
    def forward(self, gramian: Tensor) -> Tensor:
        if (rows := _take_source(gramian)) is None:
            return super().forward(gramian)
        direction = pcd.PCD.forward(self, rows)
        weights = torch.from_numpy(_weights_of(self.last_step)).to(rows.device, rows.dtype)
        return _with_source(weights, direction)


def _weights_of(step: Any) -> Any:
    """Return the w for which w @ J is the step's direction, d̃ · ‖g₁‖ / ‖d̃‖."""
    if step.status != "optimal":
        fills = {"infeasible": step.multipliers, "non_finite": np.nan}
        return np.zeros(len(step.norms)) + fills.get(step.status, 0.0)
    shares = step.multipliers * step.scales
    return shares * step.norms[step.primary] / ((shares * step.norms) @ step.update_cosines)


def _gramian_with_rows(rows: Tensor) -> Tensor:
    return _with_source(rows @ rows.T, rows)


def _with_source(summary: Tensor, source: Tensor) -> Tensor:
    """Let a Gramian carry its rows, or weights their direction, through TorchJD's modules."""
    vars(summary)["pcd_source"] = summary.clone(), source
    return summary


def _take_source(summary: Tensor) -> Tensor | None:
    """Return what a tensor carries, unless a hook has replaced or changed the tensor."""
    copy, source = getattr(summary, "__dict__", {}).pop("pcd_source", (None, None))
    same = copy is not None and torch.allclose(summary, copy, 0.0, 0.0, equal_nan=True)
    return source if same else None
