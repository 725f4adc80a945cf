"""Solve on many random regions, and hold every row to HiGHS and to a solution of 60 digits.

A family has one matrix, with repeated and nearly parallel rows of any length, and each row of data
has its own limits: wide, thin, a single point, or in conflict. The exit code is 1 if a check fails.
"""

import argparse
import decimal
import sys
import warnings
from collections import Counter
from dataclasses import dataclass

import numpy as np
from precise_solution import DIGITS, minimiser, precise
from scipy.optimize import linprog

import pyoptprog as op

ROWS, INPUTS, TERMS = 100, 3, 7
UNDECIDED = 1e-6
"""HiGHS's verdict counts if its margin is more than this share of the region's size."""
ROUNDING = 32
"""An equality, or a region with no room, is met to this many `eps` of the terms of its limits."""


@dataclass
class Family:
    """`lb <= A y - shift <= ub`, with a row of `shifts` and of `centres` for each row of data."""

    A: np.ndarray
    lb: np.ndarray
    ub: np.ndarray
    shifts: np.ndarray
    centres: np.ndarray
    size: float


def draw(rng: np.random.Generator, dtype: type, outputs: int, limits: int, boxes: bool) -> Family:
    n, m = int(rng.integers(1, outputs + 1)), int(rng.integers(1, limits + 1))
    A = rng.normal(size=(m, n)) if rng.random() < 0.5 else rng.integers(-2, 3, (m, n)).astype(float)
    for i, kind in enumerate(rng.integers(0, 8, m)):
        if boxes or kind == 0 or not A[i].any():
            A[i] = np.eye(n)[rng.integers(n)] * rng.choice([-1, 1])
        elif kind < 4 and i:
            tilt = (kind == 1) * 10 ** rng.uniform(-9, -2) * rng.normal(size=n)
            A[i] = rng.choice([-1, 1]) * A[rng.integers(i)] + tilt
    A *= 10 ** rng.uniform(-6, 9, (m, 1)) if rng.random() < 0.5 else 1
    size = 10 ** rng.uniform(-6, 9) if rng.random() < 0.5 else 1.0
    unit = size * np.linalg.norm(A, axis=1)
    kinds = rng.choice(4, m, p=[0.4, 0.35, 0.15, 0.1])
    width = unit * 10 ** rng.uniform(-10, 1, m)
    lb = np.choose(kinds, [-np.inf, 0, -width, 0])
    ub = np.choose(kinds, [0, np.inf, width, 0])
    centres = size * rng.normal(size=(ROWS, n)) * (rng.random((ROWS, 1)) < 0.9)
    room = rng.choice([1, 1, 1e-3, 1e-7, 1e-11, 0, -1e-9, -1e-3, -1], (ROWS, 1))
    slack = room * rng.random((ROWS, m)) * unit * np.choose(kinds, [1, -1, 0, 0])
    return Family(A, lb, ub, (centres @ A.T + slack).astype(dtype), centres, size)


