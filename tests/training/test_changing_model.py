"""A model that changes during a run, and optimizers that step in a hook."""

import pytest
import torch
from torch import nn
from torch.nn.utils import prune
from torch.utils.checkpoint import checkpoint

import pcd

pytestmark = [pytest.mark.usefixtures("both_ways"), pytest.mark.filterwarnings("error")]


def replace_a_weight(net):
    net[3].weight = nn.Parameter(net[3].weight.detach().clone())


@pytest.mark.usefixtures("both_passes")
def test_an_optimizers_groups_are_followed(net, Referee):
    optimizer = torch.optim.SGD(net[0].parameters())
    net[3].requires_grad_(False)
    referee, descent = Referee([]), pcd.PriorityDescent(optimizer.param_groups, 0.5)

    def add_a_group():
        optimizer.add_param_group({"params": net[3].requires_grad_().parameters()})

    def replace_in_a_group():
        replace_a_weight(net)
        optimizer.param_groups[1]["params"][0] = net[3].weight

    for change in (list, add_a_group, replace_in_a_group):
        change()
        referee.parameters = list(net.parameters())
        referee.follow(descent, net.losses)
    descent.accumulate(net.losses())
    replace_in_a_group()
    with pytest.raises(RuntimeError, match=r"changed since accumulate\(\)"):
        descent.backward(net.losses())


@pytest.mark.usefixtures("both_passes")
@pytest.mark.parametrize("steps", [0, 1])
def test_a_replaced_parameter_is_named(net, referee, descent, steps):
    for _ in range(steps):
        descent.backward(net.losses())
    replace_a_weight(net)
    with pytest.warns(RuntimeWarning, match=r"not in params.*\(3, 12\)") as told:
        descent.backward(net.losses())
    assert told[0].filename == __file__ and net[3].weight.grad is None


@pytest.mark.usefixtures("both_passes")
def test_frozen_between_the_forward_and_the_backward(net, referee, descent):
    losses = net.losses()
    net[3].weight.requires_grad_(False)
    referee.check(descent.backward(losses), referee.jacobian(net.losses()))


def test_an_added_layer_is_named(net, descent):
    descent.backward(net.losses())
    net.append(nn.Linear(3, 3))
    with pytest.warns(RuntimeWarning, match="2 trainable parameters"):
        descent.backward(net.losses())


def test_masks_and_new_shapes_need_nothing(net, referee, descent):
    referee.follow(descent, net.losses)
    prune.l1_unstructured(net[3], "weight", 0.5)
    referee.follow(descent, net.losses)
    prune.remove(net[3], "weight")
    for p, kept in [(net[0].weight, slice(5)), (net[0].bias, slice(5))]:
        p.grad, p.data = None, p.data[kept].clone()
    net[3].weight.grad, net[3].weight.data = None, net[3].weight.data[:, :5].clone()
    referee.follow(descent, net.losses)


@pytest.mark.usefixtures("both_passes")
def test_two_owners_share_one_forward_pass(net, Referee):
    losses = net.losses()[:2]
    for layer in (net[3], net[0]):
        referee = Referee(layer.parameters())
        step = pcd.PriorityDescent(layer.parameters(), 0.5).backward(losses)
        referee.check(step, referee.jacobian(net.losses()[:2]), active=False)
        assert (net[0].weight.grad is None) == (layer is net[3])


@pytest.mark.parametrize(
    "cut", [torch.Tensor.detach, lambda loss: loss.detach().requires_grad_().square()]
)
def test_a_detached_secondary_is_named(net, referee, descent, cut):
    task, size, lasso = net.losses()
    with pytest.warns(RuntimeWarning, match=r"losses\['size'\] reaches no parameter") as told:
        step = descent.backward({"task": task, "size": cut(size), "lasso": lasso})
    task, _, lasso = net.losses()
    referee.check(step, referee.jacobian([task, 0.0, lasso]))
    assert told[0].filename == __file__


def on_the_tensor(p, hook):
    p.register_post_accumulate_grad_hook(hook)


def on_its_node(p, hook):
    p.node = torch.autograd.graph.get_gradient_edge(p).node
    p.node.register_hook(lambda *_: hook(p))


@pytest.mark.parametrize("register", [on_the_tensor, on_its_node])
@pytest.mark.parametrize("way", ["plain", "process group", "reentrant", "given"])
def test_an_optimizer_in_a_hook_steps_once_on_the_direction(net, referee, register, way, request):
    if way == "process group":
        request.getfixturevalue("group_of_one")
    grads, jacobian = list(map(referee.gradient, net.losses())), referee.jacobian(net.losses())
    descent, seen = pcd.PriorityDescent(net.parameters(), 0.5), []

    def step_and_clear(p):
        seen.append((p, p.grad))
        p -= p.grad
        p.grad = None

    def losses():
        if way != "reentrant":
            return net.losses()
        return net.losses(forward=lambda x: checkpoint(net, x.requires_grad_(), use_reentrant=True))

    for p in net.parameters():
        register(p, step_and_clear)
    descent.accumulate(losses())
    assert not seen
    step = descent.apply_gradients(grads) if way == "given" else descent.backward(losses())
    assert len(seen) == 4 and torch.is_grad_enabled()
    for p, grad in seen:
        p.grad = grad
    referee.check(step, 2 * jacobian)
    net.losses()[0].backward()
    assert len(seen) == 8


def test_a_hook_that_edits_grad_is_refused(net, descent):
    net[3].bias.register_post_accumulate_grad_hook(lambda p: p.grad.mul_(2) is None or None)
    with pytest.raises(NotImplementedError, match="use register_hook"):
        descent.backward(net.losses())
    assert all(p.grad is None for p in net.parameters()) and descent.last_step is None


def test_another_owners_hook_does_not_run(net):
    ran = []
    net[0].weight.register_post_accumulate_grad_hook(ran.append)
    pcd.PriorityDescent(net[3].parameters()).backward(net.losses()[:2])
    assert not ran
