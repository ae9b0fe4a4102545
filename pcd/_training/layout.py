"""From each parameter's gradients to pieces of the Jacobian."""

import functools
from typing import Any

import torch
from torch import Tensor

from pcd._backends import Piece, ask_for_huge_pages
from pcd._dtypes import LIMITS, limits_of
from pcd._training.gradients import Row, is_ours, sparse_dimensions
from pcd._training.parameters import Parameters, check_whole, gradient_dtype
from pcd._training.replicas import Replicas
from pcd._training.sparse import align

#: Below this many elements, a new output costs less than proving that a gradient is ours.
SMALL = 1024
#: The same goes for larger parameters, until their new outputs add up to this many elements.
SPARE = 2**15
_HUGE_BYTES = 2**22
_PLAIN, _STRIDED = (torch.nn.Parameter, Tensor), torch.strided


class Layout:
    """The pieces of one step, and the tensor that each parameter's share of the output fills.

    The gradients are taken out of `rows`, so that each copy frees its original at once.

    Args:
        overwrite: Whether the output may replace a gradient that nobody else holds.
        replicas: The ranks that will average the parts in place, so that each must be ours.
    """

    def __init__(
        self, parameters: Parameters, rows: list[Row], overwrite: bool, replicas: Replicas | None
    ) -> None:
        self.pieces: list[Piece] = []
        self.outputs: list[tuple[Tensor, Tensor]] = []
        self._overwrite, self._replicas = overwrite, replicas
        columns = list(map(list, zip(*rows, strict=True)))
        rows.clear()
        spare = SPARE
        for label, parameter, parts in zip(
            parameters.labels, parameters.tensors, columns, strict=True
        ):
            if not parameter.requires_grad:
                continue
            if replicas is None and _is_ordinary(parameter, parts):
                if (count := parameter.numel()) < SMALL or count <= spare:
                    output, spare = torch.empty_like(parameter), spare - count
                else:
                    output = _large_output(parameter, parts, overwrite)
                self.pieces.append(Piece(parts, output))
                self.outputs.append((parameter, output))
            elif any(part is not None for part in parts):
                self._add(label, parameter, parts)

    def _add(self, label: str, parameter: Tensor, parts: list[Any]) -> None:
        """Add any parameter: complex, with any strides, or with sparse or misshapen gradients."""
        _check(label, parameter, parts)
        shape, dtype, device = parameter.shape, gradient_dtype(parameter), parameter.device
        strides, indices = _grad_strides(shape, parameter.stride()), None
        if sparse_dimensions(parts):
            indices = align(parts, self._replicas)
            shape = torch.Size((indices.shape[1], *shape[len(indices) :]))
            strides = _contiguous_strides(shape)
        output, averaged = None, self._replicas is not None
        for row in range(len(parts)):
            if parts[row] is None:
                continue
            wanted = self._overwrite and output is None
            readable = _has_layout(parts[row], strides, dtype, device)
            ours = readable and (wanted or averaged) and is_ours(parts, row)
            parts[row] = parts[row].detach()
            if not readable or (averaged and not ours):
                parts[row] = _new(shape, strides, dtype, device).copy_(parts[row].to_dense())
                ours = True
            if ours and wanted:
                output = parts[row]
        if output is None:
            output = _new(shape, strides, dtype, device)
        flat = [None if part is None else _as_reals(part) for part in parts]
        self.pieces.append(Piece(flat, _as_reals(output)))
        if indices is not None:
            output = torch.sparse_coo_tensor(
                indices, output, parameter.shape, is_coalesced=True, check_invariants=False
            )
        self.outputs.append((parameter, output))


def _is_ordinary(parameter: Tensor, parts: list[Any]) -> bool:
    """Whether there are parts, all real and contiguous, for the passes to read as they are."""
    count, dtype, on_cpu, reached = parameter.numel(), parameter.dtype, parameter.is_cpu, False
    for part in parts:
        if part is not None:
            reached = (
                type(part) is Tensor
                and part.layout is _STRIDED
                and part.is_contiguous()
                and part.dtype is dtype
                and part.numel() == count
                and (part.is_cpu if on_cpu else part.device == parameter.device)
                and not (part.is_neg() or part.requires_grad)
            )
            if not reached:
                return False
    return (
        reached
        and dtype in LIMITS
        and type(parameter) in _PLAIN
        and parameter.is_contiguous()
        and parameter.grad_dtype is dtype
    )


def _large_output(parameter: Tensor, parts: list[Any], overwrite: bool) -> Tensor:
    strides = parameter.stride()
    for row in range(len(parts) if overwrite else 0):
        if parts[row] is not None and parts[row].stride() == strides and is_ours(parts, row):
            output: Tensor = parts[row].detach()
            return output
    return _new(parameter.shape, strides, parameter.dtype, parameter.device)


def _check(label: str, parameter: Tensor, parts: list[Any]) -> None:
    limits_of(label, gradient_dtype(parameter).to_real())
    for part in parts:
        if part is not None and type(part) is not Tensor:
            check_whole(f"the gradient of {label}", part)
            if type(part).__torch_dispatch__ is not Tensor.__torch_dispatch__:
                raise NotImplementedError(
                    f"the gradient of {label} is a {type(part).__name__}; it must be a plain tensor"
                )
        if part is not None and part.shape != parameter.shape:
            raise ValueError(
                f"{label} has shape {tuple(parameter.shape)}, and a gradient for it has shape "
                f"{tuple(part.shape)}; a parameter must keep its shape during a step"
            )


def _has_layout(
    part: Tensor, strides: tuple[int, ...], dtype: torch.dtype, device: torch.device
) -> bool:
    return (
        part.layout is torch.strided
        and part.stride() == strides
        and part.dtype is dtype
        and part.device == device
        and not (part.is_neg() or part.is_conj())
    )


@functools.lru_cache(maxsize=4096)
def _grad_strides(shape: torch.Size, strides: tuple[int, ...]) -> tuple[int, ...]:
    """Return the parameter's own strides if it has no gaps or overlaps, as torch's `.grad` does."""
    expected = 1
    for stride, length in sorted(zip(strides, shape, strict=True)):
        if length != 1 and stride != expected:
            return _contiguous_strides(shape)
        expected *= length
    return strides


def _contiguous_strides(shape: torch.Size) -> tuple[int, ...]:
    return tuple(shape[axis + 1 :].numel() for axis in range(len(shape)))


def _new(
    shape: torch.Size, strides: tuple[int, ...], dtype: torch.dtype, device: torch.device
) -> Tensor:
    tensor = torch.empty_strided(shape, strides, dtype=dtype, device=device)
    if tensor.nbytes >= _HUGE_BYTES and tensor.is_cpu:
        ask_for_huge_pages(tensor)
    return tensor


def _as_reals(tensor: Tensor) -> Tensor:
    """View a tensor without gaps as real numbers, in the order in which they lie in memory."""
    if tensor.is_complex():
        tensor = torch.view_as_real(tensor)
    return tensor if tensor.is_contiguous() else tensor.as_strided((tensor.numel(),), (1,))
