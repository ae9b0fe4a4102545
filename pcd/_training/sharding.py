"""Parameters that are DTensors, as under FSDP2 and tensor parallelism, and what is refused."""

import sys
from collections.abc import Iterable, Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.nn import Parameter

from pcd._compat.autograd import is_flattened_by_fsdp
from pcd._training.graph import Graph
from pcd._training.undo import Undo


def _is_instance(value: object, module: str, name: str) -> bool:
    """Tell without an import, which is slow: a class that was never imported has no instances."""
    return isinstance(value, getattr(sys.modules.get(module), name, ()))


def is_dtensor(tensor: Tensor) -> bool:
    """Whether a tensor is spread over a device mesh."""
    plain = type(tensor) is Tensor or type(tensor) is Parameter
    return not plain and _is_instance(tensor, "torch.distributed.tensor", "DTensor")


def local(parameter: Any) -> Tensor:
    """Return what this rank holds of a parameter."""
    shard: Tensor = parameter.detach().to_local() if is_dtensor(parameter) else parameter
    return shard


def local_gradient(label: str, parameter: Any, gradient: Any) -> Tensor:
    """Return this rank's shard of a DTensor gradient, which may come as a partial sum."""
    if not is_dtensor(parameter):
        raise TypeError(f"the gradient of {label} is a DTensor; it must be a plain tensor too")
    if gradient.placements != parameter.placements:
        gradient = gradient.redistribute(parameter.device_mesh, parameter.placements)
    shard = local(gradient)
    return shard if type(shard) is Tensor else shard.clone()  # That waits for its collective.


def as_grad(parameter: Any, shard: Tensor) -> Tensor:
    """Return this rank's shard of a gradient in the form that `.grad` takes."""
    if not is_dtensor(parameter):
        return shard
    grad = torch.empty_like(parameter, dtype=shard.dtype)  # It stays on the CPU if offloaded there.
    local(grad).copy_(shard)
    return grad


def check_supported(label: str, tensor: Tensor) -> None:
    """Refuse the kinds of sharding whose gradients we can't reach."""
    if (
        _is_instance(tensor, "torch.distributed.fsdp", "FlatParameter")
        or is_flattened_by_fsdp(tensor)
        or hasattr(tensor, "ds_id")
    ):
        raise NotImplementedError(
            f"{label} is sharded by FullyShardedDataParallel (FSDP1) or DeepSpeed's ZeRO-3, which "
            "PriorityDescent does not support; shard the model with fully_shard (FSDP2)"
        )


def _is_freed(tensor: Tensor) -> bool:
    shard = local(tensor)
    plain = type(shard) in (Tensor, Parameter) and shard.layout is torch.strided
    return plain and shard.numel() > 0 and shard.untyped_storage().nbytes() == 0


def check_not_gathered(tensors: Iterable[Tensor]) -> None:
    """Refuse FSDP's gathered copies of parameters, which it has freed once a backward is over."""
    if any(map(_is_freed, tensors)):
        raise NotImplementedError(
            "the model is sharded by FSDP, but params does not hold its sharded parameters; build "
            "PriorityDescent after fully_shard, and before any forward pass or after reshard()"
        )


def check_reduced(leaves: Sequence[Tensor], parameters: Sequence[Tensor]) -> None:
    """Refuse a pass in which a gathered copy's gradient did not reach one of our shards."""
    gathered = [leaf for leaf in leaves if isinstance(leaf, Parameter)]
    reduced = sum(is_dtensor(tensor) and tensor.grad is not None for tensor in parameters)
    if reduced < len(gathered) or any(leaf.grad is not None for leaf in gathered):
        raise NotImplementedError(
            "a loss reaches a parameter whose gradient FSDP did not reduce into params or heads; "
            "give PriorityDescent every trainable parameter of a sharded model, leave "
            "set_requires_gradient_sync and set_requires_all_reduce on, and compute a penalty on "
            "weights from the sharded parameters, as listed before the forward pass"
        )


def guard_gathered(graph: Graph, gathered: Sequence[Tensor], undo: Undo) -> None:
    """Refuse a loss that uses a gathered copy outside its module, once a pass has freed it.

    torch would crash on reading it. So any node that may have saved it, or a view of it, finds
    nan there instead. If that is still so where the gradient arrives, FSDP did not gather it again.
    """
    sources = {graph.accumulators[id(x)]: local(x) for x in gathered if not _is_freed(x)}
    sizes = {node: shard.untyped_storage().nbytes() for node, shard in sources.items()}
    filled = set()

    def check(source: Any, is_adjacent: bool, _: object) -> None:
        if _is_freed(shard := sources[source]):
            shard.untyped_storage().resize_(sizes[source]).fill_(0xFF)
            filled.add(source)
        if is_adjacent and source in filled and shard.detach().isnan().all():
            raise NotImplementedError(
                "a loss uses FSDP's gathered weights outside their module's outputs, and an "
                "earlier pass has freed them; return what the loss needs from that module's "
                "forward, or use the sharded parameters, as listed before the forward pass"
            )

    for node in graph.nodes if sources else ():
        for child, _ in node.next_functions:
            source = child
            while source is not None and len(source.next_functions) == 1:
                source = source.next_functions[0][0]
            if source in sources:
                undo.push(node.register_prehook(partial(check, source, source is child)).remove)
