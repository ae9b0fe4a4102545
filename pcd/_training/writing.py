"""From a step's output to `.grad`."""

from collections.abc import Iterable, Sequence

import torch
from torch import Tensor

from pcd._backends import Piece
from pcd._dtypes import LIMITS
from pcd._step import Step
from pcd._training.gradients import Row, storage_of


def add_to_grads(outputs: Iterable[tuple[Tensor, Tensor]]) -> None:
    """Add each parameter's output, which is ours to give away, to its `.grad`."""
    sums = []
    for parameter, output in outputs:
        if (grad := parameter.grad) is None:
            parameter.grad = output
        else:
            sums.append((parameter, grad, output))
    if sums:
        with torch.no_grad():
            for parameter, grad, output in sums:
                if grad.is_sparse and not output.is_sparse:
                    parameter.grad = output.add_(grad)
                else:
                    grad.add_(output)


def unshare_grads(parameters: Iterable[Tensor], rows: list[Row]) -> None:
    """Copy any `.grad` that is also a given gradient, so that adding to it leaves that alone."""
    held = [(parameter, parameter.grad) for parameter in parameters if parameter.grad is not None]
    if held:
        given = {_memory(part) for row in rows for part in row if part is not None}
        for parameter, grad in held:
            if _memory(grad) in given:
                parameter.grad = grad.detach().clone()


def _memory(tensor: Tensor) -> int:
    return storage_of(tensor._values() if tensor.is_sparse else tensor)


def overflowed(pieces: Sequence[Piece], step: Step, scale: float) -> bool:
    """Whether finite gradients gave an output too large for its dtype, once scaled."""
    length = 2.0 * scale * float(step.norms[step.primary])  # No entry is longer.
    narrow = {dtype for dtype in LIMITS if length > torch.finfo(dtype).max}
    return not all(output.isfinite().all() for _, output, *_ in pieces if output.dtype in narrow)
