"""Time tiny solves one by one, and report the slowest, in the processor time of all threads."""

import argparse
import time
from collections.abc import Callable

import numpy as np

import pyoptprog as op

LIMIT = 5e-3


def numpy_solve() -> Callable[[np.ndarray], object]:
    P, A = np.eye(4), np.r_[np.ones((1, 4)), np.eye(4)]
    return lambda q: op.solve_qp(P, q, A, [1, 0, 0, 0, 0], 1)


def linear_solve() -> Callable[[np.ndarray], object]:
    P, A = np.zeros((4, 4)), np.r_[np.ones((1, 4)), np.eye(4)]
    return lambda q: op.solve_qp(P, q, A, [1, 0, 0, 0, 0], 1)


def cone_step() -> Callable[[np.ndarray], object]:
    import cvxpy as cp
    import torch

    from pyoptprog.torch import CvxpyLayer

    y, cost = cp.Variable(4), cp.Parameter(4)
    layer = CvxpyLayer(cp.Problem(cp.Minimize(cost @ y), [cp.norm(y) <= 1]), [cost], [y])
    return lambda q: layer(torch.tensor(q, requires_grad=True))[0][0].backward()


CASES = {"quadratic": numpy_solve, "linear": linear_solve, "cone": cone_step}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", default=list(CASES), help=", ".join(CASES))
    parser.add_argument("--solves", type=int, default=100_000)
    arguments = parser.parse_args()
    costs = np.random.default_rng(0).normal(size=(arguments.solves, 4))
    for name in arguments.cases:
        solve, times = CASES[name](), np.zeros(len(costs))
        # The first call starts Julia, and loads the machine code.
        solve(costs[0])
        for k, q in enumerate(costs):
            began = time.process_time()
            solve(q)
            times[k] = time.process_time() - began
        print(
            f"{name}: median {np.median(times) * 1e6:.0f} µs, mean {times.mean() * 1e6:.0f} µs, "
            f"longest {times.max() * 1e3:.1f} ms at solve {times.argmax():,}, "
            f"and {(times > LIMIT).sum()} of {len(times):,} above {LIMIT * 1e3:.0f} ms",
            flush=True,
        )


if __name__ == "__main__":
    main()
