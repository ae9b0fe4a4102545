"""Custom functions expect one backward pass, so what a pass spends of theirs is put back.

Fused kernels and `torch.compile` overwrite what they saved, and reversible blocks hand it on to the
next node. So nothing is put back before the pass is over.
"""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, suppress
from dataclasses import is_dataclass
from functools import partial
from operator import is_
from types import SimpleNamespace
from typing import Any

import torch
from torch import Tensor
from torch.autograd.graph import disable_saved_tensors_hooks
from torch.nn import Parameter

from pcd._training.undo import Undo

_Gradients = tuple[Tensor | None, ...]


def preserve(node: Any, is_kept: Callable[[], bool], always: bool, spent: Undo, undo: Undo) -> None:
    """Until `undo` unwinds, push on `spent` how to revert what the node's backward does.

    Args:
        is_kept: Whether the running pass keeps its graph for another.
        always: Whether memory is put back after a pass that does not.
    """
    readable = _has_saved_tensors(node)
    copies: list[list[Tensor]] = []

    def before(gradients: _Gradients) -> _Gradients | None:
        if not (always or is_kept()):
            return None
        for value in _contents((node.saved_tensors if readable else (), vars(node)), {}):
            if isinstance(value, list | dict):
                if is_kept():
                    spent.push(partial(_refill, value, value.copy()))
            elif _has_memory(value):
                copies.append([memory := _bytes_of(value), memory.clone()])
                spent.push(partial(_put_back, copies[-1]))
                if type(value) is Tensor and value.is_leaf and value.grad is None:
                    # A nested backward would add to it.
                    spent.push(partial(setattr, value, "grad", None))
        return _cloned(gradients) if copies else None

    def after(results: _Gradients, _: object) -> _Gradients | None:
        if not copies:
            return None
        for pair in copies:
            if _is_whole(pair[0]) and torch.equal(*pair):
                pair.clear()  # So only what was overwritten takes memory for the rest of the pass.
        copies.clear()
        return _cloned(results)  # They may lie in the memory that is to be kept.

    if readable or vars(node):
        undo.push(node.register_prehook(before).remove)
        undo.push(node.register_hook(after).remove)


def _has_saved_tensors(node: Any) -> bool:
    """Tell without making a checkpoint recompute. It needs no copies, since each pass does so."""
    with ExitStack() as stack:
        with suppress(RuntimeError):  # The caller is in a block of such hooks.
            stack.enter_context(disable_saved_tensors_hooks("a checkpoint would recompute"))
        with suppress(RuntimeError):
            return bool(node.saved_tensors)
    return False


def _contents(value: Any, seen: dict[int, Any]) -> Iterator[Any]:
    """Yield a value and all that it holds, if it is a container or a record."""
    if id(value) in seen:
        return
    seen[id(value)] = value
    yield value
    if isinstance(value, SimpleNamespace) or is_dataclass(type(value)):
        yield from _contents(getattr(value, "__dict__", None), seen)
    elif isinstance(value, list | tuple | dict):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _contents(item, seen)


def _refill(container: Any, items: Any) -> None:
    if isinstance(container, list):
        container[:] = items
    elif len(container) != len(items) or not all(map(is_, container.values(), items.values())):
        container.clear()
        container.update(items)


def _has_memory(value: Any) -> bool:
    return bool(
        type(value) in (Tensor, Parameter)
        and value.layout is torch.strided
        and not (value.is_nested or value.is_meta)
        and value.numel()
        and value.untyped_storage().nbytes()
        and value.data_ptr()
    )


def _bytes_of(tensor: Tensor) -> Tensor:
    """View the memory from a tensor's first element to its last, under a version of its own."""
    span = 1 + sum((n - 1) * step for n, step in zip(tensor.shape, tensor.stride(), strict=True))
    start, width = tensor.storage_offset(), tensor.element_size()
    view = torch.empty(0, dtype=torch.uint8, device=tensor.device)
    return view.set_(tensor.untyped_storage(), start * width, (span * width,), (1,))


def _is_whole(memory: Tensor) -> bool:
    return memory.untyped_storage().nbytes() >= memory.storage_offset() + len(memory)


def _put_back(pair: list[Tensor]) -> None:
    if not pair:
        return
    memory, copy = pair
    if not _is_whole(memory):
        memory.untyped_storage().resize_(int(memory.storage_offset()) + len(memory))
    if not torch.equal(memory, copy):  # Memory that is unchanged may be mapped read-only.
        memory.copy_(copy)


def _cloned(gradients: _Gradients) -> _Gradients:
    return tuple(None if gradient is None else gradient.clone() for gradient in gradients)
