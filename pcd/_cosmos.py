"""`COSMOS`: a weighted sum of losses, less a reward for lying along the preference."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.linalg import vector_norm

from pcd._arguments import as_floats, checked_number
from pcd._compat.tensors import check_tensor, has_data, in_plain_mode, in_special_mode, is_traced
from pcd._dtypes import limits_of


class COSMOS(nn.Module):
    """The scalarizer of Ruchte and Grabocka (2021):  Σ rᵢLᵢ − λ · Σ rᵢLᵢ / (‖r‖ ‖L‖).

    It is computed in float64 and returned in the values' dtype. All-zero values have no direction,
    and give nan for any λ > 0.

    Args:
        lambda_: λ, finite and ≥ 0. At 0 this is the plain weighted sum.
        weights: The preference r, of the values' shape. None is uniform and sums to one.
    """

    lambda_: float
    weights: Tensor | None

    def __init__(self, lambda_: float, weights: Any = None) -> None:
        super().__init__()
        self.register_buffer("weights", None)
        self.lambda_ = lambda_
        self.weights = weights

    def __setattr__(self, name: str, value: Any) -> None:
        if name == "lambda_":
            value = checked_number("lambda_", value)
        elif name == "weights" and value is not None:
            value = _checked_weights(value)
        super().__setattr__(name, value)

    def forward(self, values: Tensor) -> Tensor:
        """Return the scalar for losses of any shape."""
        check_tensor("values", values)
        if not (compiling := torch.compiler.is_compiling()):
            if in_special_mode():
                return in_plain_mode(COSMOS.forward, self, values)
            has_data("values", values)  # torch would read freed storage.
        limits_of("values", values.dtype)
        if (count := values.numel()) == 0:
            raise ValueError(f"values has shape {tuple(values.shape)}; it must not be empty")
        losses = values.double().flatten()
        if (weights := self.weights) is None:
            preference = losses.new_full((count,), 1.0 / count)
        elif weights.shape == values.shape:
            preference = weights.to(losses.device, torch.float64).flatten()
        else:
            raise ValueError(
                f"weights has shape {tuple(weights.shape)} and values has shape "
                f"{tuple(values.shape)}; they must be the same"
            )
        result = product = preference.dot(losses)
        if self.lambda_:
            sizes = vector_norm(preference), vector_norm(losses)
            # The square of a narrower float always fits in a float64.
            wide = torch.float64 in (values.dtype, None if weights is None else weights.dtype)
            if wide and (compiling or not _known_to_be_moderate(sizes)):
                preference, losses = _near_one(preference), _near_one(losses)
                product, sizes = (
                    preference.dot(losses),
                    (vector_norm(preference), vector_norm(losses)),
                )
            result = result.addcdiv(product, sizes[0] * sizes[1], value=-self.lambda_)
        return result.to(values.dtype)

    def _load_from_state_dict(self, state_dict: Any, prefix: str, *rest: Any) -> None:
        # torch copies into the buffer, which may be absent, or a tensor that the user holds.
        saved, held = state_dict.get(prefix + "weights"), self._buffers.get("weights")
        if saved is not None and "weights" in self._buffers:
            saved = _checked_weights(saved).detach()
            self._buffers["weights"] = saved.clone() if held is None else saved.to(held, copy=True)
        super()._load_from_state_dict(state_dict, prefix, *rest)

    def __repr__(self) -> str:
        return f"{self}(lambda_={self.lambda_!r}, weights={self.weights!r})"

    def __str__(self) -> str:
        return type(self).__name__


def _known_to_be_moderate(sizes: tuple[Tensor, Tensor]) -> bool:
    """Look at the norms, unless that would wait for a device or break a trace."""
    if is_traced() or not all(has_data("a norm", size) and size.is_cpu for size in sizes):
        return False
    return 1e-50 < sizes[0].item() < 1e50 and 1e-50 < sizes[1].item() < 1e50


def _near_one(vector: Tensor) -> Tensor:
    """Scale the largest entry to 1. The cosine ignores scale, so its gradient is unchanged."""
    return vector / vector.detach().abs().max()


def _checked_weights(weights: Any) -> Tensor:
    if not (isinstance(weights, Tensor) and weights.is_floating_point()):
        device = weights.device if isinstance(weights, Tensor) else None
        weights = torch.as_tensor(as_floats("weights", weights), device=device)
    check_tensor("weights", weights)
    if not (weights.is_meta or (weights.isfinite().all() and weights.any())):
        raise ValueError(f"weights is {weights!r}; it must be finite, and not all zero")
    return weights  # type: ignore[no-any-return]
