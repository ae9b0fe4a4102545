"""Sparse gradients as dense values over the indices that any of them has."""

from typing import Any

import torch
from torch import Tensor

from pcd._training.replicas import Replicas


def align(parts: list[Any], replicas: Replicas | None) -> Tensor:
    """Replace one parameter's sparse gradients by values on shared indices, and return those."""
    given = {row: part.detach().coalesce() for row, part in enumerate(parts) if part is not None}
    first = next(iter(given.values()))
    shape = first.shape[: first.sparse_dim()]
    places = {row: _linear(part.indices(), shape) for row, part in given.items()}
    union = torch.cat(list(places.values())).unique()
    if replicas is not None:
        union = replicas.gather(union).unique()
    for row, part in given.items():
        values = part.values()
        parts[row] = values.new_zeros((len(union), *values.shape[1:]))
        parts[row][torch.searchsorted(union, places[row])] = values
    return torch.stack([union // shape[axis + 1 :].numel() % n for axis, n in enumerate(shape)])


def _linear(indices: Tensor, shape: torch.Size) -> Tensor:
    places = indices[0]
    for index, length in zip(indices[1:], shape[1:], strict=True):
        places = places * length + index
    return places.contiguous()
