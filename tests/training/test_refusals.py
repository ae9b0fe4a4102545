"""What is refused, and that a refusal or a failure loses nothing."""

import pytest
import torch
from torch import nn

import pcd

pytestmark = pytest.mark.usefixtures("both_layouts")

WEIGHT = nn.Parameter(torch.ones(3))


@pytest.mark.parametrize(
    ("params", "options", "error", "message"),
    [
        (WEIGHT, {}, TypeError, "params is a Parameter"),
        (nn.Linear(1, 1), {}, TypeError, r"params is a Linear.*model.parameters\(\)"),
        ({WEIGHT}, {}, TypeError, "ordered"),
        (iter([]), {}, ValueError, "params is empty"),
        ([3], {}, TypeError, "params holds a int"),
        ([("head", WEIGHT * 2)], {}, ValueError, "parameter 'head'.*leaf"),
        ([torch.ones(3).to_sparse().requires_grad_()], {}, NotImplementedError, "sparse"),
        ([WEIGHT], {"tau": 2}, ValueError, "tau"),
        ([WEIGHT], {"scaler": 1024}, TypeError, "scaler is 1024"),
        ([WEIGHT], {"process_group": False}, ValueError, "process_group is False"),
        ([WEIGHT], {"distributed": None}, TypeError, "distributed is None"),
        ([WEIGHT], {"record": -1}, ValueError, "record is -1"),
        ([WEIGHT], {"record_if": bool}, ValueError, "record is 0"),
    ],
)
def test_construction(params, options, error, message):
    with pytest.raises(error, match=message):
        pcd.PriorityDescent(params, **options)


def failing(loss):
    def hook(_):
        raise KeyboardInterrupt

    loss.register_hook(hook)
    return loss


def grads(first):
    return [[first, None, None, None]] * 3


CALLS = [
    (lambda d, x: d.backward(x[0]), ValueError, r"losses has shape \(\)"),
    (lambda d, x: d.backward([]), ValueError, "losses is empty"),
    (lambda d, x: d.backward(set(x)), TypeError, "losses is a set"),
    (lambda d, x: d.backward([*x[:2], None]), TypeError, r"losses\[2\] is a NoneType"),
    (lambda d, x: d.backward({"a": x[0].expand(2)}), ValueError, r"losses\['a'\] has shape \(2,\)"),
    (lambda d, x: d.backward([*x[:2], x[2] * 1j]), ValueError, "one real number"),
    (lambda d, x: d.backward(x[:2]), ValueError, "length 2.*summed 3"),
    (
        lambda d, x: d.backward(dict(zip("bac", x, strict=True))),
        ValueError,
        "names and their order",
    ),
    (lambda d, x: d.backward([*x[:2], failing(x[2])]), KeyboardInterrupt, None),
    (lambda d, x: d.accumulate([*x[:2], failing(x[2])]), KeyboardInterrupt, None),
    (lambda d, x: d.apply_gradients([[None]] * 3), ValueError, "length 1.*4 distinct"),
    (lambda d, x: d.apply_gradients([torch.ones(4)] * 3), TypeError, r"grads\[0\] is a Tensor"),
    (lambda d, x: d.apply_gradients(grads(1.0)), TypeError, r"grads\[0\]\[0\] is a float"),
    (lambda d, x: d.apply_gradients(grads(torch.ones(6, 12))), ValueError, r"\(6, 12\).*\(12, 6\)"),
    (lambda d, x: d.apply_gradients(grads(torch.ones(12, 6) * 1j)), TypeError, "complex64"),
    (lambda d, x: d.load_state_dict({}), ValueError, "lacks 'version'"),
    (lambda d, x: d.load_state_dict({**d.state_dict(), "pending": [[]]}), ValueError, "length 0"),
    (lambda d, x: d.load_state_dict({**d.state_dict(), "pending": []}), ValueError, "empty"),
    (lambda d, x: d.save_recording("unused.pt"), RuntimeError, "record=N"),
]


@pytest.mark.parametrize(("call", "error", "message"), CALLS)
def test_a_failed_call_loses_nothing(net, referee, descent, call, error, message):
    net.double()
    jacobian = referee.jacobian(net.losses())
    referee.check(descent.backward(dict(zip("abc", net.losses(), strict=True))), jacobian)
    descent.accumulate(net.losses())
    before = referee.grads()
    with pytest.raises(error, match=message):
        call(descent, net.losses())
    referee.check(descent.backward(net.losses()), 2 * jacobian, before=before)


def test_settings_that_do_not_fit_leave_the_graph(net, referee):
    descent, losses = pcd.PriorityDescent(net.parameters(), tau=[0.5]), net.losses()
    with pytest.raises(ValueError, match="tau has length 1"):
        descent.backward(losses)
    descent.tau = 0.5
    referee.check(descent.backward(losses), referee.jacobian(net.losses()))


def test_a_parameter_that_changes_shape_during_a_step():
    weight = nn.Parameter(torch.ones(4))
    descent = pcd.PriorityDescent([weight])
    descent.accumulate([weight.sum(), weight.exp().sum()])
    weight.data = torch.ones(400)
    with pytest.raises(ValueError, match="keep its shape"):
        descent.backward([0.0, 0.0])
