"""Correct implementations of COSMOS, on which the harness must raise no alarm."""

import math

import torch


class Cosmos(torch.nn.Module):
    """COSMOS by autograd in float64."""

    def __init__(self, lambda_, weights=None):
        super().__init__()
        self.lambda_ = self.checked(lambda_)
        self.register_buffer("weights", weights)

    def checked(self, lambda_):
        if not 0 <= lambda_ < math.inf:
            raise ValueError(f"lambda_ must be finite and ≥ 0; got {lambda_}")
        return lambda_

    def widen(self, tensor):
        return tensor.double()

    def uniform(self, values):
        return torch.full_like(values, 1 / values.numel())

    def preference(self, values):
        if self.weights is None:
            return self.uniform(values)
        if self.weights.shape != values.shape:
            raise ValueError(f"weights must have the shape {values.shape}")
        return self.weights.to(values)

    def unit(self, vector):
        vector = vector / vector.detach().abs().max()
        return vector / vector.square().sum().sqrt()

    def linear(self, preference, values):
        return (preference * values).sum()

    def cosine(self, preference, values):
        return (self.unit(preference) * self.unit(values)).sum()

    def combine(self, preference, values):
        linear = self.linear(preference, values)
        return linear - self.lambda_ * self.cosine(preference, values) if self.lambda_ else linear

    def forward(self, values):
        wide = self.widen(values)
        return self.combine(self.preference(wide), wide).to(values.dtype)


class SingleCosmos(Cosmos):
    """Works in float32, unless the values are wider."""

    def widen(self, tensor):
        return tensor.to(torch.promote_types(tensor.dtype, torch.float32))
