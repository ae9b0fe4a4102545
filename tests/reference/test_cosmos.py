"""Exact COSMOS against autograd, and at sizes where floats fail."""

import math

import numpy as np
import pytest
import torch

from pcd_reference import exact_cosmos


@pytest.mark.parametrize("shape", [(), (3,), (2, 3)])
@pytest.mark.parametrize("lambda_", [0, 2.5])
@pytest.mark.parametrize("uniform", [False, True])
def test_against_autograd(shape, lambda_, uniform):
    values, weights = np.random.default_rng(0).normal(size=(2, *shape))
    x = torch.tensor(values, requires_grad=True)
    r = torch.full_like(x, 1 / x.numel()) if uniform else torch.tensor(weights)
    value = (r * x).sum() * (1 - lambda_ / (r.norm() * x.norm()))
    value.backward()
    result = exact_cosmos(values, None if uniform else weights, lambda_)
    assert abs(result.value - value.item()) <= 1e-15 * result.value_terms
    assert result.gradient.shape == result.gradient_terms.shape == shape
    assert (np.abs(result.gradient - x.grad.numpy()) <= 1e-15 * result.gradient_terms).all()


@pytest.mark.parametrize("size", [2.0**-1000, 1, 2.0**1000])
def test_no_size_is_special(size):
    result = exact_cosmos([3 * size, -4 * size], [1, 0], 2)
    assert result.value == pytest.approx(3 * size - 1.2, rel=1e-15)
    assert result.value_terms == pytest.approx(3 * size + 1.2, rel=1e-15)
    assert result.gradient == pytest.approx([1 - 0.256 / size, -0.192 / size], rel=1e-15, abs=0)
    assert result.gradient_terms == pytest.approx([1 + 0.544 / size, 0.192 / size], rel=1e-15)


def test_zero_values():
    assert math.isnan(exact_cosmos([0, 0], None, 1e-9).value)
    plain = exact_cosmos([0, 0], None, 0)
    assert plain.value == 0 and plain.gradient.tolist() == [0.5, 0.5]


def test_bad_arguments():
    with pytest.raises(ValueError, match="lambda_ must"):
        exact_cosmos([1], None, -1)
    with pytest.raises(ValueError, match="weights must"):
        exact_cosmos([1, 2], [1], 1)
