"""Solve and reverse a program of many outputs, by conjugate gradients and by Cholesky."""

import time

import numpy as np

import pyoptprog as op

INPUTS = 6


def main(outputs: int = 2000, terms: int = 500) -> None:
    rng = np.random.default_rng(0)
    params = op.TermSum(terms).init(INPUTS, outputs, random_state=0)
    X, dY = rng.normal(size=(2, INPUTS)), rng.normal(size=(2, outputs))
    op.TermSum(terms).solve(params, X)  # starts Julia
    results = []
    for solver in ("cg", "cholesky"):
        program, began = op.TermSum(terms, solver=solver), time.perf_counter()
        solution = program.solve(params, X, tol=1e-10)
        grads, dX = program.backward(params, X, solution, dY)
        results.append([solution.y, dX, *grads.values()])
        print(f"{outputs:,} outputs, {solver}: {time.perf_counter() - began:.2f} s")
    worst = max(np.linalg.norm(a - b) / np.linalg.norm(b) for a, b in zip(*results, strict=True))
    print(f"solutions and gradients agree to {worst:.1e}")


if __name__ == "__main__":
    main()
