"""Record the real Jacobians that `pcd verify` replays: python scripts/record_digits.py [FILE]

A small autoencoding classifier trains on scikit-learn's digits with 2, 3 and 5 objectives. The
steps are the reference's, so the recording owes nothing to the code that it is used to test.
"""

import argparse
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import torch
from sklearn.datasets import load_digits
from torch import Tensor, nn
from torch.nn.functional import cross_entropy, mse_loss

from pcd_reference import ExactPCD

SEED = 0
STEPS = 1200
RECORDED = 60
BATCH = 128
LEARNING_RATE = 0.2
DEFAULT_FILE = Path(__file__).parents[1] / "property_tests/pcd_testing/data/digits.npz"


class Network(nn.Module):
    """One hidden layer, read by a classifier and by a decoder."""

    def __init__(self) -> None:
        super().__init__()
        self.encoder = nn.Linear(64, 32)
        self.classifier = nn.Linear(32, 10)
        self.decoder = nn.Linear(32, 64)

    def forward(self, images: Tensor) -> tuple[Tensor, Tensor]:
        hidden = self.encoder(images).relu()
        return self.classifier(hidden), self.decoder(hidden)


def losses(network: Network, images: Tensor, labels: Tensor) -> dict[str, Tensor]:
    """Every objective, on one batch."""
    logits, decoded = network(images)
    errors = cross_entropy(logits, labels, reduction="none")
    weight = network.encoder.weight
    return {
        "cross-entropy": errors.mean(),
        "digits 0-4": errors[labels < 5].mean(),
        "digits 5-9": errors[labels >= 5].mean(),
        "reconstruction": mse_loss(decoded, images),
        "group lasso": weight.norm(dim=1).sum(),
        "L1": weight.abs().sum() + network.classifier.weight.abs().sum(),
        "nuclear norm": torch.linalg.matrix_norm(weight, "nuc"),
    }


RUNS = {
    "m2": ("cross-entropy", "group lasso"),
    "m3": ("cross-entropy", "L1", "nuclear norm"),
    "m5": ("cross-entropy", "digits 0-4", "digits 5-9", "reconstruction", "group lasso"),
}


def train(objectives: tuple[str, ...]) -> Iterator[np.ndarray]:
    """Yield the Jacobian of each step, and print the accuracy that the run reaches."""
    digits = load_digits()
    images = torch.tensor(digits.data / 16, dtype=torch.float32)
    labels = torch.tensor(digits.target)
    torch.manual_seed(SEED)
    network, aggregator = Network(), ExactPCD()
    parameters = list(network.parameters())
    for _ in range(STEPS):
        batch = torch.randperm(len(images))[:BATCH]
        values = losses(network, images[batch], labels[batch])
        jacobian = np.stack([gradient(values[name], parameters) for name in objectives])
        yield jacobian
        step = LEARNING_RATE * torch.from_numpy(aggregator.step(jacobian).output).float()
        position = nn.utils.parameters_to_vector(parameters).detach()
        nn.utils.vector_to_parameters(position - step, parameters)
    accuracy = (network(images)[0].argmax(dim=1) == labels).float().mean()
    print(f"{', '.join(objectives)}: training accuracy {accuracy:.1%}")


def gradient(loss: Tensor, parameters: list[nn.Parameter]) -> np.ndarray:
    """One row of the Jacobian."""
    parts = torch.autograd.grad(loss, parameters, retain_graph=True, materialize_grads=True)
    return nn.utils.parameters_to_vector(parts).detach().double().numpy()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("file", nargs="?", type=Path, default=DEFAULT_FILE)
    file = parser.parse_args().file
    torch.set_num_threads(1)
    arrays = {"version": np.array(1)}
    for name, objectives in RUNS.items():
        # Jᵀ = QR, so the m columns of Rᵀ have the Gramian of J.
        reduced = np.array([np.linalg.qr(rows.T, mode="r").T for rows in train(objectives)])
        arrays[f"{name}_early"], arrays[f"{name}_late"] = reduced[:RECORDED], reduced[-RECORDED:]
    file.parent.mkdir(parents=True, exist_ok=True)
    partial = file.with_name(f"{file.name}.partial")
    with partial.open("wb") as stream:
        np.savez_compressed(stream, **arrays)
    partial.replace(file)


if __name__ == "__main__":
    main()
