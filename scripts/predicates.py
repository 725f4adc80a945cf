"""Measure the figures of docs/predicates.md.

Usage: python scripts/predicates.py [families] [select] [kinships] [chains]
"""

import argparse
from collections.abc import Iterator
from itertools import product

from pyoptprog.experiments import predicates

Rows = Iterator[tuple[str, dict[str, float]]]


def families() -> Rows:
    yield "Father", predicates.family_trees()
    yield "ChildOf", predicates.three_arguments()


def select() -> Rows:
    """The grids on the validation file from which the settings for Kinships were taken."""
    for dimension, penalty in product((12, 16, 24), (5.0, 7.0, 10.0, 14.0)):
        figures = predicates.kinships("valid", dimension=dimension, penalty=penalty)
        yield f"Theory {dimension=} {penalty=}", figures
    for dimension, penalty in product((25, 50, 100), (5.0, 7.0, 10.0, 14.0)):
        figures = predicates.kinships_bilinear("valid", dimension=dimension, penalty=penalty)
        yield f"bilinear {dimension=} {penalty=}", figures


def kinships() -> Rows:
    yield "Theory", predicates.kinships()
    yield "Theory at its defaults", predicates.kinships(dimension=32, penalty=None)
    yield "bilinear", predicates.kinships_bilinear()
    yield "frequency", predicates.kinships_frequency()


def chains() -> Rows:
    for objects in (100, 300, 1000):
        yield f"{objects} objects", predicates.query_times(objects)


def main() -> None:
    parts = {function.__name__: function for function in (families, select, kinships, chains)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", help="all of them by default")
    names = parser.parse_args().parts or list(parts)
    if not set(names) <= set(parts):
        parser.error(f"choose from {', '.join(parts)}")
    for name in names:
        for label, figures in parts[name]():
            values = "  ".join(f"{key}={value:.4g}" for key, value in figures.items())
            print(f"{name}: {label}: {values}", flush=True)


if __name__ == "__main__":
    main()
