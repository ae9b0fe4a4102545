"""The parameters that a user names, and the checks of what is given for them."""

import sys
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import torch
from torch import Tensor

from pcd._dtypes import limits_of
from pcd._training.gradients import Row

Params = Iterable[Tensor] | Iterable[tuple[str, Tensor]] | Iterable[Mapping[str, Any]]

_ACCEPTED = "tensors, (name, tensor) pairs, or an optimizer's groups, such as model.parameters()"
_SHARDED = {
    "torch.distributed.tensor": "DTensor",
    "torch.distributed._shard.sharded_tensor": "ShardedTensor",
}


class Parameters:
    """The distinct parameters, in the order given. Any of them may be frozen or thawed later."""

    def __init__(self, params: Params) -> None:
        named: dict[int, tuple[str | None, Tensor]] = {}
        for name, tensor in _flatten(params):
            named.setdefault(id(tensor), (name, tensor))
        if not named:
            raise ValueError(f"params is empty; it must hold {_ACCEPTED}")
        self.tensors = tuple(tensor for _, tensor in named.values())
        self.labels = [
            f"parameter {index if name is None else repr(name)}"
            for index, (name, _) in enumerate(named.values())
        ]
        self._flags: list[bool] = []
        self._trainable = self.tensors
        self.trainable()

    def trainable(self) -> tuple[Tensor, ...]:
        """Return those that require grad now."""
        flags = [tensor.requires_grad for tensor in self.tensors]
        if flags != self._flags:
            for label, tensor in zip(self.labels, self.tensors, strict=True):
                _check_parameter(label, tensor)
            self._trainable = tuple(tensor for tensor in self.tensors if tensor.requires_grad)
            self._flags = flags
        return self._trainable

    def spread(self, row: Row) -> Row:
        """Lengthen a row for the trainable parameters to one for all."""
        if len(row) == len(self.tensors):
            return row
        given = iter(row)
        return [next(given) if flag else None for flag in self._flags]

    def checked_row(self, place: str, row: Any) -> Row:
        """Return a user's gradients for one loss, detached, in the parameters' dtypes."""
        if isinstance(row, Tensor | Mapping | str) or not isinstance(row, Iterable):
            raise TypeError(
                f"{place} is a {type(row).__name__}; it must be a sequence with a tensor or None "
                "for each parameter"
            )
        row, trainable = list(row), self.trainable()
        if len(row) not in (len(self.tensors), len(trainable)):
            raise ValueError(
                f"{place} has length {len(row)}, but there are {len(self.tensors)} distinct "
                "parameters; give a tensor or None for each"
            )
        return [
            _checked_gradient(f"{place}[{index}]", gradient, self.labels[index], tensor)
            for index, (gradient, tensor) in enumerate(
                zip(self.spread(row), self.tensors, strict=True)
            )
        ]


def gradient_dtype(parameter: Tensor) -> torch.dtype:
    """Return the dtype that a parameter's `.grad` takes."""
    return parameter.grad_dtype or parameter.dtype


def check_whole(label: str, tensor: Tensor) -> None:
    """Refuse a tensor of which this process holds only a shard, or nothing."""
    classes = [getattr(sys.modules.get(module), name, None) for module, name in _SHARDED.items()]
    if (
        isinstance(tensor, tuple(filter(None, classes)))
        or getattr(tensor, "_is_flat_param", False)
        or getattr(tensor, "_fsdp_flattened", False)
        or hasattr(tensor, "ds_id")
    ):
        raise NotImplementedError(
            f"{label} is sharded (a {type(tensor).__name__}), and PriorityDescent does not support "
            "FSDP, DTensor or ZeRO-3; it needs whole parameters on every rank, as with DDP"
        )


def _flatten(params: Any) -> Iterator[tuple[str | None, Tensor]]:
    if isinstance(params, Tensor | str | set | torch.nn.Module) or not isinstance(params, Iterable):
        raise TypeError(
            f"params is a {type(params).__name__}; it must be an ordered iterable of {_ACCEPTED}"
        )
    for item in params.items() if isinstance(params, Mapping) else params:
        if isinstance(item, Mapping) and "params" in item:
            group = item["params"]
            yield from _flatten([group] if isinstance(group, Tensor) else group)
            continue
        name, tensor = item if isinstance(item, tuple) and len(item) == 2 else (None, item)
        if not (isinstance(tensor, Tensor) and isinstance(name, str | None)):
            raise TypeError(f"params holds a {type(item).__name__}; it must hold {_ACCEPTED}")
        yield name, tensor


def _check_parameter(label: str, tensor: Tensor) -> None:
    if not tensor.requires_grad:
        return
    check_whole(label, tensor)
    if not tensor.is_leaf:
        raise ValueError(f"{label} is the result of an operation; it must be a leaf tensor")
    if tensor.layout is not torch.strided or tensor.is_nested:
        raise NotImplementedError(f"{label} is sparse or nested; it must be a dense tensor")
    limits_of(label, gradient_dtype(tensor).to_real())


def _checked_gradient(place: str, gradient: Any, label: str, parameter: Tensor) -> Tensor | None:
    if gradient is None or not parameter.requires_grad:
        return None
    if not isinstance(gradient, Tensor):
        raise TypeError(f"{place} is a {type(gradient).__name__}; it must be a tensor or None")
    check_whole(place, gradient)
    if gradient.shape != parameter.shape:
        raise ValueError(
            f"{place} has shape {tuple(gradient.shape)}; it must have that of {label}, "
            f"{tuple(parameter.shape)}"
        )
    dtype = gradient_dtype(parameter)
    if not (gradient.is_floating_point() or (gradient.is_complex() and dtype.is_complex)):
        raise TypeError(f"{place} has dtype {gradient.dtype}; it must convert to {label}'s {dtype}")
    converted = gradient.detach().to(parameter.device, dtype)
    return converted if converted.is_sparse else converted.to_dense()
