"""Measure the figures of docs/constraints.md: feasibility, accuracy, and large outputs."""

import time
import warnings

import numpy as np
from scipy.optimize import Bounds, LinearConstraint
from scipy.special import softmax
from sklearn.exceptions import ConvergenceWarning

import pyoptprog as op

ROWS, INPUTS, ITEMS = 2000, 6, 5


def budget_problem(total: float, seed: int) -> tuple[np.ndarray, np.ndarray]:
    """Shares of `total` that a random network of 16 tanh units decides."""
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(ROWS, INPUTS))
    hidden = np.tanh(X @ rng.normal(0, 0.6, (INPUTS, 16)) + rng.normal(size=16))
    return X, total * softmax(hidden @ rng.normal(0, 0.5, (16, ITEMS)), axis=1)


def budgets(total: float, dtype: type) -> None:
    limits = [Bounds(0, total), LinearConstraint(np.ones((1, ITEMS)), total, total)]
    program = op.TermSum(500, quadratic_rows=100, constraints=limits)
    scores, split = [], ROWS * 4 // 5
    for seed in range(3):
        X, y = budget_problem(total, seed)
        X = X.astype(dtype)
        model = op.ProgramRegressor(program, random_state=seed).fit(X[:split], y[:split])
        scores.append(model.score(X[split:], y[split:]))

    rng = np.random.default_rng(0)
    far = rng.normal(size=(100_000, INPUTS)) * 10 ** rng.uniform(0, 3, (100_000, 1))
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        solution = model.solve(far.astype(dtype))
    y = solution.y.astype(float)
    print(
        f"budget {total:g}, {dtype.__name__}: least R² of 3 problems {min(scores):.3f}; "
        f"{((y < 0) | (y > total)).any(axis=1).sum()} rows break a bound, "
        f"the sum is within {abs(y.sum(axis=1) / total - 1).max():.1e}, "
        f"{(~solution.converged).sum()} rows did not converge",
        flush=True,
    )


def large_outputs(outputs: int = 2000, terms: int = 500) -> None:
    rng = np.random.default_rng(0)
    params = op.TermSum(terms).init(INPUTS, outputs, random_state=0)
    X, dY = rng.normal(size=(2, INPUTS)), rng.normal(size=(2, outputs))
    results = []
    for solver in ("cg", "cholesky"):
        program, began = op.TermSum(terms, solver=solver), time.perf_counter()
        solution = program.solve(params, X, tol=1e-10)
        grads, dX = program.backward(params, X, solution, dY)
        results.append([solution.y, dX, *grads.values()])
        print(f"{outputs:,} outputs, {solver}: {time.perf_counter() - began:.2f} s")
    worst = max(np.linalg.norm(a - b) / np.linalg.norm(b) for a, b in zip(*results, strict=True))
    print(f"solutions and gradients agree to {worst:.1e}")


def main() -> None:
    for dtype in (np.float64, np.float32):
        for total in (1, 1e6):
            budgets(total, dtype)
    large_outputs()


if __name__ == "__main__":
    main()
