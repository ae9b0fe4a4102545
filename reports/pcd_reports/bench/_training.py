"""Workloads for a training step: an MLP's cross-entropy first, and a group lasso second."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from itertools import pairwise
from typing import Any

import torch
from torch import Tensor, nn

import pcd

from ._aggregators import TOLERANCES
from ._problems import TAU, Referee
from ._record import OURS, Goal
from ._workload import Runner, Settings, Trial, Workload, peer

_BARE = "autograd.grad"
_BATCH = 128

Batch = tuple[Tensor, Tensor]


def training(settings: Settings) -> Iterator[Workload]:
    """From the batch to the gradients. The optimizer's step is the same for all, and left out."""
    light = (Goal("time", 1.3, _BARE),)
    heavy = (Goal("time", 1.2, _BARE), Goal("time", 0.5, "torchjd"), Goal("memory", 1.05, _BARE))
    models = [
        ("10⁴ parameters", [64, 128, 10], light),
        ("200 small tensors", [16] * 100 + [10], light),
        ("10⁷ parameters", [1024, 2048, 2048, 1792, 10], heavy),
    ]
    for name, widths, goals in models[:1] if settings.tiny else models:
        yield Workload(
            *("training", name, partial(_runners, widths, settings.device), TOLERANCES["float32"]),
            size=sum((before + 1) * after for before, after in pairwise(widths)),
            goals=goals,
            device=settings.device,
            memory=goals is heavy,
            patience=3.0 if goals is heavy else 1.0,
        )


class _Task:
    """A model that stays as it is, so that every runner meets the same gradients."""

    def __init__(self, widths: Sequence[int], device: str) -> None:
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(0)
            self.layers = [nn.Linear(*sizes) for sizes in pairwise(widths)]
            for layer in self.layers:
                if len(widths) > 10:  # Or the gradient fades to subnormals, which are slow.
                    nn.init.orthogonal_(layer.weight)
                    nn.init.zeros_(layer.bias)
                layer.to(device)
            inputs = torch.randn(2, _BATCH, widths[0]).to(device)
        # On labels that it predicts already, the primary wants larger weights: a conflict.
        self.batches = [(one, self._logits(one).argmax(dim=1)) for one in inputs]
        self.parameters = [one for layer in self.layers for one in layer.parameters()]
        self._referee = Referee()

    def _logits(self, features: Tensor) -> Tensor:
        for layer in self.layers[:-1]:
            features = layer(features).tanh()
        logits: Tensor = self.layers[-1](features)
        return logits

    def losses(self, batch: Batch) -> list[Tensor]:
        """The forward pass."""
        features, labels = batch
        lasso = torch.stack([layer.weight.norm(dim=1).sum() for layer in self.layers]).sum()
        return [nn.functional.cross_entropy(self._logits(features), labels), lasso]

    def bare(self, batch: Batch) -> list[Sequence[Tensor | None]]:
        """Each loss's gradients, with nothing done to them."""
        return [
            torch.autograd.grad(loss, self.parameters, allow_unused=True)
            for loss in self.losses(batch)
        ]

    def trial(self, backward: Callable[[list[Tensor]], object]) -> Trial:
        """Steps that end by taking `.grad` away, as `zero_grad` would."""

        def step(batch: Batch) -> list[Tensor | None]:
            backward(self.losses(batch))
            gradients = [parameter.grad for parameter in self.parameters]
            for parameter in self.parameters:
                parameter.grad = None
            return gradients

        return Trial(step, self.batches, self._error)

    def _error(self, index: int, gradients: Sequence[Tensor | None]) -> float:
        rows = torch.stack([self._flat(row) for row in self.bare(self.batches[index])])
        return self._referee.error(index, rows, self._flat(gradients))

    def _flat(self, gradients: Sequence[Tensor | None]) -> Tensor:
        pairs = zip(self.parameters, gradients, strict=True)
        return torch.cat([(torch.zeros_like(p) if g is None else g).flatten() for p, g in pairs])


def _runners(widths: Sequence[int], device: str) -> list[Runner]:
    task = _Task(widths, device)

    def ours() -> Trial:
        return task.trial(pcd.PriorityDescent(task.parameters, TAU).backward)

    def torchjd(chunk: int | None, by_parameter: bool) -> Trial:
        autojac, aggregator = peer("torchjd.autojac"), peer("torchjd.aggregation").PCD(TAU)

        def backward(losses: Any) -> None:
            autojac.backward(losses, inputs=task.parameters, parallel_chunk_size=chunk)
            autojac.jac_to_grad(
                task.parameters, aggregator, optimize_gramian_computation=by_parameter
            )

        return task.trial(backward)

    return [
        Runner(OURS, "PriorityDescent", ours),
        Runner(_BARE, "one call for each loss", lambda: Trial(task.bare, task.batches)),
        Runner("torchjd", "its defaults", partial(torchjd, None, False)),
        Runner("torchjd", "Gramian by parameter", partial(torchjd, None, True)),
        Runner("torchjd", "no vmap", partial(torchjd, 1, False)),
        Runner("torchjd", "no vmap, Gramian by parameter", partial(torchjd, 1, True)),
        Runner("forward", "part of every step", lambda: Trial(task.losses, task.batches)),
    ]
