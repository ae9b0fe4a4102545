"""A small model's gradients as one matrix, where a copy costs less than a piece for each tensor."""

import functools
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch._C._nn import flatten_dense_tensors, unflatten_dense_tensors

from pcd._piece import Piece
from pcd._training.gradients import Row

#: The most parameters, counted as numbers, that are packed.
MOST_COLUMNS = 2**15
_STRIDED = torch.strided
_ZEROS = {
    dtype: torch.zeros(MOST_COLUMNS, dtype=dtype, device="cpu")
    for dtype in (torch.float32, torch.float64)
}


class Packed(NamedTuple):
    """A Jacobian in the CPU's memory, its output, and the parameters that its columns belong to."""

    jacobian: Tensor
    output: Tensor
    reached: list[Tensor]

    @property
    def pieces(self) -> list[Piece]:
        return [Piece(self.jacobian.detach().unbind(), self.output)]

    @property
    def outputs(self) -> Iterable[tuple[Tensor, Tensor]]:
        views = unflatten_dense_tensors(self.output, self.reached)
        # Some optimizers call `.grad.detach_()`, which a view refuses.
        return zip(self.reached, map(Tensor.detach, views), strict=True)


def pack(parameters: Sequence[Tensor], rows: list[Row]) -> Packed | None:
    """Return None unless the parameters are few, contiguous and alike, and the gradients dense."""
    reached, given, columns, dtype = [], [], 0, None
    for parameter, parts in zip(parameters, zip(*rows, strict=True), strict=True):
        count, used = parameter.numel(), False
        for part in parts:
            if part is not None:
                used = type(part) is Tensor and part.layout is _STRIDED and part.numel() == count
                if not used:
                    return None
        if used and parameter.requires_grad:
            columns, dtype = columns + count, dtype or parameter.dtype
            plain = parameter.grad_dtype is dtype and parameter.is_cpu and parameter.is_contiguous()
            if not (plain and count and columns <= MOST_COLUMNS):
                return None
            reached.append(parameter)
            given.append(parts)
    if dtype not in _ZEROS or len(rows) < 2:  # A lone tensor would not be copied.
        return None
    tensors: list[Any] = [
        _zeros(parameter.numel(), dtype) if parts[row] is None else parts[row]
        for row in range(len(rows))
        for parameter, parts in zip(reached, given, strict=True)
    ]
    flat = flatten_dense_tensors(tensors)
    if not (type(flat) is Tensor and flat.dtype is dtype and flat.is_cpu):
        return None
    return Packed(flat.view(len(rows), columns), flat.new_empty(columns), reached)


@functools.lru_cache(maxsize=1024)
def _zeros(count: int, dtype: torch.dtype) -> Tensor:
    return _ZEROS[dtype][:count]
