"""The losses that a user passes: a sequence, a vector, or a dict by name."""

import numbers
from collections.abc import Iterable, Mapping
from typing import Any

import torch
from torch import Tensor

from pcd._training.parameters import check_whole

Losses = Iterable[Tensor | float] | Mapping[str, Tensor | float] | Tensor
Names = tuple[str, ...] | None

_ACCEPTED = "a sequence, a 1-D tensor or a dict by name, with an entry for each loss"


def split_names(argument: str, given: Any) -> tuple[Names, list[Any]]:
    """Return the names, if there are any, and the entries."""
    names = None
    if type(given) is list or type(given) is tuple:
        entries = list(given)
    elif isinstance(given, Mapping):
        names, entries = tuple(map(str, given)), list(given.values())
    elif isinstance(given, Tensor):
        if given.ndim != 1:
            raise ValueError(f"{argument} has shape {tuple(given.shape)}; it must be {_ACCEPTED}")
        with torch.enable_grad():
            entries = list(given.unbind())
    elif isinstance(given, Iterable) and not isinstance(given, str | set):
        entries = list(given)
    else:
        raise TypeError(f"{argument} is a {type(given).__name__}; it must be {_ACCEPTED}")
    if not entries:
        raise ValueError(f"{argument} is empty; it must be {_ACCEPTED}")
    return names, entries


def place_of(argument: str, names: Names, index: int) -> str:
    """Return how the user would write one entry."""
    return f"{argument}[{index if names is None else repr(names[index])}]"


def read_losses(losses: Losses) -> tuple[Names, list[Tensor | None]]:
    """Return the names, and each loss, or None for a constant."""
    names, entries = split_names("losses", losses)
    for index, loss in enumerate(entries):
        if not (type(loss) is Tensor and loss.requires_grad and _is_real_scalar(loss)):
            entries[index] = _checked_loss(place_of("losses", names, index), loss)
    return names, entries


def _is_real_scalar(loss: Tensor) -> bool:
    return loss.numel() == 1 and not loss.is_complex()


def _checked_loss(place: str, loss: Any) -> Tensor | None:
    if isinstance(loss, numbers.Real):
        return None
    if not isinstance(loss, Tensor):
        raise TypeError(f"{place} is a {type(loss).__name__}; it must be a tensor or a number")
    check_whole(place, loss)
    if not _is_real_scalar(loss):
        raise ValueError(
            f"{place} has shape {tuple(loss.shape)} and dtype {loss.dtype}; "
            "it must be one real number, so take its mean or its sum"
        )
    return loss if loss.requires_grad else None
