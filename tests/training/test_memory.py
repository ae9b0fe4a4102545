"""Memory that is not ours: gradients in reused buffers, and saved tensors that get spoilt."""

import copy
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from torch import nn
from torch.utils.checkpoint import checkpoint

import pcd
from pcd._compat import autograd

pytestmark = pytest.mark.usefixtures("both_ways", "both_passes")


def conflict(output):
    return [output.sin().sum(), (output - 1).square().sum()]


def identity_with(backward):
    class Function(torch.autograd.Function):
        @staticmethod
        def forward(context, x):
            return x.clone()

        @staticmethod
        def backward(context, grad):
            return backward(grad)

    return Function.apply


HOLDS = {
    "tensor": lambda grad: (grad, grad),
    "view": lambda grad: (grad.view(-1), grad),
    "detached": lambda grad: (grad.detach(), grad),
    "base": lambda grad: (grad, grad.view_as(grad)),
    "to numpy": lambda grad: (grad.numpy(), grad),
    "from numpy": lambda grad: (array := grad.numpy().copy(), torch.from_numpy(array)),
    "storage": lambda grad: (grad.untyped_storage(), grad),
}


@pytest.mark.parametrize("hold", HOLDS.values(), ids=HOLDS)
def test_memory_that_a_hook_holds_is_not_written(Referee, hold):
    weight, kept = nn.Parameter(torch.randn(9, 9)), []
    jacobian = Referee([weight]).jacobian(conflict(weight))

    def hook(grad):
        held, passed_on = hold(grad.clone())
        kept.append(held)
        return passed_on

    weight.register_hook(hook)
    Referee([weight]).check(pcd.PriorityDescent([weight], 0.5).backward(conflict(weight)), jacobian)
    weight.grad.zero_()
    for held, row in zip(kept, jacobian[::-1], strict=True):
        held = torch.empty(0).set_(held) if isinstance(held, torch.UntypedStorage) else held
        assert np.array_equal(np.asarray(held).ravel(), row)


ALIASES = {
    "itself": lambda buffer: buffer,
    "detached, as a graphed callable does": lambda buffer: buffer.detach(),
    "a view": lambda buffer: buffer[:],
    "through NumPy": lambda buffer: torch.from_numpy(buffer.numpy()),
    "through DLPack": torch.from_dlpack,
}


@pytest.mark.parametrize("alias", ALIASES.values(), ids=ALIASES)
@pytest.mark.parametrize("source", ["function", "hook"])
def test_every_gradient_arrives_in_one_buffer(Referee, alias, source):
    weight, buffer = nn.Parameter(torch.randn(7).double()), torch.empty(7).double()
    referee, descent = Referee([weight]), pcd.PriorityDescent([weight], 0.5)
    jacobian = sum(referee.jacobian(conflict(k * weight)) for k in (1, 2))
    through = identity_with(lambda grad: alias(buffer.copy_(grad)))
    if source == "hook":
        through = torch.clone
        weight.register_hook(lambda grad: alias(buffer.copy_(grad)))
    descent.accumulate(conflict(through(weight)))
    step = descent.backward(conflict(2 * through(weight)))
    buffer.zero_()
    referee.check(step, jacobian)


def test_two_layers_share_a_buffer(Referee):
    parameters = [a, b] = [nn.Parameter(torch.randn(7)) for _ in range(2)]
    referee, through = Referee(parameters), identity_with(torch.empty(7).copy_)
    step = pcd.PriorityDescent(parameters, 0.5).backward(conflict(through(a) * through(b)))
    referee.check(step, referee.jacobian(conflict(a * b)))


def test_a_gradient_that_nobody_holds_becomes_grad_without_a_copy():
    layer, addresses = nn.Linear(20, 20), []
    layer.weight.register_hook(lambda grad: addresses.append(grad.data_ptr()))
    pcd.PriorityDescent(layer.parameters(), 0.5).backward(conflict(layer(torch.randn(3, 20))))
    if not (autograd.PUBLIC_ONLY or torch.distributed.is_initialized()):
        assert layer.weight.grad.data_ptr() in addresses
    assert len(addresses) == 2


class FusedSine(torch.autograd.Function):
    """Like a fused kernel, its backward works in the memory that it saved, unseen by autograd."""

    @staticmethod
    def forward(context, x, how):
        context.how, cosine = how, x.cos()
        if how == "attribute":
            context.kept = [cosine]
        else:
            context.save_for_backward(cosine)
        return x.sin()

    @staticmethod
    def backward(context, grad):
        (cosine,) = context.kept if context.how == "attribute" else context.saved_tensors
        context.kept = None
        if context.how != "freed":
            return cosine.data.mul_(grad), None
        result = cosine * grad
        cosine.untyped_storage().resize_(0)
        return result, None


