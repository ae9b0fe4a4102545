"""From a step's output to `.grad`, in a way that can be undone."""

from collections.abc import Iterable, Sequence
from functools import partial

import torch
from torch import Tensor

from pcd._training.gradients import Row, add
from pcd._training.graph import GradHooks
from pcd._training.sharding import as_grad, local
from pcd._training.undo import Undo


def add_to_grads(outputs: list[tuple[Tensor, Tensor]], undo: Undo) -> None:
    """Add each parameter's output, which is ours to give away, to its `.grad`."""
    grads = [(parameter, parameter.grad) for parameter, _ in outputs]

    def put_back() -> None:
        for parameter, grad in grads:
            parameter.grad = grad

    undo.push(put_back)
    for _, grad in reversed(grads):
        parameter, output = outputs.pop()
        if grad is None:
            parameter.grad = as_grad(parameter, output)
        elif grad.is_sparse:
            parameter.grad = add(grad.detach(), output)
        else:  # Flat buffers and DDP's buckets need the sum in the same memory.
            shard = local(grad).detach()
            undo.push(partial(shard.copy_, shard.clone()))
            shard.add_(output)


def run_hooks(hooks: Sequence[GradHooks], undo: Undo) -> None:
    """Run the hooks on `.grad`, such as an optimizer's step, as `backward` would."""
    grad_mode = partial(torch.set_grad_enabled, torch.is_grad_enabled())
    undo.push(grad_mode)
    torch.set_grad_enabled(False)
    for leaf, on_tensor, on_node in hooks:
        assert leaf.grad is not None
        before = leaf.grad.clone()
        for hook in list(on_tensor.values()):
            hook(leaf)
        for hook in list(on_node.values()):
            hook((), (before,))
        if leaf.grad is not None and _is_edited(local(leaf.grad), local(before)):
            raise NotImplementedError(
                f"a hook edits the .grad of a parameter of shape {tuple(leaf.shape)}, and it runs "
                "too late to edit each loss's gradient; use register_hook for that, or edit the "
                "direction in .grad after backward()"
            )
    grad_mode()


def _is_edited(after: Tensor, before: Tensor) -> bool:
    """Clearing is no edit, and neither is the rounding of an average of equal copies."""
    after, slack = after.to_dense().to(before.dtype), 4 * torch.finfo(before.dtype).eps
    return bool(after.any()) and not after.allclose(before.to_dense(), slack, 0.0, equal_nan=True)


def unshare_grads(parameters: Iterable[Tensor], rows: Iterable[Row]) -> None:
    """Copy any `.grad` that is also a given gradient, so that adding to it leaves that alone."""
    held = [(p, grad) for p in parameters if (grad := p.grad) is not None and not grad.is_sparse]
    if held:
        given = {_memory(x) for row in rows for x in row if x is not None and not x.is_sparse}
        for parameter, grad in held:
            if _memory(grad) in given:
                parameter.grad = grad.detach().clone()


def _memory(tensor: Tensor) -> int:
    return local(tensor).untyped_storage().data_ptr()
