"""Learn a whole Pareto front with one network, by COSMOS (Ruchte and Grabocka, 2021).

Each image overlays two digits, and the tasks are to read the upper left and the lower right one.
Each batch draws a preference, which is joined to the input and weighs the two losses.

The digits are by E. Alpaydin and C. Kaynak, from the UCI Machine Learning Repository.
"""

import argparse
import math
from pathlib import Path
from typing import NamedTuple

import moocore
import torch
from matplotlib.figure import Figure
from rich.progress import track
from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split
from torch import Tensor, nn

import pcd

STEPS, BATCH, RAYS = 3000, 128, 25
SHIFT = 2
REFERENCE = (2.0, 2.0)


class Front(NamedTuple):
    """The test losses along each ray, the range of the first, and the area that they dominate."""

    losses: Tensor
    spread: float
    hypervolume: float


def overlay(images: Tensor, labels: Tensor, count: int) -> tuple[Tensor, Tensor]:
    """Return random pairs of digits, each on one canvas, and both labels."""
    pairs = torch.randint(len(images), (count, 2))
    upper = nn.functional.pad(images[pairs[:, 0]], (0, SHIFT, 0, SHIFT))
    lower = nn.functional.pad(images[pairs[:, 1]], (SHIFT, 0, SHIFT, 0))
    return torch.maximum(upper, lower).flatten(1), labels[pairs]


def task_losses(model: nn.Module, images: Tensor, labels: Tensor, preference: Tensor) -> Tensor:
    logits = model(torch.cat([images, preference.expand(len(images), 2)], 1)).view(-1, 10, 2)
    return nn.functional.cross_entropy(logits, labels, reduction="none").mean(0)


def train(lambda_: float, images: Tensor, labels: Tensor) -> nn.Module:
    torch.manual_seed(0)
    model = nn.Sequential(
        nn.Linear(images.shape[1] + 2, 64),
        nn.ReLU(),
        nn.Linear(64, 32),
        nn.ReLU(),
        nn.Linear(32, 20),
    )
    optimizer = torch.optim.Adam(model.parameters(), lr=3e-3, fused=True)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, STEPS)
    cosmos = pcd.COSMOS(lambda_)
    preferences = torch.distributions.Dirichlet(torch.ones(2)).sample((STEPS,))
    for preference in track(preferences, description=f"λ = {lambda_:g}"):
        batch = torch.randint(len(images), (BATCH,))
        cosmos.weights = preference
        optimizer.zero_grad()
        cosmos(task_losses(model, images[batch], labels[batch], preference)).backward()
        optimizer.step()
        schedule.step()
    return model


@torch.no_grad()
def evaluate(model: nn.Module, images: Tensor, labels: Tensor) -> Front:
    angles = torch.linspace(0, math.pi / 2, RAYS)
    rays = nn.functional.normalize(torch.stack([angles.cos(), angles.sin()], 1), p=1)
    losses = torch.stack([task_losses(model, images, labels, ray) for ray in rays])
    spread = float(losses[:, 0].max() - losses[:, 0].min())
    return Front(losses, spread, moocore.hypervolume(losses.double().numpy(), ref=REFERENCE))


def plot(fronts: dict[float, Front], file: Path) -> None:
    figure = Figure(figsize=(6, 5), layout="constrained")
    axes = figure.subplots()
    for lambda_, front in fronts.items():
        label = f"λ = {lambda_:g}, hypervolume {front.hypervolume:.2f}"
        axes.plot(*front.losses.T, "o-", markersize=4, label=label)
    axes.set(
        title=f"One network at {RAYS} preferences",
        xlabel="test loss, upper left digit",
        ylabel="test loss, lower right digit",
    )
    axes.legend(frameon=False)
    file.parent.mkdir(parents=True, exist_ok=True)
    figure.savefig(file, dpi=150)


def main(out: Path) -> None:
    digits = load_digits()
    split = train_test_split((digits.images / 16).astype("float32"), digits.target, random_state=0)
    images, test_images, labels, test_labels = map(torch.from_numpy, split)
    torch.manual_seed(0)
    training, test = overlay(images, labels, 20_000), overlay(test_images, test_labels, 4000)
    fronts = {lambda_: evaluate(train(lambda_, *training), *test) for lambda_ in (0.0, 2.0)}
    for lambda_, (_, spread, hypervolume) in fronts.items():
        print(f"λ = {lambda_:g}: the first loss spans {spread:.3f}; hypervolume {hypervolume:.3f}")
    plot(fronts, file := out / "cosmos_front.png")
    print(f"Wrote {file}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", type=Path, default=Path("out"), help="the folder for the plot")
    main(parser.parse_args().out)
