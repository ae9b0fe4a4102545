"""Scalarizers with one fault each."""

import torch

from .correct import Cosmos


class LinearTermOverTheNorm(Cosmos):
    """libmoon's variant."""

    def linear(self, preference, values):
        return super().linear(self.unit(preference), values)


class CosineDetached(Cosmos):
    def cosine(self, preference, values):
        return super().cosine(preference, values).detach()


class NormDetached(Cosmos):
    def unit(self, vector):
        vector = vector / vector.detach().abs().max()
        return vector / vector.detach().norm()


class NormClamped(Cosmos):
    def unit(self, vector):
        return vector / 1e-8 if 0 < vector.abs().max() < 1e-8 else super().unit(vector)


class ZeroAtZero(Cosmos):
    def unit(self, vector):
        return super().unit(vector) if vector.any() else vector


class NanAtZeroWithoutLambda(Cosmos):
    def combine(self, preference, values):
        return self.linear(preference, values) - self.lambda_ * self.cosine(preference, values)


class CosineAdded(Cosmos):
    def cosine(self, preference, values):
        return -super().cosine(preference, values)


class CosineClampedAtZero(Cosmos):
    def cosine(self, preference, values):
        return super().cosine(preference, values).clamp(min=0)


class CosinePerRow(Cosmos):
    def unit(self, vector):
        if vector.ndim < 2:
            return super().unit(vector)
        return torch.stack([Cosmos.unit(self, row) for row in vector]) / len(vector) ** 0.5


class SquaresInTheValuesDtype(Cosmos):
    def forward(self, values):
        squares = values.detach().square().sum()
        result = super().forward(values)
        return result * torch.nan if self.lambda_ and squares.isinf() else result


class CosineInFloat32(Cosmos):
    def unit(self, vector):
        return super().unit(vector).float().double()


class DefaultWeightsAreOnes(Cosmos):
    def uniform(self, values):
        return torch.ones_like(values)


class WeightsRescaledToSumOne(Cosmos):
    def preference(self, values):
        preference = super().preference(values)
        return preference / preference.abs().sum()


class WeightsBroadcast(Cosmos):
    def preference(self, values):
        if self.weights is None:
            return self.uniform(values)
        return torch.broadcast_tensors(self.weights.to(values), values)[0]


class WeightsReshaped(Cosmos):
    def preference(self, values):
        if self.weights is None:
            return self.uniform(values)
        return self.weights.to(values).reshape(values.shape)


class NewWeightsIgnored(Cosmos):
    def __setattr__(self, name, value):
        if name != "weights":
            super().__setattr__(name, value)


class WeightsLeftOutOfTheState(Cosmos):
    def __init__(self, lambda_, weights=None):
        super().__init__(lambda_)
        self.register_buffer("weights", weights, persistent=False)


class AcceptsNegativeLambda(Cosmos):
    def checked(self, lambda_):
        return lambda_ if lambda_ < 0 else super().checked(lambda_)


class AcceptsNanLambda(Cosmos):
    def checked(self, lambda_):
        return lambda_ if lambda_ != lambda_ else super().checked(lambda_)


class ReturnsAVectorOfOne(Cosmos):
    def forward(self, values):
        return super().forward(values).reshape(1)
