"""Tensors without ordinary data, tracers and global modes: each call is right, or refused."""

import contextlib

import numpy as np
import pytest
import torch
from torch._subclasses import FakeTensorMode
from torch.autograd import forward_ad
from torch.fx.experimental.proxy_tensor import make_fx
from torch.testing._internal.two_tensor import TwoTensor

import pcd
from pcd.backends import PortablePCD

pytestmark = pytest.mark.filterwarnings(
    "ignore:.*torch.jit", "ignore::torch.jit.TracerWarning", "ignore:.*prototype"
)

# Each serves as a Jacobian, as a Gramian and as losses.
FIRST = torch.tensor([[2.0, 1.0], [1.0, 3.0]])
SECOND = torch.tensor([[1.0, -2.0], [-2.0, 9.0]])


class Solver(torch.nn.Module):
    def forward(self, gramian):
        return pcd.solve_qp(gramian, 0.5).weights


WITH_KERNELS = {
    "PCD": lambda: pcd.PCD(0.5),
    "portable": lambda: PortablePCD(0.5),
    "PCDWeighting": lambda: pcd.PCDWeighting(0.5),
    "solve_qp": Solver,
}
ALL = WITH_KERNELS | {"COSMOS": lambda: pcd.COSMOS(2.0)}
with_kernels = pytest.mark.parametrize("build", WITH_KERNELS.values(), ids=WITH_KERNELS)
every = pytest.mark.parametrize("build", ALL.values(), ids=ALL)


def under_fake_tensors(module, tensor):
    with FakeTensorMode(allow_non_fake_inputs=True):
        return module(tensor)


#: Each records a call on FIRST, or transforms the function, and applies that to a tensor.
TRACERS = {
    "make_fx": lambda f, x: make_fx(f)(FIRST)(x),
    "pre-dispatch": lambda f, x: make_fx(f, pre_dispatch=True)(FIRST)(x),
    "fake make_fx": lambda f, x: make_fx(f, tracing_mode="fake")(FIRST)(x),
    "symbolic": lambda f, x: make_fx(f, tracing_mode="symbolic")(FIRST)(x),
    "jit.trace": lambda f, x: torch.jit.trace(f, FIRST)(x),
    "export": lambda f, x: torch.export.export(f, (FIRST,), strict=False).module()(x),
    "vmap": lambda f, x: torch.vmap(f)(x[None])[0],
    "functionalize": lambda f, x: torch.func.functionalize(f)(x),
    "grad": lambda f, x: torch.func.grad(lambda y: (y.sum(), f(y)), has_aux=True)(x)[1],
    "jvp": lambda f, x: torch.func.jvp(f, (x,), (x,))[0],
}
if not hasattr(torch.jit, "trace"):  # torch 2.16 has none.
    del TRACERS["jit.trace"]
REFUSING = TRACERS | {
    "fake mode": under_fake_tensors,
    "fx": lambda f, x: torch.fx.symbolic_trace(f),
}


@with_kernels
@pytest.mark.parametrize("tracer", REFUSING.values(), ids=REFUSING)
def test_a_traced_call_is_refused_and_changes_nothing(build, tracer):
    module = build()
    with pytest.raises((RuntimeError, TypeError), match=r"tracing|is a Proxy"):
        tracer(module, SECOND)
    assert torch.equal(module(SECOND), build()(SECOND))


@pytest.mark.parametrize("tracer", TRACERS.values(), ids=TRACERS)
def test_cosmos_can_be_traced_and_keeps_its_range(tracer, monkeypatch):
    monkeypatch.setitem(globals(), "FIRST", FIRST.double())
    module, tiny = pcd.COSMOS(2.0), SECOND.double() * 1e-200
    torch.testing.assert_close(tracer(module, tiny), module(tiny), rtol=1e-14, atol=0)


def with_storage_of(size):
    tensor = SECOND.clone()
    tensor.untyped_storage().resize_(size)
    return tensor


@every
@pytest.mark.parametrize("size", [0, 12])
def test_freed_storage_is_refused(build, size):
    with pytest.raises(TypeError, match=f"freed or shrunk to {size}"):
        build()(with_storage_of(size))


EMPTY = {
    "meta": lambda: SECOND.to("meta"),
    "fake": lambda: FakeTensorMode().from_tensor(SECOND),
    "wrapper": lambda: TwoTensor(SECOND, SECOND),
    "nested": lambda: torch.nested.nested_tensor(list(SECOND)),
    "mkldnn": SECOND.to_mkldnn,
    "masked": lambda: torch.masked.masked_tensor(SECOND, SECOND > 0),
}


@with_kernels
@pytest.mark.parametrize("make", EMPTY.values(), ids=EMPTY)
def test_a_tensor_whose_memory_is_not_its_values_is_refused(build, make):
    with pytest.raises(TypeError, match=r"cannot be read|must be dense"):
        build()(make())


class Tagged(torch.Tensor):
    pass


LAZY = {
    "subclass": lambda: SECOND.as_subclass(Tagged),
    "parameter": lambda: torch.nn.Parameter(SECOND),
    "negated": lambda: torch.complex(SECOND, -SECOND).conj().imag,
    "dual": lambda: forward_ad.make_dual(SECOND, FIRST),
}


@every
@pytest.mark.parametrize("make", LAZY.values(), ids=LAZY)
def test_a_tensor_that_only_dresses_its_values_gives_the_plain_answer(build, make):
    with forward_ad.dual_level():
        assert build()(make()).tolist() == build()(SECOND).tolist()


@with_kernels
def test_implicit_zeros_are_zeros(build):
    assert torch.equal(build()(torch._efficientzerotensor(2, 2)), build()(torch.zeros(2, 2)))


@contextlib.contextmanager
def setting(change, inside, outside):
    change(inside)
    try:
        yield
    finally:
        change(outside)


MODES = {
    "autocast": lambda: torch.autocast("cpu"),
    "low precision": lambda: setting(torch.set_float32_matmul_precision, "medium", "highest"),
    "flushing": lambda: setting(torch.set_flush_denormal, True, False),
    "default dtype": lambda: setting(torch.set_default_dtype, torch.float16, torch.float32),
    "default device": lambda: torch.device("meta"),
    "inference": torch.inference_mode,
    "NumPy raises": lambda: np.errstate(all="raise"),
}


@every
@pytest.mark.parametrize("mode", MODES.values(), ids=MODES)
def test_a_global_mode_changes_no_bit(build, mode):
    scales = (torch.float32, 0.1), (torch.float32, 1e-41), (torch.float64, 1e-310)
    inputs = [SECOND.to(dtype) * scale for dtype, scale in scales]
    plain, module = build(), build()
    with mode():
        outputs = [module(one) for one in inputs]
    assert [x.tolist() for x in outputs] == [plain(one).tolist() for one in inputs]


def test_flushing_is_left_on():
    with MODES["flushing"]():
        pcd.PCD()(SECOND)
        assert torch.tensor(1e-30) * 1e-10 == 0
