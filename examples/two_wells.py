"""Figure 1 of Varam and AlHajri (2026): PCD leaves a well in which a sum of the losses stays.

The primary has two equal wells, at (−2, 0) and (2, 0). The secondary is the L1 distance to a box
around the right one. Both runs start in the left one.
"""

import argparse
from pathlib import Path

import torch
from matplotlib.figure import Figure
from matplotlib.patches import Rectangle
from rich.progress import track
from torch import Tensor

import pcd

START = (-2.2, 0.8)
CENTRE, HALF_WIDTH = (2.0, 0.0), 0.5
STEPS = 3000


def wells(x: Tensor, y: Tensor) -> Tensor:
    return (x**2 - 4) ** 2 / 4 + y**2 / 2


def distance_to_box(point: Tensor) -> Tensor:
    return ((point - torch.tensor(CENTRE)).abs() - HALF_WIDTH).relu().sum()


def descend(method: str) -> Tensor:
    """Return the path, of shape (STEPS + 1, 2)."""
    point = torch.tensor(START, requires_grad=True)
    optimizer = torch.optim.Adam([point], lr=0.01)
    descent = pcd.PriorityDescent([point], tau=0.3)
    path = [point.tolist()]
    for _ in track(range(STEPS), description=method):
        optimizer.zero_grad()
        primary, secondary = wells(*point), distance_to_box(point)
        if method == "PCD":
            descent.backward([primary, secondary])
        else:
            (primary + secondary).backward()
        optimizer.step()
        path.append(point.tolist())
    return torch.tensor(path)


def plot(paths: dict[str, Tensor], file: Path) -> None:
    figure = Figure(figsize=(8, 4.8), layout="constrained")
    axes = figure.subplots()
    x, y = torch.meshgrid(torch.linspace(-3, 3, 200), torch.linspace(-1.4, 1.4, 100), indexing="xy")
    axes.contour(x, y, wells(x, y).sqrt(), levels=12, colors="0.8", linewidths=0.8)
    corner, side = (CENTRE[0] - HALF_WIDTH, CENTRE[1] - HALF_WIDTH), 2 * HALF_WIDTH
    axes.add_patch(Rectangle(corner, side, side, color="C2", alpha=0.2, label="secondary = 0"))
    for method, path in paths.items():
        axes.plot(*path.T, label=method, marker="o", markevery=[-1])
    axes.plot(*START, "kx", label="start")
    axes.set(title="Paths over the primary's contours", xlabel="x", ylabel="y", aspect="equal")
    figure.legend(loc="outside lower center", ncols=4, frameon=False)
    file.parent.mkdir(parents=True, exist_ok=True)
    figure.savefig(file, dpi=150)


def main(out: Path) -> None:
    paths = {method: descend(method) for method in ("PCD", "equal-weight sum")}
    for method, path in paths.items():
        print("{} ends at ({:z.3f}, {:z.3f})".format(method, *path[-1].tolist()))
    plot(paths, file := out / "two_wells.png")
    print(f"Wrote {file}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", type=Path, default=Path("out"), help="the folder for the plot")
    main(parser.parse_args().out)
