"""The parameters that a user names, and the checks of what is given for them."""

from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import torch
from torch import Tensor

from pcd._dtypes import limits_of
from pcd._training import sharding
from pcd._training.gradients import Row, conform, gradient_dtype

Params = Iterable[Tensor] | Iterable[tuple[str, Tensor]] | Iterable[Mapping[str, Any]]

_ACCEPTED = "tensors, (name, tensor) pairs, or an optimizer's groups, such as model.parameters()"


class Parameters:
    """The distinct parameters in the order given, and then the heads that are not among them."""

    #: The heads' places in `tensors`.
    heads: frozenset[int] = frozenset()
    #: `params` and `heads`, if either is an optimizer's list of groups, which may change.
    _sources: tuple[Any, Any] | None = None
    _checked: list[tuple[bool, torch.dtype, type]] | None = None
    trainable: tuple[Tensor, ...] = ()
    sharded = False

    def __init__(self, params: Params, heads: Params) -> None:
        sources = [
            given if _are_groups(given) else list(_flatten(argument, given))
            for argument, given in (("params", params), ("heads", heads))
        ]
        if any(map(_are_groups, sources)):
            self._sources = sources[0], sources[1]
        named = dict[int, tuple[str | None, Tensor]]()
        head_items = list(_flatten("heads", sources[1]))
        for name, tensor in [*_flatten("params", sources[0]), *head_items]:
            named.setdefault(id(tensor), (name, tensor))
        head_ids = {id(tensor) for _, tensor in head_items}
        if len(named) == len(head_ids):
            but = " but for heads" if head_ids else ""
            raise ValueError(f"params is empty{but}; it must hold {_ACCEPTED}")
        self.heads = frozenset(index for index, key in enumerate(named) if key in head_ids)
        self.tensors = tuple(tensor for _, tensor in named.values())
        self.labels = [
            f"parameter {index if name is None else repr(name)}"
            for index, (name, _) in enumerate(named.values())
        ]
        self._listed = self._list()
        self._check()

    def current(self) -> "Parameters":
        """Return the parameters as they are now: frozen, thawed, or changed in their groups."""
        if self._sources is not None:
            listed = self._list()
            if list(map(id, listed)) != list(map(id, self._listed)):
                return Parameters(*self._sources)
        self._check()
        return self

    def _list(self) -> list[Tensor]:
        groups = (group for given in self._sources or () if _are_groups(given) for group in given)
        return [tensor for group in groups for tensor in group["params"]]

    def _check(self) -> None:
        kinds = [(tensor.requires_grad, tensor.dtype, type(tensor)) for tensor in self.tensors]
        if kinds != self._checked:
            for label, tensor in zip(self.labels, self.tensors, strict=True):
                _check_parameter(label, tensor)
            self._checked = None  # An interrupt below must not leave a stale list that looks fresh.
            self.trainable = tuple(tensor for tensor in self.tensors if tensor.requires_grad)
            self.sharded = any(map(sharding.is_dtensor, self.tensors))
            self._checked = kinds

    def spread(self, row: Row) -> Row:
        """Lengthen a row for the trainable parameters to one for all."""
        if len(row) == len(self.tensors):
            return row
        given = iter(row)
        return [next(given) if tensor.requires_grad else None for tensor in self.tensors]

    def checked_row(self, place: str, row: Any, copy: bool) -> Row:
        """Return a user's gradients for one loss as a `Row`. They are copies if `copy` is true."""
        if isinstance(row, Tensor | Mapping | str) or not isinstance(row, Iterable):
            raise TypeError(
                f"{place} is a {type(row).__name__}; it must be a sequence with a tensor or None "
                "for each parameter"
            )
        row = list(row)
        if len(row) not in (len(self.tensors), len(self.trainable)):
            raise ValueError(
                f"{place} has length {len(row)}, but there are {len(self.tensors)} distinct "
                "parameters; give a tensor or None for each"
            )
        return [
            _checked_gradient(f"{place}[{index}]", *given, copy)
            for index, given in enumerate(
                zip(self.spread(row), self.labels, self.tensors, strict=True)
            )
        ]


def _are_groups(given: Any) -> bool:
    return (
        isinstance(given, list)
        and bool(given)
        and all(isinstance(item, dict) and isinstance(item.get("params"), list) for item in given)
    )


def _flatten(argument: str, given: Any) -> Iterator[tuple[str | None, Tensor]]:
    if isinstance(given, Tensor | str | set | torch.nn.Module) or not isinstance(given, Iterable):
        raise TypeError(
            f"{argument} is a {type(given).__name__}; it must be an ordered iterable of {_ACCEPTED}"
        )
    for item in given.items() if isinstance(given, Mapping) else given:
        if isinstance(item, Mapping) and "params" in item:
            group = item["params"]
            yield from _flatten(argument, [group] if isinstance(group, Tensor) else group)
            continue
        name, tensor = item if isinstance(item, tuple) and len(item) == 2 else (None, item)
        if not (isinstance(tensor, Tensor) and isinstance(name, str | None)):
            raise TypeError(f"{argument} holds a {type(item).__name__}; it must hold {_ACCEPTED}")
        yield name, tensor


def _check_parameter(label: str, tensor: Any) -> None:
    if not tensor.requires_grad:
        return
    sharding.check_supported(label, tensor)
    if not tensor.is_leaf:
        raise ValueError(f"{label} is the result of an operation; it must be a leaf tensor")
    if tensor.layout is not torch.strided or tensor.is_nested:
        raise NotImplementedError(f"{label} is sparse or nested; it must be a dense tensor")
    if sharding.is_dtensor(tensor) and any(place.is_partial() for place in tensor.placements):
        raise NotImplementedError(f"{label} is a Partial DTensor; it must be sharded or replicated")
    limits_of(label, gradient_dtype(tensor).to_real())


def _checked_gradient(
    place: str, gradient: Any, label: str, parameter: Tensor, copy: bool
) -> Tensor | None:
    if gradient is None or not parameter.requires_grad:
        return None
    if not isinstance(gradient, Tensor):
        raise TypeError(f"{place} is a {type(gradient).__name__}; it must be a tensor or None")
    shape = (parameter if sharding.is_dtensor(gradient) else sharding.local(parameter)).shape
    if gradient.shape != shape:
        raise ValueError(
            f"{place} has shape {tuple(gradient.shape)}; it must have that of {label}, "
            f"{tuple(shape)}"
        )
    dtype = gradient_dtype(parameter)
    if not (gradient.is_floating_point() or (gradient.is_complex() and dtype.is_complex)):
        raise TypeError(f"{place} has dtype {gradient.dtype}; it must convert to {label}'s {dtype}")
    return conform(label, parameter, gradient, copy)