@pytest.mark.parametrize("how", ["saved", "attribute", "freed"])
def test_a_backward_that_spoils_what_it_saved(net, referee, descent, how):
    jacobian = referee.jacobian(net.losses(forward=lambda x: net(x).sin()))
    losses = net.losses(forward=lambda x: FusedSine.apply(net(x), how))
    referee.check(descent.backward(losses), jacobian)


def sine_with(keep, spend):
    """Return a sine whose backward has only what `keep` made of the cosine."""

    class Sine(torch.autograd.Function):
        @staticmethod
        def forward(context, x):
            context.kept = keep(x.cos())
            return x.sin()

        backward = staticmethod(spend)

    return Sine.apply


def by_nested_backward(context, grad):
    leaf, inner = context.kept
    inner.backward(grad, retain_graph=True)
    return leaf.grad


@torch.enable_grad()
def inner_graph(cosine):
    leaf = torch.ones_like(cosine, requires_grad=True)
    return leaf, leaf * cosine


HOLDERS = {
    "a dict": (lambda x: {"x": x}, lambda c, grad: c.kept.pop("x").mul_(grad)),
    "a list": (lambda x: [x], lambda c, grad: c.kept.pop() * grad),
    "a record": (lambda x: SimpleNamespace(x=x), lambda c, grad: c.kept.x.mul_(grad)),
    "a cached result": (lambda x: x, lambda c, grad: vars(c).setdefault("result", c.kept * grad)),
    "the .grad of an inner graph": (inner_graph, by_nested_backward),
}


@pytest.mark.parametrize("holder", HOLDERS)
def test_a_backward_that_spends_what_its_context_holds(net, referee, descent, holder):
    jacobian = referee.jacobian(net.losses(forward=lambda x: net(x).sin()))
    losses = net.losses(forward=lambda x: sine_with(*HOLDERS[holder])(net(x)))
    referee.check(descent.backward(losses), jacobian)


class Coupling(torch.autograd.Function):
    """A reversible layer. All share one buffer, in which each backward rebuilds its input."""

    @staticmethod
    def forward(context, x, buffer):
        context.buffer = buffer.copy_(x.sinh())
        return x.sinh()

    @staticmethod
    def backward(context, grad):
        return grad * context.buffer.asinh_().cosh(), None


def test_a_backward_that_hands_its_memory_to_the_next(net, referee, descent):
    buffer = net.double()(net.x.double()).detach()
    jacobian = referee.jacobian(net.losses(forward=lambda x: net(x).sinh().sinh()))
    losses = net.losses(forward=lambda x: Coupling.apply(Coupling.apply(net(x), buffer), buffer))
    before = buffer.clone()
    referee.check(descent.backward(losses, retain_graph=True), jacobian)
    assert torch.equal(buffer, before)


def test_a_prehook_on_accumulate_grad_is_run_or_refused(net, referee, descent):
    jacobian, losses = referee.jacobian(net.losses()), net.losses()
    jacobian[:, -3:] *= 2
    node = torch.autograd.graph.get_gradient_edge(net[3].bias).node
    node.register_prehook(lambda grads: (2 * grads[0],))
    if torch.distributed.is_initialized():
        with pytest.raises(NotImplementedError, match="has a prehook"):
            descent.backward(losses)
    else:
        referee.check(descent.backward(losses), jacobian)


def test_such_a_backward_under_hooks_on_saved_tensors(net, referee, descent):
    jacobian = referee.jacobian(net.losses(forward=lambda x: net(x).sin()))
    with torch.autograd.graph.save_on_cpu():
        step = descent.backward(net.losses(forward=lambda x: FusedSine.apply(net(x), "saved")))
    referee.check(step, jacobian)


def test_such_a_backward_in_a_checkpoint_is_recomputed_once_a_pass(net, referee, descent):
    jacobian, calls = referee.jacobian(net.losses(forward=lambda x: net(x).sin())), []

    def block(x):
        calls.append(x)
        return FusedSine.apply(net(x), "saved")

    losses = net.losses(forward=lambda x: checkpoint(block, x, use_reentrant=False))
    referee.check(descent.backward(losses), jacobian)
    assert len(calls) == 3  # The forward pass, and the two losses that go through it.


def test_torch_still_sees_a_saved_tensor_that_was_changed_after_the_forward_pass(net, descent):
    output = FusedSine.apply(net(net.x), "saved")
    output.grad_fn.saved_tensors[0].zero_()
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        descent.backward(conflict(output))


def test_nothing_but_grad_changes(net, descent):
    x = net.x.requires_grad_()
    x.grad, hidden = torch.ones_like(x), net[0](x)
    before = copy.deepcopy([net.state_dict(), x, x.grad, hidden.detach()])
    descent.backward(conflict(net[3](FusedSine.apply(hidden, "saved"))))
    torch.testing.assert_close([net.state_dict(), x, x.grad, hidden], before, rtol=0, atol=0)
