"""Each loss's gradient for each parameter, and which of those tensors may be overwritten."""

import sys
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

import torch
from torch import Tensor

#: One loss's gradient for each parameter, or None where the loss does not reach it.
Row = list[Tensor | None]

storage_of: Callable[[Tensor], int] = torch._C._storage_address  # type: ignore[attr-defined]


class Gradients(NamedTuple):
    """A row for each loss. The tensors hold the true gradients times 2^exponent."""

    rows: list[Row]
    exponent: int


def is_ours(row: Row, index: int) -> bool:
    """Whether nothing but this place in the row can reach a dense gradient's memory.

    Autograd hands out one tensor for several parameters or losses, views of other gradients, and
    tensors that a hook keeps. The caller must hold no reference of its own while it asks.
    """
    return _holders(row, index) in _HELD_BY_THE_ROW_ALONE and _owns_its_memory(row[index])


def _holders(row: Any, index: int) -> tuple[int, ...]:
    """Count the references to a tensor, to its storage, and to the tensor that it is a view of."""
    tensor = row[index]
    storage = torch._C._storage_Use_Count(storage_of(tensor))
    counts = sys.getrefcount(tensor), tensor._use_count(), storage
    if (base := tensor._base) is None:
        return counts
    return *counts, sys.getrefcount(base), base._use_count()


def _owns_its_memory(tensor: Any) -> bool:
    """Rule out memory borrowed from NumPy or shared with a process, and a slice of a buffer."""
    storage = tensor.untyped_storage()
    if tensor.is_cpu and storage.is_shared():
        return False
    return bool(storage.resizable() and storage.nbytes() == tensor.nbytes and tensor.data_ptr())


# What the counts are for a tensor that nobody else holds depends on Python and torch, so ask them.
with torch.inference_mode(False):
    _HELD_BY_THE_ROW_ALONE = {
        _holders([torch.empty(1, device="cpu")], 0),
        _holders([torch.empty(1, device="cpu").view(1)], 0),
    }


def sparse_dimensions(parts: Iterable[Tensor | None]) -> int:
    """Return how many dimensions are sparse if one parameter's gradients agree, or else 0."""
    counts = {part.sparse_dim() if part.is_sparse else 0 for part in parts if part is not None}
    return counts.pop() if len(counts) == 1 else 0


def copy_what_is_shared(gradients: Gradients) -> None:
    """Make gradients safe to keep while the user's code runs, which might write to them."""
    rows: Any = gradients.rows
    for row in rows:
        for index in range(len(row)):
            if row[index] is not None and not (_is_dense(row[index]) and is_ours(row, index)):
                row[index] = row[index].detach().clone()


def _is_dense(tensor: Tensor) -> bool:
    return type(tensor) is Tensor and tensor.layout is torch.strided


def add_up(new: Gradients, earlier: Gradients) -> None:
    """Add earlier micro-batches, which have the same exponent and stay as they are, to `new`."""
    for row, others in zip(new.rows, earlier.rows, strict=True):
        for index, other in enumerate(others):
            if other is not None:
                row[index] = other if row[index] is None else _sum(row, index, other)


def _sum(row: Any, index: int, other: Tensor) -> Any:
    row[index] = row[index].detach() if row[index].requires_grad else row[index]
    other = other.to(row[index].device, row[index].dtype)
    if not _is_dense(row[index]):
        return other + row[index]  # torch adds sparse to dense, and not the other way round.
    if row[index].is_contiguous() and is_ours(row, index):
        return row[index].add_(other)
    return row[index] + other
