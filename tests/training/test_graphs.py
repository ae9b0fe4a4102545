"""torch.compile, activation checkpointing, and TorchJD's own loops."""

import subprocess
import sys

import pytest
import torch
import torch._dynamo.testing
from torch import nn
from torch.utils.checkpoint import checkpoint

import pcd

#: Compiled kernels round differently from eager ones.
COMPILED = 1e-5


@pytest.fixture(autouse=True)
def nothing_compiled():
    yield
    torch.compiler.reset()


@pytest.mark.parametrize("backend", ["aot_eager", "inductor"])
@torch._functorch.config.patch(enable_autograd_cache=False)
def test_a_compiled_backward_that_overwrites_its_saved_tensors(Referee, backend):
    model, x = nn.Sequential(nn.Linear(8, 16), nn.GELU()), torch.randn(5, 8)
    referee, descent = Referee(model.parameters()), pcd.PriorityDescent(model.parameters(), 0.5)

    def losses(forward):
        output = forward(x)
        return [output.square().sum(), -output.sum()]

    def check(compiled):
        for _ in range(2):
            referee.clear()
            step = descent.backward(losses(compiled))
            referee.check(step, referee.jacobian(losses(model)), slack=COMPILED)

    check(model)
    compiled = torch.compile(model, backend=backend)
    compiled(x).sum().backward()  # This compiles it for one pass, and torch refuses a second.
    check(compiled)
    torch.compiler.reset()  # Now torch would take that kernel from its cache, and not refuse.
    check(torch.compile(model, backend=backend))


@pytest.mark.parametrize("dynamic", [False, True])
def test_a_compiled_step(Net, Referee, dynamic):
    net = Net(norm=nn.LayerNorm)
    referee, descent = Referee(net.parameters()), pcd.PriorityDescent(net.parameters(), 0.5)
    graphs = torch._dynamo.testing.CompileCounterWithBackend("aot_eager")

    @torch.compile(backend=graphs, dynamic=dynamic)
    def train():
        descent.accumulate(net.losses())
        return descent.backward(net.losses())

    counts = []
    for _ in range(3):
        referee.clear()
        referee.check(train(), 2 * referee.jacobian(net.losses()), slack=COMPILED)
        counts.append(graphs.frame_count)
    assert 0 < counts[0] == counts[-1]


@pytest.mark.parametrize("reentrant", [False, True])
@pytest.mark.parametrize("first", [0, 1], ids=["from the input", "after a layer"])
def test_checkpointing_switched_on_in_a_run(net, referee, descent, reentrant, first):
    layers, inputs = list(net), []

    def forward(x):
        inputs.append(x.requires_grad_())
        x = nn.Sequential(*layers[:first])(x)
        return layers[3](checkpoint(nn.Sequential(*layers[first:3]), x, use_reentrant=reentrant))

    net.double()
    referee.follow(descent, net.losses)
    for _ in range(2):
        before, jacobian = referee.grads(), referee.jacobian(net.losses())
        referee.check(descent.backward(net.losses(forward=forward)), jacobian, before=before)
    assert all(x.grad is None for x in inputs)


def test_another_librarys_reentrant_checkpoint(net, referee, descent):
    class CheckpointFunction(torch.autograd.Function):
        @staticmethod
        def forward(context, x):
            context.x = x.detach()
            return net(x)

        @staticmethod
        def backward(context, grad):
            with torch.enable_grad():
                net(context.x).backward(grad)

    losses = net.losses(forward=lambda x: CheckpointFunction.apply(x.requires_grad_()))
    referee.check(descent.backward(losses), referee.jacobian(net.losses()))


def test_reentrant_checkpoints_with_hooks_on_grad_are_refused(net, descent):
    net[0].bias.register_post_accumulate_grad_hook(print)
    losses = net.losses(forward=lambda x: checkpoint(net, x.requires_grad_(), use_reentrant=True))
    with pytest.raises(NotImplementedError, match="use_reentrant=False"):
        descent.backward(losses)


def test_torchjd_jac_to_grad_takes_pcd(net, referee):
    autojac = pytest.importorskip("torchjd.autojac")
    aggregator = pcd.PCD(0.5)
    for _ in range(2):
        referee.clear()
        autojac.backward(net.losses())
        autojac.jac_to_grad(list(net.parameters()), aggregator)
        referee.check(aggregator.last_step, referee.jacobian(net.losses()), slack=1e-6)


def test_torchjd_autogram_takes_pcd_weighting(net, referee):
    autogram = pytest.importorskip("torchjd.autogram")
    net.double()
    jacobian, weighting = referee.jacobian(net.losses()[:2]), pcd.PCDWeighting(0.5)
    engine = autogram.Engine(net, batch_dim=None)
    losses = torch.stack(net.losses()[:2])
    losses.backward(weighting(engine.compute_gramian(losses)))
    referee.check(weighting.last_step, jacobian)


def test_training_imports_neither_torchjd_nor_the_compiler():
    code = (
        "import sys, torch, pcd; w = torch.ones(2, requires_grad=True);"
        "pcd.PriorityDescent([w]).backward([w.sum(), w.prod()]);"
        "print([name for name in ('torchjd', 'torch._dynamo') if name in sys.modules])"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "[]"
