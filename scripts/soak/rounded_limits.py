"""Solve transport and flow problems whose limits agree in float64, and are then rounded to float32.

None of them may be `INFEASIBLE`. Each is then given one total that is off by 1e-4 of the largest,
and all of those must be. The exit code is 1 if either fails, or if a solution misses its limits.
"""

import argparse
import warnings
from collections import Counter

import numpy as np
from random_programs import Problem, report, solve

import pyoptprog as op

ROWS = 20
DISAGREEMENT = 1e-4


def transport(rng: np.random.Generator) -> np.ndarray:
    """The matrix that gives the row and column sums of a table."""
    sources, sinks = rng.integers(2, 9, 2)
    return np.r_[np.kron(np.eye(sources), np.ones(sinks)), np.tile(np.eye(sinks), sources)]


def flow(rng: np.random.Generator) -> np.ndarray:
    """The incidence matrix of a random graph that holds a path through all its nodes."""
    nodes = int(rng.integers(3, 15))
    others = [rng.choice(nodes, 2, replace=False) for _ in range(rng.integers(3 * nodes))]
    arcs = [(k, k + 1) for k in range(nodes - 1)] + [tuple(arc) for arc in others]
    return np.array([np.eye(nodes)[tail] - np.eye(nodes)[head] for tail, head in arcs]).T


def check(seed: int, counts: Counter[tuple[str, ...]], is_sparse: bool) -> None:
    rng, kind = np.random.default_rng(seed), (transport, flow)[seed % 2]
    balances = kind(rng)
    n, size = balances.shape[1], 10 ** rng.uniform(-6, 6)
    amounts = size * rng.exponential(size=(ROWS, n)) ** rng.choice([1, 3])
    amounts[:, 1:] *= rng.random((ROWS, n - 1)) < rng.choice([0.3, 1])
    totals, off = amounts @ balances.T, np.eye(len(balances))[rng.integers(len(balances))]
    # A third have no capacities, and in the others some are used to the full.
    capacities = amounts * rng.choice([1, 2], amounts.shape) if seed % 3 else amounts + np.inf
    P, A = rng.integers(2) * np.eye(n) / size, np.r_[balances, np.eye(n)]
    q, matrix_type = rng.random((ROWS, n)), rng.choice(["float32", "float64"])
    for name, share in (("agree", 0), ("disagree", DISAGREEMENT)):
        given = totals + share * abs(totals).max(axis=1, keepdims=True) * off
        lower, upper = np.c_[given, 0 * amounts], np.c_[given, capacities]
        limits = lower.astype(np.float32), upper.astype(np.float32)
        solution = solve(Problem(P, q, A.astype(matrix_type), *limits), is_sparse)
        values = solution.y @ A.T
        missed = np.maximum(lower - values, values - upper).max(axis=1) / amounts.sum(axis=1)
        for row, status in enumerate(solution.status):
            if share:
                is_right = status == op.Status.INFEASIBLE
            else:
                is_right = solution.converged[row] and missed[row] <= 2e-6
            counts["right" if is_right else "WRONG", kind.__name__, name, status.name] += 1
            if not is_right:
                print(f"batch {seed}, row {row}: limits that {name} are {status.name}", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--problems", type=int, default=10_000)
    parser.add_argument("--first", type=int, default=0, help="the seed of the first batch")
    parser.add_argument("--sparse", action="store_true", help="take the sparse route")
    arguments = parser.parse_args()
    counts: Counter[tuple[str, ...]] = Counter()
    warnings.simplefilter("ignore")
    for seed in range(arguments.first, arguments.first + arguments.problems // ROWS):
        check(seed, counts, arguments.sparse)
    report(counts)


if __name__ == "__main__":
    main()