def sides(family: Family, row: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """`G y <= h` with rows of length one, and which of them are equalities."""
    lower, upper = (limit + family.shifts[row] for limit in (family.lb, family.ub))
    above, below = np.isfinite(upper), np.isfinite(lower) & (lower < upper)
    G = precise(np.r_[family.A[above], -family.A[below]])
    h = precise(np.r_[upper[above], -lower[below]])
    lengths = np.sqrt((G**2).sum(axis=1))
    equal = np.r_[(lower == upper)[above], np.zeros(below.sum(), bool)]
    return G / lengths[:, None], h / lengths, equal


def margin(G: np.ndarray, h: np.ndarray, equal: np.ndarray) -> float:
    """By HiGHS, how far inside all limits a point can be, or at most 0 if there are equalities."""
    G, h = np.r_[G, -G[equal]].astype(float), np.r_[h, -h[equal]].astype(float)
    n = G.shape[1]
    bounds = [(None, None)] * n + [(None, 1)]
    found = linprog(-np.eye(n + 1)[n], np.c_[G, np.ones(len(G))], h, bounds=bounds)
    return found.x[n] if found.success else np.nan


def check_family(
    seed: int, counts: Counter, outputs: int, limits: int, boxes: bool, engine: str
) -> None:
    rng, dtype = np.random.default_rng(seed), (np.float64, np.float32)[seed % 2]
    family, barrier = draw(rng, dtype, outputs, limits, boxes), (0.01, 0.0)[seed // 2 % 2]
    (m, n), eps = family.A.shape, float(np.finfo(dtype).eps)
    E = np.c_[np.zeros((m, INPUTS)), -np.eye(m)]
    limits = op.InputConstraint(family.A, E, family.lb, family.ub)
    program = op.TermSum(TERMS, constraints=limits, barrier=barrier)
    shapes = {"A": (TERMS, n), "B": (TERMS, INPUTS + m), "b": (TERMS,)}
    params = {name: rng.normal(size=shape).astype(dtype) for name, shape in shapes.items()}
    params["B"][:, INPUTS:] = 0
    X = np.c_[rng.normal(size=(ROWS, INPUTS)).astype(dtype), family.shifts]
    solution = program.solve(params, X, engine=engine)
    # Only a start for the reference, which checks the conditions for itself.
    starts = program.solve(params, X.astype(float), engine=engine).y

    def count(what: str, row: int) -> None:
        counts[what] += 1
        if what.startswith("FAILED") and counts[what] <= 10:
            print(f"{what}: family {seed}, row {row}", flush=True)

    for row, (y, status) in enumerate(zip(solution.y, solution.status, strict=True)):
        G, h, equal = region = sides(family, row)
        room = margin(G, (h - G @ precise(family.centres[row])) / precise(family.size), equal)
        count(f"{dtype.__name__}, barrier {barrier:g}: {status.name}", row)
        if np.isnan(y).any():
            if room > UNDECIDED:
                count("FAILED: no point, where HiGHS has room", row)
            elif room < -UNDECIDED and status != op.Status.INFEASIBLE:
                count("FAILED: another status, where HiGHS finds no point", row)
            continue
        y, extent = precise(y), max(1, abs(y).max() / family.size)
        excess = np.where(equal, abs(G @ y - h), G @ y - h)
        # Where limits conflict by rounding, each gives way by a share of the largest's.
        if excess.max() > ROUNDING * eps * float((abs(G) @ abs(y) + abs(h)).max()):
            count("FAILED: an output breaks a limit", row)
        elif room > max(UNDECIDED, 1e3 * eps * extent) and excess.max() > 0:
            count("FAILED: an output breaks a limit by rounding, though there is room", row)
        elif room < -UNDECIDED:
            count("a point that meets the limits, where HiGHS finds none", row)
        if solution.converged[row] and np.isnan(starts[row]).any():
            # Read as exact, these limits leave no point, and so there is no minimiser to compare.
            count("converged, where limits in float32 gave way", row)
        elif solution.converged[row]:
            found = minimiser(params, X[row], starts[row], region, barrier)
            if found is None:
                found = minimiser(params, X[row], solution.y[row], region, barrier)
            if found is None:
                count("converged, with no reference found", row)
            elif np.linalg.norm((found - y).astype(float)) <= solution.error_bound[row]:
                count("converged, within its bound of the reference", row)
            elif (G @ found - h).max() > excess.max() > 0:
                count("converged, where the reference misses a limit by more than the result", row)
            else:
                count("FAILED: further from the reference than the bound", row)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--regions", type=int, default=100_000)
    parser.add_argument("--first", type=int, default=0, help="the seed of the first family")
    parser.add_argument("--outputs", type=int, default=8, help="at most")
    parser.add_argument("--limits", type=int, default=14, help="at most")
    parser.add_argument("--engine", default="auto", choices=["auto", "numpy"])
    parser.add_argument("--boxes", action="store_true", help="each limit binds a single output")
    arguments, counts = parser.parse_args(), Counter[str]()
    warnings.simplefilter("ignore")
    with decimal.localcontext(prec=DIGITS):
        for seed in range(arguments.first, arguments.first + arguments.regions // ROWS):
            shape = arguments.outputs, arguments.limits, arguments.boxes
            check_family(seed, counts, *shape, arguments.engine)
    for what, count in sorted(counts.items()):
        print(f"{count:8,}  {what}")
    sys.exit(any(what.startswith("FAILED") for what in counts))


if __name__ == "__main__":
    main()
