"""A case as the statements of a training script, which the truth and the trainer both run."""

from collections.abc import Iterable
from typing import TYPE_CHECKING

from . import models

if TYPE_CHECKING:
    from .cases import TrainingCase

VALUES = {name: value for name, value in vars(models).items() if not name.startswith("_")}
"""What `$name` stands for in these statements."""

LAYERS = (
    *("linear", "sparse", "mixed", "checkpointed", "reentrant", "replayed"),
    *("buffered", "buffered_by_hook", "lazily_negated", "fused"),
)
LOSSES = {
    "first": "{h}[0]",
    "down": "-{h}.sum()",
    "fit": "({h} - 1).square().sum()",
    "shrink": "{h}.square().mean()",
    "total": "{w}.sum()",
    "lasso": "{w}.abs().sum()",
    "decay": "$Decay.apply({w})",
    "flat": "0 * {h}[0]",
    "same": "{last}",
    "opposite": "-{last}",
}
HOOKS = {
    "hook": "{w}.register_hook(lambda gradient: -2 * gradient)",
    "watch": "{w}.register_post_accumulate_grad_hook(lambda w: calls.append($flat_grad([w])))",
    "edit": "{w}.register_post_accumulate_grad_hook($double_grad)",
}
CHANGES = {
    "freeze": "{w}.requires_grad_(False)",
    "thaw": "{w}.requires_grad_(True)",
    "replace": "{w} = torch.nn.Parameter({w}.detach().clone(), {w}.requires_grad)\n"
    "everything.append({w})",
}
_SETTING = """was = {1}
torch.set_{0}({2})
try:
    {{call}}
finally:
    torch.set_{0}(was)"""
MODES = {
    "autocast": "with torch.autocast($device, torch.bfloat16):\n    {call}",
    "no-grad": "with torch.no_grad():\n    {call}",
    "flush": _SETTING.format("flush_denormal", False, True),
    "tf32": _SETTING.format(
        "float32_matmul_precision", "torch.get_float32_matmul_precision()", "'medium'"
    ),
    "half-default": _SETTING.format("default_dtype", "torch.get_default_dtype()", "torch.float16"),
}
TROUBLES = ("fail", "interrupt", "resume", *MODES)
SET_UPS = ("wide", "transposed", "twice", "head", "groups", "zeroed", "tiny", "scale", "detach")
EVENTS = (*HOOKS, *CHANGES, *TROUBLES, *SET_UPS)
FORWARD = "activations, losses = model($x)"


def model(case: "TrainingCase", step: int) -> str:
    """Defines the model as it is at a step. A layer is plain until its own step."""
    count, depth, lines = len(case.weights), len(case.layers), []
    for i, (kind, k, since) in enumerate(case.layers):
        lines.append(f"h{i + 1} = ${kind if since <= step else 'linear'}(h{i}, w{k % count})")
    for i, (kind, k, _) in enumerate(case.losses):
        last = f"loss{i - 1}" if i else f"h{depth}[0]"
        loss = LOSSES[kind].format(h=f"h{depth - k % depth}", w=f"w{k % count}", last=last)
        lines.append(f"loss{i} = {loss}")
    tiny = "".join(f" * 2.0**-{one.index}" for one in case.events if one.kind == "tiny")
    detached = case.detached(step)
    losses = (f"loss{i}{'.detach()' * (i in detached)}{tiny}" for i in range(len(case.losses)))
    lines.append(f"return {listed(range(depth + 1), 'h')}, [{', '.join(losses)}]")
    return "\n    ".join(["def model(h0):", *lines])


def listed(indices: Iterable[int], letter: str = "w") -> str:
    """A list of the weights, or of other variables, with these numbers."""
    return f"[{', '.join(f'{letter}{k}' for k in indices)}]"
