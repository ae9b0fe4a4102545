"""Data parallelism: every rank solves the same step, on gradients averaged over the ranks."""

import zlib
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import torch
from torch import Tensor
from torch import distributed as dist

from pcd._backends import Piece
from pcd._training.gradients import Row, sparse_dimensions
from pcd._training.parameters import gradient_dtype

#: The most elements in one all-reduce: 24 MB of float32.
BUCKET_ELEMENTS = 6 * 2**20

_AVAILABLE = dist.is_available()
_ABSENT = -(2**20)


def group_exists() -> bool:
    """Whether torch.distributed has been set up in this process."""
    return _AVAILABLE and dist.is_initialized()


class Replicas:
    """The ranks of a process group. All of them must make the same calls in the same order."""

    def __init__(self, group: Any, device: torch.device) -> None:
        self._group, self._device = group, device
        self.count = dist.get_world_size(group)
        if self.count < 0:
            raise ValueError(
                "process_group does not include this rank; it must be a group that does"
            )

    def check_same(self, facts: Mapping[str, object]) -> None:
        """Raise on every rank if the ranks differ in any of these."""
        sums = [zlib.crc32(repr(fact).encode()) for fact in facts.values()]
        highest = self._highest([sums, [-value for value in sums]])
        for (name, fact), high, low in zip(facts.items(), *highest, strict=True):
            if high != -low:
                raise RuntimeError(
                    f"the ranks differ in {name}, here {fact!r:.200}; it must be the same on all, "
                    "or pass distributed=False"
                )

    def complete(self, parameters: Sequence[Tensor], rows: list[Row]) -> None:
        """Give every rank a gradient wherever any has one, and a sparse one only where all do."""
        facts = []
        for parts in zip(*rows, strict=True):
            present, dimensions = [part is not None for part in parts], sparse_dimensions(parts)
            bounds = (dimensions, -dimensions) if any(present) else (_ABSENT, _ABSENT)
            facts.append([*bounds, *present])
        for index, (high, low, *present) in enumerate(self._highest(facts)):
            dimensions = high if high == -low else 0
            for row, anywhere in zip(rows, present, strict=True):
                if (part := row[index]) is not None:
                    row[index] = part.to_dense() if part.is_sparse and not dimensions else part
                elif anywhere:
                    row[index] = _zeros(parameters[index], dimensions)

    def gather(self, vector: Tensor) -> Tensor:
        """Return the ranks' vectors, of any lengths, joined."""
        lengths = [0] * self.count
        lengths[dist.get_rank(self._group)] = len(vector)
        lengths = self._highest(lengths)
        padded = vector.new_zeros(max(*lengths, 1))
        padded[: len(vector)] = vector
        shares = [torch.empty_like(padded) for _ in lengths]
        dist.all_gather(shares, padded, group=self._group)
        return torch.cat([share[:length] for share, length in zip(shares, lengths, strict=True)])

    def average(self, pieces: Sequence[Piece]) -> None:
        """Replace every part by its mean over the ranks. Halves are summed in float32."""
        for bucket in _buckets(pieces):
            dtype = torch.promote_types(bucket[0].dtype, torch.float32)
            total = (torch.cat(bucket) if len(bucket) > 1 else bucket[0]).to(dtype)
            dist.all_reduce(total, group=self._group)
            total /= self.count
            if total is not bucket[0]:
                torch._foreach_copy_(bucket, total.split([len(part) for part in bucket]))

    def _highest(self, values: list[Any]) -> list[Any]:
        tensor = torch.tensor(values, dtype=torch.int64, device=self._device)
        dist.all_reduce(tensor, dist.ReduceOp.MAX, group=self._group)
        return tensor.tolist()


def _zeros(parameter: Tensor, sparse: int) -> Tensor:
    dtype = gradient_dtype(parameter)
    if not sparse:
        return torch.zeros_like(parameter, dtype=dtype)
    indices = parameter.new_empty((sparse, 0), dtype=torch.int64)
    values = parameter.new_empty((0, *parameter.shape[sparse:]), dtype=dtype)
    return torch.sparse_coo_tensor(indices, values, parameter.shape, check_invariants=False)


def _buckets(pieces: Sequence[Piece]) -> Iterator[list[Tensor]]:
    """Yield flat views of the parts, in lists of one dtype and device that fill a bucket."""
    filling: dict[tuple[torch.dtype, torch.device], tuple[list[Tensor], int]] = {}
    for part in (part for piece in pieces for part in piece.parts):
        if part is None or not part.numel():
            continue
        key = part.dtype, part.device
        for share in part.view(-1).split(BUCKET_ELEMENTS):
            bucket, filled = filling.get(key, ([], 0))
            if filled + len(share) > BUCKET_ELEMENTS:
                yield bucket
                bucket, filled = [], 0
            bucket.append(share)
            filling[key] = bucket, filled + len(share)
    yield from (bucket for bucket, _ in filling.values())
