"""`COSMOS` as a module. Its mathematics is in the property suites."""

import copy
import pickle

import pytest
import torch

import pcd
from pcd_reference import exact_cosmos

VALUES = torch.tensor([1.0, -3.0])


@pytest.mark.parametrize("size", [1e-300, 1e-60, 1.0, 1e60, 1e300])
@pytest.mark.parametrize("preference", [1e-200, 1.0])
def test_float64_beyond_the_range_of_its_squares(size, preference):
    values = (VALUES.double() * size).requires_grad_()
    weights = torch.tensor([0.3, 0.7], dtype=torch.float64) * preference
    exact = exact_cosmos(values.detach().numpy(), weights.numpy(), 2.0)
    value = pcd.COSMOS(2.0, weights)(values)
    value.backward()
    assert value.item() == pytest.approx(exact.value, rel=1e-14, abs=0)
    assert values.grad.tolist() == pytest.approx(exact.gradient, rel=1e-14, abs=0)


def test_second_derivatives_and_vmap():
    module, values = pcd.COSMOS(2.0, [0.3, 0.7]), VALUES.double().requires_grad_()
    assert torch.autograd.gradgradcheck(module, values)
    torch.testing.assert_close(torch.vmap(module)(values.expand(2, 2)), module(values).expand(2))


def test_weights_follow_the_module():
    module = pcd.COSMOS(1.0, torch.tensor([0.25, 0.75]))
    for other in (copy.deepcopy(module), pickle.loads(pickle.dumps(module))):
        assert other(VALUES) == module(VALUES)
    assert module.half().weights.dtype == torch.float16
    assert repr(pcd.COSMOS(1)) == "COSMOS(lambda_=1.0, weights=None)"
    assert str(module) == "COSMOS"


@pytest.mark.parametrize("held", [None, [1.0, 1.0]])
def test_loading_replaces_the_weights_and_spares_the_users_tensor(held):
    mine = held and torch.tensor(held)
    module = pcd.COSMOS(0.0, mine)
    module.load_state_dict({"weights": torch.tensor([2.0, 1.0])})
    assert module(VALUES) == -1.0
    assert held is None or mine.tolist() == held


@pytest.mark.parametrize(
    ("name", "value"),
    [
        *[("lambda_", value) for value in (-1.0, torch.inf, torch.nan, None)],
        *[("weights", value) for value in ([0, 0], [1.0, torch.nan], "even")],
    ],
)
def test_bad_settings_are_refused(name, value):
    module = pcd.COSMOS(0.0, [2, 1])
    with pytest.raises((TypeError, ValueError), match=name):
        setattr(module, name, value)
    assert module(VALUES) == -1.0


@pytest.mark.parametrize(
    ("values", "cause"),
    [(VALUES[None], "must be the same"), (VALUES.long(), "int64"), (VALUES[:0], "empty")],
)
def test_bad_values_are_refused(values, cause):
    with pytest.raises((TypeError, ValueError), match=cause):
        pcd.COSMOS(1.0, [1, 1])(values)
