"""The exact reference, fed with gradients that plain autograd takes from the same losses."""

import sys

import numpy as np
import pytest
import torch
from torch import distributed as dist
from torch import nn

import pcd
from pcd._compat import autograd
from pcd_reference import ExactPCD, Problem, solve_exact


def flat(tensors, parameters):
    """One float64 vector, with zeros for None and a complex number as two reals."""
    pieces = []
    for tensor, parameter in zip(tensors, parameters, strict=True):
        dense = (torch.zeros_like(parameter) if tensor is None else tensor).detach()
        dense = dense.full_tensor() if hasattr(dense, "full_tensor") else dense.to_dense()
        dense = dense.resolve_conj().resolve_neg().cpu()
        pieces.append(
            (torch.view_as_real(dense) if dense.is_complex() else dense).double().flatten()
        )
    return torch.cat(pieces).numpy()


class Referee:
    """Follows a run, step by step."""

    def __init__(self, parameters, tau=0.5, **settings):
        self.parameters = list(parameters)
        self.exact = ExactPCD(tau, **settings)

    def jacobian(self, losses):
        return np.stack([flat(self.gradient(loss), self.parameters) for loss in losses])

    def gradient(self, loss):
        if not getattr(loss, "requires_grad", False):
            return [None] * len(self.parameters)
        wanted = [parameter for parameter in self.parameters if parameter.requires_grad]
        found = iter(torch.autograd.grad(loss, wanted, retain_graph=True, allow_unused=True))
        return [next(found) if parameter.requires_grad else None for parameter in self.parameters]

    def grads(self):
        return flat([parameter.grad for parameter in self.parameters], self.parameters)

    def clear(self):
        for parameter in self.parameters:
            parameter.grad = None

    def check(self, step, jacobian, *, slack=0.0, scale=1.0, before=0.0, active=True):
        """Hold `.grad` and the step to 2u plus 1e-11, plus `slack` where the rows differ."""
        expected = self.exact.step(jacobian)
        unit = max(torch.finfo(parameter.dtype).eps / 2 for parameter in self.parameters)
        error = np.linalg.norm((self.grads() - before) / scale - expected.output)
        assert step.status == expected.status
        assert error <= (2 * unit + 1e-11 + slack) * np.linalg.norm(expected.output)
        np.testing.assert_allclose(step.norms, expected.norms, rtol=1e-12 + slack)
        np.testing.assert_allclose(step.scales, expected.scales, rtol=1e-12 + slack)
        if active:  # Otherwise the primary's gradient alone would pass.
            assert expected.active.any()
        return expected

    def follow(self, descent, make_losses, steps=2, **options):
        """Check steps of `backward` on freshly made losses."""
        for _ in range(steps):
            self.clear()
            jacobian = self.jacobian(make_losses())
            self.check(step := descent.backward(make_losses()), jacobian, **options)
        return step

    def weights(self):
        return flat(self.parameters, self.parameters)

    def check_update(self, expected, jacobian, before, own, slack=0.0):
        """Hold the weights to the exact projection of `own`, where the optimizer had left them."""
        rows, primary = np.delete(jacobian, self.exact.primary, 0), self.exact.primary
        update, norms = before - own, np.linalg.norm(rows, axis=1, keepdims=True)
        promised = np.delete(expected.demands, primary) / expected.length
        scaled = rows * np.linalg.norm(update) / np.where(norms > 0, norms, 1)
        answer = solve_exact(Problem(np.vstack([update, scaled]), np.minimum(promised, 1)))
        unit = max(torch.finfo(parameter.dtype).eps / 2 for parameter in self.parameters)
        right = before - answer.direction
        limit = 2 * unit * np.linalg.norm(right) + (4 * unit + 1e-10 + slack) * np.linalg.norm(
            update
        )
        assert np.linalg.norm(self.weights() - right) <= limit
        return np.linalg.norm(own - right) > 3 * limit


class Net(nn.Sequential):
    """A small classifier with its own data, and losses that conflict."""

    def __init__(self, width=12, norm=nn.Identity):
        super().__init__(nn.Linear(6, width), norm(width), nn.Tanh(), nn.Linear(width, 3))
        self.x, self.y = torch.randn(16, 6), torch.randint(3, (16,))

    def losses(self, batch=slice(None), forward=None):
        output = (forward or self)(self.x[batch].to(self[0].weight))
        task = nn.functional.cross_entropy(output, self.y[batch].to(output.device))
        return [task, output.square().mean(), self[0].weight.norm(dim=1).sum()]


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


def hide_private_names(monkeypatch):
    """Go on as on a torch whose private names have all changed."""
    monkeypatch.setattr(autograd, "PUBLIC_ONLY", True)
    for name in ("_COUNTS_USERS", "_SHOWS_HOOKS", "_SHOWS_DTYPES", "_SHOWS_UNPACK_HOOKS"):
        monkeypatch.setattr(autograd, name, False)


@pytest.fixture(params=["private names", "public names"])
def both_ways(request, monkeypatch):
    """Run a test as installed, and with torch's private names hidden."""
    if request.param == "public names":
        hide_private_names(monkeypatch)


@pytest.fixture
def loopback(monkeypatch):
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo0" if sys.platform == "darwin" else "lo")


@pytest.fixture
def group_of_one(tmp_path, loopback):
    dist.init_process_group("gloo", (tmp_path / "store").as_uri(), rank=0, world_size=1)
    yield
    dist.destroy_process_group()


@pytest.fixture(params=["alone", "in a process group"])
def both_passes(request):
    """Run a test on `backward`, and on the `autograd.grad` that stands in where DDP may listen."""
    if request.param != "alone":
        request.getfixturevalue("group_of_one")


@pytest.fixture(name="Referee")
def referee_class():
    return Referee


@pytest.fixture(name="Net")
def net_class():
    return Net


@pytest.fixture
def net():
    return Net()


@pytest.fixture
def referee(net):
    return Referee(net.parameters())


@pytest.fixture
def descent(net):
    return pcd.PriorityDescent(net.parameters(), tau=0.5)
