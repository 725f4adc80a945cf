"""The grids on Kinships' validation file from which the experiment's settings were taken."""

from itertools import product

from pyoptprog.experiments import predicates

PENALTIES = (5.0, 7.0, 10.0, 14.0)
GRIDS = {predicates.kinships: (12, 16, 24), predicates.kinships_bilinear: (25, 50, 100)}


def main() -> None:
    for measure, dimensions in GRIDS.items():
        for dimension, penalty in product(dimensions, PENALTIES):
            figures = measure("valid", dimension=dimension, penalty=penalty)
            print(f"{measure.__name__} {dimension=} {penalty=}: {figures['mrr']:.3f}", flush=True)


if __name__ == "__main__":
    main()
