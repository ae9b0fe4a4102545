"""Scalarizers with one fault each."""

import torch

from .correct_cosmos import Cosmos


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


class EpsilonAddedToTheNorm(Cosmos):
    def unit(self, vector):
        return super().unit(vector) / (1 + 1e-25 / vector.norm())


class ZeroEntryGivesNan(Cosmos):
    def cosine(self, preference, values):
        return super().cosine(preference, values) * (1 if values.all() else torch.nan)


class LoneValueCountsAsAligned(Cosmos):
    def cosine(self, preference, values):
        cosine = super().cosine(preference, values)
        return cosine.abs() if values.numel() == 1 else cosine


class NegativeWeightsClamped(Cosmos):
    def preference(self, values):
        return super().preference(values).clamp(min=0)


class DefaultWeightsCountOnlyRows(Cosmos):
    def uniform(self, values):
        return torch.full_like(values, 1 / len(torch.atleast_1d(values)))


class DefaultWeightsKeptFromTheFirstCall(Cosmos):
    def uniform(self, values):
        self.weights = super().uniform(values)
        return self.weights


class NormOfTheFirstWeightsKept(Cosmos):
    norm = None

    def cosine(self, preference, values):
        if self.norm is None or self.weights is None:
            self.norm = preference.norm()
        return super().cosine(preference, values) * preference.norm() / self.norm


class NormalisesTheCallersWeights(Cosmos):
    """Right once. From then on the weights, which the caller also holds, have changed."""

    def forward(self, values):
        result = super().forward(values.clone())
        if self.weights is not None:
            self.weights.data = self.weights.data / 2
        return result


class OverwritesTheValues(Cosmos):
    def forward(self, values):
        result = super().forward(values.clone())
        values.data.mul_(2)
        return result


class AcceptsInfiniteLambda(Cosmos):
    def checked(self, lambda_):
        return lambda_ if lambda_ == torch.inf else super().checked(lambda_)


class LambdaHasADefault(Cosmos):
    def __init__(self, lambda_=1.0, weights=None):
        super().__init__(lambda_, weights)


class NormOfTheWeightsClamped(Cosmos):
    def cosine(self, preference, values):
        return (preference / preference.norm().clamp(min=1e-8) * self.unit(values)).sum()


class CosineOfAllButTheLast(Cosmos):
    def cosine(self, preference, values):
        return (self.unit(preference) * self.unit(values)).flatten()[:-1].sum()


class SquaresFloat64Losses(Cosmos):
    """Right from 1e-30 to 1e30, but not as far as our own scalarizer promises."""

    strict = True

    def unit(self, vector):
        return vector / vector.square().sum().sqrt()
