"""Several backward passes through a graph from `torch.compile`.

A compiled backward may overwrite the saved tensors that were "donated" to it. torch then refuses a
second pass or, where the kernel came from Inductor's cache, silently gives wrong gradients.
"""

import sys
from typing import Any

import torch
from torch import Tensor


def anything_compiled() -> bool:
    """Whether this process has compiled a graph with a backward. It imports no compiler."""
    counters = getattr(sys.modules.get("torch._dynamo.utils"), "counters", ())
    return "aot_autograd" in counters


def allow_several_passes(node: Any) -> None:
    """Make a node's compiled function, if any, spare its saved tensors in retained passes."""
    function = node._forward_cls
    if not hasattr(function, "_backward_impl") or hasattr(function, "_spares_saved_tensors"):
        return
    run = function._backward_impl

    def run_on_copies(context: Any, arguments: list[Any]) -> Any:
        donated = function.metadata.bw_donated_idxs
        if not (donated and torch._C._autograd._get_current_graph_task_keep_graph()):
            return run(context, arguments)
        for index in donated:
            arguments[index] = _copy(arguments[index])
        # A backward that is compiled only now donates nothing, so that later passes need no copies.
        # The cache's key ignores donation, and the tag keeps it from serving a kernel that does.
        tag = f"{torch.compiler.config.cache_key_tag} retained"
        with (
            torch._functorch.config.patch(donated_buffer=False),
            torch.compiler.config.patch(cache_key_tag=tag),  # type: ignore[attr-defined]
        ):
            return run(context, arguments)

    function._backward_impl = staticmethod(run_on_copies)
    function._spares_saved_tensors = True


def _copy(tensor: Tensor) -> Tensor:
    """Copy with the very same strides, which the kernel was compiled for."""
    storage = tensor.untyped_storage().clone()
    return tensor.new_empty(0).set_(storage, tensor.storage_offset(), tensor.shape, tensor.stride())
