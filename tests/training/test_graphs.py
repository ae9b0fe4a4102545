"""torch.compile, and TorchJD's own loops."""

import copy
import subprocess
import sys

import pytest
import torch
import torch._dynamo.testing
from torch import nn

import pcd
from pcd._compat import autograd

#: Compiled kernels round differently from eager ones.
COMPILED = 1e-5


@pytest.fixture(autouse=True)
def nothing_compiled():
    yield
    torch.compiler.reset()


@pytest.mark.usefixtures("both_ways")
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
    if autograd.PUBLIC_ONLY:
        with pytest.raises(RuntimeError, match="donated_buffer=False"):
            check(compiled)
    else:
        check(compiled)
    torch.compiler.reset()  # Now torch would take that kernel from its cache, and not refuse.
    check(torch.compile(model, backend=backend))


@pytest.mark.usefixtures("both_ways")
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
        # A dynamic backward is compiled at once, for one pass.
        with torch._functorch.config.patch(donated_buffer=not (dynamic and autograd.PUBLIC_ONLY)):
            step = train()
        referee.check(step, 2 * referee.jacobian(net.losses()), slack=COMPILED)
        counts.append(graphs.frame_count)
    assert 0 < counts[0] == counts[-1]


class Stages(nn.Module):
    """Each layer fills one of DDP's buckets, so that each becomes a graph of its own."""

    def __init__(self):
        super().__init__()
        self.lower, self.upper = (nn.Linear(512, 512, bias=False) for _ in range(2))
        self.gain, self.mix = (nn.Parameter(torch.randn(256, 512)) for _ in range(2))

    def forward(self, x):
        features = self.lower(x).tanh()
        return features, self.upper(features).sin() * self.gain + self.mix * features


def test_compiled_under_ddp_and_entered_in_the_middle(group_of_one, both_ways):
    """torch compiles such graphs' backwards with each other's lists of memory to overwrite."""
    model, x = Stages(), torch.randn(256, 512)
    twin = copy.deepcopy(model)
    compiled = torch.compile(nn.parallel.DistributedDataParallel(model, bucket_cap_mb=1))
    runs = [(m, pcd.PriorityDescent(m.parameters(), 0.5)) for m in (compiled, twin)]
    for _ in range(2):
        for module, descent in runs:
            module.zero_grad()
            features, output = module(x)
            descent.backward([(output - 1).square().sum(), features.square().mean()])
        torch.testing.assert_close(model.state_dict(), twin.state_dict(), rtol=0, atol=0)
        for ours, plain in zip(model.parameters(), twin.parameters(), strict=True):
            assert (ours.grad - plain.grad).norm() <= COMPILED * plain.grad.norm()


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
