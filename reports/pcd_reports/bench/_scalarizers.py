"""Workloads for `COSMOS`, forward and backward."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

import pcd
from pcd_reference import exact_cosmos

from ._record import OURS, Goal
from ._workload import Runner, Settings, Trial, Workload, peer

_LAMBDA = 2.0
_TOLERANCE = 1e-5
"""Of the summed sizes of the terms: some dozens of float32 roundings."""


def cosmos(settings: Settings) -> Iterator[Workload]:
    """A value and its gradient, in float32."""
    goals = (Goal("speedup", 1.0, "torchjd"),)
    for m in (2,) if settings.tiny else (2, 3, 5, 10):
        name, runners = f"{m} values", partial(_runners, m, settings.device)
        yield Workload(
            "cosmos", name, runners, _TOLERANCE, m, "COSMOS", goals, device=settings.device
        )


def _runners(m: int, device: str) -> list[Runner]:
    rng = np.random.default_rng(m)
    weights = rng.dirichlet(np.ones(m)).astype(np.float32)
    losses = rng.uniform(0.1, 3.0, (16, m)).astype(np.float32)
    inputs = [torch.tensor(values, device=device, requires_grad=True) for values in losses]

    def error(index: int, answer: tuple[Tensor, Tensor]) -> float:
        exact = exact_cosmos(losses[index].astype(float), weights.astype(float), _LAMBDA)
        value, gradient = (part.numpy(force=True) for part in answer)
        errors = np.abs(gradient - exact.gradient) / exact.gradient_terms
        return float(np.max([abs(value - exact.value) / exact.value_terms, *errors]))

    def trial(kind: Any) -> Trial:
        scalarizer = kind(_LAMBDA, torch.tensor(weights, device=device))

        def call(values: Tensor) -> tuple[Tensor, Tensor]:
            value = scalarizer(values)
            return value, torch.autograd.grad(value, values)[0]

        return Trial(call, inputs, error)

    return [
        Runner(OURS, "COSMOS", lambda: trial(pcd.COSMOS)),
        Runner("torchjd", "COSMOS", lambda: trial(peer("torchjd.scalarization").COSMOS)),
    ]
