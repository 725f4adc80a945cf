"""Learn the costs of roads through the routes that they cause, against predicting them first.

A route crosses a grid from corner to corner, and the cheapest is the solution of a linear program.
The simulated costs are not linear in the day's features, but both models are. So neither can be
right everywhere, and it pays to be right where that changes the route.
"""

import argparse
import itertools

import numpy as np
import torch
from torch import Tensor

from pyoptprog.torch import solve_qp

SIDE, FEATURES = 5, 5
CORNERS = list(itertools.product(range(SIDE), repeat=2))
ROADS = [
    (a, b) for a, b in itertools.combinations(CORNERS, 2) if np.abs(np.subtract(a, b)).sum() == 1
]
# One unit leaves the first corner, and none stays at any other but the last.
FLOWS = [[(a == corner) - (b == corner) for a, b in ROADS] for corner in CORNERS[:-1]]
A, SUPPLY = np.r_[FLOWS, np.eye(len(ROADS))], np.eye(len(FLOWS))[0]
LOWER, UPPER = (np.r_[SUPPLY, np.full(len(ROADS), limit)] for limit in (0, np.inf))


def route(costs: Tensor, smoothing: float = 0) -> Tensor:
    return solve_qp(np.zeros((len(ROADS),) * 2), costs, A, LOWER, UPPER, smoothing=smoothing)


def simulate(days: int) -> tuple[Tensor, Tensor]:
    """Features that end in a one, and costs, after Elmachtoub and Grigas (2022)."""
    x, effects = torch.randn(days, FEATURES), torch.randint(2, (FEATURES, len(ROADS))).float()
    costs = ((x @ effects / FEATURES**0.5 + 3) ** 6 + 1) / 3.5**6
    return torch.cat([x, torch.ones(days, 1)], 1), costs * (0.75 + 0.5 * torch.rand_like(costs))


def excess(weights: Tensor, x: Tensor, costs: Tensor) -> float:
    """How much more the chosen routes cost than the best ones, as a share."""
    return float((route(x @ weights) * costs).sum() / (route(costs) * costs).sum() - 1)


def learn_through_routes(
    start: Tensor, x: Tensor, costs: Tensor, smoothing: float, steps: int = 400
) -> Tensor:
    weights = start.clone().requires_grad_()
    optimizer = torch.optim.Adam([weights], 0.01)
    for rows in torch.randint(len(x), (steps, 64)):
        optimizer.zero_grad()
        (route(x[rows] @ weights, smoothing) * costs[rows]).mean().backward()
        optimizer.step()
    return weights.detach()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=3)
    for seed in range(parser.parse_args().seeds):
        torch.manual_seed(seed)
        parts = (array.split([1000, 500, 2000]) for array in simulate(3500))
        (x, costs), validation, test = zip(*parts, strict=True)
        squares = torch.linalg.lstsq(x, costs).solution
        tried = [learn_through_routes(squares, x, costs, weight) for weight in (0.003, 0.01, 0.03)]
        through = min(tried, key=lambda weights: excess(weights, *validation))  # noqa: B023
        print(
            f"seed {seed}: routes cost {excess(squares, *test):.1%} too much after least squares, "
            f"and {excess(through, *test):.1%} when learned through the routes"
        )


if __name__ == "__main__":
    main()
