"""Guards against tensors without ordinary data, and against the modes that torch can be in.

The kernels read memory by its address, and the step has a state. No tracer can record either.
"""

import sys
from collections.abc import Callable
from typing import Any, TypeVar

import torch
from torch import Tensor
from torch.compiler import is_dynamo_compiling

Result = TypeVar("Result")
_SMALLEST_NORMAL = sys.float_info.min


def check_tensor(name: str, value: object) -> None:
    """Refuse anything but a dense tensor."""
    if not isinstance(value, Tensor):
        raise TypeError(f"{name} is a {type(value).__name__}; it must be a torch.Tensor")
    if value.is_nested:
        raise TypeError(f"{name} is a nested tensor; it must be dense, so stack its rows")
    if value.layout is not torch.strided:
        raise TypeError(f"{name} has layout {value.layout}; it must be dense, so call .to_dense()")


def ordinary(name: str, tensor: Tensor) -> Tensor:
    """Return the tensor, or an equal one, whose memory holds its values. Refuse it if none does."""
    check_tensor(name, tensor)
    if has_data(name, tensor):
        return tensor
    if type(tensor).__torch_dispatch__ is Tensor.__torch_dispatch__:
        tensor = tensor.as_subclass(Tensor)
        if has_data(name, tensor):
            return tensor
    # Copying resolves what is lazy: a sign, a conjugate, implicit zeros or a pending collective.
    if not has_data(name, copy := tensor.detach().clone()):
        raise TypeError(
            f"{name} is a {type(tensor).__name__} on {tensor.device} whose data cannot be read, as "
            "with a meta, fake, traced or wrapped tensor; it must be an ordinary tensor, so unwrap "
            "it, and make the call outside tracing, vmap and the other torch.func transforms"
        )
    return copy


def has_data(name: str, tensor: Tensor) -> bool:
    """Say whether a dense tensor's memory holds its values. Refuse it if that memory was freed."""
    if type(tensor) is not Tensor:
        return False
    if not (tensor.is_cpu or tensor.is_cuda):  # Only torch reads the memory of other devices.
        return not tensor.is_meta
    try:
        storage = tensor.untyped_storage()
        address = storage.data_ptr()
    except RuntimeError:  # A wrapper has no storage.
        return False
    if not (span := tensor.numel()):
        return True
    if not tensor.is_contiguous():
        span = 1 + sum(
            (n - 1) * step for n, step in zip(tensor.shape, tensor.stride(), strict=True)
        )
    if (needed := (tensor.storage_offset() + span) * tensor.itemsize) > storage.nbytes():
        raise TypeError(
            f"{name} needs {needed} bytes, but its storage was freed or shrunk to "
            f"{storage.nbytes()}; it must hold its data, so make the call before that is released"
        )
    return address != 0 and not (tensor.is_neg() or tensor.is_conj())


def is_traced() -> bool:
    """Say whether `torch.jit.trace`, `make_fx` or `torch.export` is recording this thread."""
    # The module is slow to import, and nothing can be tracing with it until it is imported.
    proxies = sys.modules.get("torch.fx.experimental.proxy_tensor")
    by_jit = torch.jit.is_tracing()  # type: ignore[attr-defined]
    return by_jit or (proxies is not None and proxies.get_proxy_mode() is not None)


def refuse_tracing(what: str, fresh: Tensor | None = None) -> None:
    """Refuse a call that is being recorded, or in which a `fresh` tensor is faked or wrapped."""
    fresh = torch.empty(1, device="cpu") if fresh is None else fresh
    try:
        real = type(fresh) is Tensor and (fresh.data_ptr() or has_data("a new tensor", fresh))
    except RuntimeError:  # A wrapper has no storage.
        real = False
    if not real or is_traced():
        raise RuntimeError(
            f"{what} was called under tracing (make_fx, jit.trace, export), a fake tensor mode or "
            "a torch.func transform, which cannot follow it; call it outside, or use torch.compile"
        )


def outside_graph(function: Callable[..., Result], *arguments: Any, **options: Any) -> Result:
    """Call a function eagerly, from code that `torch.compile` is compiling."""
    return torch.compiler.disable(function)(*arguments, **options)


def in_special_mode() -> bool:
    """Say whether this code is being compiled, or this thread flushes subnormal numbers to zero."""
    return is_dynamo_compiling() or _SMALLEST_NORMAL / 2.0 == 0.0


def in_plain_mode(function: Callable[..., Result], *arguments: Any, **options: Any) -> Result:
    """Leave the mode that `in_special_mode` found for the length of one call."""
    if is_dynamo_compiling():
        return outside_graph(function, *arguments, **options)
    try:
        if not torch.set_flush_denormal(False):
            raise RuntimeError("this thread flushes subnormals to zero, and torch cannot stop that")
        return function(*arguments, **options)
    finally:
        torch.set_flush_denormal(True)
