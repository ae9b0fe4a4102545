"""What the losses' graph holds: its leaves, their hooks, and its custom functions."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, suppress
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.autograd.function import BackwardCFunction
from torch.autograd.graph import disable_saved_tensors_hooks, get_gradient_edge

from pcd._compat.autograd import Hooks, hooks_beside, post_accumulate_hooks
from pcd._training.undo import Undo


class GradHooks(NamedTuple):
    """The live dicts of the hooks that run once a leaf's `.grad` is written."""

    leaf: Tensor
    on_tensor: Hooks
    on_node: Hooks


class Graph:
    """The nodes under some losses. Those that a backward builds while it runs can't be seen."""

    def __init__(self, losses: Iterable[Tensor | None] = ()) -> None:
        #: Each leaf's AccumulateGrad node, by the leaf's id.
        self.accumulators: dict[int, Any] = {}
        self.custom: list[Any] = []
        roots = (x.grad_fn or get_gradient_edge(x).node for x in losses if x is not None)
        self.nodes: list[Any] = list(dict.fromkeys(roots))
        seen = {None, *self.nodes}
        for node in self.nodes:
            if isinstance(node, BackwardCFunction):
                self.custom.append(node)
            elif hasattr(node, "variable"):
                self.accumulators[id(node.variable)] = node
                continue
            for child, _ in node.next_functions:
                if child not in seen:
                    seen.add(child)
                    self.nodes.append(child)

    def leaves_besides(self, parameters: Iterable[Tensor]) -> list[Tensor]:
        """Return the leaves that still require grad and are not among the parameters."""
        known = set(map(id, parameters))
        leaves = [node.variable for key, node in self.accumulators.items() if key not in known]
        return [leaf for leaf in leaves if leaf.requires_grad]

    def grad_hooks(self, leaves: Iterable[Tensor]) -> list[GradHooks]:
        """Return the hooks of the leaves that have any."""
        found = []
        for leaf in leaves:
            node = self.accumulators.get(id(leaf))
            if node is None and not torch.is_inference_mode_enabled():
                node = get_gradient_edge(leaf).node
            on_node = None if node is None else hooks_beside(node.register_hook)
            if (on_tensor := post_accumulate_hooks(leaf)) or on_node:
                found.append(GradHooks(leaf, on_tensor or {}, on_node or {}))
        return found


def preserve_saved_tensors(node: Any, is_needed: Callable[[], bool], undo: Undo) -> None:
    """Put back, after a custom function's backward, what it saved and has overwritten or dropped.

    Fused kernels and `torch.compile` reuse that memory, since they expect one pass.
    """
    readable, attributes = _has_saved_tensors(node), vars(node).copy()
    copies: list[tuple[Tensor, Tensor]] = []

    def before(gradients: tuple[Tensor | None, ...]) -> Any:
        if not is_needed():
            return None
        held = _tensors_in([node.saved_tensors if readable else (), *attributes.values()])
        copies.extend((memory, memory.clone()) for memory in map(_bytes_of, held))
        return tuple(map(_clone, gradients)) if copies else None

    def after(results: tuple[Tensor | None, ...] = (), _: object = None) -> Any:
        if is_needed():
            vars(node).update(attributes)
        if not copies:
            return None
        results = tuple(map(_clone, results))  # They may lie in the memory that is put back.
        for memory, copy in copies:
            if memory.untyped_storage().nbytes() < (end := memory.storage_offset() + len(copy)):
                memory.untyped_storage().resize_(int(end))
            elif memory.is_cpu and torch.equal(memory, copy):
                continue  # It may be mapped read-only. On a device, comparing would wait.
            memory.copy_(copy)
        copies.clear()
        return results

    if readable or attributes:
        undo.push(after)  # For a pass that fails in the node.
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


def _tensors_in(value: Any) -> Iterator[Tensor]:
    if isinstance(value, list | tuple):
        for item in value:
            yield from _tensors_in(item)
    elif (
        type(value) in (Tensor, torch.nn.Parameter)
        and value.layout is torch.strided
        and not (value.is_nested or value.is_meta)
        and value.numel()
        and value.untyped_storage().nbytes()
        and value.data_ptr()
    ):
        yield value


def _bytes_of(tensor: Tensor) -> Tensor:
    """View the memory from a tensor's first element to its last, under a version of its own."""
    span = 1 + sum((n - 1) * step for n, step in zip(tensor.shape, tensor.stride(), strict=True))
    start, width = tensor.storage_offset(), tensor.element_size()
    view = torch.empty(0, dtype=torch.uint8, device=tensor.device)
    return view.set_(tensor.untyped_storage(), start * width, (span * width,), (1,))


def _clone(tensor: Tensor | None) -> Tensor | None:
    return None if tensor is None else tensor.clone()
