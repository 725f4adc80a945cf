"""Train a network without labels, through a projection, on the non-convex benchmark of DC3.

    min y'Q y / 2 + p' sin(y)  subject to  E y = x,  G y <= h

The benchmark is that of Donti, Rolnick and Kolter (2021). The network guesses `y` from `x`, and the
layer moves the guess to the nearest point that meets the constraints. The objective is the loss.
"""

import argparse
import time

import numpy as np
import torch
from torch import Tensor, nn

from pyoptprog.torch import solve_qp

random = np.random.RandomState(17)
Q, p = (torch.tensor(random.random_sample(100)) for _ in range(2))
E = torch.tensor(random.normal(size=(50, 100)))
TRAIN, VALIDATION, TEST = torch.tensor(random.uniform(-1, 1, (10_000, 50))).split([8334, 833, 833])
G = torch.tensor(random.normal(size=(50, 100)))
h = (G @ torch.linalg.pinv(E)).abs().sum(dim=1)
IDENTITY, A = torch.eye(100, dtype=torch.float64), torch.cat([E, G])


def objective(y: Tensor) -> Tensor:
    return (y**2 @ Q / 2 + y.sin() @ p).mean()


def project(guess: Tensor, x: Tensor) -> Tensor:
    upper = h.expand(len(x), -1)
    return solve_qp(
        IDENTITY, -guess, A, torch.cat([x, upper - np.inf], 1), torch.cat([x, upper], 1)
    )


def train(epochs: int, rate: float, batch: int = 128, width: int = 200) -> nn.Module:
    hidden = nn.Linear(50, width), nn.SiLU(), nn.Linear(width, width), nn.SiLU()
    network = nn.Sequential(*hidden, nn.Linear(width, 100))
    optimizer = torch.optim.Adam(network.parameters(), rate)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, epochs)
    for _ in range(epochs):
        for x in TRAIN[torch.randperm(len(TRAIN))].split(batch):
            optimizer.zero_grad()
            objective(project(network(x.float()), x)).backward()
            optimizer.step()
        schedule.step()
    return network


def report(name: str, network: nn.Module, x: Tensor) -> None:
    with torch.no_grad():
        y = project(network(x.float()), x)
    missed = max((y @ E.T - x).abs().max(), (y @ G.T - h).max())
    print(f"{name}: mean objective {objective(y):.3f}, worst miss of a constraint {missed:.1e}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--epochs", type=int, default=200)
    parser.add_argument("--rate", type=float, default=0.003)
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    torch.manual_seed(arguments.seed)
    began = time.perf_counter()
    network = train(arguments.epochs, arguments.rate)
    print(f"trained in {time.perf_counter() - began:.0f} s")
    report("validation", network, VALIDATION)
    report("test", network, TEST)


if __name__ == "__main__":
    main()
