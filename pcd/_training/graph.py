"""What the losses' graph holds: its leaves, their hooks, and its custom functions."""

from collections.abc import Iterable
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.autograd.function import BackwardCFunction
from torch.autograd.graph import get_gradient_edge

from pcd._compat.autograd import Hooks, hooks_beside, post_accumulate_hooks


class GradHooks(NamedTuple):
    """The live dicts of the hooks that run once a leaf's `.grad` is written."""

    leaf: Tensor
    on_tensor: Hooks
    on_node: Hooks


class Graph:
    """The nodes under some losses. Those that a backward builds while it runs can't be seen."""

    def __init__(self, losses: Iterable[Tensor | None] = ()) -> None:
        #: Each leaf's AccumulateGrad node, by the leaf's id.
        self.accumulators: dict[int, Any] = {}
        self.custom: list[Any] = []
        roots = (x.grad_fn or get_gradient_edge(x).node for x in losses if x is not None)
        self.nodes: list[Any] = list(dict.fromkeys(roots))
        seen = {None, *self.nodes}
        for node in self.nodes:
            if isinstance(node, BackwardCFunction):
                self.custom.append(node)
            elif hasattr(node, "variable"):
                self.accumulators[id(node.variable)] = node
                continue
            for child, _ in node.next_functions:
                if child not in seen:
                    seen.add(child)
                    self.nodes.append(child)

    def leaves_besides(self, parameters: Iterable[Tensor]) -> list[Tensor]:
        """Return the leaves that still require grad and are not among the parameters."""
        known = set(map(id, parameters))
        leaves = [node.variable for key, node in self.accumulators.items() if key not in known]
        return [leaf for leaf in leaves if leaf.requires_grad]

    def grad_hooks(self, leaves: Iterable[Tensor]) -> list[GradHooks]:
        """Return the hooks of the leaves that have any."""
        found = []
        for leaf in leaves:
            node = self.accumulators.get(id(leaf))
            if node is None and not torch.is_inference_mode_enabled():
                node = get_gradient_edge(leaf).node
            on_node = None if node is None else hooks_beside(node.register_hook)
            if (on_tensor := post_accumulate_hooks(leaf)) or on_node:
                found.append(GradHooks(leaf, on_tensor or {}, on_node or {}))
        return found
