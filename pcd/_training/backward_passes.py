"""One backward pass for each loss."""

import sys
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.autograd.function import BackwardCFunction
from torch.autograd.graph import _engine_run_backward, get_gradient_edge
from torch.overrides import has_torch_function
from torch.utils.checkpoint import CheckpointFunction

from pcd._training.compiled_graphs import allow_several_passes, anything_compiled
from pcd._training.gradients import Row
from pcd._training.replicas import group_exists


class BackwardPasses:
    """Takes gradients with `autograd.grad`, or with `backward` through reentrant checkpoints.

    `autograd.grad` can't see the parameters inside such a checkpoint, and may say nothing of it.
    """

    def __init__(self) -> None:
        self._expect_checkpoints = True

    def run(
        self,
        losses: Sequence[Tensor | None],
        parameters: tuple[Tensor, ...],
        primary: int,
        scale: float,
        retain_graph: bool,
    ) -> list[Row]:
        """Return the gradients of `scale` times each loss."""
        if torch._C._is_any_autocast_enabled():
            # Autocast would also narrow the backward of what the forward pass kept in float32.
            torch.clear_autocast_cache()
            with torch._C._DisableAutocast():
                return self.run(losses, parameters, primary, scale, retain_graph)
        leaves = None
        if self._expect_checkpoints or _reentrant_node_is_alive() or anything_compiled():
            leaves = self._inspect(_nodes_of(losses))
        rows: list[Row] = [[None] * len(parameters) for _ in losses]
        # Only the last pass frees its graph. The primary's usually holds the most, so it goes last.
        order = [*range(primary), *range(primary + 1, len(losses)), primary]
        passes = [(row, loss) for row in order if (loss := losses[row]) is not None and parameters]
        for row, loss in passes:
            keep = retain_graph or row != passes[-1][0]
            if scale != 1.0:
                with torch.enable_grad():  # The scale itself may be too large for a half.
                    loss = loss.to(torch.promote_types(loss.dtype, torch.float32)) * scale
            if leaves is None:
                rows[row] = _by_grad(loss, parameters, keep)
            else:
                rows[row] = _by_backward(loss, parameters, leaves, keep)
        return rows

    def _inspect(self, nodes: set[Any]) -> list[Tensor] | None:
        """Prepare the compiled nodes. Return the leaves if there is a reentrant checkpoint."""
        custom = [node for node in nodes if isinstance(node, BackwardCFunction)]
        for node in custom:
            allow_several_passes(node)
        # By name, since DeepSpeed, Megatron and others have checkpoints of their own.
        self._expect_checkpoints = any("Checkpoint" in type(node).__name__ for node in custom)
        if not self._expect_checkpoints:
            return None
        return [node.variable for node in nodes if type(node).__name__ == "AccumulateGrad"]


def _by_grad(loss: Tensor, parameters: tuple[Tensor, ...], keep: bool) -> Row:
    if has_torch_function((loss, *parameters)):
        return list(torch.autograd.grad(loss, parameters, retain_graph=keep, allow_unused=True))
    # The same call without its checks of the arguments, which take as long as a small model's pass.
    seed = torch.ones_like(loss)
    row = _engine_run_backward(
        (loss,), (seed,), keep, False, parameters, True, accumulate_grad=False
    )
    return list(row)


class _Probe(torch.autograd.Function):
    """A function that is never applied."""


def _references(function: Any) -> int:
    return sys.getrefcount(function._backward_cls)


def _counts_nodes() -> bool:
    before, node = _references(_Probe), _Probe._backward_cls()
    return node is not None and _references(_Probe) == before + 1


_COUNTS_NODES = _counts_nodes()


def _reentrant_node_is_alive() -> bool:
    """Tell without a walk of the graph, which is slow: each node holds a reference to its class."""
    return not _COUNTS_NODES or _references(CheckpointFunction) != _references(_Probe)


def _nodes_of(losses: Sequence[Tensor | None]) -> set[Any]:
    waiting: list[Any] = [get_gradient_edge(loss).node for loss in losses if loss is not None]
    seen = set(waiting)
    while waiting:
        for node, _ in waiting.pop().next_functions:
            if node is not None and node not in seen:
                seen.add(node)
                waiting.append(node)
    return seen


def _by_backward(
    loss: Tensor, parameters: Sequence[Tensor], leaves: list[Tensor], keep: bool
) -> Row:
    """Let `backward` write one loss's gradients to `.grad`, and put back what was there."""
    tensors = [*parameters, *leaves]
    if group_exists() or any(tensor._post_accumulate_grad_hooks for tensor in tensors):
        raise NotImplementedError(
            "the losses pass through a reentrant checkpoint, which PriorityDescent does not "
            "support with a process group or with hooks on .grad; pass use_reentrant=False"
        )
    saved = [tensor.grad for tensor in tensors]
    try:
        for tensor in tensors:
            tensor.grad = None
        loss.backward(retain_graph=keep)
        return [parameter.grad for parameter in parameters]
    finally:
        for tensor, grad in zip(tensors, saved, strict=True):
            tensor.grad = grad
