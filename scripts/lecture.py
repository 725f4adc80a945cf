"""Measure the figures of docs/linear.md and docs/bilevel.md.

Usage: python scripts/lecture.py [peers] [recovery] [hypergradients] [shared] [per-feature]
"""

import argparse
from collections.abc import Iterator
from itertools import product

from pyoptprog.experiments import lecture

Rows = Iterator[tuple[str, dict[str, float]]]
PENALTIES = ("l2", "l1")


def peers() -> Rows:
    for problem, dataset in product(lecture.PROBLEMS, lecture.DATASETS):
        yield f"{problem} {dataset}", lecture.against_peer(problem, dataset, repeats=9)


def recovery() -> Rows:
    yield "30 x 30, rank 2, 200 measurements", lecture.low_rank_recovery()


def hypergradients() -> Rows:
    for penalty, dataset in product(PENALTIES, lecture.DATASETS):
        yield f"{penalty} {dataset}", lecture.hypergradient_error(penalty, dataset)


def shared() -> Rows:
    for penalty, dataset in product(PENALTIES, lecture.DATASETS):
        yield f"{penalty} {dataset}", lecture.shared_tuning(penalty, dataset)


def per_feature() -> Rows:
    for penalty in PENALTIES:
        yield penalty, lecture.per_feature_tuning(penalty)


def main() -> None:
    functions = peers, recovery, hypergradients, shared, per_feature
    parts = {function.__name__.replace("_", "-"): function for function in functions}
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
