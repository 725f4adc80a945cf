"""What constraints cost: the time to solve and reverse a program with them and without.

`--fits` instead times default fits of a table, with a bound on the target and without.
"""

import argparse
import time
from statistics import median

import numpy as np
import pandas as pd
from scipy.optimize import LinearConstraint

import pyoptprog as op

ROWS, INPUTS, OUTPUTS, TERMS = 1024, 20, 50, 100


def inequalities(count: int) -> LinearConstraint:
    """Random dense rows, of which a solution without them breaks about a third."""
    A = np.random.default_rng(1).normal(size=(count, OUTPUTS))
    return LinearConstraint(A, -np.inf, 1)


def round_trip(program: op.TermSum, params: dict, X: np.ndarray) -> tuple[float, op.Solution]:
    began = time.perf_counter()
    solution = program.solve(params, X)
    program.backward(params, X, solution, np.ones_like(solution.y))
    assert solution.converged.all()
    return (time.perf_counter() - began) / len(X) * 1e6, solution


def time_fits(rows: int, repeats: int) -> None:
    rng = np.random.default_rng(0)
    X = pd.DataFrame(rng.normal(size=(rows, 10))).add_prefix("x")
    y = (np.sin(X.x0) + X.x1 * X.x2 + rng.normal(0, 0.3, rows)).clip(lower=0).rename("freq")

    def seconds(rules: str | None, count: int = rows) -> float:
        program = op.TermSum(TERMS, quadratic_rows=10, constraints=rules)
        began = time.perf_counter()
        op.ProgramRegressor(program, encode=True, random_state=0).fit(X[:count], y[:count])
        return time.perf_counter() - began

    seconds("freq >= 0", 60)
    free, bounded = np.transpose([(seconds(None), seconds("freq >= 0")) for _ in range(repeats)])
    ratios = bounded / free
    print(
        f"{rows:,} rows: {median(bounded):.1f} s with freq >= 0 against {median(free):.1f} s, "
        f"ratio {median(ratios):.2f} ({min(ratios):.2f} to {max(ratios):.2f})"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("counts", nargs="*", type=int, default=[50, 100, 200, 400, 800])
    parser.add_argument("--repeats", type=int, default=9)
    parser.add_argument("--fits", type=int, metavar="ROWS", help="such as 46000")
    arguments, free = parser.parse_args(), op.TermSum(TERMS)
    if arguments.fits:
        time_fits(arguments.fits, arguments.repeats)
        return
    for dtype in (np.float64, np.float32):
        X = np.random.default_rng(0).normal(size=(ROWS, INPUTS)).astype(dtype)
        params = {k: v.astype(dtype) for k, v in free.init(INPUTS, OUTPUTS, 0).items()}
        for count in arguments.counts:
            limits = inequalities(count)
            broken = (free.solve(params, X).y @ limits.A.T > limits.ub).mean()
            for barrier in (free.barrier, 0):
                pair = free, op.TermSum(TERMS, constraints=limits, barrier=barrier)
                runs = [
                    [round_trip(p, params, X) for p in pair] for _ in range(arguments.repeats + 1)
                ]
                times = np.array([[micros for micros, _ in run] for run in runs[1:]])
                ratios = times[:, 1] / times[:, 0]
                steps = [solution.iterations.mean() for _, solution in runs[0]]
                print(
                    f"{dtype.__name__}, {count} inequalities ({broken:.0%} broken without), "
                    f"barrier {barrier:g}: {median(times[:, 1]):.0f} µs a row against "
                    f"{median(times[:, 0]):.0f}, ratio {median(ratios):.2f} ({min(ratios):.2f} to "
                    f"{max(ratios):.2f}), steps {steps[1]:.1f} against {steps[0]:.1f}",
                    flush=True,
                )


if __name__ == "__main__":
    main()
