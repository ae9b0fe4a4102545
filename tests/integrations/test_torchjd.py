"""Our classes in each of TorchJD's ways to train."""

import copy

import numpy as np
import pytest
import torch
import torchjd
from torch import nn
from torchjd import aggregation, autogram, autojac

from pcd.integrations.torchjd import PCD, PCDWeighting
from pcd_reference import ExactPCD


def flat(tensors):
    return torch.cat([tensor.flatten() for tensor in tensors])


def jacobian_of(losses, parameters):
    return torch.stack(
        [flat(torch.autograd.grad(x, parameters, retain_graph=True)) for x in losses]
    )


def assert_exact(given, exact, jacobian, rtol=1e-10):
    step = exact.step(jacobian.numpy())
    assert step.active.any()
    assert np.linalg.norm(given.numpy() - step.output) <= rtol * np.linalg.norm(step.output)


def network():
    return nn.Sequential(nn.Linear(4, 6), nn.Tanh(), nn.Linear(6, 3)).double()


def test_they_are_torchjds_kinds():
    assert isinstance(PCD(), aggregation.GramianWeightedAggregator)
    assert isinstance(PCD().gramian_weighting, PCDWeighting)
    assert isinstance(PCDWeighting(), aggregation.Weighting)
    assert isinstance(PCD(), torchjd.Stateful) and isinstance(PCDWeighting(), torchjd.Stateful)
    assert repr(PCD(0.5, primary=1)) == "PCD(tau=0.5, beta=0.999, eps=1e-08, primary=1)"


def test_jac_to_grad_shares_one_average_between_its_two_ways():
    model, aggregator, exact = network(), PCD(0.5, 0.8, primary=1), ExactPCD(0.5, 0.8, primary=1)
    parameters = list(model.parameters())
    for count, by_gramian in enumerate([False, True, True, False], 1):
        model.zero_grad()
        losses = list(model(torch.randn(5, 4).double()).square().mean(0))
        jacobian = jacobian_of(losses, parameters)
        autojac.backward(losses)
        weights = autojac.jac_to_grad(
            parameters, aggregator, optimize_gramian_computation=by_gramian
        )
        assert_exact(direction := flat(p.grad for p in parameters), exact, jacobian)
        torch.testing.assert_close(weights @ jacobian, direction, rtol=1e-10, atol=1e-14)
        assert aggregator.last_step.count == count


@pytest.mark.parametrize("by_gramian", [False, True])
def test_mtl_backward(by_gramian):
    trunk, heads = network(), [nn.Linear(3, 1).double() for _ in range(2)]
    aggregator, exact, shared = PCD(0.9), ExactPCD(0.9), list(trunk.parameters())
    for _ in range(2):
        nn.ModuleList([trunk, *heads]).zero_grad()
        features = trunk(torch.randn(5, 4).double())
        losses = [(head(features) - 1).square().mean() for head in heads]
        jacobian, own = jacobian_of(losses, shared), jacobian_of(losses[1:], [heads[1].weight])
        autojac.mtl_backward(losses, features)
        autojac.jac_to_grad(shared, aggregator, optimize_gramian_computation=by_gramian)
        assert_exact(flat(p.grad for p in shared), exact, jacobian)
        torch.testing.assert_close(heads[1].weight.grad, own)


@pytest.mark.parametrize("make", [PCDWeighting, lambda tau: PCD(tau).gramian_weighting])
def test_autogram(make):
    model, weighting, exact = network(), make(0.5), ExactPCD(0.5)
    twin, engine = copy.deepcopy(model), autogram.Engine(model, batch_dim=None)
    for x in torch.randn(2, 5, 4).double():
        model.zero_grad()
        losses = model(x).square().mean(0)
        losses.backward(weighting(engine.compute_gramian(losses)))
        jacobian = jacobian_of(twin(x).square().mean(0), list(twin.parameters()))
        assert_exact(flat(p.grad for p in model.parameters()), exact, jacobian)


@pytest.mark.parametrize(
    ("rows", "status"),
    [
        ([[1, 0, 1], [0, 1, 0], [1e-4, -1, 0]], "optimal"),  # Too close for a float32 Gramian.
        ([[1e30, 0], [-1e30, 1e30]], "optimal"),  # The Gramian overflows.
        ([[1, 0], [0, 1], [0, -1]], "infeasible"),
        ([[0, 0], [0, 1]], "zero_primary"),
        ([[1, torch.nan], [0, 1]], "non_finite"),
    ],
)
def test_a_jacobian_is_solved_to_its_own_accuracy(rows, status):
    aggregator, jacobian, seen = PCD(), torch.tensor(rows, dtype=torch.float32), []
    aggregator.gramian_weighting.register_forward_hook(
        lambda _, given, weights: seen.append(weights)
    )
    direction, expected = aggregator(jacobian), ExactPCD().step(jacobian.numpy())
    assert aggregator.last_step.status == expected.status == status
    np.testing.assert_allclose(direction, expected.output, rtol=1e-6)
    weights, rows = seen[0].double(), jacobian.double()
    rounding = 2**-23 * float((weights.abs() @ rows.norm(dim=1)).nan_to_num())
    np.testing.assert_allclose(weights @ rows, expected.output, rtol=0, atol=rounding)


@pytest.mark.parametrize("change", [torch.mul, torch.Tensor.mul_])
def test_hooks_that_change_the_weights_or_the_gramian_take_effect(change):
    jacobian = torch.tensor([[1.0, 0.0], [-1.0, 1.0]], dtype=torch.float64)
    (doubled := PCD()).weighting.register_forward_hook(lambda _, given, weights: change(weights, 2))
    torch.testing.assert_close(doubled(jacobian), 2 * PCD()(jacobian))
    diagonal = PCD().eval()
    diagonal.gramian_weighting.register_forward_pre_hook(
        lambda _, given: change(given[0], torch.eye(2))
    )
    weights = PCDWeighting()(torch.diag(jacobian.square().sum(1)))
    torch.testing.assert_close(diagonal(jacobian), weights @ jacobian)


def test_settings_and_state_stay_shared_in_a_copy_and_after_a_load():
    jacobians = torch.randn(3, 3, 5)
    (first := PCD(0.5))(jacobians[0])
    (loaded := PCD(0.5)).load_state_dict(first.state_dict())
    for twin in copy.deepcopy(first), loaded:
        assert torch.equal(twin(jacobians[1]), copy.deepcopy(first)(jacobians[1]))
        twin.tau = 0.1
        assert twin.gramian_weighting.tau == 0.1 and twin.gramian_weighting.last_step.count == 2
        twin.reset()
        assert twin.gramian_weighting.last_step is None
