"""The grids on Kinships' validation file behind `Theory`'s defaults and the baseline's settings."""

from collections.abc import Callable
from itertools import product
from typing import Any

from pyoptprog.experiments import predicates

GRIDS: dict[Callable[..., dict[str, float]], dict[str, tuple[Any, ...]]] = {
    predicates.kinships: {"penalty": (10.0, 20.0, 40.0), "contrast": (0.0, 2.0, 4.0, 8.0)},
    predicates.kinships_bilinear: {"dimension": (25, 50, 100), "penalty": (5.0, 7.0, 10.0, 14.0)},
}


def main() -> None:
    for measure, grid in GRIDS.items():
        for values in product(*grid.values()):
            settings = dict(zip(grid, values, strict=True))
            print(f"{measure.__name__} {settings}: {measure('valid', **settings)['mrr']:.3f}")


if __name__ == "__main__":
    main()
