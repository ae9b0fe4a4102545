"""Micro-batches, and gradients from elsewhere."""

import numpy as np
import pytest
import torch
from torch import nn

import pcd

pytestmark = pytest.mark.usefixtures("both_ways")

QUARTERS = [slice(start, start + 4) for start in range(0, 16, 4)]


def test_micro_batches_are_one_step_on_the_whole_batch(net, referee, descent):
    net.double()
    for count in (1, 2):
        referee.clear()
        for batch in QUARTERS[:-1]:
            descent.accumulate([loss / 4 for loss in net.losses(batch)])
        assert all(p.grad is None for p in net.parameters())
        step = descent.backward([loss / 4 for loss in net.losses(QUARTERS[-1])])
        referee.check(step, referee.jacobian(net.losses()))
        assert step.count == count


@pytest.mark.parametrize("size", [5, 130])
def test_micro_batches_that_share_memory_or_reach_different_parameters(Referee, size):
    parameters = [a, b, c] = [nn.Parameter(torch.randn(size, size).double()) for _ in range(3)]
    batches = [
        lambda: [(a + b).sin().sum(), (a + b).sum()],
        lambda: [a.cos().sum(), 0.0],
        lambda: [(a + c).square().sum(), -a.square().sum()],
    ]
    referee, descent = Referee(parameters), pcd.PriorityDescent(parameters, 0.5)
    jacobian = sum(referee.jacobian(batch()) for batch in batches)
    descent.accumulate(batches[0]())
    descent.accumulate(batches[1]())
    referee.check(descent.backward(batches[2]()), jacobian)


def test_a_hook_that_reuses_its_buffer_between_micro_batches(Referee):
    weight, buffer = nn.Parameter(torch.randn(7).double()), torch.empty(7).double()
    other = nn.Parameter(torch.randn(7).double())
    referee, descent = Referee([weight, other]), pcd.PriorityDescent([weight, other], 0.5)
    batches = [lambda k=k: [((k * weight).sin() + other).sum(), -other.exp().sum()] for k in (1, 2)]
    jacobian = sum(referee.jacobian(batch()) for batch in batches)
    weight.register_hook(buffer.copy_)
    descent.accumulate(batches[0]())
    referee.check(descent.backward(batches[1]()), jacobian)


@pytest.mark.parametrize("dense", [None, 0, 1])
def test_sparse_micro_batches(Referee, dense):
    table = nn.Embedding(20, 3, sparse=True).double()

    def losses(batch):
        picked = table.weight[:2] if batch == dense else table(torch.tensor([batch, 7, 7]))
        return [picked.sin().sum(), -picked.exp().sum()]

    referee, descent = Referee([table.weight]), pcd.PriorityDescent([table.weight], 0.5)
    descent.accumulate(losses(0))
    referee.check(descent.backward(losses(1)), sum(referee.jacobian(losses(k)) for k in (0, 1)))
    assert table.weight.grad.is_sparse == (dense is None)


@pytest.mark.parametrize("drop", ["discard", "reset"])
def test_a_half_made_step_can_be_dropped(net, referee, descent, drop):
    descent.accumulate(net.losses(QUARTERS[0])[:2])
    getattr(descent, drop)()
    referee.follow(descent, net.losses)


@pytest.mark.parametrize("width", [12, 3000])
def test_given_gradients_are_used_and_not_changed(Net, Referee, width):
    net = Net(width)
    referee, descent = Referee(net.parameters()), pcd.PriorityDescent(net.parameters(), 0.5)
    grads, jacobian = list(map(referee.gradient, net.losses())), referee.jacobian(net.losses())
    saved = [[None if part is None else part.clone() for part in row] for row in grads]
    referee.check(descent.apply_gradients(grads), jacobian)
    net.zero_grad(set_to_none=False)
    torch.testing.assert_close(grads, saved, rtol=0, atol=0)


def test_given_gradients_that_are_grad_itself(net, referee, descent):
    net.double()
    jacobian, grads = referee.jacobian(net.losses()), []
    for loss in net.losses():
        net.zero_grad()
        loss.backward(retain_graph=True)
        grads.append([p.grad for p in net.parameters()])
    last = grads[-1][0].clone()
    referee.check(descent.apply_gradients(grads), jacobian, before=jacobian[-1])
    assert torch.equal(grads[-1][0], last)


def test_given_gradients_in_other_forms(Referee):
    frozen, weight = nn.Parameter(torch.ones(2), False), nn.Parameter(torch.ones(3, 4))
    rows = torch.randn(3, 3, 4).bfloat16().float()
    grads = {
        "wide": [rows[0].double().requires_grad_()],
        "sparse": [torch.ones(2), rows[1].to_sparse()],
        "strided": (None, rows[2].T.contiguous().T.bfloat16()),
    }
    step = pcd.PriorityDescent([frozen, weight], 0.5).apply_gradients(grads)
    Referee([weight]).check(step, rows.flatten(1).double().numpy())
    assert frozen.grad is None and not weight.grad.requires_grad and step.names == tuple(grads)


def test_given_gradients_finish_accumulated_ones(net, referee, descent):
    net.double()
    descent.accumulate(net.losses(QUARTERS[0]))
    step = descent.apply_gradients(map(referee.gradient, net.losses(QUARTERS[1])))
    referee.check(step, sum(referee.jacobian(net.losses(batch)) for batch in QUARTERS[:2]))


@pytest.mark.parametrize("scale", [1.0, 1e-200, 1e200])
def test_a_thin_wedge_over_several_parameters(Referee, scale):
    rows = torch.randn(3, 40).double()
    rows[2] = 1e-5 * rows[2] - rows[1]
    rows *= scale
    parameters = [nn.Parameter(torch.ones(n).double()) for n in (7, 32, 1)]
    descent = pcd.PriorityDescent(parameters, 0.5, eps=0.0)
    step = descent.apply_gradients([row.split([7, 32, 1]) for row in rows])
    referee = Referee(parameters, eps=0.0)
    expected = referee.exact.step(rows.numpy())
    assert step.status == expected.status == "optimal"
    error = np.linalg.norm((referee.grads() - expected.output) / scale)
    assert error <= 1e-6 * np.linalg.norm(expected.output / scale)


def test_sparse_halves_are_summed():
    table = nn.Embedding(4, 1, sparse=True).half()
    descent = pcd.PriorityDescent(table.parameters())
    for _ in range(2):
        descent.accumulate([table(torch.tensor([0, 2])).sum()])
        descent.backward([table(torch.tensor([2])).sum()])
    assert table.weight.grad.to_dense().flatten().tolist() == [2, 0, 4, 0]
