"""COSMOS: the catalogue's checks on each family, and its properties stated directly."""

import math

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, arrays

from pcd import COSMOS
from pcd_testing import CosmosCase, built_in

from .strategies import assert_holds, cases, dtypes, families_for, share

shapes = array_shapes(min_dims=0, max_dims=3, max_side=3)
lambdas = st.floats(0, 10)


def signed(sizes):
    return st.builds(math.copysign, sizes, st.sampled_from([1, -1]))


def pairs(values):
    """Values and weights of one shape, with no zero among them."""
    weights = st.floats(0.01, 5)
    return shapes.flatmap(
        lambda shape: st.tuples(
            arrays(float, shape, elements=values), arrays(float, shape, elements=weights)
        )
    )


ordinary = pairs(signed(st.floats(0.1, 10)))


@pytest.mark.parametrize("family", families_for("scalarizer"))
@given(st.data())
def test_every_check_holds(device, family, data):
    assert_holds(data.draw(cases(family)), built_in("pcd.COSMOS", device))


@given(
    pairs(signed(st.floats(-30, 30).map(lambda power: 10.0**power))),
    lambdas,
    st.sampled_from(["float64", "float32", "bfloat16"]),
    st.booleans(),
)
def test_tiny_and_huge_losses_side_by_side(device, pair, lambda_, dtype, uniform):
    values, weights = pair
    assert_holds(
        CosmosCase(values, None if uniform else weights, lambda_, dtype),
        built_in("pcd.COSMOS", device),
    )


@share(0.25)
@given(ordinary, lambdas)
def test_first_and_second_derivatives_match_differences(pair, lambda_):
    values, weights = map(torch.tensor, pair)
    cosmos = COSMOS(lambda_, weights)
    assert torch.autograd.gradcheck(cosmos, values.requires_grad_())
    assert torch.autograd.gradgradcheck(cosmos, values)


@share(0.5)
@given(ordinary, lambdas, st.floats(1e-3, 1e3))
def test_values_along_the_weights_earn_the_whole_reward(pair, lambda_, factor):
    weights = torch.tensor(pair[1])
    values = (weights * factor).requires_grad_()
    result = COSMOS(lambda_, weights)(values)
    result.backward()
    linear = factor * float(weights.square().sum())
    assert result.item() == pytest.approx(linear - lambda_, abs=1e-14 * (linear + lambda_))
    noise = 1e-14 * lambda_ / values.norm().item()
    torch.testing.assert_close(values.grad, weights, rtol=1e-14, atol=noise)


@share(0.5)
@given(shapes, dtypes, st.floats(0, 10, exclude_min=True))
def test_zero_values_give_nan_unless_lambda_is_zero(shape, dtype, lambda_):
    values = torch.zeros(shape, dtype=getattr(torch, dtype))
    assert COSMOS(lambda_)(values).isnan()
    assert COSMOS(0.0)(values) == 0


@share(0.5)
@given(shapes, st.data())
def test_weights_of_another_shape_are_refused_at_the_call(shape, data):
    other = data.draw(st.sampled_from([(*shape, 1), (1, *shape), (math.prod(shape) + 1,)]))
    cosmos = COSMOS(1.0, torch.ones(other))
    with pytest.raises(ValueError, match="weights has shape"):
        cosmos(torch.ones(shape))


@share(0.5)
@given(st.floats(max_value=-5e-324) | st.sampled_from([math.nan, math.inf]))
def test_a_bad_lambda_is_refused_and_the_old_one_stays(bad):
    with pytest.raises(ValueError, match="lambda_"):
        COSMOS(bad)
    cosmos = COSMOS(2.0)
    with pytest.raises(ValueError, match="lambda_"):
        cosmos.lambda_ = bad
    assert cosmos.lambda_ == 2.0
